"""Cross-products of dense rows about one origin, corrected for their mean only once.

Centring each tile crosses memory five times before any product is taken. A shift by an origin that
is already known takes one step, and none if that origin can be 0. The correction then cancels
W (μ − origin)², which does no harm while that is no larger than the scatter. So the origin is kept
within a quarter of a standard deviation of the mean, and is reviewed whenever the weight doubles.
However far the rows in between lie, they add about as much to the scatter as will be cancelled.
"""

import numpy as np

from dridge.core.arrays import Array, Vector, to_host
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.gram import GramAccumulator, Origins
from dridge.summaries.mean import Mean

#: An origin serves until the weight has grown by this factor. Over 2, since tiles' weights vary.
_GROWTH = 2.25
#: The origin of a long first tile is guessed from about this many of its rows.
_SAMPLE = 1024
_LONG = 16 * _SAMPLE


class ShiftedRows:
    """Adds rows to `scatter`, whose mean does not count them until `settle`."""

    def __init__(self, scatter: GramAccumulator) -> None:
        self._scatter = scatter
        self._origin = scatter.mean.origin + np.nan  #: of X and Y side by side; none serves yet
        self._sent: Origins = []
        self._weight = 0.0  #: of the rows that are not settled
        self._allowed = 0.0  #: the whole weight up to which the origin serves

    def add(self, X: Array, Y: Array, weights: Array | None) -> bool:
        """Take in a tile, unless no origin is known that would serve it."""
        weight = float(len(X) if weights is None else weights.sum())
        before = self._scatter.mean.weight + self._weight
        if before == 0:
            return len(X) >= _LONG and self._add_first(X, Y, weights, weight)
        if before + weight > _GROWTH * before:
            return False
        if before + weight > self._allowed:
            mean, spread = self._moments()
            if not self._serves(mean, spread):
                self.settle()
                self._choose(mean, spread, X, Y)
            self._allowed = _GROWTH * before
        self._add(X, Y, weights, weight)
        return True

    def settle(self) -> None:
        """Correct the scatter for the mean of the rows taken in, and merge that mean."""
        if self._weight:
            self._scatter.recentre(self._own_mean())
            self._scatter.sums.fill(0)
            self._weight = 0.0

    def _add(self, X: Array, Y: Array, weights: Array | None, weight: float) -> None:
        xp = self._scatter.backend.xp
        roots = None if weights is None else xp.sqrt(xp.asarray(weights))[:, None]
        self._scatter.add_shifted(X, Y, self._sent, roots)
        self._weight += weight

    def _add_first(self, X: Array, Y: Array, weights: Array | None, weight: float) -> bool:
        """A sample promises nothing, but a poor guess is easily undone while the scatter is 0."""
        backend = self._scatter.backend
        some = slice(None, None, len(X) // _SAMPLE)
        sample = backend.xp.hstack([X[some], Y[some]])
        rows = RowWeights(None if weights is None else weights[some], len(sample), backend)
        out = backend.xp.empty(sample.shape, backend.dtype)
        mean = centre_tile(sample, rows, out, backend).on_host()
        self._choose(mean, np.sqrt(to_host(rows.mean_squares(out, backend))), X, Y)
        self._add(X, Y, weights, weight)
        if self._serves(*self._moments()):
            self._allowed = _GROWTH * weight
            return True
        self._scatter.clear()
        self._weight = 0.0
        return False

    def _choose(self, mean: Mean, spread: Vector, *tiles: Array) -> None:
        backend = self._scatter.backend
        self._origin = mean.value
        self._sent = []
        for columns, tile in zip(self._scatter.sides, tiles, strict=True):
            origin = self._origin[columns]
            if (abs(origin) <= spread[columns] / 6).all():
                origin[...] = 0
                self._sent.append(None)
            else:
                # No value is nearer to the mean than the nearest number of the values' own type is.
                rounded = origin.astype(tile.dtype if tile.dtype == backend.dtype else np.float64)
                origin[...] = rounded
                self._sent.append(backend.xp.asarray(rounded))

    def _serves(self, mean: Mean, spread: Vector) -> bool:
        return bool((abs((mean.origin - self._origin) + mean.offset) <= spread / 4).all())

    def _own_mean(self) -> Mean:
        return Mean(self._weight, self._origin, to_host(self._scatter.sums) / self._weight)

    def _moments(self) -> tuple[Mean, Vector]:
        """The mean and the standard deviations of all the rows so far."""
        mean = self._scatter.mean.on_host()
        squares = self._scatter.squares()
        if self._weight:
            own = self._own_mean()
            mean, gap = mean.merge(own)
            squares = squares - own.weight * own.offset**2 + gap**2
        return mean, np.sqrt(np.maximum(squares, 0) / mean.weight)
