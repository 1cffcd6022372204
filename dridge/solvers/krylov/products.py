"""The passes that an iteration repeats: products with XᵀW, and test errors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add, iadd

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, Floats, Indices, Matrix, Vector, spans, to_host
from dridge.core.memory import array_bytes
from dridge.engine import Task
from dridge.engine.passes import Final, Partial
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals
from dridge.solvers.krylov.passes import SplitTile, VectorPass
from dridge.summaries.mean import Mean

#: The values of a dense tile that are converted and multiplied at a time.
_PANEL = 80_000

#: The squared errors of each split, and its totals for a score.
Tested = tuple[Floats, tuple[ScoreTotals, ...]]
#: Runs of a tile's columns, and their values in float64 less the origin.
_Panels = Iterable[tuple[slice, Array]]


@dataclass
class _Converted:
    """The `_Panels` of a dense tile. They share one buffer, and are made anew for each walk."""

    X: Array
    origin: Array | None
    task: Task
    width: int

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        backend = self.task.backend
        for columns in spans(self.X.shape[1], self.width):
            panel = self.X[:, columns]
            out = self.task.workspace.buffer("centred", panel.shape, np.float64, backend.xp)
            backend.shift(panel, None if self.origin is None else self.origin[columns], None, out)
            yield columns, out


def _times(panels: _Panels, vectors: Array) -> Array:
    return reduce(iadd, (panel.dot(vectors[columns]) for columns, panel in panels))


class _ByPanels(VectorPass[Partial, Final]):
    has_bar = False  # a `Reader` counts these passes

    def _begin(self, task: Task, origin: Vector) -> None:
        self.xp = task.backend.xp
        self.origin = origin
        self.shift = self.xp.asarray(origin) if origin.any() else None

    def _panels(self, X: Array) -> _Panels:
        if issparse(X) or (self.shift is None and X.dtype == np.float64 and X.flags.c_contiguous):
            return [(slice(None), X)]
        backend = self.task.backend
        width = self.p
        # Converting a large tile twice, in cache, is faster than converting it once in memory.
        if backend.device == "cpu" and array_bytes(tile=X.shape) > 2 * backend.tile_bytes:
            width = max(_PANEL // len(X), 256)
        panels = _Converted(X, self.shift, self.task, width)
        return panels if width < self.p else list(panels)


class Multiply(_ByPanels[Matrix, Matrix]):
    """XᵀWR, with the sums of the columns of WR in a last row.

    The columns of R are X · `vectors` less their `means`, then y less each of `y_means` in turn,
    and then the rows of `probes` over √w. The first count only the training rows of their `splits`.
    """

    def start(
        self,
        task: Task,
        origin: Vector,
        vectors: Matrix,
        means: Vector,
        y_means: list[Mean],
        probes: Matrix,
        splits: Indices,
    ) -> None:
        self._begin(task, origin)
        xp = self.xp
        self.vectors = xp.asarray(vectors)
        self.means = xp.asarray(means)
        self.y_means = [mean.on(xp) for mean in y_means]
        self.probes = probes
        self.splits = splits
        self.total = xp.zeros((self.p + 1, len(means) + len(y_means) * self.t + probes.shape[1]))

    def add(self, tile: SplitTile) -> None:
        xp = self.xp
        weights = None if tile.weights is None else xp.asarray(tile.weights)[:, None]
        panels = self._panels(tile.X)
        values = _times(panels, self.vectors)
        values -= self.means
        further = [mean.centre(tile.Y) for mean in self.y_means]
        if self.probes.size:
            probes = xp.asarray(self.probes[tile.numbers])
            further.append(probes if weights is None else probes / xp.sqrt(weights))
        if further:
            values = xp.hstack([values, *further])
        if weights is not None:
            values *= weights
        if len(self.splits):
            values[:, : len(self.splits)] *= xp.asarray(tile.train[:, self.splits])

        products = self.total[:-1]
        for columns, panel in panels:
            # Adding in place is slow for one vector, and saves nothing on a panel that is in cache.
            if issparse(panel) or values.shape[1] == 1 or panel.shape[1] < self.p:
                products[columns] += panel.T.dot(values)
            else:
                self.task.backend.add_product(products, panel, xp.ascontiguousarray(values))
        self.total[-1] += xp.ones(len(values)).dot(values)

    def result(self) -> Matrix:
        return to_host(self.total)


class ScoreSplits(_ByPanels[Tested, Tested]):
    """Σ w e² over each split's test rows, of shape (splits, alphas, t), and its `ScoreTotals`.

    Each split has coefficients of shape (p, alphas · t), the mean of their predictions in its
    training rows, and the mean of y there.
    """

    copies = 2  # it takes out the rows that a split tests

    @property
    def result_bytes(self) -> int:
        return array_bytes(sums=(12.5, self.count))

    def start(
        self, task: Task, origin: Vector, fits: list[tuple[Matrix, Vector, Mean]], kind: str | None
    ) -> None:
        self._begin(task, origin)
        xp = self.xp
        self.kind = kind
        self.totals = [ScoreTotals()] * len(fits)
        self.fits = [(xp.asarray(coef), xp.asarray(means), y.on(xp)) for coef, means, y in fits]
        self.errors = xp.zeros((len(fits), len(fits[0][1])))

    def add(self, tile: SplitTile) -> None:
        xp = self.xp
        for number, uses in enumerate(tile.test.T):
            if not uses.any():
                continue
            coef, means, y_mean = self.fits[number]
            used = np.flatnonzero(uses)
            Y = tile.Y[used]
            weights = (tile.weights_or_ones * uses)[used]
            errors = _times(self._panels(tile.X if uses.all() else tile.X[used]), coef)
            errors -= means
            errors = errors.reshape(len(Y), -1, self.t)
            errors -= y_mean.centre(Y)[:, None]
            if self.kind is not None:
                accumulator = ScoreAccumulator(self.kind, tile.numbers[used], Y, weights, xp)
                accumulator.add(-errors)
                self.totals[number] += accumulator.result()
            errors *= errors
            self.errors[number] += xp.asarray(weights).dot(errors.reshape(len(Y), -1))

    def result(self) -> Tested:
        return to_host(self.errors).reshape(self.n_splits, -1, self.t), tuple(self.totals)

    @staticmethod
    def merge(a: Tested, b: Tested) -> Tested:
        return a[0] + b[0], tuple(map(add, a[1], b[1]))
