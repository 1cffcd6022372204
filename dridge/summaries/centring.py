"""Centring one tile, in cache and without touching the user's data."""

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Vector, to_host
from dridge.summaries.mean import Mean


class RowWeights:
    """The weights of a tile's rows, in the forms that centring needs on the device."""

    def __init__(self, weights: Array | None, n_rows: int, backend: Backend) -> None:
        xp = backend.xp
        dtype = backend.dtype
        self._weights = weights
        self._n_rows = n_rows
        self.total = float(n_rows if weights is None else weights.sum())
        # A row of little weight may be far from the mean, and would make a poor origin.
        self.heaviest = 0 if weights is None else int(weights.argmax())
        if weights is None:
            self.shares = xp.full(n_rows, 1 / n_rows, dtype)
            self.roots = None
        else:
            weights = xp.asarray(weights)
            self.shares = (weights / self.total).astype(dtype, copy=False)
            self.roots = xp.sqrt(weights).astype(dtype, copy=False)[:, None]

    @property
    def on_host(self) -> Vector:
        return np.ones(self._n_rows) if self._weights is None else to_host(self._weights)

    def mean_squares(self, tile: Array, backend: Backend) -> Array:
        """The weighted mean of each column's squares."""
        if self._weights is None:  # twice as fast
            return backend.xp.einsum("ij,ij->j", tile, tile) / self._n_rows
        return backend.xp.einsum("i,ij,ij->j", self.shares, tile, tile)


def centre_tile(tile: Array, weights: RowWeights, out: Array, backend: Backend) -> Mean:
    """Write `tile` less its weighted mean to `out`, and return that mean."""
    origin = tile[weights.heaviest].astype(np.float64)
    exact_in_out = tile.dtype == out.dtype
    backend.shift(tile, tile[weights.heaviest] if exact_in_out else origin, None, out)
    offset = backend.xp.dot(weights.shares, out)
    backend.shift(out, offset, None, out)
    return Mean(weights.total, origin, offset.astype(np.float64, copy=False))
