"""Rows reduced to their cross-products: the fastest summary, good to about κ² ε."""

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, Matrix, Vector, is_on_gpu, lies_by_columns, to_device, to_host
from dridge.core.by_target import axes
from dridge.core.records import record
from dridge.summaries.centring import Accumulator
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import add_sparse_products

#: What is subtracted from the rows of X and from those of Y, on the device. None stands for 0.
Origins = list[Array | None]


@record
class Gram:
    """XᵀX, XᵀY and the diagonal of YᵀY. While a GPU solves, the two matrices are there.

    `xx` is empty for further targets of rows whose X has been factored already.
    """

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
        own = x[: len(self.xx)]
        xx = outer(own, own, self.xx)
        xy = outer(x, y, self.xy)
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


class GramAccumulator(Accumulator):
    def clear(self) -> None:
        zeros = self.backend.xp.zeros
        self.xx: Array = None  # or it would be held beside the next
        self.xx = zeros((self.p, self.p))
        self.xy = zeros((self.p, self.t))
        self.yy = zeros(self.t)
        self.sums = zeros(self.p + self.t)  #: Σ w [x, y] of the rows given to `add_shifted`

    def buffer(self, side: int, tile: Array, n_rows: int) -> Array:
        return self.workspace.buffer_like(("centred", side), tile, self.backend.dtype, n_rows)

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
        column = self.workspace.buffer("roots", (len(X), 1), backend.dtype, backend.xp)
        column[...] = 1 if roots is None else roots
        for side, tile in enumerate((X, Y)):
            if not self._is_ready(tile, origins[side], roots):
                tiles[side] = self.buffer(side, tile, len(X))
                backend.shift(tile, origins[side], roots, tiles[side])
            backend.add_product(self.sums[self.sides[side], None], tiles[side], column)
        self.add(*tiles)

    def _is_ready(self, tile: Array, origin: Array | None, roots: Array | None) -> bool:
        """Whether a tile can be multiplied where it lies."""
        flags = tile.flags
        is_plain = flags.f_contiguous if lies_by_columns(tile) else flags.c_contiguous
        is_plain = is_plain and getattr(flags, "aligned", True)
        return origin is None and roots is None and tile.dtype == self.backend.dtype and is_plain

    def recentre(self, added: Mean) -> None:
        """Merge the mean of some rows that were `added` less only its origin."""
        self.mean, gap = self.mean.on_host().merge(added)
        rows = np.vstack([gap, np.sqrt(added.weight) * added.offset])
        self._add_signed(*map(self.backend.xp.asarray, (rows, rows * [[1], [-1]])))

    def _add_signed(self, rows: Array, signed: Array) -> None:
        x, y = self.sides
        left = rows[:, x].copy()
        self.backend.add_product(self.xx, left, signed[:, x].copy())
        self.backend.add_product(self.xy, left, signed[:, y].copy())
        self.yy += (rows * signed)[:, y].sum(axis=0)

    def squares(self) -> Vector:
        """The diagonal of XᵀX and then that of YᵀY, so far."""
        return np.append(to_host(self.xx.diagonal()), to_host(self.yy))

    def result(self, *, stays: bool = False) -> Gram:
        """It is on the host, unless it `stays` on the device."""
        gram = Gram(mirrored(self.xx), self.xy, to_host(self.yy))
        return gram if stays else gram.to_device(None)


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
        shape = (len(X), start + self.t + 1)
        joint = self.workspace.buffer(("centred", 0), shape, backend.dtype, backend.xp)
        backend.shift(Y, origins[1], roots, joint[:, start:-1])
        joint[:, -1:] = 1 if roots is None else roots
        if is_apart:
            self.add(X, joint)
        else:
            backend.shift(X, origins[0], roots, joint[:, :start])
            backend.add_gram(self.total, joint)

    def _add_signed(self, rows: Array, signed: Array) -> None:
        self.backend.add_product(self.total[:-1, :-1], rows, signed)

    def squares(self) -> Vector:
        return to_host(self.total.diagonal())[:-1]

    def result(self, *, stays: bool = False) -> Gram:
        total = mirrored(self.total if stays else to_host(self.total))
        x, y = self.sides
        return Gram(total[x, x].copy(), total[x, y].copy(), to_host(total.diagonal()[y].copy()))


def mirrored(lower: Matrix, step: int = 128) -> Matrix:
    """Copy the lower triangle over the upper, in place and a cache-sized band at a time."""
    step = max(step, len(lower) // 4) if is_on_gpu(lower) else step  # there, launches cost more
    for start in range(0, len(lower), step):
        stop = start + step
        corner = lower[start:stop, start:stop]
        corner[...] = np.tril(corner) + np.tril(corner, -1).T
        lower[start:stop, stop:] = lower[stop:, start:stop].T
    return lower
