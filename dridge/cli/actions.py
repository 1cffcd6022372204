"""What each command does. Arguments and outputs are checked before any data is read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import signature
from typing import Any

import dridge
from dridge.cli import inputs, predictions, printing
from dridge.cli.given import Given, flag
from dridge.cli.outputs import canonical, check_output, check_shown, staged
from dridge.core.errors import printable
from dridge.engine.checkpoint import keeping_checkpoints
from dridge.engine.resources import connect
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import any_solution_of
from dridge.results.summary import Summary
from dridge.storage.places import place_of

#: What `show` can write, and the suffixes of each.
_SHOWN = {"plot": (".png", ".svg", ".pdf"), "table": (".csv", ".parquet")}


def run(command: str | None, parameters: dict[str, Any]) -> None:
    given = Given(**parameters)
    with dridge.set_options(**_arguments(dridge.set_options, given)), keeping_checkpoints():
        _ACTIONS[command](given)


def _arguments(function: Any, given: Given) -> dict[str, Any]:
    """The flags that were given, of those that are named like a parameter of `function`."""
    values = {name: getattr(given, name) for name in signature(function).parameters}
    return {name: value for name, value in values.items() if value is not None}


def fit(given: Given) -> None:
    _refuse_conflicts(given)
    if given.output is not None:
        _check_saving(given, _paths(given))
    if not (given.y or given.target or given.formula) and place_of(given.data).is_ours():
        given.refuse(
            "{} cannot apply to a summary, which keeps no rows.",
            "features",
            "categorical",
            "reader_option",
            "family",
            "weights",
            "groups",
            "by",
            "covariates",
            "sample_dim",
        )
        _finish(_estimator(given).fit_summary(_load(given.data, summary=True)), given)
        return
    data = inputs.training_data(given)
    model = _estimator(given)
    if given.by:
        model = dridge.Grouped(model, inputs.by_names(given, data["X"]))
    with _cluster(given):
        model.fit(**data, out=given.output)
    printing.describe(model, given.json, output=given.output)


def _refuse_conflicts(given: Given) -> None:
    if given.formula:
        complaint = "--formula names the columns itself, of one table. Leave out {}."
        given.refuse(complaint, "target", "features", "covariates")
    if given.alpha:
        complaint = "{} is for choosing alpha, and --alpha gives it."
        given.refuse(complaint, "alphas", "bands", "cv", "alpha_per_target", "groups")
    if given.family:
        complaint = "--family takes no {}. Leave out one of them."
        given.refuse(complaint, "by", "candidates", "alpha_per_target")
    if given.family in (None, "logistic"):
        given.refuse("{} needs --family poisson, gamma or binomial.", "offset")
    if given.bands:
        given.refuse("{} takes no --bands. Leave out one of them.", "by")
    else:
        given.refuse("{} needs --bands.", "candidates")


def _estimator(given: Given) -> Any:
    cls: type[Estimator]
    if given.family == "logistic":
        cls = dridge.LogisticRidge if given.alpha else dridge.LogisticRidgeCV
    elif given.family:
        cls = dridge.GLMRidge if given.alpha else dridge.GLMRidgeCV
    elif given.bands:
        cls = dridge.BandedRidgeCV
    else:
        cls = dridge.Ridge if given.alpha else dridge.RidgeCV
    model = cls(**_arguments(cls, given))
    if given.alpha and len(given.alpha) == 1:
        model.alpha = given.alpha[0]
    return model


def summarize(given: Given) -> None:
    _check_saving(given, _paths(given))
    data = inputs.training_data(given)
    with _cluster(given):
        summary = dridge.summarize(**data, solver=given.solver, missing=given.missing)
    _finish(summary, given)


def merge(given: Given) -> None:
    _check_saving(given, given.summaries)
    first, *others = given.summaries
    total = _load(first, summary=True)
    merged = {canonical(first)}
    for path in others:
        if canonical(path) in merged:
            raise ValueError(f'"{printable(path)}" is given twice, so its rows would count twice.')
        merged.add(canonical(path))
        summary = _load(path, summary=True)
        try:
            total += summary
        except ValueError as error:
            raise ValueError(f'"{printable(path)}" cannot be merged. {error}') from None
    _finish(total, given)


def predict(given: Given) -> None:
    outputs = [given.output] if given.std is None else [given.output, given.std]
    others = [given.model, given.data, given.covariates, given.offset]
    for output in outputs:
        check_output(output, others)
        predictions.check_destination(output, given.overwrite)
        others.append(output)
    if not predictions.is_table_file(given.output):
        given.refuse("{} needs an output whose name ends in .parquet or .csv.", "keep")
    # The workers of another's cluster may not reach the model's file.
    model = _load(given.model, summary=False, lazy=given.scheduler is None)
    _check_predicting(given, model)
    if given.missing is not None:
        model.missing = given.missing
    data, kept = inputs.new_data(given, model)
    targets = any_solution_of(model).targets.column_names("y")
    with _cluster(given):
        values = model.predict(**data, return_std=True) if given.std else [model.predict(**data)]
        arrays = dict(zip(outputs, values, strict=True))
        predictions.write_predictions(arrays, given.overwrite, targets, kept)
    printing.describe_predictions(values[0], given)


def _check_predicting(given: Given, model: Estimator) -> None:
    """Refuse the flags that do not suit this model, and ask for an offset if it needs one."""
    kind = type(model).__name__
    parameters = signature(model.predict).parameters
    if given.std and "return_std" not in parameters:
        raise ValueError(f"A {kind} has no standard deviations. Leave out --std.")
    solution = any_solution_of(model)
    if "offset" in parameters:
        formula = solution.features.formula
        if solution.glm.has_offset and not (given.offset or (formula and formula.offset)):
            raise ValueError(
                "The model was fitted with an offset. Name that of these rows with --offset, or "
                "give --offset 0 to predict without one."
            )
    elif given.offset:
        raise ValueError(f"A {kind} has no offset. Leave out --offset.")
    if kind == "Grouped" and solution.sample_dim and predictions.is_table_file(given.output):
        raise ValueError("The predictions for a grid need a zarr array. Name one, as in -o p.zarr.")


def show(given: Given) -> None:
    if given.table is None:
        given.refuse("{} needs --table.", "levels")
    outputs = {name: getattr(given, name) for name in _SHOWN if getattr(given, name) is not None}
    for name, output in outputs.items():
        check_output(output, [given.file])
        check_shown(output, flag(name), _SHOWN[name], given.overwrite)
    load = partial(_load, summary=False) if outputs else dridge.load
    model = load(given.file, lazy=True)
    # Arrow and Matplotlib are optional, and so are imported only here.
    if given.table:
        from dridge.cli.table_files import write_frame

        if not hasattr(model, "coef_table"):
            raise ValueError(
                f"A {type(model).__name__} has no table of coefficients. Leave out --table."
            )
        with staged(given.table) as path:
            write_frame(model.coef_table(levels=given.levels).reset_index(), path)
    if given.plot:
        from dridge.plots._overview import overview

        with staged(given.plot) as path:
            overview(model).savefig(path, dpi=150)
    printing.describe(model, given.json, **outputs)


_ACTIONS: dict[str | None, Callable[[Given], None]] = {
    each.__name__: each for each in (fit, summarize, merge, predict, show)
}


def _paths(given: Given) -> list[str | None]:
    """The other paths of a command. With a table, weights and groups are columns, not paths."""
    paths = [given.data, given.checkpoint]
    if given.y:
        paths += [given.y, *(given.covariates or ())]
        if not given.target:
            paths += [given.weights, given.groups, given.offset]
    return paths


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
