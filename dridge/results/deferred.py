"""What a fit by Cholesky keeps, from which its decomposition is made if it is ever asked for."""

from dataclasses import replace
from typing import NoReturn

from dridge.backends import Backend
from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import axes, in_memory
from dridge.core.errors import advice
from dridge.core.records import record
from dridge.engine import Executor, MemoryEstimate
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualFactor, RowProducts, WeightedRows, dual_bytes
from dridge.spectral.one_alpha import dual_at
from dridge.spectral.penalty import Penalty
from dridge.spectral.primal import decompose, decomposition_bytes
from dridge.summaries.statistics import Statistics


def _memory(order: int, n_bytes: int) -> MemoryEstimate:
    work = f"The {order:,} × {order:,} decomposition behind df_, uncertainty and the report"
    return Executor.start(here=True).estimate(work, n_bytes)


def _backend_for(memory: MemoryEstimate) -> Backend:
    memory.require("The coefficients and predictions need none.")
    return Executor.start(here=True).backend


@record
class DeferredPrimal:
    statistics: Statistics
    penalty: Penalty
    tolerance: float
    keeps_basis: bool

    by_target = axes("statistics")

    def memory(self) -> MemoryEstimate:
        p = self.statistics.n_features
        t = self.statistics.n_targets
        return _memory(p, decomposition_bytes(p, t))

    def decompose(self) -> Decomposition:
        backend = _backend_for(self.memory())
        fit = decompose(
            in_memory(self.statistics).to_solve(backend), self.penalty, backend, self.tolerance
        )
        return fit.on_host(keeps_basis=self.keeps_basis)


@record
class Withheld:
    """In place of sums that show rows, in a model that was saved with no room to decompose them."""

    keeps_basis = False

    def memory(self) -> MemoryEstimate:
        return MemoryEstimate.impossible(
            "This model was saved or pickled without its rows, and the budget had no room for the "
            "decomposition behind df_ and the report. Save it under a larger memory_limit for "
            + advice("those, or fit it with {store_basis} to keep everything.", store_basis=True)
        )

    def decompose(self) -> NoReturn:
        raise ValueError(self.memory().refusal)


@record
class DeferredDual:
    products: RowProducts
    weights: Vector
    targets: Matrix
    tolerance: float
    basis: Basis  #: with Zᵀ, if it is kept, where V will be

    by_target = axes("targets", "basis")

    def coef(self, alpha: float) -> Matrix | None:
        """Those at another alpha, by Cholesky; None without Z, or if they are in doubt."""
        if self.basis.vectors is None:
            return None
        rows = WeightedRows(self.products, self.weights)
        y, _ = rows.weighted(in_memory(self.targets))
        found, error_estimate = dual_at(self.products, rows, y, alpha, self.tolerance)
        if found is None or error_estimate.error > self.tolerance:
            return None
        return self.basis.coef(self.basis.vectors @ (rows.root_weights[:, None] * found))

    def memory(self) -> MemoryEstimate:
        needed = dual_bytes(*self.targets.shape, stable=False)
        return _memory(len(self.weights), needed + getattr(self.basis.vectors, "nbytes", 0))

    def decompose(self) -> Decomposition:
        columns = self.basis.vectors
        backend = _backend_for(self.memory())
        factor = DualFactor(self.products, self.weights, backend)
        fit = factor.project(in_memory(self.targets), self.tolerance)
        basis = self.basis
        if columns is not None:
            left = factor.root_weights[:, None] * factor.vectors / factor.d
            basis = replace(basis, vectors=columns @ left)
        return Decomposition(fit.spectrum, basis, fit.accuracy)
