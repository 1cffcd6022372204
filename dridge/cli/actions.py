"""What each command does. Arguments and outputs are checked before any data is read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import signature
from types import SimpleNamespace as Given
from typing import Any

import typer

import dridge
from dridge.cli import inputs, predictions, printing, shown
from dridge.cli.outputs import canonical, check_output
from dridge.core.arrays import Input
from dridge.core.errors import printable, quoted
from dridge.engine.checkpoint import keeping_checkpoints
from dridge.engine.resources import connect
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import any_solution_of
from dridge.results.summary import Summary
from dridge.storage.places import place_of

_OPTIONS = ("device", "memory_limit", "precision", "progress", "checkpoint", "absent_chunks")
#: What `show` can write, and the suffixes of each.
_SHOWN = {"plot": (".png", ".svg", ".pdf"), "table": (".csv", ".parquet")}


def run(command: str, parameters: dict[str, Any]) -> None:
    action = {each.__name__: each for each in (fit, summarize, merge, predict, show)}[command]
    options = {name: parameters[name] for name in _OPTIONS if parameters.get(name) is not None}
    with dridge.set_options(**options), keeping_checkpoints():
        action(Given(**parameters))


def fit(given: Given) -> None:
    model = _estimator(given)
    if given.output is not None:
        _check_saving(given, _paths(given))
    if given.formula is not None:
        unused = _named(given, "target", "features", "covariates")
        if unused:
            raise typer.BadParameter(f"--formula names the columns itself. Leave out {unused}.")
        data, has_bands = inputs.formula_data(given)
        if has_bands:
            unused = _named(given, "alpha", "by")
            if unused:
                raise typer.BadParameter(f"a formula with s or re takes no {unused}.")
            model = _estimator(Given(**{**vars(given), "bands": given.bands or ""}))
    elif given.y is None and not given.target and place_of(given.data).is_ours():
        _fit_summary(model, given)
        return
    else:
        data, unpenalised = inputs.training_data(given)
        if unpenalised:
            model.penalty_factor = _factors(model.penalty_factor, data["X"], unpenalised)
    if given.by:
        model = dridge.Grouped(model, inputs.by_names(given, data["X"]))
    with _cluster(given):
        model.fit(**data, out=given.output)
    printing.describe(model, given.json, output=given.output)


def _fit_summary(model: Any, given: Given) -> None:
    of_rows = ("family", "weights", "groups", "by", "covariates", "sample_dim")
    unused = _named(given, *inputs.OF_TABLES, *of_rows)
    if unused:
        raise typer.BadParameter(f"{unused} cannot apply to a summary, which keeps no rows.")
    model.fit_summary(_load(given.data, summary=True))
    _finish(model, given)


def _factors(listed: list[float] | None, X: Input, unpenalised: list[str]) -> dict[str, object]:
    if listed is not None and not isinstance(X, dict):
        raise typer.BadParameter("give --covariates, or 0 for them in --penalty-factor; not both.")
    return {**dict.fromkeys(unpenalised, 0), **({inputs.PENALISED: listed} if listed else {})}


def summarize(given: Given) -> None:
    _check_saving(given, _paths(given))
    data, _ = inputs.training_data(given)
    with _cluster(given):
        summary = dridge.summarize(**data, solver=given.solver, missing=given.missing)
    _finish(summary, given)


def merge(given: Given) -> None:
    counts = Counter(map(canonical, given.summaries))
    repeated = [path for path, count in counts.items() if count > 1]
    if repeated:
        raise ValueError(f"{quoted(repeated)} is given twice, so its rows would count twice.")
    _check_saving(given, given.summaries)
    total = _load(given.summaries[0], summary=True)
    for path in given.summaries[1:]:
        summary = _load(path, summary=True)
        try:
            total += summary
        except ValueError as error:
            raise ValueError(f'"{printable(path)}" cannot be merged. {error}') from None
    _finish(total, given)


def predict(given: Given) -> None:
    outputs = [given.output] if given.std is None else [given.output, given.std]
    sources = [given.model, given.data, given.covariates, given.offset]
    for i, output in enumerate(outputs):
        check_output(output, [*sources, *outputs[:i]])
        predictions.check_destination(output, given.overwrite)
    if given.keep and not predictions.is_table_file(given.output):
        raise typer.BadParameter("--keep needs an output whose name ends in .parquet or .csv.")
    # The workers of another's cluster may not reach the model's file.
    model = _load(given.model, summary=False, lazy=given.scheduler is None)
    if given.std is not None and "return_std" not in signature(model.predict).parameters:
        raise ValueError(f"A {type(model).__name__} has no standard deviations. Leave out --std.")
    _check_offset(given, model)
    if getattr(any_solution_of(model), "sample_dim", None) and predictions.is_table_file(
        given.output
    ):
        raise ValueError("The predictions for a grid need a zarr array. Name one, as in -o p.zarr.")
    if given.missing is not None:
        model.missing = given.missing
    data, kept = inputs.new_data(given, model)
    with _cluster(given):
        if given.std is None:
            values = [model.predict(**data)]
        else:
            values = model.predict(**data, return_std=True)
        columns = [_column_names(kind, model, values[0].ndim) for kind in ("prediction", "std")]
        predictions.write_predictions(
            dict(zip(outputs, values, strict=True)),
            given.overwrite,
            dict(zip(outputs, columns, strict=False)),
            kept,
        )
    facts = {"shape": values[0].shape, "dtype": str(values[0].dtype), "output": given.output}
    printing.print_facts(facts if given.std is None else {**facts, "std": given.std}, given.json)


def _check_offset(given: Given, model: Estimator) -> None:
    glm = getattr(any_solution_of(model), "glm", None)
    if given.offset is not None and "offset" not in signature(model.predict).parameters:
        raise ValueError(f"A {type(model).__name__} has no offset. Leave out --offset.")
    formula = any_solution_of(model).features.formula
    is_given = given.offset is not None or (formula is not None and formula.offset is not None)
    if glm is not None and glm.has_offset and not is_given:
        raise ValueError(
            "The model was fitted with an offset. Name that of these rows with --offset, or give "
            "--offset 0 to predict without one."
        )


def _column_names(kind: str, model: Estimator, ndim: int) -> list[str]:
    if ndim == 1:
        return [kind]
    return [f"{kind}_{name}" for name in any_solution_of(model).targets.column_names("y")]


def show(given: Given) -> None:
    if given.levels and given.table is None:
        raise typer.BadParameter("--levels needs --table.")
    outputs = {name: getattr(given, name) for name in _SHOWN if getattr(given, name) is not None}
    if not outputs:
        printing.describe(dridge.load(given.file, lazy=True), given.json)
        return
    for name, output in outputs.items():
        check_output(output, [given.file])
        shown.check_destination(output, _flag(name), _SHOWN[name], given.overwrite)
    model = _load(given.file, summary=False, lazy=True)
    if given.table is not None:
        shown.write_table(model, given.table, given.levels)
    if given.plot is not None:
        shown.draw(model, given.plot)
    printing.describe(model, given.json, **outputs)


def _estimator(given: Given) -> Any:
    shared = {
        "fit_intercept": given.fit_intercept,
        "standardize": _standardize(given.standardize),
        "penalty_factor": _numbers(given, "penalty_factor"),
        "solver": given.solver,
        "missing": given.missing,
        "formula": given.formula,
        "store_basis": "auto" if given.store_basis is None else given.store_basis,
    }
    limits = {"tol": given.tol, "max_iter": given.max_iter}
    shared.update({name: value for name, value in limits.items() if value is not None})
    if given.candidates is not None and given.bands is None:
        raise typer.BadParameter("--candidates needs --bands.")
    if given.by and given.bands is not None:
        raise typer.BadParameter("--by takes no --bands. Leave out one of them.")
    if given.offset is not None and given.family in (None, "logistic"):
        raise typer.BadParameter("--offset needs --family poisson, gamma or binomial.")
    at_alpha, choosing = _classes(given)
    alpha = _numbers(given, "alpha")
    if alpha is not None:
        unused = _named(given, "alphas", "bands", "cv", "alpha_per_target", "groups")
        if unused:
            raise typer.BadParameter(f"{unused} is for choosing alpha, and --alpha gives it.")
        return at_alpha(alpha[0] if len(alpha) == 1 else alpha, **shared)
    if given.cv is not None:
        shared["cv"] = _criterion(given.cv)
    shared["alphas"] = _numbers(given, "alphas")
    labels = given.bands.split(",") if given.bands else None
    if given.family is not None:
        return choosing(bands=None if given.bands is None else labels or True, **shared)
    if given.bands is None:
        return choosing(alpha_per_target=given.alpha_per_target, **shared)
    return dridge.BandedRidgeCV(
        labels, candidates=given.candidates, alpha_per_target=given.alpha_per_target, **shared
    )


def _classes(given: Given) -> tuple[Any, Any]:
    """The estimator that is given its alpha, and the one that chooses it."""
    if given.family is None:
        return dridge.Ridge, dridge.RidgeCV
    unused = _named(given, "by", "candidates", "alpha_per_target")
    if unused:
        raise typer.BadParameter(f"--family takes no {unused}. Leave out one of them.")
    if given.family == "logistic":
        return dridge.LogisticRidge, dridge.LogisticRidgeCV
    family = given.family
    return partial(dridge.GLMRidge, family=family), partial(dridge.GLMRidgeCV, family=family)


def _criterion(text: str) -> str | int:
    if text in ("auto", "gcv", "loo", "reml"):
        return text
    if text.isdecimal() and int(text) >= 2:
        return int(text)
    raise typer.BadParameter(f"--cv takes auto, gcv, loo, reml or at least 2 folds; got {text!r}.")


def _standardize(names: str | None) -> bool | list[str]:
    if names is None:
        return False
    return names.split(",") if names else True


def _numbers(given: Given, name: str) -> list[float] | None:
    text = getattr(given, name)
    try:
        return None if text is None else [float(each) for each in text.split(",")]
    except ValueError:
        raise typer.BadParameter(
            f"{_flag(name)} takes numbers with commas between them; got {text!r}."
        ) from None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _named(given: Given, *names: str) -> str | None:
    """The first of these flags that was given."""
    for name in names:
        value = getattr(given, name, None)
        if value is not False and value not in (None, (), []):
            return _flag(name)
    return None


def _paths(given: Given) -> list[str | None]:
    """The other paths of a command. With a table, weights and groups are columns, not paths."""
    arrays = [] if given.y is None else [given.y, *(getattr(given, "covariates", None) or ())]
    if given.y is not None and not given.target:
        arrays += [given.weights, getattr(given, "groups", None), getattr(given, "offset", None)]
    return [given.data, given.checkpoint, *arrays]


def _check_saving(given: Given, others: Sequence[str | None]) -> None:
    check_output(given.output, others)
    place_of(given.output).check_writable(given.overwrite)


def _load(path: str, *, summary: bool, lazy: bool = False) -> Any:
    loaded = dridge.load(path, lazy=lazy)
    if isinstance(loaded, Summary) != summary:
        found = "a model, not a summary" if summary else "a summary. Make a model with dridge fit"
        raise ValueError(f'"{printable(path)}" is {found}.')
    return loaded


def _finish(result: Estimator | Summary, given: Given) -> None:
    if given.output is not None:
        dridge.save(result, given.output, overwrite=given.overwrite)
    printing.describe(result, given.json, output=given.output)


@contextmanager
def _cluster(given: Given) -> Iterator[None]:
    if given.scheduler is None and given.workers is None:
        yield
        return
    with connect(given.scheduler, given.workers) as client:
        if given.workers is not None:
            client.wait_for_workers(given.workers)
        yield
