"""The coefficients of a dual fit in which each band of columns has its own alpha."""

from dataclasses import replace
from functools import partial

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.by_target import per_target, transposed
from dridge.core.collecting import collected
from dridge.results.solution import Solution
from dridge.scans.fused import Reading
from dridge.solvers.banded import banded_solution, factors_to_solve, fit_bands
from dridge.solvers.base import Review
from dridge.solvers.direct import Chosen
from dridge.solvers.dual.coefficients import CoefficientPlan
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.passes import Multiplied
from dridge.spectral.basis import Basis
from dridge.spectral.dual import DualDecomposition, DualFactor, WeightedRows
from dridge.spectral.fixed_effects import effects_in_basis
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle


def solve_bands(
    plan: CoefficientPlan, part: DualPart, chosen: Chosen, review: Review
) -> Reading[Solution]:
    """The dual coefficients are found now, and the pass takes them to the columns."""
    figures = fit_bands(part, chosen, partial(_shares, part), _dual_coef)
    review.check(figures.error_estimate)
    rows = part.rows
    penalty = part.large.penalty
    assert part.config.bands is not None
    bands = part.config.bands.bands
    all_factors, candidate_of = factors_to_solve(chosen)
    weighted = WeightedRows(part.whole.first, rows.weights)
    along_unpenalised = weighted.covariate_basis * weighted.root_weights[:, None]
    dual_coef = transposed(figures.coef)
    is_multiplied = part.tiles is None  # tiles are multiplied later, by the Z that the pass gives
    vectors = np.hstack([dual_coef, along_unpenalised]) if is_multiplied else along_unpenalised
    n_rows = len(rows.kept) if plan.keeps_rows else 0

    def of_targets(Y: Matrix) -> tuple[Mean, Vector, Matrix]:
        mean = Mean.of_rows(Y, rows.weights)
        y = mean.centre(Y)
        return mean, rows.weights @ y**2, along_unpenalised.T @ (y if penalty.fit_intercept else Y)

    def finish(found: Multiplied) -> Solution:
        products, _, x_mean, variances = found
        z, multiplied, coupling = np.split(
            products, [n_rows, products.shape[1] - along_unpenalised.shape[1]], axis=1
        )
        targets = part.whole_of_all()
        y_mean, y_squares, unpenalised_projections = collected(of_targets, targets, scratch=None)
        basis = Basis(
            None,
            penalty.scale(variances),
            variances,
            weighted.whitener,
            coupling.T,
            unpenalised_projections,
            x_mean,
            y_mean,
            penalty.fit_intercept,
            fixed_effects=penalty.fixed_effects,
        )

        def coef_of(tile: Basis, vectors: Matrix, own: Indices) -> Matrix:
            scaled = vectors if is_multiplied else z @ vectors
            return tile.coef(scaled / bands.of_columns(all_factors[own]).T)

        along = multiplied if is_multiplied else dual_coef
        coef = per_target(coef_of, basis, along, candidate_of, axis=0, gives=len(variances))
        statistics = None
        if n_rows and part.config.store_basis is not False:
            statistics = _as_summary(part, z, basis)
        return banded_solution(
            part,
            chosen,
            replace(figures, coef=coef),
            x_mean=x_mean.value,
            y_mean=y_mean.value,
            statistics=statistics,
            y_squares=y_squares,
            column_variances=variances,
            fixed_effects=effects_in_basis(basis, penalty, part.tolerance),
            n_samples=len(rows.kept),
            **plan.fields(part),
        )

    step = plan.step(n_rows + (len(candidate_of) if is_multiplied else 0), with_z=n_rows > 0)
    return Reading(step, (rows.kept, penalty, rows.weights, vectors), finish, part.subset)


def _shares(part: DualPart, factor: DualFactor, band_factors: Vector) -> Matrix:
    left = factor.vectors * factor.root_weights[:, None]
    squares = [np.einsum("ij,ij->j", left, each @ left) for each in part.whole.matrices]
    return np.array(squares) / band_factors[:, None] / factor.d**2


def _dual_coef(fit: DualDecomposition, alpha: Vector) -> Matrix:
    """√w a. Shape (t, n)."""
    along = fit.spectrum.inverses(alpha) * fit.spectrum.projections.T
    return along @ fit.factor.vectors.T * fit.factor.root_weights


def _as_summary(part: DualPart, z: Matrix, basis: Basis) -> Statistics:
    """The rows are fewer than the columns, and so are their own summary. `z` is Zᵀ."""
    rows = part.rows
    data = part.problem.data
    roots = np.sqrt(rows.weights)[:, None]
    X = z.T * basis.scale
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
