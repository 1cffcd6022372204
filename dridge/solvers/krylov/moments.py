"""The first pass of an iteration: the moments of the columns in each set of rows."""

from operator import add

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.data import Data
from dridge.engine import Executor, Task
from dridge.selection.folds import Folds
from dridge.solvers.krylov.passes import SplitTile, VectorPass
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import shift_full_columns, sparse_variances


@record
class Moments:
    """The weighted means of some columns, and their sums of squares about those."""

    mean: Mean
    squares: Vector

    @property
    def variances(self) -> Vector:
        return self.squares / self.mean.weight

    def about_zero(self) -> "Moments":
        """As a fit with no intercept takes them."""
        squares = self.squares + self.mean.weight * self.mean.value**2
        return Moments(Mean.of_nothing(len(squares)), squares)

    def __add__(self, other: "Moments") -> "Moments":
        with np.errstate(over="ignore", invalid="ignore"):  # reported when the pass is over
            mean, gap = self.mean.merge(other.mean)
            return Moments(mean, self.squares + other.squares + gap**2)


@record
class Measured:
    """The moments of some rows."""

    x: Moments
    y: Moments
    n_samples: int

    def __add__(self, other: "Measured") -> "Measured":
        return Measured(self.x + other.x, self.y + other.y, self.n_samples + other.n_samples)


@record
class ColumnMoments:
    """What the first pass finds."""

    sets: tuple[Measured, ...]  #: of all the rows, then of each split's training rows
    n_tested: Vector  #: the test rows of each split
    tile_bytes: Vector  #: what keeping the dense tiles would take, and the sparse ones


class MeasureColumns(VectorPass[ColumnMoments, tuple[ColumnMoments, int]]):
    """Takes the `ColumnMoments`, and counts the dropped rows. Later passes meet no bad value."""

    def __init__(self, data: Data, folds: Folds | None = None) -> None:
        super().__init__(data, "cg moments", 3, folds)
        self.count *= 1 + self.n_splits
        if folds is not None:
            self.reading_bytes += array_bytes(data.X.dtype, training_row=self.p)

    def start(self, task: Task) -> None:
        x, y = (Moments(Mean.of_nothing(k), np.zeros(k)) for k in (self.p, self.t))
        self.sets = [Measured(x, y, 0)] * (1 + self.n_splits)
        self.n_tested = np.zeros(self.n_splits)
        self.tile_bytes = np.zeros(2)

    def add(self, tile: SplitTile) -> None:
        self.tile_bytes[1 if issparse(tile.X) else 0] += tile.nbytes
        weights = tile.weights_or_ones
        whole = self._measure(tile.X, tile.Y, weights)
        self.sets[0] += whole
        if tile.train is None:
            return
        self.n_tested += tile.test.sum(axis=0)
        for number, uses in enumerate(tile.train.T, 1):
            used = np.flatnonzero(uses)
            if (uses == 1).all():
                self.sets[number] += whole
            elif len(used):
                own = (weights * uses)[used]
                self.sets[number] += self._measure(tile.X[used], tile.Y[used], own)

    def _measure(self, X: Array, Y: Array, weights: Vector) -> Measured:
        return Measured(self._moments(X, weights), self._moments(Y, weights), len(weights))

    def _moments(self, tile: Array, weights: Vector) -> Moments:
        if issparse(tile):
            shifted, mean = shift_full_columns(tile, weights)
            return Moments(mean, mean.weight * sparse_variances(shifted, mean, weights))
        backend = self.task.backend
        rows = RowWeights(None if (weights == 1).all() else weights, len(weights), backend)
        out = self.task.workspace.buffer("centred", tile.shape, np.float64, backend.xp)
        mean = centre_tile(tile, rows, out, backend).on_host()
        return Moments(mean, mean.weight * to_host(rows.mean_squares(out, backend)))

    def result(self) -> ColumnMoments:
        return ColumnMoments(tuple(self.sets), self.n_tested, self.tile_bytes)

    @staticmethod
    def merge(a: ColumnMoments, b: ColumnMoments) -> ColumnMoments:
        sets = tuple(map(add, a.sets, b.sets))
        return ColumnMoments(sets, a.n_tested + b.n_tested, a.tile_bytes + b.tile_bytes)

    def is_finite(self, result: ColumnMoments) -> bool:
        whole = result.sets[0]
        return bool(np.isfinite(np.append(whole.x.squares, whole.y.squares)).all())

    def finish(
        self, total: ColumnMoments, counts: dict[str, int], executor: Executor
    ) -> tuple[ColumnMoments, int]:
        return total, self.count_dropped(counts, executor)

    def identity(self, *arguments: object) -> object:
        folds = self.folds
        return folds and ([t.segment_of_unit for t in folds.listed], folds.unit_of_group)
