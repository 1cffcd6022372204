"""When the dual rounds its products to float32, and the pass that then refines its solution."""

from dridge.core.arrays import Matrix
from dridge.solvers.dual.coefficients import keeps_basis_unasked
from dridge.solvers.dual.part import DualPart

#: With fewer rows for one target, the further pass takes as long as float32 saves.
_LEAST_ROWS = 1500
#: Each further target slows that pass, which takes so many more rows to make up for.
_ROWS_PER_TARGET = 30


def rounding_pays(part: DualPart) -> bool:
    """Only a fit that keeps no basis qualifies, so nothing is solved from the products later."""
    config = part.config
    X = part.problem.data.X
    n, t = part.rows.targets.shape
    p = X.shape[1]
    keeps_basis = keeps_basis_unasked(p, n) if config.store_basis == "auto" else config.store_basis
    if keeps_basis or config.has_bands or not part.plan.by_cholesky or X.remote or X.computed:
        return False
    return n >= _LEAST_ROWS + _ROWS_PER_TARGET * (t - 1) and p >= n


def times_products(part: DualPart, vectors: Matrix) -> Matrix:
    """√w ZZᵀ √w times the vectors, by a pass in float64."""
    return part.multiplying(vectors, and_back=True).alone().back
