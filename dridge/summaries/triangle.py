"""Rows reduced to the triangle of their QR factorisation: slower than a Gram, good to about κ ε."""

import numpy as np

from dridge.backends import CpuBackend
from dridge.core.arrays import Array, Matrix, Vector, to_host
from dridge.core.by_target import axes
from dridge.core.records import record
from dridge.summaries.centring import Accumulator
from dridge.summaries.gram import Gram


@record
class Triangle:
    """With X = QR: R, the matching rows of QᵀY, and the sums of squares of the other rows."""

    r: Matrix  # (k, p), k ≤ p
    qty: Matrix  # (k, t)
    rss: Vector  # (t,)

    by_target = axes("qty", "rss")

    @property
    def x_squares(self) -> Vector:
        return np.einsum("ij,ij->j", self.r, self.r)

    @property
    def y_squares(self) -> Vector:
        return to_host(np.einsum("ij,ij->j", self.qty, self.qty)) + self.rss

    def with_row(self, x: Vector, y: Vector, other: "Triangle | None" = None) -> "Triangle":
        """These rows, the row (x, y), and those of `other`."""
        row = Triangle(x[None], y[None], np.zeros_like(y))
        return self.joined(row) if other is None else self.joined(row, other)

    def joined(self, *others: "Triangle") -> "Triangle":
        """These rows and those of the `others`."""
        # Householder QR keeps small rows accurate only if the large ones come first.
        parts = sorted([self, *others], key=lambda part: -part.x_squares.max(initial=0))
        X = _stacked([p.r for p in parts])
        Y = _stacked([p.qty for p in parts])
        r, qty, rss = CpuBackend().triangularize(X, Y)
        return Triangle(r, qty, rss + sum(part.rss for part in parts))

    def scaled(self, factor: float) -> "Triangle":
        """With the weight of each row multiplied by `factor`."""
        root = np.sqrt(factor)
        return Triangle(root * self.r, root * self.qty, factor * self.rss)

    def as_gram(self) -> Gram:
        return Gram(self.r.T @ self.r, self.r.T @ self.qty, self.y_squares)


def _stacked(blocks: list[Matrix]) -> Matrix:
    out = np.empty((sum(len(block) for block in blocks), blocks[0].shape[1]), order="F")
    return np.concatenate(blocks, out=out)


class TriangleAccumulator(Accumulator):
    """It factors in float64, whatever the precision of the tiles."""

    def clear(self) -> None:
        zeros = self.backend.xp.zeros
        self.r = zeros((0, self.p))
        self.qty = zeros((0, self.t))
        self.rss = zeros(self.t)

    def buffer(self, side: int, tile: Array, n_rows: int) -> Array:
        shape = (n_rows, tile.shape[1])
        return self.workspace.buffer(("centred", side), shape, self.backend.dtype, self.backend.xp)

    def add(self, X: Array, Y: Array) -> None:
        stacks = self._under("r", self.r, X), self._under("qty", self.qty, Y)
        self.r, self.qty, rss = self.backend.triangularize(*stacks)
        self.rss += rss

    def _under(self, key: str, top: Array, bottom: Array) -> Array:
        """`bottom` under `top`, in Fortran order."""
        k = len(top)
        rows, width = bottom.shape
        stack = self.workspace.buffer(("stack", key), (width, k + rows), "f8", self.backend.xp).T
        stack[:k] = top
        # On the CPU a transposing copy is several times faster in pieces that stay in cache.
        by_rows = self.backend.device == "cpu" and bottom.flags.c_contiguous and width > 1
        step = 256 if by_rows else max(rows, 1)
        for start in range(0, rows, step):
            stack[k + start : k + start + step] = bottom[start : start + step]
        return stack

    def result(self, *, stays: bool = False) -> Triangle:
        """It is solved on the host, and so never stays on the device."""
        return Triangle(to_host(self.r), to_host(self.qty), to_host(self.rss))
