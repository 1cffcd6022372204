"""The spectrum and the path of a large Gram matrix without V, in half of `eigh`'s time."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.by_target import axes, in_memory, take
from dridge.core.records import record
from dridge.linalg.cholesky import probes
from dridge.linalg.roots import scaled
from dridge.linalg.tridiagonal import NULL, Tridiagonal
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.penalty import Penalty
from dridge.spectral.primal import EIGH_RATIO, LONG_SUMS, PenalisedColumns, PrimalFactor, reach_of
from dridge.spectral.removed import with_removed
from dridge.spectral.sums import column_squares
from dridge.summaries.statistics import Statistics

#: Below this order `eigh` takes little time.
_LEAST_ORDER = 1000
#: Each target is taken through every rotation, which from about 100 is slower than forming V.
_MOST_TARGETS = 8
#: Inverse iteration with a shift of this share of the largest eigenvalue finds the null space.
_NULL_SHIFT = 1e-10
_NULL_STEPS = 4


@record
class TridiagonalDecomposition(Decomposition):
    """Its basis lacks V, which `with_vectors` finishes. Its projections have arbitrary signs."""

    factor_of_gram: Tridiagonal  #: of the penalised columns, scaled
    cross: Matrix  #: their products with y, (those columns, t)
    columns: Indices  #: which they are
    norms: Vector  #: of all the columns, (p,)

    by_target = axes("spectrum", "basis", "accuracy", "cross")

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "with_vectors"}

    @property
    def keeps_basis(self) -> bool:
        return True

    def coef(self, alpha: float | Vector, targets: slice | Indices = slice(None)) -> Matrix:
        alphas = np.broadcast_to(alpha, len(self.spectrum.residual))[targets]
        d = self.spectrum.singular_values
        # Only alpha damps what rounding has left along null directions.
        if len(d) < len(self.columns) and alphas.min(initial=np.inf) * EIGH_RATIO < d[0] ** 2:
            return self.with_vectors.coef(alpha, targets)
        some = take(self, targets)
        return some.basis.coef(self._spread(self.factor_of_gram.solve(alphas, some.cross)))

    @cached_property
    def with_vectors(self) -> Decomposition:
        fit = in_memory(self)
        d = fit.spectrum.singular_values
        vectors = self._spread(self.factor_of_gram.eigenvectors()[:, : len(d)])
        spectrum = replace(
            fit.spectrum, projections=vectors.T @ self._spread(fit.cross) / d[:, None]
        )
        basis = replace(fit.basis, vectors=vectors)
        accuracy = replace(fit.accuracy, reach=reach_of(basis, self.norms))
        return Decomposition(spectrum, basis, accuracy)

    def _spread(self, rows: Matrix) -> Matrix:
        """Those of its `columns`, with rows of zeros for all the others."""
        spread = np.zeros((len(self.norms), rows.shape[1]))
        spread[self.columns] = rows
        return spread


class _GradedError(Exception):
    """The eigenvalues span too much for a method whose errors follow the largest."""


def decompose_for_path(
    statistics: Statistics, penalty: Penalty, backend: Backend, tolerance: float
) -> Decomposition:
    """Without V, where that is faster and as accurate. A GPU finds V in little time."""
    is_large = statistics.n_features >= _LEAST_ORDER and statistics.n_targets <= _MOST_TARGETS
    is_gram = statistics.solver == "gram" and statistics.precision == "float64"
    is_graded = False
    if is_large and is_gram and penalty.rotation is None and backend.device == "cpu":
        try:
            found = _without_vectors(statistics, penalty, tolerance)
            if found is not None:
                return found
        except _GradedError:
            is_graded = True
    factor = PrimalFactor(statistics.to_solve(backend), penalty, backend, is_graded=is_graded)
    return factor.project(statistics, tolerance)


def _without_vectors(
    statistics: Statistics, penalty: Penalty, tolerance: float
) -> TridiagonalDecomposition | None:
    """The decomposition, or None if it would not be accurate at every alpha."""
    columns = PenalisedColumns(statistics, penalty)
    scale = columns.own_scale
    if not 1 < len(scale) < columns.n_contrasts or not columns.are_of_like_sizes():
        return None
    columns.scatter = scaled(columns.scatter, scale)
    factor = Tridiagonal.of(columns.scatter)
    targets = columns.targets(statistics)
    cross = targets.cross / scale[:, None]
    found = factor.eigenvalues_with(cross)
    if found is None:
        return None

    values, along = found
    rank = int((values > NULL * values[0]).sum())
    if not rank or values[0] > EIGH_RATIO * values[rank - 1]:
        raise _GradedError
    if rank < len(values):
        null = _null_vectors(factor, values[0]) * columns.sizes[:, None]
        leftover = abs(along[rank:]).max(axis=0) / columns.sizes.min()
        if (leftover > LONG_SUMS * targets.norms).any() or not columns.tie_indicators(null):
            return None

    d = np.sqrt(values[:rank])
    z = along[:rank] / d[:, None]
    residual = np.maximum(targets.squares - column_squares(z), 0)
    spectrum = columns.spectrum(d, z, residual)
    # These errors are relative to the largest singular value, as in the dual.
    accuracy = Accuracy.of_regular(
        tolerance, np.full(rank, d[0]), targets.norms, columns.unpenalised_error(targets)
    )
    if accuracy.worst_at(spectrum, 0.0) > tolerance:
        return None
    return TridiagonalDecomposition(
        with_removed(spectrum, accuracy, len(scale), columns.rounding.cutoff),
        columns.basis(None, statistics, targets),
        accuracy,
        factor,
        cross,
        columns.penalised,
        columns.norms,
    )


def _null_vectors(factor: Tridiagonal, largest: float) -> Matrix:
    """Random vectors of the null space, by inverse iteration."""
    vectors = probes(len(factor.diagonal))
    shifts = np.full(vectors.shape[1], _NULL_SHIFT * largest)
    for _ in range(_NULL_STEPS):
        vectors = factor.solve(shifts, vectors * shifts)
    return vectors
