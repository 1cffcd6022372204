"""The numbers that a report is made of, as a dictionary of plain values and arrays.

A fact that a model does not have is absent. Those in `_PER_TARGET` have a leading target axis.
"""

from typing import Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.by_target import per_target
from dridge.core.families import FAMILIES
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import is_edited, solution_of
from dridge.glm.deviance import explained
from dridge.results.banded import BandFit
from dridge.results.eliminated import Eliminated
from dridge.results.glm import GLMFit
from dridge.results.kernel import KernelFit
from dridge.results.scattering import scattered
from dridge.results.solution import Solution
from dridge.results.summary import Summary, statistics_of
from dridge.results.uncertainty import listed_errors
from dridge.selection.bands import Bands
from dridge.selection.choice import Selection
from dridge.selection.truncation import Components
from dridge.spectral.components import at_count, truncated_gcv
from dridge.spectral.covariance import KINDS, canonical_variances, covariance_of
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.statistics import Statistics

Facts = dict[str, Any]

#: They cost a row for each target, so a page has them for the first targets only.
_ERRORS = (
    "vif",
    "coef_std_posterior",
    "coef_std_sampling",
    "intercept_std_posterior",
    "intercept_std_sampling",
)
#: What the fit to each set of rows has for each of its targets.
_OF_PARTS = ("df", "r2", "noise_variance", "criterion_value", "condition_after", *_ERRORS)
_PER_TARGET = (
    "alpha",
    "deviance",
    "d2",
    "dispersion",
    "signal_variance",
    "coef",
    "intercept",
    "target_mean",
    "target_std",
    "target_samples",
    "band_alpha",
    "band_df",
    "band_variance",
    "band_variance_std",
    *_OF_PARTS,
)


def record_of(subject: Estimator | Summary) -> Solution | Statistics:
    if isinstance(subject, Summary):
        return statistics_of(subject)
    return solution_of(subject, "report")


def gather(subject: Any, most_targets: int | None) -> Facts:
    """Standard errors and VIFs are found for only the first `most_targets`."""
    record = record_of(subject)
    facts = {
        "kind": type(subject).__name__,
        "solver": record.solver,
        "n_samples": record.n_samples,
        "n_dropped": record.n_dropped,
        "n_features": record.features.width,
        "n_targets": record.targets.width,
        "feature_names": record.features.labels,
        "target_names": record.targets.labels,
    }
    if isinstance(record, Solution):
        return facts | _of_model(subject, record, most_targets)
    weight = record.x_mean.weight or np.nan
    return facts | {
        "precision": record.precision,
        "column_mean": record.x_mean.value,
        "column_std": np.sqrt(record.scatter.x_squares / weight),
        "target_mean": record.y_mean.value,
        "target_std": np.sqrt(record.scatter.y_squares / weight),
    }


def like_fitted(facts: Facts, targets: Schema) -> Facts:
    """The facts for scripts: without a target axis if y was a vector, as fitted attributes are."""
    if targets.ndim == 2:
        return facts
    return {name: value[0] if name in _PER_TARGET else value for name, value in facts.items()}


def refusal(solution: Solution) -> str:
    """Why there is no room for the decomposition, which takes far more than a fit at one alpha."""
    later = solution.undecomposed
    return "" if later is None or later.memory().fits else str(later.memory().refusal)


def _of_model(model: Estimator, solution: Solution, most_targets: int | None) -> Facts:
    facts = _of_parts(solution, most_targets)
    if solution.bands is not None:
        facts |= _of_bands(solution, solution.bands)
    elif solution.components is None:
        facts["alpha"] = solution.alpha
    if solution.selection is not None:
        facts |= _of_selection(solution, solution.selection)
    if solution.n_iter > 1 or solution.solver == "cg" or solution.glm is not None:
        facts["n_iter"] = solution.n_iter
    if solution.kernel is not None:
        return facts | _of_kernel(model, solution.kernel)
    facts["fit_intercept"] = solution.penalty.fit_intercept
    facts["standardize"] = solution.penalty.standardize
    facts["coef"] = solution.coef
    facts["intercept"] = solution.intercept
    if is_edited(model):
        facts["edited"] = True
    if solution.positive:
        facts["positive"] = True
    if solution.classes is not None:
        labels = solution.classes.labels
        facts["n_classes"] = len(labels)
        # Two classes have one target, which stands for the second.
        of_targets = tuple(map(str, labels[-solution.targets.width :]))
        facts["target_names"] = solution.targets.names or of_targets
    if solution.glm is not None:
        _generalise(facts, solution.glm)
    elif not solution.has_noise:
        facts.pop("noise_variance", None)
    return facts


def _of_selection(solution: Solution, selection: Selection) -> Facts:
    values = selection.own_errors
    if values is None:
        values = per_target(_at_best, selection.errors, solution.best)
    return {
        **_of_criterion(" or ".join(np.unique(selection.criteria)), values, selection.scoring),
        "alpha_range": (solution.grid.min(), solution.grid.max()),
        "alpha_on_edge": selection.on_edge,
    }


def _at_best(errors: Matrix, best: Indices) -> Vector:
    return errors[best, np.arange(len(best))]


def _of_criterion(name: str, values: Vector, scoring: str | None) -> Facts:
    facts = {"criterion": name, "criterion_value": values}
    return facts if scoring is None else {**facts, "scoring": scoring}


def _of_kernel(model: Estimator, fit: KernelFit) -> Facts:
    kernel = fit.expansion.kernel
    facts = {
        "kernel": kernel.name,
        "n_kernel_rows": len(model.X_fit_),
        "signal_variance": fit.signal_variance,
        "noise_variance": np.atleast_1d(model.noise_variance_),
    }
    if kernel.has_gamma:
        facts["gamma"] = kernel.gamma
    if fit.log_likelihood is not None:
        facts["log_marginal_likelihood"] = model.log_marginal_likelihood_
    return facts


def _generalise(facts: Facts, fit: GLMFit) -> None:
    """The `facts` are those of its last weighted fit, and only some of them hold for the model."""
    noise = facts.pop("noise_variance", None)
    facts.pop("r2", None)
    facts["family"] = fit.family
    facts["deviance"] = fit.deviance
    facts["d2"] = explained(fit.deviance, fit.null_deviance)
    if noise is not None and FAMILIES[fit.family].dispersion is None:
        facts["dispersion"] = noise
    tuning = fit.tuning
    if tuning is None:
        return
    t = len(fit.deviance)
    facts["criterion"] = tuning.criterion
    if tuning.error is not None:
        facts |= _of_criterion(tuning.criterion, np.full(t, tuning.error), "neg_deviance")
    if tuning.bands is not None:
        del facts["alpha"]
        facts |= _of_band_alphas(tuning.bands, np.tile(tuning.alpha, (t, 1)))


def _of_band_alphas(bands: Bands, alphas: Matrix) -> Facts:
    return {
        "band_names": tuple(map(str, bands.names)),
        "band_columns": np.bincount(bands.band_of[bands.band_of >= 0]),
        "band_alpha": alphas,
    }


def _of_bands(solution: Solution, fit: BandFit) -> Facts:
    """Nothing is decomposed for it, so it has no standard errors."""
    facts: Facts = {
        **_of_band_alphas(fit.bands, fit.alphas(solution.alpha)),
        **_of_criterion(fit.criterion, fit.errors, fit.scoring),
        **_of_figures(solution),
        "band_df": fit.band_df,
        "band_variance": fit.variances(solution.alpha),
        "column_std": np.sqrt(fit.column_variances),
    }
    if fit.variance_errors is not None:
        facts["band_variance_std"] = facts["band_variance"] * fit.variance_errors
    return facts


def _of_figures(solution: Solution) -> Facts:
    """Of a constant y, R² is 1 if the fit is exact, and else 0."""
    figures = solution.figures("report")
    rss = figures.rss
    total = _total_squares(solution) if figures.y_squares is None else figures.y_squares
    unexplained = np.divide(rss, total, out=(rss > 0).astype(float), where=total != 0)
    return {"df": figures.df, "r2": 1 - unexplained, "noise_variance": figures.noise_variance}


def _of_parts(solution: Solution, most_targets: int | None) -> Facts:
    """Where targets have their own rows, what concerns the columns is of those with the most."""
    found = [_of_one_part(part, most_targets) for part in solution.each_part]
    facts = found[solution.each_part.index(solution.largest_part)]
    part_of = solution.part_of
    if part_of is None:
        return facts
    for name in facts.keys() & _OF_PARTS:
        count = len(part_of[:most_targets] if name in _ERRORS else part_of)
        if all(name in each for each in found):
            facts[name] = scattered([each[name] for each in found], part_of, 0, count)
        else:
            del facts[name]
    return {**facts, "target_samples": solution.sample_counts}


def _of_one_part(solution: Solution, most_targets: int | None) -> Facts:
    """What follows from the path of a fit to one set of rows, if it has one."""
    if solution.eliminated is not None:
        return _of_elimination(solution, solution.eliminated, most_targets)
    if solution.iterated is not None:
        return _of_figures(solution)
    if solution.path is None or solution.positive or refusal(solution):
        return {}
    if solution.kernel is not None and solution.spectrum is not None:
        return {"df": solution.spectrum.df(solution.alpha)}
    fit = solution.decomposition("report").with_vectors
    basis = fit.basis
    facts = {
        **_of_figures(solution),
        "column_std": np.sqrt(basis.variances),
        "rank": fit.spectrum.rank + basis.whitener.shape[1],
        "condition_before": _condition(fit, np.zeros(1))[0],
    }
    noise = facts["noise_variance"][:most_targets]
    if solution.components is None:
        return facts | _of_ridge(solution, fit, noise)
    return facts | _of_components(solution.components, fit, noise, solution.targets.width)


def _of_elimination(solution: Solution, eliminated: Eliminated, most_targets: int | None) -> Facts:
    """The levels that were eliminated have no standard errors here."""
    facts = _of_figures(solution)
    if solution.has_noise and solution.has_listed_errors:
        errors = listed_errors(solution)[:most_targets]
        p = solution.features.width
        of_columns = np.full((len(errors), p), np.nan)
        of_columns[:, eliminated.listed(p)] = errors[:, :-1]
        facts |= {"coef_std_posterior": of_columns, "intercept_std_posterior": errors[:, -1]}
    return facts


def _condition(fit: Decomposition, alpha: Vector) -> Vector:
    """That of ZᵀZ + αI, for the scaled, penalised columns Z that are not all zero once centred."""
    squares = fit.spectrum.singular_values**2
    if len(squares) == 0:
        return np.full(len(alpha), np.nan)
    count = ((fit.basis.scale > 0) & (fit.basis.inner.mean_squares > 0)).sum()
    with np.errstate(divide="ignore", over="ignore"):
        return (squares[0] + alpha) / ((squares[-1] if len(squares) == count else 0.0) + alpha)


def _total_squares(solution: Solution) -> Vector:
    """Those of y about its mean, as `score` has them on the training rows."""
    statistics = solution.kept_statistics()
    if statistics is not None:
        return per_target(lambda tile: tile.scatter.y_squares, statistics)
    fit = solution.decomposition("report").with_vectors
    total = per_target(_squares_of_projections, fit)
    if fit.basis.fit_intercept:
        return total
    mean = fit.basis.y_mean
    centred = total - mean.weight * mean.value**2
    return np.where(centred > 1e-10 * total, centred, np.nan)  # the rest is rounding


def _squares_of_projections(fit: Decomposition) -> Vector:
    along = np.vstack([fit.basis.unpenalised_projections, fit.spectrum.projections])
    return fit.spectrum.residual + (along**2).sum(axis=0)


def _of_ridge(solution: Solution, fit: Decomposition, noise: Vector) -> Facts:
    """`noise` is the variance of each of the first targets, for which errors are wanted."""
    if solution.dispersion is not None:
        noise = np.full(len(noise), solution.dispersion)
    first = slice(len(noise))
    facts = {"condition_after": _condition(fit, solution.alpha)}
    if fit.basis.vectors is None:
        return facts
    covariance = covariance_of(fit)
    distinct, which = np.unique(solution.alpha[first], return_inverse=True)
    unit = {kind: covariance.variances(distinct, kind)[which] for kind in KINDS}
    facts["vif"] = _inflation(fit, unit["sampling"])
    if not solution.has_noise:
        return facts
    for kind in KINDS:
        unit[kind][solution.left_out(first)] = np.nan
        of_intercept = [
            covariance.intercept_variance(canonical, each if kind == "posterior" else None)
            for each, canonical in zip(
                distinct, canonical_variances(fit.spectrum, distinct, kind), strict=True
            )
        ]
        facts |= _errors(fit, kind, noise, unit[kind], np.take(of_intercept, which))
    return facts


def _of_components(components: Components, fit: Decomposition, noise: Vector, t: int) -> Facts:
    """`noise` is as for `_of_ridge`, and `t` counts all the targets."""
    spectrum = fit.spectrum
    count = components.number
    squares = spectrum.singular_values**2
    facts: Facts = {
        "n_components": count,
        "variance_kept": squares[:count].sum() / (squares.sum() or np.nan),
        "condition_after": np.full(t, squares[0] / squares[count - 1] if count else np.nan),
    }
    if components.criterion != "given":
        facts["criterion"] = components.criterion
    if components.criterion == "gcv":
        facts["criterion_value"] = at_count(truncated_gcv, spectrum, count)
    if fit.basis.vectors is None:
        return facts
    covariance = covariance_of(fit)
    canonical = (np.arange(spectrum.rank) < count) / squares
    unit = covariance.variances_along(canonical[None]).repeat(len(noise), axis=0)
    facts["vif"] = _inflation(fit, unit)
    return facts | _errors(fit, "sampling", noise, unit, covariance.intercept_variance(canonical))


def _inflation(fit: Decomposition, variances: Matrix) -> Matrix:
    """Each sampling variance over what least squares would give if the column stood alone."""
    squares = fit.basis.mean_squares * fit.basis.x_mean.weight
    squares[fit.basis.references] = 0
    return np.where(squares > 0, variances * squares, np.nan)


def _errors(
    fit: Decomposition, kind: str, noise: Vector, unit: Matrix, of_intercept: Vector | float
) -> Facts:
    """From the variances for a noise variance of 1."""
    with np.errstate(invalid="ignore"):  # no noise, times an infinite variance
        facts = {f"coef_std_{kind}": np.sqrt(noise[:, None] * unit)}
        if fit.basis.fit_intercept:
            facts[f"intercept_std_{kind}"] = np.sqrt(noise * of_intercept)
    return facts
