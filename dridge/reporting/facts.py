"""The numbers that a report is made of, as a dictionary of plain values and arrays.

A fact that a model does not have is absent. Those in `PER_TARGET` have a leading target axis.
"""

from typing import Any

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.core.by_target import in_memory, per_target
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import is_edited, solution_of, target_names
from dridge.fit.fixed_effects import absorbed_note, effects_of
from dridge.glm.deviance import explained
from dridge.results.banded import BandFit
from dridge.results.eliminated import Eliminated
from dridge.results.glm import GLMFit
from dridge.results.kernel import KernelFit
from dridge.results.scattering import scattered
from dridge.results.smooths import smooth_columns
from dridge.results.solution import Solution
from dridge.results.summary import Summary, statistics_of
from dridge.results.uncertainty import listed_errors
from dridge.selection.bands import Bands
from dridge.selection.choice import edge_note
from dridge.selection.truncation import Components
from dridge.spectral.components import at_count, truncated_gcv, truncated_noise, truncated_rss
from dridge.spectral.covariance import KINDS, canonical_variances, covariance_of, mean_squares
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.penalty import Penalty
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.statistics import Statistics

Facts = dict[str, Any]

PER_TARGET = (
    "alpha",
    "df",
    "r2",
    "deviance",
    "d2",
    "dispersion",
    "noise_variance",
    "signal_variance",
    "criterion_value",
    "condition_after",
    "coef",
    "intercept",
    "vif",
    "target_mean",
    "target_std",
    "target_samples",
    "band_alpha",
    "band_df",
    "band_variance",
    "band_variance_std",
    *(f"{what}_std_{kind}" for what in ("coef", "intercept") for kind in KINDS),
)
_ONLY_FOR_THE_PAGE = (
    "y_ndim",
    "penalty_scale",
    "n_live_columns",
    "has_basis",
    "data_notes",
    "removed",
    "edge_note",
    "refusal",
    "estimated",
    "unlisted",
    "level_spans",
    "curves",
    "references",
    "empty_levels",
    "is_standardized",
)


def gather(subject: Estimator | Summary, most_targets: int | None) -> Facts:
    """Standard errors, which cost the most, are found for only the first `most_targets`."""
    if isinstance(subject, Summary):
        facts = _of_summary(statistics_of(subject))
    else:
        solution = solution_of(subject, "report")
        if solution.kernel is None:
            facts = _of_linear(subject, solution, most_targets)
        else:
            facts = _of_kernel(subject, solution, solution.kernel)
        if solution.glm is not None:
            facts = _as_generalised(facts, solution, solution.glm)
        facts["curves"] = tuple((s.start + 1, s.stop) for s in smooth_columns(solution).values())
        if solution.parts:
            facts["target_samples"] = solution.sample_counts
    return {"kind": type(subject).__name__, **facts}


def like_fitted(facts: Facts) -> Facts:
    """The facts for scripts: without a target axis if y was a vector, as fitted attributes are."""
    return {
        name: value[0] if name in PER_TARGET and facts["y_ndim"] == 1 else in_memory(value)
        for name, value in facts.items()
        if name not in _ONLY_FOR_THE_PAGE
    }


def _of_data(result: Solution | Statistics) -> Facts:
    features = result.features
    targets = result.targets
    return {
        "level_spans": features.level_spans,
        "solver": result.solver,
        "n_samples": result.n_samples,
        "n_dropped": result.n_dropped,
        "n_features": features.width,
        "n_targets": targets.width,
        "y_ndim": targets.ndim,
        "feature_names": features.labels,
        "target_names": targets.labels,
        "data_notes": result.notes,
    }


def _of_summary(summary: Statistics) -> Facts:
    weight = summary.x_mean.weight or np.nan
    return {
        **_of_data(summary),
        "precision": summary.precision,
        "column_mean": summary.x_mean.value,
        "column_std": np.sqrt(summary.scatter.x_squares / weight),
        "target_mean": summary.y_mean.value,
        "target_std": np.sqrt(summary.scatter.y_squares / weight),
    }


def _of_removed(solution: Solution) -> Facts:
    removed = None if solution.spectrum is None else solution.spectrum.removed
    return {} if removed is None else {"removed": (removed.count, int(removed.targets.sum()))}


def _of_selection(solution: Solution) -> Facts:
    selection = solution.selection
    if selection is None:
        return {}
    grid = solution.grid
    values = selection.own_errors
    if values is None:
        values = per_target(_at_best, selection.errors, solution.best)
    facts: Facts = {"criterion": " or ".join(np.unique(selection.criteria))}
    if selection.scoring is not None:
        facts["scoring"] = selection.scoring
    facts["criterion_value"] = values
    facts["alpha_range"] = (float(grid.min()), float(grid.max()))
    facts["alpha_on_edge"] = selection.on_edge
    if selection.on_edge:
        facts["edge_note"] = edge_note(grid, solution.alpha, selection.per_target)
    return facts


def _at_best(errors: Matrix, best: Indices) -> Vector:
    return errors[best, np.arange(len(best))]


def _of_kernel(model: Estimator, solution: Solution, fit: KernelFit) -> Facts:
    kernel = fit.expansion.kernel
    facts = {
        **_of_data(solution),
        **_of_removed(solution.largest_part),
        **_of_selection(solution),
        "kernel": kernel.name if kernel.function is None else "callable",
        "n_kernel_rows": len(model.X_fit_),
        "alpha": solution.alpha,
        "signal_variance": fit.signal_variance,
        "noise_variance": fit.signal_variance * solution.alpha,
    }
    if kernel.has_gamma:
        facts["gamma"] = kernel.gamma
    if solution.whole_path is not None:
        facts["df"] = solution.of_parts(_df_of_spectrum)
    if fit.log_likelihood is not None:
        facts["log_marginal_likelihood"] = model.log_marginal_likelihood_
    if solution.solver == "cg":
        facts["n_iter"] = solution.n_iter
    return facts


def _df_of_spectrum(solution: Solution) -> Vector:
    assert solution.spectrum is not None
    return solution.spectrum.df(solution.alpha)


def _of_linear(model: Estimator, solution: Solution, most_targets: int | None) -> Facts:
    facts = {
        **_of_data(solution),
        "target_names": target_names(model),
        "fit_intercept": solution.penalty.fit_intercept,
        "standardize": solution.penalty.standardize,
        "is_standardized": _is_standardized(solution.penalty),
        "coef": solution.coef,
        "intercept": solution.intercept,
        **_of_fixed_effects(solution),
    }
    if is_edited(model):
        facts["edited"] = True
    if hasattr(model, "classes_"):
        facts["n_classes"] = len(model.classes_)
    if solution.positive:
        return {**facts, "alpha": solution.alpha, "positive": True}
    if solution.bands is not None:
        facts |= _of_bands(solution, solution.bands)
    eliminated = solution.each_part[0].eliminated
    if eliminated is not None:
        return _of_elimination(solution, eliminated) | facts
    if solution.bands is not None:
        return facts
    if solution.part_of is not None:
        return facts | _of_parts(solution, solution.part_of, most_targets)
    if solution.path is None:
        return facts | _of_iteration(solution)
    # A fit at one alpha takes far less memory than its decomposition.
    later = solution.undecomposed
    memory = None if later is None else later.memory()
    if memory is not None and not memory.fits:
        return {**facts, "alpha": solution.alpha, "refusal": str(memory.refusal)}
    facts |= _of_columns(solution.decomposition("report")) | _of_removed(solution)
    return facts | _of_decomposed(solution, most_targets)


def _as_generalised(facts: Facts, solution: Solution, fit: GLMFit) -> Facts:
    """The `facts` are those of its last weighted fit, and only some of them hold for the model."""
    noise = facts.pop("noise_variance", None)
    facts.pop("r2", None)
    facts["family"] = fit.family
    facts["deviance"] = fit.deviance
    facts["d2"] = explained(fit.deviance, fit.null_deviance)
    facts["n_iter"] = solution.n_iter
    if noise is not None and solution.dispersion is None:
        facts["dispersion"] = noise
    tuning = fit.tuning
    if tuning is None:
        return facts
    t = solution.targets.width
    facts["criterion"] = tuning.criterion
    if tuning.error is not None:
        facts["criterion_value"] = np.full(t, tuning.error)
        facts["scoring"] = "neg_deviance"
    if tuning.bands is not None:
        del facts["alpha"]
        facts |= _of_band_alphas(tuning.bands, np.tile(tuning.alpha, (t, 1)))
    return facts


def _of_decomposed(solution: Solution, most_targets: int | None) -> Facts:
    fit = solution.decomposition("report").with_vectors
    if solution.components is not None:
        return _of_components(solution, solution.components, fit)
    return _of_ridge(solution, fit, most_targets)


def _is_standardized(penalty: Penalty) -> Mask | bool:
    return penalty.standardize if penalty.standardized is None else penalty.standardized


def _of_fixed_effects(solution: Solution) -> Facts:
    """Where targets have their own rows, it lists what holds for any of them."""
    parts = [each for each in effects_of(solution) if each]
    if not parts:
        return {}
    return {
        "references": np.unique(np.concatenate([each.references for each in parts])),
        "empty_levels": np.unique(np.concatenate([each.empty for each in parts])),
        "data_notes": (*solution.notes, *filter(None, [absorbed_note(solution)])),
    }


def _of_band_alphas(bands: Bands, alphas: Matrix) -> Facts:
    return {
        "band_names": tuple(map(str, bands.names)),
        "band_columns": bands.sums(np.ones(len(bands.band_of), np.intp)),
        "band_alpha": alphas,
    }


def _of_bands(solution: Solution, fit: BandFit) -> Facts:
    """Nothing is decomposed for it, so it has no standard errors."""
    facts: Facts = {
        **_of_band_alphas(fit.bands, fit.alphas(solution.alpha)),
        "band_df": fit.band_df,
        "band_variance": fit.variances(solution.alpha),
        "df": fit.df,
        "r2": _explained(fit.rss, fit.y_squares),
        "noise_variance": fit.noise_variance,
        "criterion": fit.criterion,
        "criterion_value": fit.errors,
        "column_std": np.sqrt(fit.column_variances),
    }
    if fit.variance_errors is not None:
        facts["band_variance_std"] = facts["band_variance"] * fit.variance_errors
    if fit.scoring is not None:
        facts["scoring"] = fit.scoring
    if solution.n_iter > 1:
        facts["n_iter"] = solution.n_iter
    if fit.notice:
        facts["edge_note"] = fit.notice
    return facts


def _of_elimination(solution: Solution, eliminated: Eliminated) -> Facts:
    """The levels that were eliminated have no standard errors here."""

    def figure(name: str) -> Vector:
        return solution.of_parts(lambda part: getattr(part.figures(), name))

    facts = {
        "unlisted": eliminated.unlisted,
        "df": figure("df"),
        "r2": _explained(figure("rss"), figure("y_squares")),
        **_of_selection(solution),
    }
    if solution.bands is None:
        facts["alpha"] = solution.alpha
    estimated = eliminated.estimated or solution.each_part[0].figures().estimated
    if estimated:
        facts["estimated"] = estimated
    if solution.has_noise:
        facts["noise_variance"] = figure("noise_variance")
    if solution.has_noise and all(part.has_listed_errors for part in solution.each_part):
        errors = solution.of_parts(listed_errors, axis=0)
        facts["coef_std_posterior"] = np.full(solution.coef.shape, np.nan)
        facts["coef_std_posterior"][:, eliminated.listed(solution.features.width)] = errors[:, :-1]
        facts["intercept_std_posterior"] = errors[:, -1]
    return facts


def _of_iteration(solution: Solution) -> Facts:
    facts = {"alpha": solution.alpha, "n_iter": solution.n_iter}
    if solution.iterated is None:
        return facts
    found = solution.iterated_at_alpha()
    if not solution.has_noise:
        del found["noise_variance"]
    return facts | found | _of_selection(solution) | {"estimated": solution.estimated}


def _of_parts(solution: Solution, part_of: Indices, most_targets: int | None) -> Facts:
    """What concerns the columns is of the targets with the most rows."""
    if solution.whole_path is None:
        return {"alpha": solution.alpha, "n_iter": solution.n_iter}
    if solution.parts[0].iterated is not None:  # then it is the only part
        own = _of_iteration(solution.parts[0])
        each = {name: scattered([own[name]], part_of) for name in PER_TARGET if name in own}
        return own | each | {"alpha": solution.alpha}
    first = part_of[:most_targets]
    found = []
    for number, part in enumerate(solution.parts):
        count = max(int((first == number).sum()), 1)
        found.append(_of_decomposed(part, count))
    largest = solution.largest_part
    facts = _of_columns(largest.decomposition("report")) | _of_removed(largest)
    facts |= found[solution.parts.index(largest)]
    for name in facts.keys() & PER_TARGET:
        del facts[name]
    for name in PER_TARGET:
        if not all(name in each for each in found):
            continue
        is_costly = solution.components is None and (name == "vif" or "_std_" in name)
        count = len(first) if is_costly else len(part_of)
        facts[name] = scattered([each[name] for each in found], part_of, 0, count)
    facts["has_basis"] = all(part.keeps_basis for part in solution.parts)
    if solution.components is not None:
        return facts
    facts.pop("edge_note", None)
    return facts | _of_selection(solution) | {"alpha": solution.alpha}


def _of_columns(fit: Decomposition) -> Facts:
    basis = fit.basis
    return {
        "column_std": np.sqrt(basis.variances),
        **({"penalty_scale": basis.scale} if basis.inner is basis else {}),
        "rank": fit.spectrum.rank + basis.whitener.shape[1],
        "n_live_columns": int((mean_squares(basis) > 0).sum()),
        "condition_before": float(_condition(fit, np.zeros(1))[0]),
        "has_basis": fit.keeps_basis,
    }


def _condition(fit: Decomposition, alpha: Vector) -> Vector:
    """That of ZᵀZ + αI, for the scaled, penalised columns Z that are not all zero once centred."""
    squares = fit.spectrum.singular_values**2
    if len(squares) == 0:
        return np.full(len(alpha), np.nan)
    count = ((fit.basis.scale > 0) & (mean_squares(fit.basis.inner) > 0)).sum()
    with np.errstate(divide="ignore", over="ignore"):
        return (squares[0] + alpha) / ((squares[-1] if len(squares) == count else 0.0) + alpha)


def _r_squared(solution: Solution, fit: Decomposition, rss: Vector) -> Vector:
    """As `score` gives it on the training rows."""
    basis = fit.basis
    total = per_target(_total_squares, fit)
    statistics = solution.kept_statistics()
    if statistics is not None:
        total = per_target(lambda tile: tile.y_squares, statistics.scatter)
    elif not basis.fit_intercept:
        centred = total - basis.y_mean.weight * basis.y_mean.value**2
        total = np.where(centred > 1e-10 * total, centred, np.nan)  # the rest is rounding
    return _explained(rss, total)


def _explained(rss: Vector, total: Vector) -> Vector:
    """1 − RSS / total. Of a constant y it is 1 if the fit is exact, and else 0."""
    return 1 - np.divide(rss, total, out=(rss > 0).astype(float), where=total != 0)


def _total_squares(fit: Decomposition) -> Vector:
    along = np.vstack([fit.basis.unpenalised_projections, fit.spectrum.projections])
    return fit.spectrum.residual + (along**2).sum(axis=0)


def _of_ridge(solution: Solution, fit: Decomposition, most_targets: int | None) -> Facts:
    spectrum = fit.spectrum
    alpha = solution.alpha
    facts = {
        **_of_selection(solution),
        "alpha": alpha,
        "df": fit.df(alpha),
        "r2": _r_squared(solution, fit, per_target(Spectrum.own_rss, spectrum, alpha)),
        "condition_after": _condition(fit, alpha),
    }
    noise = spectrum.noise_variance(alpha)
    if solution.dispersion is not None:
        noise = np.full(len(alpha), solution.dispersion)
    if solution.has_noise:
        facts["noise_variance"] = noise
    if fit.basis.vectors is None:
        return facts
    covariance = covariance_of(fit)
    noise = noise[:most_targets]
    distinct, which = np.unique(alpha[:most_targets], return_inverse=True)
    sampling = covariance.variances(distinct, "sampling")[which]
    facts["vif"] = _inflation(fit, sampling)
    left_out = solution.left_out(slice(most_targets))
    for kind in KINDS if solution.has_noise else ():
        unit = sampling if kind == "sampling" else covariance.variances(distinct, kind)[which]
        unit = np.where(left_out, np.nan, unit)
        of_intercept = [
            covariance.intercept_variance(canonical, each if kind == "posterior" else None)
            for each, canonical in zip(
                distinct, canonical_variances(spectrum, distinct, kind), strict=True
            )
        ]
        facts |= _errors(fit, kind, noise, unit, np.array(of_intercept)[which])
    return facts


def _of_components(solution: Solution, components: Components, fit: Decomposition) -> Facts:
    spectrum = fit.spectrum
    count = components.number
    t = solution.targets.width
    squares = spectrum.singular_values**2
    noise = at_count(truncated_noise, spectrum, count)
    facts: Facts = {
        "n_components": count,
        "variance_kept": float(squares[:count].sum() / squares.sum()) if len(squares) else np.nan,
        "df": np.full(t, float(count)),
        "r2": _r_squared(solution, fit, at_count(truncated_rss, spectrum, count)),
        "noise_variance": noise,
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
    unit = covariance.variances_along(canonical[None])
    facts["vif"] = np.broadcast_to(_inflation(fit, unit), solution.coef.shape)
    return facts | _errors(fit, "sampling", noise, unit, covariance.intercept_variance(canonical))


def _inflation(fit: Decomposition, variances: Matrix) -> Matrix:
    """Each sampling variance over what least squares would give if the column stood alone."""
    squares = mean_squares(fit.basis) * fit.basis.x_mean.weight
    squares[fit.basis.references] = 0
    return np.where(squares > 0, variances * squares, np.nan)


def _errors(
    fit: Decomposition, kind: str, noise: Vector, unit: Matrix, of_intercept: Vector | float
) -> Facts:
    with np.errstate(invalid="ignore"):  # no noise, times an infinite variance
        facts = {f"coef_std_{kind}": np.sqrt(noise[:, None] * unit)}
        if fit.basis.fit_intercept:
            facts[f"intercept_std_{kind}"] = np.sqrt(noise * of_intercept)
    return facts
