"""The coefficients of a dual fit in which each band of columns has its own alpha."""

from dataclasses import replace
from functools import partial

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.by_target import per_target, transposed
from dridge.core.collecting import collected
from dridge.results.solution import Solution
from dridge.scans.fused import Reading
from dridge.selection.scoring import y_squares
from dridge.solvers.banded import banded_solution, factors_to_solve, fit_bands
from dridge.solvers.base import Review
from dridge.solvers.direct import Chosen
from dridge.solvers.dual.coefficients import InColumns, fields_of, in_columns, keeps_basis
from dridge.solvers.dual.part import DualPart
from dridge.spectral.accuracy import ErrorEstimate
from dridge.spectral.basis import Basis
from dridge.spectral.dual import DualDecomposition, DualFactor, WeightedRows
from dridge.spectral.fixed_effects import effects_in_basis
from dridge.spectral.sums import column_dots
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle


def solve_bands(part: DualPart, chosen: Chosen, review: Review) -> Reading[Solution]:
    """The dual coefficients are found now, and the pass takes them to the columns."""
    figures = fit_bands(part, chosen, partial(_shares, part), _dual_coef)
    review.check(ErrorEstimate(figures.error))
    assert part.config.bands is not None
    bands = part.config.bands.bands
    all_factors, candidate_of = factors_to_solve(chosen)
    rows = WeightedRows(part.whole.first, part.rows.weights)
    dual_coef = transposed(figures.coef)
    n, t = dual_coef.shape
    is_tiled = part.tiles is not None  # tiles are multiplied later, by the Z that the pass gives

    def of_targets(Y: Matrix) -> tuple[Matrix, Mean, Vector]:
        y, mean = rows.weighted(Y)
        return rows.covariate_basis.T @ y, mean, y_squares(Y, rows.weights)

    projections, y_mean, squares = collected(of_targets, part.whole_of_all(), scratch=None)

    def coef_of(basis: Basis, vectors: Matrix, own: Indices) -> Matrix:
        if is_tiled:
            vectors = basis.require_vectors("A fit") @ (rows.root_weights[:, None] * vectors)
        return basis.coef(vectors / bands.of_columns(all_factors[own]).T)

    def finish(found: InColumns) -> Solution:
        scaled, basis, _ = found
        vectors = dual_coef if is_tiled else scaled
        coef = per_target(coef_of, basis, vectors, candidate_of, axis=0, gives=len(scaled))
        has_summary = basis.vectors is not None and part.config.store_basis is not False
        return banded_solution(
            part,
            chosen,
            replace(figures, coef=coef),
            x_mean=basis.x_mean.value,
            y_mean=y_mean.value,
            statistics=_as_summary(part, basis) if has_summary else None,
            y_squares=squares,
            column_variances=basis.variances,
            fixed_effects=effects_in_basis(basis, part.penalty, part.tolerance),
            **fields_of(part),
        )

    multiplied = np.zeros((n, 0)) if is_tiled else np.asarray(dual_coef)
    with_z = keeps_basis(part, n, beside=t)
    return in_columns(part, rows, multiplied, projections, y_mean, with_z=with_z).then(finish)


def _shares(part: DualPart, factor: DualFactor, band_factors: Vector) -> Matrix:
    left = factor.vectors * factor.root_weights[:, None]
    squares = [column_dots(left, each @ left) for each in part.whole.matrices]
    return squares / np.outer(band_factors, factor.d**2)


def _dual_coef(fit: DualDecomposition, alpha: Vector) -> Matrix:
    return fit.factor.dual_coef(fit.spectrum.canonical_coef(alpha)).T


def _as_summary(part: DualPart, basis: Basis) -> Statistics:
    """The rows are fewer than the columns, and so are their own summary. The `basis` has Zᵀ."""
    rows = part.rows
    data = part.problem.data
    roots = np.sqrt(rows.weights)[:, None]
    X = basis.require_vectors("A summary").T * basis.scale
    X[:, basis.unpenalised] = part.unpenalised
    X = Mean.of_rows(X, rows.weights).centre(X)
    X *= roots
    y = per_target(lambda Y, mean: mean.centre(Y) * roots, part.whole_of_all(), basis.y_mean)
    return Statistics(
        len(X),
        rows.n_dropped,
        part.backend.precision,
        basis.x_mean,
        basis.y_mean,
        Triangle(X, y, np.zeros(data.targets.width)),
        data.features,
        data.targets,
        data.notes,
    )
