"""A solution as it may leave the process: it gives away no training row but a kernel's own."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.by_target import per_target
from dridge.results.deferred import Withheld
from dridge.results.eliminated import EliminatedPath
from dridge.results.path import RidgePath
from dridge.results.smooths import smooth_covariances
from dridge.results.solution import Solution
from dridge.results.uncertainty import listed_errors
from dridge.spectral.basis import Basis, RotatedBasis
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.disclosure import are_few, has_column_of_one_row, has_group_of_one
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics


def without_rows(solution: Solution) -> Solution:
    """The coefficients stay, and so does the spectrum, from which the report follows."""
    if solution.kernel is not None:
        return _without_sums_of_features(solution, len(solution.kernel.expansion.rows))
    solution = _without_results_of_rows(_summarized(solution))
    solution = replace(solution, parts=tuple(map(_without_results_of_rows, solution.parts)))
    if not shows_rows(solution):
        return solution
    with suppress(ValueError):  # it has no sums, or no room for them, and so never had intervals
        solution = replace(solution, smooths=smooth_covariances(solution))
    # The means of wide data can show whether a row was in it, so they stay only to fill lags.
    means = solution.training_means if solution.has_lags else np.zeros(0)
    if solution.parts:
        largest = solution.largest_part  # the report describes its columns
        parts = (_without_factors(part, keeps_spreads=part is largest) for part in solution.parts)
        return replace(solution, parts=tuple(parts), x_mean=means)
    return replace(_without_factors(solution), x_mean=means)


def _summarized(solution: Solution) -> Solution:
    """The solution with sums in place of tall sparse rows, if there is room for them."""
    rows = solution.sparse_rows
    if rows is None or rows.is_wide or not rows.summary_memory().fits:
        return solution
    later = rows.summarized(solution.features, solution.targets, solution.n_dropped)
    return replace(solution, path=RidgePath(solution.grid, later, solution.targets.ndim))


def shows_rows(solution: Solution) -> bool:
    """Whether its basis, its statistics or its coefficients along the path would give rows away."""
    if solution.parts:
        differ_little = _differ_in_few_rows(solution.parts, solution.features.width)
        # The parts of a GLM have their own weights, so their sums differ in every row.
        return (differ_little and solution.glm is None) or any(map(shows_rows, solution.parts))
    n_rows = solution.n_samples
    has_classes = solution.classes is not None and solution.glm is None
    if solution.glm is not None and solution.glm.has_lone_row:
        return True
    if solution.solver == "dual" or solution.sparse_rows is not None:
        return True
    if are_few(n_rows, solution.features.width):
        return True
    statistics = solution.kept_statistics()
    if statistics is not None:
        return statistics_show_rows(statistics, has_classes)
    if not isinstance(solution._source, Decomposition):
        return False
    basis = solution._source.basis
    return _singles_out_a_row(basis, basis.variances, n_rows, solution.heaviest, has_classes)


def _differ_in_few_rows(parts: tuple[Solution, ...], n_columns: int) -> bool:
    """The difference of two parts' sums is the sum over the rows that only one of them has."""
    steps = np.diff(np.sort([part.n_samples for part in parts]))
    return any(are_few(max(step, 1), n_columns) for step in steps)


def _without_sums_of_features(solution: Solution, n_landmarks: int) -> Solution:
    """An exact kernel model is its rows. One from landmarks must show no others."""
    if solution.solver != "nystrom" or not _differ_in_few_rows(solution.parts, n_landmarks):
        return solution
    parts = []
    for part in solution.parts:
        assert part.kernel is not None
        parts.append(replace(part, kernel=replace(part.kernel, posterior=None)))
    return replace(solution, parts=tuple(parts))


def statistics_show_rows(statistics: Statistics, has_classes: bool) -> bool:
    if statistics.n_samples == 0:
        return False
    if are_few(statistics.n_samples, statistics.n_features):
        return True
    variances = statistics.scatter.x_squares / statistics.x_mean.weight
    n_rows = statistics.n_samples
    return _singles_out_a_row(statistics, variances, n_rows, statistics.heaviest, has_classes)


def _singles_out_a_row(
    sums: Statistics | Basis, variances: Vector, n_rows: int, heaviest: float, has_classes: bool
) -> bool:
    share = heaviest / sums.x_mean.weight
    # Classes are coded as ±1.
    if has_classes and has_group_of_one((sums.y_mean.value + 1) / 2, n_rows, share):
        return True
    return has_column_of_one_row(sums.x_mean.value, variances, n_rows, share)


def _without_results_of_rows(solution: Solution) -> Solution:
    """At a large alpha, the result for a row that is left out is its y less the mean."""
    selection = solution.selection
    if selection is None or selection.fold_errors is None:
        return solution
    if len(selection.fold_errors) < solution.n_samples:
        return solution
    return replace(solution, selection=replace(selection, fold_errors=None))


def _without_factors(solution: Solution, *, keeps_spreads: bool = True) -> Solution:
    if solution.eliminated is not None:  # the report and coef_table must then need no sums
        errors = listed_errors(solution) if solution.has_listed_errors else None
        eliminated = replace(solution.eliminated, figures=solution.figures(), errors=errors)
        solution = replace(solution, eliminated=eliminated)
    path = solution.ridge_path
    iterated = solution.iterated
    later = solution.undecomposed
    if solution.bands is not None and not keeps_spreads:
        varies = np.sign(solution.bands.column_variances)
        solution = replace(solution, bands=replace(solution.bands, column_variances=varies))
    if iterated is not None:
        iterated = replace(iterated, _coefficients=None)
    if isinstance(path, EliminatedPath):
        sums = None if solution.selection is None else path.sums()
        path = EliminatedPath(path.alphas, Withheld(), path._y_ndim, _sums=sums)
    elif path is not None and later is not None and not later.memory().fits:
        path = RidgePath(path.alphas, Withheld(), path._y_ndim)
    elif path is not None:
        fit = path._fit
        # Only their squares are still used. With signs, many targets' coefficients would give V.
        spectrum = replace(fit.spectrum, projections=per_target(np.abs, fit.spectrum.projections))
        basis = _emptied(fit.basis, solution.n_samples)
        fit = Decomposition(spectrum, basis if keeps_spreads else _unsized(basis), fit.accuracy)
        path = RidgePath(path.alphas, fit, path._y_ndim)
    return replace(solution, path=path, iterated=iterated, statistics=None, x_mean=np.zeros(0))


def _emptied(basis: Basis, n_rows: int) -> Basis:
    """Without V, the products with the unpenalised columns, and the means of columns that vary."""
    is_constant = (basis.variances == 0) & (n_rows > 1)
    constants = np.where(is_constant, basis.x_mean.value, 0.0)
    if isinstance(basis, RotatedBasis):
        basis = replace(basis, inner_whitener=np.zeros_like(basis.inner_whitener))
    return replace(
        basis,
        vectors=None,
        whitener=np.zeros_like(basis.whitener),
        coupling=np.zeros_like(basis.coupling),
        x_mean=Mean(basis.x_mean.weight, constants, np.zeros_like(constants)),
    )


def _unsized(basis: Basis) -> Basis:
    """A basis that tells only which columns vary, and which are penalised."""
    if isinstance(basis, RotatedBasis):
        basis = replace(basis, rotation=np.sign(basis.rotation))
    return replace(basis, scale=np.sign(basis.scale), variances=np.sign(basis.variances))
