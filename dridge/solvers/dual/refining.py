"""When the dual rounds its products to float32, and the pass that then refines its solution."""

from dridge.core.arrays import Matrix
from dridge.solvers.dual.coefficients import keeps_basis_unasked
from dridge.solvers.dual.part import DualPart
from dridge.solvers.dual.plan import DualPlan

#: With fewer rows for one target, the further pass takes as long as float32 saves.
_LEAST_ROWS = 1500
#: Each further target makes that pass as much slower as so many rows make the products.
_ROWS_PER_TARGET = 30


def refining_pays(plan: DualPlan) -> bool:
    """Only a fit that keeps no basis qualifies, so nothing is solved from the products later."""
    config = plan.problem.config
    X = plan.problem.data.X
    n, p = X.shape
    t = plan.problem.data.targets.width
    keeps_basis = keeps_basis_unasked(p, n) if config.store_basis == "auto" else config.store_basis
    if keeps_basis or config.has_bands or not plan.by_cholesky or X.remote or X.computed:
        return False
    return n >= _LEAST_ROWS + _ROWS_PER_TARGET * (t - 1) and p >= n


def times_products(part: DualPart, vectors: Matrix) -> Matrix:
    """ZZᵀ times the vectors, by a pass in float64."""
    rows = part.rows
    step = part.plan.coefficients(part.problem).step(vectors.shape[1], and_back=True)
    return step.run(rows.kept, part.large.penalty, rows.weights, vectors).back
