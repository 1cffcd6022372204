"""One step of iterative refinement, for a dual solution from products that float32 has rounded."""

import numpy as np

from dridge.core.arrays import Matrix
from dridge.solvers.dual.coefficients import keeps_basis_unasked
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.plan import DualPlan
from dridge.spectral.accuracy import ErrorEstimate, ratio
from dridge.spectral.dual import WeightedRows
from dridge.spectral.one_alpha import Attempt, dual_at

#: With fewer rows for one target, the further pass takes as long as float32 saves.
_LEAST_ROWS = 1500
#: Each further target makes that pass as much slower as so many rows make the products.
_ROWS_PER_TARGET = 30
#: With fewer columns for each row, so does the second Cholesky factorization.
_LEAST_WIDTH = 4
#: `df_` and the report come from the rounded products, and are off by less than the solution was.
_LARGEST_STEP = 1e-5


def refining_pays(plan: DualPlan) -> bool:
    """Only a fit that keeps no basis qualifies, so nothing is solved from the products later."""
    config = plan.problem.config
    X = plan.problem.data.X
    n, p = X.shape
    t = plan.problem.data.targets.width
    keeps_basis = keeps_basis_unasked(p, n) if config.store_basis == "auto" else config.store_basis
    if keeps_basis or config.has_bands or not plan.by_cholesky or X.remote or X.computed:
        return False
    return n >= _LEAST_ROWS + _ROWS_PER_TARGET * (t - 1) and p >= _LEAST_WIDTH * n


def refined(
    part: DualPart, weighted: WeightedRows, y: Matrix, alpha: float, attempt: Attempt
) -> Attempt:
    """The `attempt` plus the solution for its residual, which a pass finds in float64."""
    dual_coef, first_estimate = attempt
    if dual_coef is None:
        return attempt
    rows = part.rows
    roots = weighted.root_weights[:, None]
    step = part.plan.coefficients(part.problem).step(y.shape[1], and_back=True)
    fitted = step.run(rows.kept, part.large.penalty, rows.weights, roots * dual_coef).back
    residual = y - roots * fitted - alpha * dual_coef
    change, _ = dual_at(part.whole.first, weighted, residual, alpha, part.tolerance)
    assert change is not None
    share = ratio(np.linalg.norm(change, axis=0), np.linalg.norm(dual_coef, axis=0)).max()
    if not share <= _LARGEST_STEP:
        return None, ErrorEstimate(np.inf)
    # The step has the relative error that the first solution had.
    error = share * first_estimate.error + weighted.unpenalised_error(y)
    return dual_coef + change, ErrorEstimate(error)
