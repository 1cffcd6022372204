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
    """Adds rows to `scatter`. Until `settle`, their mean is not yet among the `means` of X, Y."""

    def __init__(self, scatter: GramAccumulator, means: list[Mean]) -> None:
        self._scatter = scatter
        self._means = means
        self._origins: list[Vector] = []
        self._sent: Origins = ()
        self._weight = self._allowed = 0.0

    def add(self, X: Array, Y: Array, weights: Array | None) -> bool:
        """Take in a tile, unless no origin is known that would serve it."""
        weight = float(len(X) if weights is None else weights.sum())
        before = self._means[0].weight + self._weight
        if before == 0:
            return len(X) >= _LONG and self._add_first(X, Y, weights, weight)
        if before + weight > _GROWTH * before:
            return False
        if before + weight > self._allowed:
            means, spreads = self._moments()
            if not self._serves(means, spreads):
                self.settle()
                self._choose(means, spreads, X, Y)
            self._allowed = _GROWTH * before
        self._add(X, Y, weights, weight)
        return True

    def settle(self) -> None:
        """Correct the scatter for the mean of the rows taken in, and merge that mean."""
        if self._weight:
            self._scatter.recentre(self._means, self._own_means())
            self._scatter.sums.fill(0)
        self._origins = []
        self._weight = 0.0
        self._allowed = 0.0

    def _add(self, X: Array, Y: Array, weights: Array | None, weight: float) -> None:
        xp = self._scatter.backend.xp
        roots = None if weights is None else xp.sqrt(xp.asarray(weights))[:, None]
        self._scatter.add_shifted(X, Y, self._sent, roots)
        self._weight += weight

    def _add_first(self, X: Array, Y: Array, weights: Array | None, weight: float) -> bool:
        """A sample promises nothing, but a poor guess is easily undone while the scatter is 0."""
        backend = self._scatter.backend
        some = slice(None, None, len(X) // _SAMPLE)
        rows = RowWeights(None if weights is None else weights[some], len(X[some]), backend)
        means = []
        spreads = []
        for tile in (X[some], Y[some]):
            out = self._scatter.workspace.buffer("sample", tile.shape, backend.dtype, backend.xp)
            means.append(centre_tile(tile, rows, out, backend).on_host())
            spreads.append(np.sqrt(to_host(rows.mean_squares(out, backend))))
        self._choose(means, spreads, X, Y)
        self._add(X, Y, weights, weight)
        if self._serves(*self._moments()):
            self._allowed = _GROWTH * weight
            return True
        self._scatter.clear()
        self._origins = []
        self._weight = 0.0
        return False

    def _choose(self, means: list[Mean], spreads: list[Vector], *tiles: Array) -> None:
        backend = self._scatter.backend
        self._origins = []
        sent = []
        for mean, spread, tile in zip(means, spreads, tiles, strict=True):
            # No value is nearer to the mean than the nearest number of the values' own type is.
            dtype = backend.dtype if tile.dtype == backend.dtype else np.float64
            is_small = (abs(mean.value) <= spread / 6).all()
            origin = np.zeros(len(spread), dtype) if is_small else mean.value.astype(dtype)
            self._origins.append(origin.astype(np.float64))
            sent.append(None if is_small else backend.xp.asarray(origin))
        self._sent = tuple(sent)

    def _serves(self, means: list[Mean], spreads: list[Vector]) -> bool:
        return bool(self._origins) and all(
            (abs((mean.origin - origin) + mean.offset) <= spread / 4).all()
            for mean, spread, origin in zip(means, spreads, self._origins, strict=True)
        )

    def _own_means(self) -> list[Mean]:
        offsets = np.split(to_host(self._scatter.sums) / self._weight, [len(self._origins[0])])
        return [Mean(self._weight, *pair) for pair in zip(self._origins, offsets, strict=True)]

    def _moments(self) -> tuple[list[Mean], list[Vector]]:
        """The means and standard deviations of all the rows so far."""
        means = [mean.on_host() for mean in self._means]
        squares = self._scatter.squares()
        for i, own in enumerate(self._own_means() if self._weight else ()):
            means[i], gap = means[i].merge(own)
            squares[i] = squares[i] - own.weight * own.offset**2 + gap**2
        return means, [np.sqrt(np.maximum(each, 0) / means[0].weight) for each in squares]
