"""The first pass of an iteration: the moments of the columns in each set of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, Indices, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.data import Data
from dridge.engine import Executor, Task
from dridge.selection.folds import Folds
from dridge.solvers.krylov.passes import ShiftedTile, VectorPass
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import Sparse, shift_full_columns

#: A squared mean of up to this many variances costs too few digits to be taken out first.
_FAR = 16


@record
class Moments:
    """The weighted means of some columns, and their sums of squares about those."""

    mean: Mean
    squares: Vector

    @property
    def about_zero(self) -> Vector:
        return self.squares + self.mean.weight * self.mean.value**2

    def __add__(self, other: "Moments") -> "Moments":
        with np.errstate(over="ignore", invalid="ignore"):  # reported when the pass is over
            mean, gap = self.mean.merge(other.mean)
            return Moments(mean, self.squares + other.squares + gap**2)


@dataclass(frozen=True)
class Centre:
    """What is taken from the columns: `origin` from each value, `offset` from the products.

    Only a mean far larger than its column's spread would cancel in a product. So the origin is 0
    elsewhere, which keeps sparse tiles sparse, and often spares dense ones a copy.
    """

    origin: Vector
    offset: Vector

    @classmethod
    def of(cls, moments: Moments, fit_intercept: bool) -> "Centre":
        mean = moments.mean if fit_intercept else Mean.of_nothing(len(moments.squares))
        origin = np.where(mean.weight * mean.value**2 > _FAR * moments.squares, mean.value, 0.0)
        return cls(origin, (mean.origin - origin) + mean.offset)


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
    sparse_bytes: int  #: what keeping the sparse tiles would take
    dense_bytes: int

    def __add__(self, other: "ColumnMoments") -> "ColumnMoments":
        return ColumnMoments(
            tuple(a + b for a, b in zip(self.sets, other.sets, strict=True)),
            self.n_tested + other.n_tested,
            self.sparse_bytes + other.sparse_bytes,
            self.dense_bytes + other.dense_bytes,
        )


class MeasureColumns(VectorPass[ColumnMoments, tuple[ColumnMoments, int]]):
    """Takes the `ColumnMoments`. The later passes meet no bad value."""

    def __init__(self, data: Data, folds: Folds | None = None) -> None:
        n_sets = 1 + (0 if folds is None else folds.n_splits)
        super().__init__(data, "cg moments", 3 * n_sets, folds)
        if folds is not None:
            self.reading_bytes += array_bytes(data.X.dtype, training_row=self.p)

    def start(self, task: Task) -> None:
        x, y = (Moments(Mean.of_nothing(k), np.zeros(k)) for k in (self.p, self.t))
        self.task = task
        self.sets = [Measured(x, y, 0)] * (1 + self.n_splits)
        self.n_tested = np.zeros(self.n_splits)
        self.n_bytes = [0, 0]

    def add(self, tile: ShiftedTile) -> None:
        self.n_bytes[not issparse(tile.X)] += tile.nbytes
        weights = np.ones(len(tile.numbers)) if tile.weights is None else to_host(tile.weights)
        uses = np.ones((len(weights), 1), np.uint8)
        if tile.train is not None:
            uses = np.hstack([uses, tile.train])
            self.n_tested += tile.test.sum(axis=0)
        whole = None
        squared = tile.X.power(2) if issparse(tile.X) else None
        for number, own in enumerate(uses.T):
            if (own == 1).all():
                whole = whole or self._measure(tile, squared, slice(None), weights)
                self.sets[number] += whole
            elif own.any():
                self.sets[number] += self._measure(
                    tile, squared, np.flatnonzero(own), weights * own
                )

    def _measure(
        self, tile: ShiftedTile, squared: Sparse | None, used: Indices | slice, weights: Vector
    ) -> Measured:
        """Of the rows that are `used`. The others have `weights` of 0."""
        own = weights[used]
        rows = RowWeights(None if (own == 1).all() else own, len(own), self.task.backend)
        if squared is None:
            x = self._moments(tile.X[used], rows)
        else:
            x = _sparse_moments(tile.X, squared, weights)
        return Measured(x, self._moments(tile.Y[used], rows), len(own))

    def _moments(self, tile: Array, rows: RowWeights) -> Moments:
        backend = self.task.backend
        out = self.task.workspace.buffer("centred", tile.shape, np.float64, backend.xp)
        mean = centre_tile(tile, rows, out, backend).on_host()
        return Moments(mean, rows.total * to_host(rows.mean_squares(out, backend)))

    def result(self) -> ColumnMoments:
        return ColumnMoments(tuple(self.sets), self.n_tested, *self.n_bytes)

    def is_finite(self, result: ColumnMoments) -> bool:
        return all(np.isfinite(each.squares).all() for each in (result.sets[0].x, result.sets[0].y))

    def finish(
        self, total: ColumnMoments, counts: dict[str, int], executor: Executor
    ) -> tuple[ColumnMoments, int]:
        return total, self.count_dropped(counts, executor)

    def identity(self, *arguments: object) -> object:
        folds = self.folds
        return folds and ([t.segment_of_unit for t in folds.listed], folds.unit_of_group)


def _sparse_moments(tile: Sparse, squared: Sparse, weights: Vector) -> Moments:
    total = float(weights.sum())
    origin = np.zeros(tile.shape[1])
    offset = weights @ tile / total
    squares = weights @ squared - total * offset**2
    far = np.flatnonzero(total * offset**2 > _FAR * squares)
    if len(far):
        shifted, mean = shift_full_columns(tile[:, far], weights)
        origin[far] = mean.origin
        offset[far] = mean.offset
        squares[far] = weights @ shifted.multiply(shifted) - total * mean.offset**2
    return Moments(Mean(total, origin, offset), np.maximum(squares, 0))
