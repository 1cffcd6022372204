"""The passes that an iteration repeats: products with XᵀWX and XᵀW, and test errors."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import iadd

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Backend
from dridge.core.arrays import Array, Floats, Indices, Matrix, Vector, spans, to_host
from dridge.core.memory import array_bytes
from dridge.engine import Cost, Task
from dridge.engine.passes import Final, Partial
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals
from dridge.solvers.krylov.passes import ShiftedTile, VectorPass
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import less_row

NO_SPLITS = np.zeros(0, np.intp)
#: The values of a dense tile that are converted and multiplied at a time.
_PANEL = 80_000

#: XᵀWR, and the sums of the columns of WR.
Products = tuple[Matrix, Vector]
#: The squared errors of each split, and its totals for a score.
Tested = tuple[Floats, tuple[ScoreTotals, ...]]


class _Shifted(VectorPass[Partial, Final]):
    """Works on X less an origin."""

    def _begin(self, task: Task, origin: Vector) -> None:
        self.task = task
        self.xp = task.backend.xp
        self.shifts = origin.any()
        self.origin = self.xp.asarray(origin)

    def _panels(self, X: Array) -> Iterable[tuple[slice, Array]]:
        """Its columns in float64, less the origin. It can be walked more than once."""
        if issparse(X):
            # One that was kept has been shifted already.
            shifts = self.shifts and not self._kept_lines
            return [(slice(None), less_row(X, self.origin) if shifts else X)]
        if not self.shifts and X.dtype == np.float64 and X.flags.c_contiguous:
            return [(slice(None), X)]
        panels = _Panels(X, self.origin if self.shifts else None, self.task)
        return panels if panels.width < self.p else list(panels)

    @staticmethod
    def _product(panels: Iterable[tuple[slice, Array]], vectors: Array) -> Array:
        return reduce(iadd, (panel.dot(vectors[columns]) for columns, panel in panels))


class _Panels:
    """Converting a large tile twice, in cache, is faster than converting it once in memory."""

    def __init__(self, X: Array, origin: Array | None, task: Task) -> None:
        self._X = X
        self._origin = origin
        self._task = task
        self.width = X.shape[1]
        if task.backend.device == "cpu" and array_bytes(tile=X.shape) > 2 * task.backend.tile_bytes:
            self.width = max(_PANEL // len(X), 256)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        backend = self._task.backend
        origin = self._origin
        for columns in spans(self._X.shape[1], self.width):
            panel = self._X[:, columns]
            out = self._task.workspace.buffer("centred", panel.shape, np.float64, backend.xp)
            backend.shift(panel, None if origin is None else origin[columns], None, out)
            yield columns, out


class _TransposedProduct(_Shifted[Products, Products]):
    """Sums XᵀWR and the columns of WR, for some `values` R of each row.

    The first columns of R count only the training rows of their `splits`.
    """

    def _begin_sums(self, task: Task, origin: Vector, count: int, splits: Indices) -> None:
        self._begin(task, origin)
        self.splits = splits
        self.sums = self.xp.zeros(count)
        self.total = self.xp.zeros((self.p, count))

    def values(self, panels: Iterable[tuple[slice, Array]], tile: ShiftedTile) -> Array:
        raise NotImplementedError

    def add(self, tile: ShiftedTile) -> None:
        xp = self.xp
        panels = self._panels(tile.X)
        values = self.values(panels, tile)
        if tile.weights is not None:
            values *= xp.asarray(tile.weights)[:, None]
        if len(self.splits):
            values[:, : len(self.splits)] *= xp.asarray(tile.train[:, self.splits])
        for columns, panel in panels:
            # Adding in place is slow for one vector, and saves nothing on a panel that is in cache.
            if issparse(panel) or values.shape[1] == 1 or isinstance(panels, _Panels):
                self.total[columns] += panel.T.dot(values)
            else:
                self.task.backend.add_product(self.total, panel, xp.ascontiguousarray(values))
        self.sums += xp.ones(len(values)).dot(values)

    def result(self) -> Products:
        return to_host(self.total), to_host(self.sums)

    @staticmethod
    def merge(a: Products, b: Products) -> Products:
        return a[0] + b[0], a[1] + b[1]


class MultiplyGram(_TransposedProduct):
    """R is X · vectors less their `means`. Given y's mean, y follows in further columns."""

    def start(
        self,
        task: Task,
        origin: Vector,
        vectors: Matrix,
        means: Vector,
        splits: Indices = NO_SPLITS,
        y_mean: Mean | None = None,
    ) -> None:
        self._begin_sums(task, origin, len(means) + (0 if y_mean is None else self.t), splits)
        self.vectors = self.xp.asarray(vectors)
        self.means = self.xp.asarray(means)
        self.y_mean = y_mean and y_mean.on(self.xp)

    def values(self, panels: Iterable[tuple[slice, Array]], tile: ShiftedTile) -> Array:
        values = self._product(panels, self.vectors)
        values -= self.means
        if self.y_mean is None:
            return values
        return self.xp.hstack([values, self.y_mean.centre(tile.Y)])


class MultiplyTargets(_TransposedProduct):
    """R is y less each of its `means` in turn, and then the rows of `probes` over √w."""

    def start(
        self, task: Task, origin: Vector, means: list[Mean], splits: Indices, probes: Matrix
    ) -> None:
        self._begin_sums(task, origin, len(means) * self.t + probes.shape[1], splits)
        self.means = [mean.on(self.xp) for mean in means]
        self.probes = probes

    def values(self, panels: Iterable[tuple[slice, Array]], tile: ShiftedTile) -> Array:
        xp = self.xp
        values = [mean.centre(tile.Y) for mean in self.means]
        if self.probes.size:
            probes = xp.asarray(self.probes[tile.numbers])
            roots = 1.0 if tile.weights is None else xp.sqrt(xp.asarray(tile.weights))[:, None]
            values.append(probes / roots)
        return xp.hstack(values)


class ScoreSplits(_Shifted[Tested, Tested]):
    """Σ w e² over each split's test rows, of shape (splits, alphas, t), and its `ScoreTotals`.

    Each split has coefficients of shape (p, alphas · t), the mean of their predictions in its
    training rows, and the mean of y there.
    """

    def start(
        self, task: Task, origin: Vector, fits: list[tuple[Matrix, Vector, Mean]], kind: str | None
    ) -> None:
        self._begin(task, origin)
        self.kind = kind
        self.tallies = [ScoreTotals()] * len(fits)
        xp = self.xp
        self.fits = [(xp.asarray(coef), xp.asarray(means), y.on(xp)) for coef, means, y in fits]
        self.errors = xp.zeros((len(fits), len(fits[0][1]) // self.t, self.t))

    def cost(self, backend: Backend) -> Cost:
        cost = super().cost(backend)
        vectors = array_bytes(vectors=(self.p, self.count))
        row = array_bytes(values=self.p)
        dense, _ = self._kept_lines or (0, 0)
        # It returns no vectors, but it copies the rows that a split tests.
        return dataclasses.replace(
            cost,
            line=cost.line + row if cost.line else 0,
            result=array_bytes(sums=(12.5, self.count)),
            task=cost.task - vectors + dense * row,
        )

    def add(self, tile: ShiftedTile) -> None:
        xp = self.xp
        X = tile.X
        weights = np.ones(len(tile.test)) if tile.weights is None else to_host(tile.weights)
        for number in np.flatnonzero(tile.test.any(axis=0)).tolist():
            coef, means, y_mean = self.fits[number]
            uses = tile.test[:, number]
            used = slice(None) if uses.all() else np.flatnonzero(uses)
            errors = self._product(self._panels(X if uses.all() else X[used]), coef)
            errors -= means
            errors = errors.reshape(len(errors), -1, self.t)
            errors -= y_mean.centre(tile.Y[used])[:, None]
            shares = (weights * uses)[used]
            if self.kind is not None:
                accumulator = ScoreAccumulator(
                    self.kind, tile.numbers[used], tile.Y[used], shares, xp
                )
                accumulator.add(-errors)
                self.tallies[number] += accumulator.result()
            errors *= errors
            shares = xp.asarray(shares)
            self.errors[number] += shares.dot(errors.reshape(len(errors), -1)).reshape(-1, self.t)

    def result(self) -> Tested:
        return to_host(self.errors), tuple(self.tallies)

    @staticmethod
    def merge(a: Tested, b: Tested) -> Tested:
        return a[0] + b[0], tuple(x + y for x, y in zip(a[1], b[1], strict=True))
