"""The Gram matrix of all the levels, K = [[D, B], [Bᵀ, C]], split after the largest factor.

D is diagonal. Slopes for the same levels are eliminated with that factor, and D then has a small
block for each level.
"""

import copy
from itertools import accumulate, pairwise

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from dridge.core.arrays import Indices, Matrix, Vector, level_mask, spans
from dridge.core.memory import MB, count_within
from dridge.summaries.sparse_gram import SparseGram, pairs_bytes

#: A sparse product takes so many times as long for each pair of values as a dense one, and making
#: a dense result sparse as long as so many more rows.
_SPARSE_COST = 400
_MORE_ROWS = 500
_CACHED_ENTRIES = 2**18
#: More groups of levels than this take longer to multiply one by one than they save.
_MOST_GROUPS = 1000
#: A slope depends on the other columns of its level if they leave less than this share of it.
DEPENDENT = 1e-12


class LevelCounts:
    def __init__(self, gram: SparseGram) -> None:
        p = len(gram.counts)
        by_size = sorted(gram.spans, key=lambda span: (span[0] - span[1], span in gram.slopes))
        #: The largest comes first, and the intercept last.
        self.factors = [slice(*span) for span in (*by_size, (p, p + 1))]
        self.slopes = [slice(*span) for span in by_size if span in gram.slopes]
        self.weights = np.append(gram.diagonal, gram.weight)  #: K's diagonal
        self.largest = self.factors[0]
        # K without its diagonal is this plus its transpose.
        half = narrowed(scipy.sparse.hstack([gram.pairs.matrix(), csr_array(gram.counts[:, None])]))
        half.resize(p + 1, p + 1)

        def block(rows: slice | Indices, columns: slice | Indices) -> csr_array:
            return narrowed(half[:, columns][rows] + half[columns][:, rows].T)

        self.members = [self.largest]  #: the factors of D
        for slope in self.slopes:
            if slope != self.largest and _has_small_blocks(half, [*self.members, slope]):
                self.members.append(slope)
        self.eliminated: slice | Indices = self.largest  #: their columns
        self.within: csr_array | None = None  #: D without its diagonal, if that leaves anything
        if len(self.members) > 1:
            self.eliminated = np.r_[*self.members]
            self.within = block(self.eliminated, self.eliminated)
        sizes = (member.stop - member.start for member in self.members)
        #: Where each of the `members` lies in D.
        self.places = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self.is_level = np.append(level_mask(gram.spans, p), True)
        is_other = self.is_level.copy()
        is_other[self.eliminated] = False
        self.others = others = np.flatnonzero(is_other)

        self.cross = block(self.eliminated, others)  #: B
        self.inner = block(others, others) + scipy.sparse.diags_array(self.weights[others])  #: C
        self._grouped: tuple[Indices, csr_array] | None = None

    def times(self, coef: Matrix) -> Matrix:
        """K times coefficients of shape (p + 1, any)."""
        own = self.eliminated
        others = self.others
        product = np.zeros_like(coef)
        product[own] = self.weights[own, None] * coef[own] + self.cross @ coef[others]
        product[others] = self.cross.T @ coef[own] + self.inner @ coef[others]
        if self.within is not None:
            product[own] += self.within @ coef[own]
        return product

    def decoupled(self, ridge: Vector) -> tuple["LevelCounts", csr_array | None]:
        """These counts for the columns of M, with which Mᵀ(D + ridge)M is diagonal; and that M.

        Each slope loses what the earlier members explain of it. Without slopes, M is None.
        """
        if self.within is None:
            return self, None
        ridge = ridge[self.eliminated]
        whole = self.weights[self.eliminated]
        left = whole.copy()
        mix = scipy.sparse.eye_array(len(left), format="csc")
        for own in self.places[1:]:
            earlier = mix[:, : own.start]
            along = csr_array(earlier.T @ self.within[:, own])
            pivots = np.where((ridge > 0) | (left > DEPENDENT * whole), left + ridge, np.inf)
            shares = times_rows(1 / pivots[: own.start], along)
            left[own] = np.maximum(whole[own] - (along * shares).sum(axis=0), 0)
            mix = scipy.sparse.hstack(
                [earlier, mix[:, own] - earlier @ shares, mix[:, own.stop :]], "csc"
            )
        other = self.with_cross(mix.T @ self.cross)
        other.weights = self.weights.copy()
        other.weights[self.eliminated] = left
        return other, csr_array(mix)

    def with_cross(self, cross: csr_array) -> "LevelCounts":
        other = copy.copy(self)
        other.cross = narrowed(cross)
        return other

    def between(self, first: slice, second: slice) -> csr_array:
        """The block of two factors. Neither is a slope, and the `second` is not the largest."""

        def among_others(factor: slice) -> slice:
            return slice(*np.searchsorted(self.others, [factor.start, factor.stop]))

        if first == self.largest:
            return self.cross[self.places[0], among_others(second)]
        return self.inner[among_others(first), among_others(second)]

    def products(self, values: Vector) -> Matrix:
        """The upper triangle of Bᵀ diag(`values`) B. The lower may hold anything."""
        if self._grouped is None:
            return _products(self.cross, values)
        firsts, by_group = self._grouped
        return (values[firsts] @ by_group).reshape(len(self.others), -1)

    def group(self, kinds: Vector, spare_bytes: int) -> None:
        """Prepare for many `products`, whose values are equal for equal weights and `kinds`."""
        if self.within is not None:  # B then changes with the ridge
            return
        m = len(self.others)
        weights = self.weights[self.largest]
        keys = weights + 1j * kinds if np.ptp(kinds) else weights
        _, firsts, group_of = np.unique(keys, return_index=True, return_inverse=True)
        lengths = np.diff(self.cross.indptr).astype(np.float64)
        n_entries = np.minimum(np.bincount(group_of, lengths**2 + lengths), m * (m + 1)).sum() / 2
        if len(firsts) > _MOST_GROUPS or 2 * pairs_bytes(n_entries) > spare_bytes:
            return
        order = np.argsort(group_of, kind="stable")
        products = []
        for levels in np.split(order, np.cumsum(np.bincount(group_of))[:-1]):
            rows = self.cross[levels]
            product = rows.T @ rows if _is_sparse(rows) else _products(rows, np.ones(len(levels)))
            upper = scipy.sparse.triu(scipy.sparse.coo_array(product))
            products.append(narrowed(upper.reshape(1, -1)))
        self._grouped = firsts, scipy.sparse.vstack(products)

    def ungroup(self) -> None:
        self._grouped = None


def _has_small_blocks(pairs: csr_array, factors: list[slice]) -> bool:
    """Whether no two levels of any of these factors are linked, even by way of the others."""
    columns = np.r_[*factors]
    count, block_of = connected_components(pairs[columns][:, columns], directed=False)
    factor_of = np.repeat(np.arange(len(factors)), [each.stop - each.start for each in factors])
    return bool(np.bincount(factor_of * count + block_of).max() == 1)


def narrowed(matrix: csr_array) -> csr_array:
    """By rows, with 32-bit indices if they suffice. SciPy keeps 64 once any operand had them."""
    matrix = matrix.tocsr()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices, matrix.indptr = scipy.sparse.safely_cast_index_arrays(matrix)
    return matrix


def times_rows(values: Vector, rows: csr_array) -> csr_array:
    """diag(`values`) times `rows`."""
    data = rows.data * np.repeat(values, np.diff(rows.indptr))
    return csr_array((data, rows.indices, rows.indptr), rows.shape)


def _is_sparse(rows: csr_array) -> bool:
    """Whether the product of these rows with themselves is faster as that of a sparse matrix."""
    n, m = rows.shape
    pairs = np.square(np.diff(rows.indptr), dtype=np.float64).sum()
    return bool(_SPARSE_COST * pairs <= (n + _MORE_ROWS) * m**2)


def _products(rows: csr_array, values: Vector) -> Matrix:
    m = rows.shape[1]
    total = np.zeros((m, m))
    if not (rows.nnz and values.any()):
        return total
    if _is_sparse(rows):
        # The rows are met in no order, so only as many are taken at a time as stay in the cache.
        height = max(_CACHED_ENTRIES, m * m // 4) * len(values) // rows.nnz + 1
        for some in spans(len(values), height):
            block = rows[some]
            total += (times_rows(values[some], block).T @ block).toarray().T
        return total
    for some in spans(len(values), count_within(4 * MB, row=m)):
        block = rows[some].toarray()
        block *= np.sqrt(values[some, None])
        total += block.T @ block
    return total
