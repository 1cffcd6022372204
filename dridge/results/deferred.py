"""What a fit at one alpha keeps, from which its decomposition is made if it is ever asked for."""

from dataclasses import replace
from functools import cached_property
from typing import NoReturn, TypeAlias

import numpy as np

from dridge.backends import Backend, CpuBackend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import axes, in_memory
from dridge.core.errors import advice
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.core.sparse import SavedSparse
from dridge.engine import Executor, MemoryEstimate
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualFactor, RowProducts, WeightedRows, dual_bytes
from dridge.spectral.one_alpha import dual_at
from dridge.spectral.penalty import Penalty
from dridge.spectral.primal import decompose, decomposition_bytes
from dridge.spectral.sparse_rows import SparseSystem
from dridge.summaries.gram import GramAccumulator
from dridge.summaries.statistics import Statistics, Summarizer, statistics_bytes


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
            in_memory(self.statistics).densified().to_solve(backend),
            self.penalty,
            backend,
            self.tolerance,
        )
        return fit.on_host(keeps_basis=self.keeps_basis)


@record
class Withheld:
    """In place of sums that show rows and were not decomposed, or that there was no room for."""

    keeps_basis = False

    def memory(self) -> MemoryEstimate:
        return MemoryEstimate.impossible(
            "This model was kept without its rows, and without the decomposition behind df_ and "
            "the report. "
            + advice("Save it with {store_basis} to keep everything. ", store_basis=True)
            + "If the budget was too small for them, fit and save it under a larger memory_limit."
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

    @property
    def keeps_basis(self) -> bool:
        return self.basis.vectors is not None

    def coef(self, alpha: float) -> Matrix | None:
        """The coefficients at another alpha, by Cholesky. None without Z, or if inaccurate."""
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


@record
class DeferredSparse:
    """The rows themselves, of a fit that iterated on them."""

    rows: SavedSparse
    weights: Vector
    targets: Matrix
    penalty: Penalty
    tolerance: float
    keeps_basis: bool

    by_target = axes("targets")

    @property
    def is_wide(self) -> bool:
        return self.rows.n_columns > len(self.weights)

    def _system(self) -> SparseSystem:
        return SparseSystem(self.rows.matrix(), self.weights, in_memory(self.targets), self.penalty)

    @cached_property
    def basis(self) -> Basis:
        return self._system().basis

    def coef(self, alpha: float) -> Matrix | None:
        """The coefficients at another alpha. None if the iteration is too slow there."""
        found = self._system().solve(alpha, self.tolerance) if alpha else None
        return None if found is None else found[0]

    def memory(self) -> MemoryEstimate:
        n, t = self.targets.shape
        p = self.rows.n_columns
        if not self.is_wide:
            return _memory(p, decomposition_bytes(p, t))
        basis = array_bytes(basis=(p, n)) if self.keeps_basis else 0
        return _memory(n, dual_bytes(n, t, stable=False) + basis)

    def summary_memory(self) -> MemoryEstimate:
        p = self.rows.n_columns
        n_bytes = 3 * statistics_bytes(p, self.targets.shape[1])
        return Executor.start(here=True).estimate(f"The Gram matrix of {p:,} columns", n_bytes)

    def summarized(self, features: Schema, targets: Schema, n_dropped: int = 0) -> DeferredPrimal:
        """What a fit by Cholesky would have kept of tall rows."""
        self.summary_memory().require()
        summarizer = Summarizer("gram", features.width, targets.width, CpuBackend(), Workspace())
        summarizer.add(self.rows.matrix(), in_memory(self.targets), self.weights)
        statistics = replace(
            summarizer.result(), features=features, targets=targets, n_dropped=n_dropped
        )
        return DeferredPrimal(statistics, self.penalty, self.tolerance, self.keeps_basis)

    def decompose(self) -> Decomposition:
        _backend_for(self.memory())
        n, t = self.targets.shape
        p = self.rows.n_columns
        if not self.is_wide:
            return self.summarized(Schema(p), Schema(t)).decompose()
        system = self._system()
        columns = system.scaled.T
        sums = GramAccumulator(n, 0, CpuBackend(), Workspace())
        sums.add(columns, np.zeros((p, 0)))
        no_covariates = np.zeros((n, 0))
        products = RowProducts(
            sums.result().xx, True, no_covariates, self.penalty.fit_intercept, n_columns=p
        )
        basis = replace(system.basis, vectors=columns if self.keeps_basis else None)
        return DeferredDual(products, self.weights, self.targets, self.tolerance, basis).decompose()


Deferred: TypeAlias = DeferredPrimal | DeferredDual | DeferredSparse | Withheld
