"""Rows reduced to their cross-products: the fastest summary, good to about κ² ε."""

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Matrix, Vector, is_on_gpu, lies_by_columns, to_device, to_host
from dridge.core.by_target import axes
from dridge.core.records import record
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import add_sparse_products

#: What is subtracted from the rows of X and from those of Y, on the device. None stands for 0.
Origins = tuple[Array | None, ...]


@record
class Gram:
    """XᵀX, XᵀY and the diagonal of YᵀY. While a GPU solves, the two matrices are there."""

    xx: Matrix  # (p, p)
    xy: Matrix  # (p, t)
    yy: Vector  # (t,)

    by_target = axes("xy", "yy")

    @property
    def x_squares(self) -> Vector:
        return to_host(self.xx.diagonal()).copy()

    @property
    def y_squares(self) -> Vector:
        return self.yy

    def with_row(self, x: Vector, y: Vector, other: "Gram | None" = None) -> "Gram":
        """These rows, the row (x, y), and those of `other`."""
        xx = outer(x, x, self.xx)
        xy = outer(x, y, self.xx)
        yy = y * y
        for part in (self,) if other is None else (self, other):
            xx += part.xx
            xy += part.xy
            yy += part.yy
        return Gram(xx, xy, yy)

    def joined(self, other: "Gram") -> "Gram":
        """These rows and those of `other`."""
        return Gram(self.xx + other.xx, self.xy + other.xy, self.yy + other.yy)

    def scaled(self, factor: float) -> "Gram":
        """With the weight of each row multiplied by `factor`."""
        return Gram(factor * self.xx, factor * self.xy, factor * self.yy)

    def as_gram(self) -> "Gram":
        return self

    def to_device(self, other: object) -> "Gram":
        return Gram(to_device(self.xx, other), to_device(self.xy, other), self.yy)


def outer(column: Vector, row: Vector, other: object) -> Array:
    """Their outer product, made on the side where `other` is."""
    return to_device(column, other)[:, None] * to_device(row, other)


class Cross(Gram):
    """Without XᵀX, for further targets of rows whose X has been factored. `xx` is empty."""

    def with_row(self, x: Vector, y: Vector, other: Gram | None = None) -> "Cross":
        xy = outer(x, y, self.xy)
        yy = y * y
        for part in (self,) if other is None else (self, other):
            xy += part.xy
            yy += part.yy
        return Cross(self.xx, xy, yy)

    def to_device(self, other: object) -> "Cross":
        return Cross(self.xx, to_device(self.xy, other), self.yy)


class GramAccumulator:
    """Folds tiles into a `Gram` on the backend's device."""

    def __init__(self, p: int, t: int, backend: Backend, workspace: Workspace) -> None:
        self.p = p
        self.t = t
        self.backend = backend
        self.workspace = workspace
        self.clear()

    def clear(self) -> None:
        p = self.p
        t = self.t
        zeros = self.backend.xp.zeros
        self.xx: Array = None  # or it would be held beside the next
        self.xx = zeros((p, p))
        self.xy = zeros((p, t))
        self.yy = zeros(t)
        self.sums = zeros(p + t)  #: Σ w [x, y] of the rows given to `add_shifted`

    def add(self, X: Array, Y: Array) -> None:
        if issparse(X):
            add_sparse_products(self.xx, self.xy, X, Y)
        else:
            self.backend.add_gram(self.xx, X)
            if Y.shape[1]:
                self.backend.add_product(self.xy, X, Y)
        if Y.shape[1]:
            self.yy += self.backend.xp.einsum("ij,ij->j", Y, Y, dtype=np.float64)

    def add_shifted(self, X: Array, Y: Array, origins: Origins, roots: Array | None) -> None:
        """Add rows less their `origins`, times the column `roots`."""
        backend = self.backend
        tiles = [X, Y]
        for i, (tile, origin) in enumerate(zip(tiles, origins, strict=True)):
            if not self._is_ready(tile, origin, roots):
                tiles[i] = self.workspace.buffer_like(("centred", i), tile, backend.dtype)
                backend.shift(tile, origin, roots, tiles[i])
        self.add(*tiles)
        column = self._buffer("roots", (len(X), 1))
        column[...] = 1 if roots is None else roots
        for sums, tile in zip((self.sums[: self.p], self.sums[self.p :]), tiles, strict=True):
            backend.add_product(sums[:, None], tile, column)

    def _is_ready(self, tile: Array, origin: Array | None, roots: Array | None) -> bool:
        """Whether a tile can be multiplied where it lies."""
        flags = tile.flags
        is_plain = flags.f_contiguous if lies_by_columns(tile) else flags.c_contiguous
        is_plain = is_plain and getattr(flags, "aligned", True)
        return origin is None and roots is None and tile.dtype == self.backend.dtype and is_plain

    def _buffer(self, key: object, shape: tuple[int, int]) -> Array:
        return self.workspace.buffer(key, shape, self.backend.dtype, self.backend.xp)

    def recentre(self, means: list[Mean], added: list[Mean], y_is_centred: bool = False) -> None:
        """Merge into `means` those of rows that were `added` less only their means' origins."""
        gaps = []
        for i, mean in enumerate(added):
            means[i], gap = means[i].on_host().merge(mean)
            gaps.append(gap)
        excess = np.sqrt(added[0].weight) * np.concatenate([mean.offset for mean in added])
        if y_is_centred:
            excess[self.p :] = 0
        rows = np.vstack([np.concatenate(gaps), excess])
        self._add_signed(*map(self.backend.xp.asarray, (rows, rows * [[1], [-1]])))

    def _add_signed(self, rows: Array, signed: Array) -> None:
        p = self.p
        backend = self.backend
        x = rows[:, :p].copy()
        signed_x = signed[:, :p].copy()
        signed_y = signed[:, p:].copy()
        backend.add_product(self.xx, x, signed_x)
        backend.add_product(self.xy, x, signed_y)
        self.yy += (rows[:, p:] * signed_y).sum(axis=0)

    def squares(self) -> list[Vector]:
        """The diagonals of XᵀX and of YᵀY so far."""
        return [to_host(self.xx.diagonal()), to_host(self.yy)]

    def result(self) -> Gram:
        return self.result_on_device().to_device(None)

    def result_on_device(self) -> Gram:
        return Gram(mirrored(self.xx), self.xy, to_host(self.yy))


class JointAccumulator(GramAccumulator):
    """Keeps the one Gram matrix of [X, Y, 1], where products cost only the reading of a tile."""

    def clear(self) -> None:
        self.total = self.backend.xp.zeros((self.p + self.t + 1,) * 2)
        self.sums = self.total[-1, :-1]

    def add(self, X: Array, Y: Array) -> None:
        """Y may end in the column that stands for 1."""
        x = slice(self.p)
        y = slice(self.p, self.p + Y.shape[1])
        self.backend.add_gram(self.total[x, x], X)
        self.backend.add_product(self.total[y, x], Y, X)
        self.backend.add_gram(self.total[y, y], Y)

    def add_shifted(self, X: Array, Y: Array, origins: Origins, roots: Array | None) -> None:
        backend = self.backend
        is_apart = self._is_ready(X, origins[0], roots)
        start = 0 if is_apart else self.p
        joint = self._buffer(("centred", 0), (len(X), start + self.t + 1))
        backend.shift(Y, origins[1], roots, joint[:, start:-1])
        joint[:, -1:] = 1 if roots is None else roots
        if is_apart:
            self.add(X, joint)
        else:
            backend.shift(X, origins[0], roots, joint[:, :start])
            backend.add_gram(self.total, joint)

    def _add_signed(self, rows: Array, signed: Array) -> None:
        self.backend.add_product(self.total[:-1, :-1], rows, signed)

    def squares(self) -> list[Vector]:
        return np.split(to_host(self.total.diagonal())[:-1], [self.p])

    def result(self) -> Gram:
        return self._parts(to_host(self.total))

    def result_on_device(self) -> Gram:
        return self._parts(self.total)

    def _parts(self, lower: Array) -> Gram:
        total = mirrored(lower)[:-1, :-1]
        p = self.p
        return Gram(
            total[:p, :p].copy(), total[:p, p:].copy(), to_host(total.diagonal()[p:].copy())
        )


def mirrored(lower: Matrix, step: int = 128) -> Matrix:
    """Copy the lower triangle over the upper, in place and a cache-sized band at a time."""
    step = max(step, len(lower) // 4) if is_on_gpu(lower) else step  # there, launches cost more
    for start in range(0, len(lower), step):
        stop = start + step
        corner = lower[start:stop, start:stop]
        corner[...] = np.tril(corner) + np.tril(corner, -1).T
        lower[start:stop, stop:] = lower[stop:, start:stop].T
    return lower
