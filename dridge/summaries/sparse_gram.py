"""The Gram matrix of a table with very many levels, in memory that follows the pairs that occur."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from dridge.core.arrays import Array, Indices, Matrix, Spans, Vector, level_mask, spans, without
from dridge.core.by_target import axes
from dridge.core.memory import RECORD_BYTES, array_bytes
from dridge.core.records import record
from dridge.core.sparse import SavedSparse
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean

#: A factor with so many levels is summarised sparsely, and eliminated.
LARGE_FACTOR = 1000
#: The shares of a factor's levels sum to 1 within this, unless some rows have no level.
_ROUNDED_SHARES = 1e-6
#: In a dense Gram matrix, two levels that share less of their weight than this share no row.
_ROUNDED_PAIR = 1e-12


def has_large_factor(factors: Spans) -> bool:
    return any(stop - start >= LARGE_FACTOR for start, stop in factors)


@record
class SparseGram:
    """A `Gram` of centred rows, whose block of levels by levels is kept as plain counts."""

    spans: Spans
    weight: float  #: Σw
    counts: Vector  #: Σw over the rows of each level, and 0 for a column of numbers. (p,)
    pairs: SavedSparse  #: P, such that P + Pᵀ has Σw over the rows of each two levels. (p, p)
    xx: Matrix  #: the columns of XᵀX that belong to the k columns of numbers. (p, k)
    xy: Matrix  # (p, t)
    yy: Vector  # (t,)
    #: The spans whose columns hold a number x in place of a 1. Their sums above are of w x.
    slopes: Spans = ()
    squares: Vector | None = None  #: if there are any: as `counts`, but with Σ w x² for them

    by_target = axes("xy", "yy")

    @classmethod
    def of(cls, gram: Gram, mean: Mean, factors: Spans) -> "SparseGram":
        is_level = level_mask(factors, len(gram.xx))
        shares = np.where(is_level, mean.value, 0.0)
        pairs = gram.xx / (mean.weight or 1) + np.outer(shares, shares)
        sizes = np.sqrt(np.outer(shares, shares))
        pairs[(pairs < _ROUNDED_PAIR * sizes) | (sizes == 0)] = 0
        kept = SavedSparse.of(csr_array(mean.weight * np.tril(pairs, -1)))
        xx = gram.xx[:, ~is_level]
        return cls(factors, mean.weight, mean.weight * shares, kept, xx, gram.xy, gram.yy)

    @property
    def numbers(self) -> Indices:
        """The columns that are not levels."""
        return np.flatnonzero(~level_mask(self.spans, len(self.counts)))

    @property
    def diagonal(self) -> Vector:
        """Each level's product with itself, uncentred."""
        return self.counts if self.squares is None else self.squares

    @property
    def n_pairs(self) -> int:
        return len(self.pairs.values)

    @property
    def x_squares(self) -> Vector:
        shares = self.counts / (self.weight or 1)
        others = 1 - shares
        for own, level in dominant_levels(without(self.spans, self.slopes), shares):
            others[level] = np.delete(shares[own], level - own.start).sum()
        squares = np.maximum(self.counts * others + (self.diagonal - self.counts), 0)
        squares[self.numbers] = np.diagonal(self.xx[self.numbers])
        return squares

    @property
    def y_squares(self) -> Vector:
        return self.yy

    def with_row(self, x_gap: Vector, y_gap: Vector, other: "SparseGram") -> "SparseGram":
        """The rows of both. The row must be the gap of their means, as `Mean.merge` gives it."""
        return SparseGram(
            self.spans,
            self.weight + other.weight,
            self.counts + other.counts,
            SavedSparse.of(self.pairs.matrix() + other.pairs.matrix()),
            self.xx + other.xx + np.outer(x_gap, x_gap[self.numbers]),
            self.xy + other.xy + np.outer(x_gap, y_gap),
            self.yy + other.yy + y_gap**2,
            self.slopes,
            self.diagonal + other.diagonal if self.slopes else None,
        )

    def scaled(self, factor: float) -> "SparseGram":
        """With the weight of each row multiplied by `factor`."""
        return SparseGram(
            self.spans,
            factor * self.weight,
            factor * self.counts,
            replace(self.pairs, values=factor * self.pairs.values),
            factor * self.xx,
            factor * self.xy,
            factor * self.yy,
            self.slopes,
            factor * self.diagonal if self.slopes else None,
        )

    def spread_by(self, spread: csr_array, factors: Spans) -> "SparseGram":
        """With other levels. `spread` takes each column to its place among those."""
        pairs = SavedSparse.of(csr_array(spread @ self.pairs.matrix() @ spread.T))
        counts = spread @ self.counts
        xx = spread @ self.xx
        return replace(self, spans=factors, counts=counts, pairs=pairs, xx=xx, xy=spread @ self.xy)

    def squares_of(self, coef: Matrix) -> Vector:
        """bᵀXᵀXb for each column b of `coef`, which has shape (p, any)."""
        numbers = self.numbers
        of_numbers = self.xx @ coef[numbers]
        products = 2 * (self.pairs.matrix() @ coef + of_numbers) + self.diagonal[:, None] * coef
        products[numbers] = of_numbers[numbers]
        return np.einsum("ij,ij->j", coef, products) - (self.counts @ coef) ** 2 / self.weight

    def as_gram(self) -> Gram:
        pairs = self.pairs.matrix()
        return self.with_pairs((pairs + pairs.T).toarray())

    def with_pairs(self, xx: Matrix) -> Gram:
        """The `Gram` whose levels have the pairs in `xx`, which is overwritten."""
        shares = self.counts / (self.weight or 1)
        np.fill_diagonal(xx, self.diagonal)
        for rows in spans(len(xx), 64):
            xx[rows] -= np.outer(shares[rows], shares) * self.weight
        xx[:, self.numbers] = self.xx
        xx[self.numbers] = self.xx.T
        for own, level in dominant_levels(without(self.spans, self.slopes), shares):
            from_other_levels(own, level, xx, xx.T)
            xx[level] = xx[:, level]
        return Gram(xx, self.xy, self.yy)


def exhaustive(factors: Spans, means: Vector) -> Spans:
    """Those whose levels sum to 1 in every row. Padded lags have rows with no level."""
    return tuple(span for span in factors if means[slice(*span)].sum() > 1 - _ROUNDED_SHARES)


def dominant_levels(factors: Spans, shares: Vector) -> Iterator[tuple[slice, int]]:
    """Each level with over half of the weight, after the levels of its factor.

    The correction for the mean of such a level cancels, but it is 1 less the other levels.
    """
    for start, stop in exhaustive(factors, shares):
        level = start + int(np.argmax(shares[start:stop]))
        if shares[level] > 0.5:
            yield slice(start, stop), level


def from_other_levels(own: slice, level: int, *centred: Array) -> None:
    """Give a level minus the sum of its factor's others, in each of these arrays."""
    for values in centred:
        values[level] = 0
        values[level] = -values[own].sum(axis=0)


def pairs_bytes(n_pairs: float) -> int:
    return array_bytes(weights=n_pairs) + array_bytes(np.int32, columns=n_pairs)


def sparse_statistics_bytes(p: int, k: int, t: int, n_pairs: int) -> int:
    return (
        array_bytes(products=(p, k + t), vectors=(4, p + t)) + pairs_bytes(n_pairs) + RECORD_BYTES
    )
