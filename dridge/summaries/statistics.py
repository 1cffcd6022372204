"""Everything that ridge regression needs to know about a set of rows."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Backend, CpuBackend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, is_on_gpu
from dridge.core.by_target import axes
from dridge.core.memory import RECORD_BYTES, array_bytes
from dridge.core.records import record
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.gram import Gram, GramAccumulator, JointAccumulator
from dridge.summaries.mean import Mean, joined
from dridge.summaries.ranges import check_range
from dridge.summaries.rounded import Rounded
from dridge.summaries.shifted import ShiftedRows
from dridge.summaries.sparse import SparseRows, shift_full_columns
from dridge.summaries.sparse_gram import SparseGram
from dridge.summaries.triangle import Triangle, TriangleAccumulator

ACCUMULATORS: dict[str, type[GramAccumulator] | type[TriangleAccumulator]] = {
    "gram": GramAccumulator,
    "tsqr": TriangleAccumulator,
}


@record
class Statistics:
    """The sufficient statistics of some rows. `a + b` gives those of the rows of both."""

    n_samples: int
    n_dropped: int
    precision: str  #: the lowest that any part was computed in
    x_mean: Mean
    y_mean: Mean
    scatter: Gram | SparseGram | Triangle  # of the rows less their means, times √w
    features: Schema
    targets: Schema
    notes: tuple[str, ...] = ()  #: on the stored data, for the report
    known_norm: float | None = None  #: √Σw²; None takes the weights for equal
    rounded: Rounded | None = None  #: of the rows that a `fit` multiplied in float32
    heaviest: float = 0.0  #: the largest weight; 0 takes the weights for equal

    by_target = axes("y_mean", "scatter")

    @property
    def n_features(self) -> int:
        return self.features.width

    @property
    def n_targets(self) -> int:
        return self.targets.width

    @property
    def weight_norm(self) -> float:
        """√Σw²."""
        if self.known_norm is not None:
            return self.known_norm
        return self.x_mean.weight / math.sqrt(max(self.n_samples, 1))

    @property
    def largest_weight(self) -> float:
        return self.heaviest or self.x_mean.weight / max(self.n_samples, 1)

    @property
    def solver(self) -> str:
        return "tsqr" if isinstance(self.scatter, Triangle) else "gram"

    @property
    def is_finite(self) -> bool:
        squares = self.scatter.x_squares, self.scatter.y_squares
        return all(np.isfinite(each).all() for each in squares)

    def check_range(self) -> None:
        with np.errstate(all="ignore"):
            check_range("X", self.features, self.scatter.x_squares, self.x_mean, self.precision)
            check_range("y", self.targets, self.scatter.y_squares, self.y_mean, self.precision)

    def check_validation(self, validation: "Statistics") -> None:
        """Refuse test rows that have other columns."""
        self.features.check_matches(validation.features, "X of validation", "the summary")
        self.targets.check_matches(validation.targets, "y of validation", "the summary")

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.scatter, SparseGram)

    @property
    def sparse_gram(self) -> SparseGram:
        assert isinstance(self.scatter, SparseGram)
        return self.scatter

    @property
    def dense_scatter(self) -> Gram | Triangle:
        return self.scatter.as_gram() if isinstance(self.scatter, SparseGram) else self.scatter

    def densified(self) -> "Statistics":
        """These, with the p × p matrix that a decomposition needs."""
        return dataclasses.replace(self, scatter=self.dense_scatter) if self.is_sparse else self

    def on_host(self) -> "Statistics":
        return self.to_device(None)

    def to_device(self, other: object) -> "Statistics":
        """These, with a Gram matrix on the side where `other` is."""
        gram = self.scatter
        if isinstance(gram, Gram) and is_on_gpu(gram.xx) != is_on_gpu(other):
            return dataclasses.replace(self, scatter=gram.to_device(other))
        return self

    def to_solve(self, backend: Backend) -> "Statistics":
        """These, on the GPU if they are best solved there."""
        if self.solver == "gram" and backend.has_room_to_solve(self.n_features, self.n_targets):
            return self.to_device(backend.xp.empty(0))
        return self

    def scaled(self, factor: float) -> "Statistics":
        """Those of the same rows, with each weight multiplied by a positive `factor`."""
        weight = factor * self.x_mean.weight
        return dataclasses.replace(
            self,
            x_mean=dataclasses.replace(self.x_mean, weight=weight),
            y_mean=dataclasses.replace(self.y_mean, weight=weight),
            scatter=self.scatter.scaled(factor),
            known_norm=factor * self.weight_norm,
            heaviest=factor * self.largest_weight,
        )

    def __add__(self, other: "Statistics") -> "Statistics":
        features = self.features.merged(other.features, "X")
        targets = self.targets.merged(other.targets, "y")
        a = self.scatter
        b = other.scatter
        scatter: Gram | SparseGram | Triangle
        with np.errstate(over="ignore", invalid="ignore"):  # reported when it is solved
            x_mean, x_gap = self.x_mean.merge(other.x_mean)
            y_mean, y_gap = self.y_mean.merge(other.y_mean)
            if isinstance(a, Triangle) and isinstance(b, Triangle):
                scatter = a.with_row(x_gap, y_gap, b)
            elif isinstance(a, SparseGram) and isinstance(b, SparseGram):
                scatter = a.merged(b, x_gap, y_gap)
            else:
                scatter = a.as_gram().with_row(x_gap, y_gap, b.as_gram())
        return Statistics(
            self.n_samples + other.n_samples,
            self.n_dropped + other.n_dropped,
            min(self.precision, other.precision),
            x_mean,
            y_mean,
            scatter,
            features,
            targets,
            tuple(dict.fromkeys(self.notes + other.notes)),
            math.hypot(self.weight_norm, other.weight_norm),
            self.rounded or other.rounded,
            max(self.largest_weight, other.largest_weight),
        )


def norm_of_weights(weights: Array) -> float:
    """√Σw² of positive weights on either side, with no overflow."""
    largest = weights.max()
    return float(largest * np.sqrt(np.square(weights / largest).sum()))


class WeightSizes:
    """What a `Statistics` knows of its weights beside their sum."""

    def __init__(self) -> None:
        self.norm = 0.0
        self.heaviest = 0.0

    def add(self, weights: Array | None) -> None:
        if weights is not None:
            self.norm = math.hypot(self.norm, norm_of_weights(weights))
            self.heaviest = max(self.heaviest, float(weights.max()))

    def noted_in(self, statistics: Statistics) -> Statistics:
        return dataclasses.replace(statistics, known_norm=self.norm or None, heaviest=self.heaviest)


def statistics_bytes(p: int, t: int) -> int:
    return array_bytes(products=(p, p + t), vectors=(4, p + t)) + RECORD_BYTES


def side_by_side(batches: list[Statistics]) -> Statistics:
    """One summary from those of the same rows of X with different columns of y."""
    first = batches[0]
    scatters = [batch.scatter for batch in batches]
    if len(batches) == 1:
        return first
    # A TSQR's Q is the same for every batch, since they were all reduced by one plan.
    columns: dict[str, Array] = {
        name: np.concatenate([getattr(scatter, name) for scatter in scatters], axis=-1)
        for name in first.scatter.by_target
    }
    return dataclasses.replace(
        first,
        y_mean=joined([batch.y_mean for batch in batches]),
        scatter=dataclasses.replace(first.scatter, **columns),
        targets=Schema(sum(batch.n_targets for batch in batches)),
    )


class Summarizer:
    """Folds tiles into a `Statistics` on the backend's device."""

    stays = False  #: whether a Gram matrix is left there

    def __init__(self, solver: str, p: int, t: int, backend: Backend, workspace: Workspace) -> None:
        self.backend = backend
        self.workspace = workspace
        is_joint = solver == "gram" and p + t < backend.joint_width
        accumulator = JointAccumulator if is_joint else ACCUMULATORS[solver]
        self.scatter = scatter = accumulator(p, t, backend, workspace)
        self.means = [Mean.of_nothing(p), Mean.of_nothing(t)]
        self.n_samples = 0
        self._sparse = SparseRows()
        # No row can be taken out of a triangle, so each of its tiles is centred.
        is_gram = isinstance(scatter, GramAccumulator)
        self._shifted = ShiftedRows(scatter, self.means) if is_gram else None  # type: ignore[arg-type]

    def add(self, X: Array, Y: Array, weights: Array | None) -> None:
        """Take in at least one row. The weights are positive, on the host or on the device.

        X may be sparse for a Gram summary on the CPU.
        """
        self.n_samples += X.shape[0]
        if issparse(X):
            if self._sparse.add(X, Y, weights):
                self._add_sparse()
        elif self._shifted is None or not self._shifted.add(X, Y, weights):
            self._add_centred(X, Y, weights)

    def _add_centred(self, X: Array, Y: Array, weights: Array | None) -> list[Array]:
        """Returns what was multiplied: X and Y less their means, times √w, and one more row."""
        n = X.shape[0]
        backend = self.backend
        rows = RowWeights(weights, n, backend)
        centred = []
        for i, tile in enumerate((X, Y)):
            key = ("centred", i)
            shape = (n + 1, tile.shape[1])
            if isinstance(self.scatter, GramAccumulator):
                out = self.workspace.buffer_like(key, tile, backend.dtype, n + 1)
            else:
                out = self.workspace.buffer(key, shape, backend.dtype, backend.xp)
            mean = centre_tile(tile, rows, out[:n], backend)
            if rows.roots is not None:
                out[:n] *= rows.roots
            # The correction for the two means rides along as one more row.
            self.means[i], out[n] = self.means[i].on(backend.xp).merge(mean)
            centred.append(out)
        self.scatter.add(*centred)
        return centred

    def _add_sparse(self) -> None:
        assert isinstance(self.scatter, GramAccumulator)
        X, Y, weights = self._sparse.take()
        exact = CpuBackend()
        X, x_mean = shift_full_columns(X, weights)
        y_mean = centre_tile(Y.copy(), RowWeights(weights, len(Y), exact), Y, exact)
        if (weights != 1).any():
            roots = np.sqrt(weights)
            X.data *= np.repeat(roots, np.diff(X.indptr))
            Y *= roots[:, None]
        self.scatter.add(X, Y)
        self.scatter.recentre(self.means, [x_mean, y_mean], y_is_centred=True)

    def result(self) -> Statistics:
        if self._sparse:
            self._add_sparse()
        if self._shifted is not None:
            self._shifted.settle()
        x_mean, y_mean = (mean.on_host() for mean in self.means)
        scatter: Any = self.scatter
        return Statistics(
            self.n_samples,
            0,
            self.backend.precision,
            x_mean,
            y_mean,
            scatter.result_on_device() if self.stays else scatter.result(),
            Schema(len(x_mean.origin)),
            Schema(len(y_mean.origin)),
        )
