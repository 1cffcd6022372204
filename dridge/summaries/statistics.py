"""Everything that ridge regression needs to know about a set of rows."""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy.sparse import issparse, vstack

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, is_on_gpu
from dridge.core.by_target import axes
from dridge.core.memory import RECORD_BYTES, array_bytes
from dridge.core.records import record
from dridge.summaries.gram import Gram, GramAccumulator, JointAccumulator
from dridge.summaries.mean import Mean, joined
from dridge.summaries.ranges import check_range
from dridge.summaries.rounded import Rounded
from dridge.summaries.shifted import ShiftedRows
from dridge.summaries.sparse import shift_full_columns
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
        a: Any = self.scatter
        b = other.scatter
        with np.errstate(over="ignore", invalid="ignore"):  # reported when it is solved
            x_mean, x_gap = self.x_mean.merge(other.x_mean)
            y_mean, y_gap = self.y_mean.merge(other.y_mean)
            if type(a) is not type(b):
                a = a.as_gram()
                b = b.as_gram()
            scatter = a.with_row(x_gap, y_gap, b)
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


def statistics_bytes(p: int, t: int) -> int:
    return array_bytes(products=(p, p + t), vectors=(4, p + t)) + RECORD_BYTES


def side_by_side(batches: list[Statistics]) -> Statistics:
    """One summary from those of the same rows of X with different columns of y."""
    first = batches[0]
    scatters = [batch.scatter for batch in batches]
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
        is_joint = solver == "gram" and p + t < backend.joint_width
        accumulator: Any = JointAccumulator if is_joint else ACCUMULATORS[solver]
        self.scatter = accumulator(p, t, backend, workspace)
        # No row can be taken out of a triangle, so each of its tiles is centred.
        self._shifted = ShiftedRows(self.scatter) if solver == "gram" else None
        self._n_samples = 0
        self._norm = 0.0
        self._heaviest = 0.0
        #: Tiles that are too short to be worth adding yet, and how much work they hold.
        self._waiting: list[tuple[Array, ...]] = []
        self._waiting_size = 0

    def add(self, X: Array, Y: Array, weights: Array | None) -> None:
        """Take in at least one row. The weights are positive, on the host or on the device.

        X may be sparse for a Gram summary on the CPU.
        """
        self._n_samples += len(Y)
        if weights is not None:
            self._norm = math.hypot(self._norm, norm_of_weights(weights))
            self._heaviest = max(self._heaviest, float(weights.max()))
        self._add(X, Y, weights)

    def _add(self, X: Array, Y: Array, weights: Array | None) -> None:
        if issparse(X):  # they wait until they outweigh the p × p correction for their mean
            weights = np.ones(len(Y)) if weights is None else weights
            self._waiting.append((X, Y.astype(np.float64), weights))
            self._waiting_size += (np.diff(X.indptr).astype(np.int64) ** 2).sum() + Y.size + len(Y)
            if self._waiting_size >= X.shape[1] ** 2 // 4:
                self._add_waiting()
        elif self._shifted is None or not self._shifted.add(X, Y, weights):
            self.scatter.add_centred(X, Y, weights)

    def _take_waiting(self) -> list[Array]:
        """Each of the arrays that wait, joined over the tiles."""
        by_array = zip(*self._waiting, strict=True)
        self._waiting = []
        self._waiting_size = 0
        return [
            vstack(parts, format="csr") if issparse(parts[0]) else np.concatenate(parts)
            for parts in by_array
        ]

    def _add_waiting(self) -> None:
        X, Y, weights = self._take_waiting()
        X, x_mean = shift_full_columns(X, weights)
        y_mean = Mean.of_rows(Y, weights).recentred()
        Y -= y_mean.origin
        if (weights != 1).any():
            roots = np.sqrt(weights)
            X.data *= np.repeat(roots, np.diff(X.indptr))
            Y *= roots[:, None]
        self.scatter.add(X, Y)
        self.scatter.recentre(joined([x_mean, y_mean]))

    def result(self) -> Statistics:
        if self._waiting:
            self._add_waiting()
        if self._shifted is not None:
            self._shifted.settle()
        scatter = self.scatter
        x_mean, y_mean = map(scatter.mean.on_host().of_columns, scatter.sides)
        return Statistics(
            self._n_samples,
            0,
            scatter.backend.precision,
            x_mean,
            y_mean,
            scatter.result(stays=self.stays),
            Schema(scatter.p),
            Schema(scatter.t),
            known_norm=self._norm or None,
            heaviest=self._heaviest,
        )
