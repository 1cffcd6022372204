"""Centring tiles, in cache and without touching the user's data."""

from abc import ABC, abstractmethod

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Vector, to_host
from dridge.summaries.mean import Mean, joined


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


class Accumulator(ABC):
    """Folds rows into their scatter about their `mean`, on the backend's device."""

    def __init__(self, p: int, t: int, backend: Backend, workspace: Workspace) -> None:
        self.p = p
        self.t = t
        self.backend = backend
        self.workspace = workspace
        self.sides = (slice(p), slice(p, p + t))  #: where X and Y lie among the columns of both
        self.mean = Mean.of_nothing(p + t)
        self.clear()

    @abstractmethod
    def clear(self) -> None:
        """Set the scatter to that of no rows."""

    @abstractmethod
    def add(self, X: Array, Y: Array) -> None:
        """Add these rows to the scatter as they are."""

    @abstractmethod
    def buffer(self, side: int, tile: Array, n_rows: int) -> Array:
        """Room for so many rows of a tile of X, which is side 0, or of Y."""

    def add_centred(self, X: Array, Y: Array, weights: Array | None) -> list[Array]:
        """Returns what was added: X and Y less their means, times √w, and one more row."""
        n = len(X)
        backend = self.backend
        rows = RowWeights(weights, n, backend)
        centred = []
        means = []
        for side, tile in enumerate((X, Y)):
            out = self.buffer(side, tile, n + 1)
            means.append(centre_tile(tile, rows, out[:n], backend))
            if rows.roots is not None:
                out[:n] *= rows.roots
            centred.append(out)
        self.mean, gap = self.mean.on(backend.xp).merge(joined(means))
        for out, columns in zip(centred, self.sides, strict=True):
            out[n] = gap[columns]  # the correction for the two means rides along as one more row
        self.add(*centred)
        return centred
