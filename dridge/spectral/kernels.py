"""Similarity functions of two rows, evaluated a cache-sized tile at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Vector, spans, to_host
from dridge.core.memory import array_bytes, count_within
from dridge.core.records import record

NAMES = (
    "linear",
    "poly",
    "rbf",
    "laplacian",
    "matern32",
    "matern52",
    "polynomial",
    "cosine",
    "chi2",
    "additive_chi2",
    "sigmoid",
    "precomputed",
)
#: These are no covariances. A fit solves its equations all the same, but has no posterior.
INDEFINITE = ("sigmoid", "additive_chi2")
#: These depend only on the difference of the rows, and are 1 where that is 0.
STATIONARY = ("rbf", "laplacian", "matern32", "matern52")
#: 2ν, for the Matérn kernel of smoothness ν.
_MATERN = {"matern32": 3, "matern52": 5}
#: ‖a‖² + ‖b‖² − 2a·b is off by ε‖a‖². Beyond this ‖a‖², rows are subtracted instead.
_FAR = 1e3


@record
class Kernel:
    """A kernel and its parameters. `Tiles` evaluates it."""

    name: str  #: one of `NAMES`, or "callable"
    gamma: float
    degree: float
    coef0: float
    #: Subtracted from every row, where that changes no prediction but saves digits.
    origin: Vector | None = None
    function: Callable[[Array, Array], Array] | None = None

    @property
    def may_be_indefinite(self) -> bool:
        return self.name in (*INDEFINITE, "precomputed")

    @property
    def has_gamma(self) -> bool:
        return self.name not in ("linear", "callable", "cosine", "additive_chi2", "precomputed")


def tile_side(backend: Backend) -> int:
    """The side of a square tile that stays in the cache, with room for a second beside it."""
    return math.isqrt(count_within(backend.tile_bytes, values=4))


def tile_bytes(backend: Backend, p: int) -> int:
    """The working memory of a `Tiles` for rows of p columns."""
    side = tile_side(backend)
    return array_bytes(tiles=(3, side, side), points=(2, side, p + 2))


def float_rows(X: Array) -> Array:
    """A float64, C-ordered copy of a block of X, on the device that holds it."""
    return X.astype(np.float64, order="C")


class Tiles:
    """Evaluates a kernel in float64 on the backend's device, in one thread's buffers.

    Its methods take *points*: rows as `points` has prepared them. Under "precomputed" the first
    points are rows of the matrix, and the second hold just the number of a column.
    """

    def __init__(self, kernel: Kernel, backend: Backend, workspace: Workspace) -> None:
        self.kernel = kernel
        self.xp = backend.xp
        self.side = tile_side(backend)
        self._workspace = workspace

    def points(self, X: Array) -> Array:
        """Prepare rows, from the host or the device."""
        kernel = self.kernel
        xp = self.xp
        rows = xp.asarray(float_rows(X))
        if kernel.origin is not None:
            rows -= xp.asarray(kernel.origin)
        if kernel.name == "cosine":
            largest = abs(rows).max(axis=1, keepdims=True)
            rows /= xp.where(largest > 0, largest, 1.0)  # or the squares might overflow
            rows /= xp.sqrt(xp.maximum(xp.einsum("ij,ij->i", rows, rows), 1.0))[:, None]
        elif kernel.name.endswith("chi2") and rows.min() < 0:
            least = float(rows.min())
            raise ValueError(f'The "{kernel.name}" kernel needs X of 0 or more; got {least:g}.')
        elif kernel.name in ("rbf", *_MATERN):
            # Scaled so that ½‖a − b‖² is all that the kernel needs, and with two more columns
            # so that one matrix product gives it.
            if kernel.name == "rbf":
                rows *= math.sqrt(2 * kernel.gamma)
            else:
                rows *= math.sqrt(2 * _MATERN[kernel.name]) * kernel.gamma
            halves = -0.5 * xp.einsum("ij,ij->i", rows, rows)
            rows = xp.column_stack([rows, halves, xp.ones(len(rows))])
        return rows

    def tile(self, A: Array, B: Array) -> Array:
        """k(A, B), for up to `side` points each. It is valid until the next is asked for."""
        kernel = self.kernel
        xp = self.xp
        out = self._buffer("kernel tile", len(A), len(B))
        if kernel.function is not None:
            try:
                values = kernel.function(A.copy(), B.copy())
            except (TypeError, ValueError) as error:
                error.add_note("A callable kernel gets two blocks of rows, and returns a matrix.")
                raise
            out[...] = _checked(values, out.shape, xp)
        elif kernel.name in ("linear", "cosine"):
            xp.matmul(A, B.T, out=out)
        elif kernel.name == "precomputed":
            out[...] = A[:, B[:, 0].astype(np.intp)]
        elif kernel.name == "sigmoid":
            xp.tanh(kernel.gamma * xp.matmul(A, B.T, out=out) + kernel.coef0, out=out)
        elif kernel.name == "poly":
            self._polynomial(xp.matmul(A, B.T, out=out))
        elif kernel.name == "additive_chi2":
            xp.negative(self._distances(A, B, "chi2", out), out=out)
        elif kernel.name in ("chi2", "laplacian"):
            self._distances(A, B, "chi2" if kernel.name == "chi2" else "cityblock", out)
            out *= -kernel.gamma
            xp.exp(out, out=out)
        elif kernel.name == "rbf":
            xp.exp(self._exponents(A, B, out), out=out)
        else:
            self._matern(self._exponents(A, B, out))
        return out

    def each(self, A: Array, B: Array) -> Iterator[tuple[slice, slice, Array]]:
        """The rows, the columns and the values of each tile of k(A, B)."""
        for rows in spans(len(A), self.side):
            for columns in spans(len(B), self.side):
                yield rows, columns, self.tile(A[rows], B[columns])

    def matrix(self, A: Array, B: Array) -> Array:
        """k(A, B), of any size. It is valid until the next is asked for."""
        out = self._buffer("kernel matrix", len(A), len(B))
        for rows, columns, tile in self.each(A, B):
            out[rows, columns] = tile
        return out

    def times(self, A: Array, B: Array, matrix: Array) -> Array:
        """k(A, B) · matrix, without holding k(A, B)."""
        total = self.xp.zeros((len(A), matrix.shape[1]))
        for rows, columns, tile in self.each(A, B):
            total[rows] += tile.dot(matrix[columns])
        return total

    def diagonal(self, A: Array) -> Array:
        """k(a, a) for each point."""
        values = self.xp.ones(len(A))
        if self.kernel.name not in STATIONARY:
            for rows in spans(len(A), math.ceil(self.side / 8)):  # small, so that little is wasted
                values[rows] = self.tile(A[rows], A[rows]).diagonal()
        return values

    def on_finite_rows(self, evaluate: Callable[[Array], Array], X: Array, filler: Vector) -> Array:
        """`evaluate` of the points of X, and NaN for rows that are not finite, as `filler` is.

        A kernel could make a number of infinity, and a user's own need not expect NaN.
        """
        xp = self.xp
        rows = xp.asarray(float_rows(X))
        bad = ~xp.isfinite(rows).all(axis=1)
        rows[bad] = xp.asarray(filler)
        values = evaluate(self.points(rows))
        values[bad] = np.nan
        return values

    def _buffer(self, key: str, *shape: int) -> Array:
        return self._workspace.buffer(key, shape, np.float64, self.xp)

    def _exponents(self, A: Array, B: Array, out: Array) -> Array:
        """−½‖a − b‖²."""
        # Where only one of two points is far out, their distance is as large as its error's scale.
        if -2 * A[:, -2].min() > _FAR and -2 * B[:, -2].min() > _FAR:
            self._distances(A[:, :-2], B[:, :-2], "sqeuclidean", out)
            out *= -0.5
            return out
        left = self._buffer("kernel rows", *A.shape)
        left[...] = A
        left[:, -2] = 1
        left[:, -1] = A[:, -2]
        return self.xp.matmul(left, B.T, out=out)  # `dot` would clear `out` first

    def _distances(self, A: Array, B: Array, metric: str, out: Array) -> Array:
        """Σ |a − b|, Σ (a − b)² or for "chi2" Σ (a − b)² / (a + b), from the differences."""
        if isinstance(out, np.ndarray) and metric != "chi2":
            return cdist(A, B, metric, out=out)
        xp = self.xp
        part = self._buffer("kernel scratch", *out.shape)
        measure = xp.abs if metric == "cityblock" else xp.square
        out[...] = 0
        for a, b in zip(A.T[..., None], B.T, strict=True):
            measure(xp.subtract(a, b, out=part), out=part)
            if metric == "chi2":
                part /= a + xp.maximum(b, np.finfo(float).tiny)
            out += part
        return out

    def _matern(self, out: Array) -> None:
        """From −r² to (1 + r) e⁻ʳ, or to (1 + r + r²/3) e⁻ʳ."""
        xp = self.xp
        r = self._buffer("kernel scratch", *out.shape)
        xp.sqrt(xp.abs(out, out=out), out=r)
        if self.kernel.name == "matern52":
            out *= 1 / 3
            out += r
            out += 1
        else:
            xp.add(r, 1, out=out)
        out *= xp.exp(xp.negative(r, out=r), out=r)

    def _polynomial(self, out: Array) -> None:
        """From a·b to (γ a·b + c)ᵈ."""
        kernel = self.kernel
        out *= kernel.gamma
        out += kernel.coef0
        if kernel.degree not in range(1, 9):
            out **= kernel.degree
            return
        base = self._buffer("kernel scratch", *out.shape)  # products are much faster than pow
        base[...] = out
        for _ in range(int(kernel.degree) - 1):
            out *= base


def _pair_by_pair(function: Callable[[Vector, Vector], Any], A: Array, B: Array) -> Array:
    """A function of two rows, as scikit-learn takes, on two blocks."""
    return cdist(to_host(A), to_host(B), function)


def on_blocks(
    function: Callable[..., Any], X: Array, xp: ModuleType
) -> Callable[[Array, Array], Array]:
    """`function`, for blocks. One that gives no matrix for some of X's is tried on two rows."""
    count = 4 if X.shape[1] == 3 else 3  # a matrix product of the blocks must not pass for theirs
    rows = X[np.arange(count) % len(X)]
    with suppress(Exception):  # whatever goes wrong here goes wrong again where it is reported
        values = xp.asarray(function(xp.asarray(rows[:2].copy()), xp.asarray(rows.copy())))
        if values.shape == (2, count):
            return function
    with suppress(Exception):
        if np.ndim(function(rows[0].copy(), rows[1].copy())) == 0:
            return partial(_pair_by_pair, function)
    return function


def _checked(result: Array, shape: tuple[int, ...], xp: ModuleType) -> Array:
    values = xp.asarray(result)
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise ValueError(
            f"kernel was called with blocks of {shape[0]} and {shape[1]} rows, and returned "
            f"{values.dtype} of shape {values.shape}. It must return a real number for each pair "
            f"of rows, shape {shape}."
        )
    if not to_host(xp.isfinite(values).all()):
        raise ValueError("kernel returned NaN or infinity for finite rows. It must be finite.")
    return values
