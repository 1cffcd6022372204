"""Cross-products of a table whose categorical columns come as codes: counted, not multiplied.

A level's product with a column of numbers is that column's sum over the level's rows, and its
product with another level is the weight of the rows that have both. The time follows the columns
of the table, however many levels they have.
"""

import dataclasses
from collections.abc import Callable
from functools import cached_property, reduce
from itertools import combinations
from operator import add, mul

import numpy as np
from scipy.sparse import csc_array, csr_array

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import (
    Array,
    Indices,
    Matrix,
    Spans,
    Vector,
    level_mask,
    sizes_of,
    to_host,
    without,
)
from dridge.core.sparse import SavedSparse
from dridge.summaries.gram import mirrored
from dridge.summaries.mean import Mean
from dridge.summaries.sparse_gram import SparseGram, dominant_levels, from_other_levels
from dridge.summaries.statistics import Statistics, Summarizer

#: Up to this many columns are summed one by one, which is faster than transposing them.
_FEW_COLUMNS = 4
#: Terms are added one after another, so runs of this many rows are summed apart.
_TERMS = 128
_LEAST_WAITING = 2**12

_Values = list[Vector | None]


@dataclasses.dataclass(frozen=True)
class CodedColumns:
    """Where the columns of a table with codes lie in the matrix that it stands for."""

    width: int  #: of the matrix
    numbers: Indices  #: the table's columns that are numbers
    codes: Indices  #: and those that are codes
    number_places: Indices
    level_places: Indices  #: of the levels of all the columns, one after another
    edges: Indices  #: where each column's levels start among those, and then their count
    spans: Spans
    slopes: dict[tuple[int, int], int]  #: for the span of each slope, the column of its numbers

    @classmethod
    def of(cls, schema: Schema) -> "CodedColumns":
        spans = schema.spans
        is_level = level_mask(spans, schema.width)
        edges = np.cumsum([0, *sizes_of(spans)])
        # In the table, each categorical column has only the place of its first level.
        places = np.sort(np.append(np.flatnonzero(~is_level), [start for start, _ in spans]))
        numbers = np.flatnonzero(~is_level[places])
        codes = np.flatnonzero(is_level[places])
        levels = np.flatnonzero(is_level)
        slopes = {span: len(places) + j for j, span in enumerate(schema.slope_spans)}
        return cls(schema.width, numbers, codes, places[numbers], levels, edges, spans, slopes)

    def slope_values(self, X: Array) -> list[Array | None]:
        """For each column of codes, the number that each row has in place of a 1, if any."""
        return [X[:, self.slopes[span]] if span in self.slopes else None for span in self.spans]


class _LevelSummarizer(Summarizer):
    """Folds tiles of the table into the Gram `Statistics` of the matrix.

    The columns of numbers are summarised as any are. The levels are counted on the host, and a
    subclass keeps the counts of their pairs.
    """

    def __init__(self, columns: CodedColumns, t: int, backend: Backend, workspace: Workspace):
        super().__init__("gram", len(columns.numbers), t, backend, workspace)
        self.columns = columns
        n_levels = len(columns.level_places)
        self.counts = np.zeros(n_levels)  #: Σ w over the rows of each level; of a slope, Σ w x
        self.squares = np.zeros(columns.width)  #: in the matrix's columns of a slope, Σ w x²
        #: The levels' centred products with the numbers, and with y.
        self.cross = [np.zeros((n_levels, width)) for width in (len(columns.numbers), t)]

    def _add(self, X: Array, Y: Array, weights: Array | None) -> None:
        columns = self.columns
        workspace = self.scatter.workspace
        # Fresh arrays of this size would take longer to map than to fill.
        codes = workspace.buffer("codes", (len(columns.codes), len(X)), np.intp)
        entries = workspace.buffer("entries", codes.shape[::-1], np.float64)
        for own, column in zip(codes, columns.codes, strict=True):
            stored = to_host(X[:, column])
            least = stored.min()
            if least < 0:
                raise ValueError("X has changed since its levels were found. Fit it again.")
            if np.isnan(least):
                self.counts[0] = np.nan  # the pass then looks for the null, and names it
                return
            own[...] = stored
        before = self.scatter.mean.weight
        centred = list(map(to_host, self.scatter.add_centred(X[:, columns.numbers], Y, weights)))
        weights = None if weights is None else to_host(weights)
        values = [x if x is None else to_host(x) for x in columns.slope_values(X)]
        self._add_pairs(codes, values, weights)
        roots = np.ones(len(X)) if weights is None else np.sqrt(weights)
        for j, (start, stop) in enumerate(columns.spans):
            entries[:, j] = _product(roots, values[j])
            if values[j] is not None:
                self.squares[start:stop] += _bin_sums(codes[j], stop - start, entries[:, j] ** 2)
        sum_by_level = _level_sums(codes, columns.edges, entries)
        counts = sum_by_level(roots[:, None])[:, 0]
        # As in `Mean.merge`: the last row of each centred tile is its own side of this gap.
        added = len(X) if weights is None else weights.sum()
        corrections = np.empty((2, len(counts)))
        gap, shares = corrections
        np.divide(counts, added, out=shares)
        np.subtract(shares, self.counts / (before or 1), out=gap)
        gap *= np.sqrt(before * (added / (before + added)))
        for total, tile in zip(self.cross, centred, strict=True):
            part = sum_by_level(tile[:-1])
            # What rounding has left of the tile's mean is shared out among the levels.
            left = part[: columns.edges[1]].sum(axis=0) if values[0] is None else roots @ tile[:-1]
            total += part
            total += np.dot(corrections.T, np.vstack([tile[-1], -left]))
        self.counts += counts

    def _add_pairs(self, codes: Indices, values: _Values, weights: Vector | None) -> None:
        """`codes` has a row for each categorical column, and `values` an item."""
        raise NotImplementedError

    def _with_levels(self, of_numbers: Statistics, pairs: csr_array) -> Statistics:
        """The statistics of all the columns, from those of the numbers."""
        gram = of_numbers.scatter.as_gram()
        mean = of_numbers.x_mean
        columns = self.columns

        def by_column(of_numbers: Array, of_levels: Array) -> Array:
            values = np.empty((columns.width, *of_levels.shape[1:]))
            values[columns.number_places] = of_numbers
            values[columns.level_places] = of_levels
            return values

        slopes = tuple(columns.slopes)
        counts = by_column(0, self.counts)
        xx = by_column(gram.xx, self.cross[0])
        xy = by_column(gram.xy, self.cross[1])
        origin = by_column(mean.origin, np.zeros(1))
        offset = by_column(mean.offset, self.counts / (mean.weight or 1))
        for own, level in dominant_levels(without(columns.spans, slopes), offset):
            origin[level] = 1
            from_other_levels(own, level, xx, xy, offset)
        is_slope = level_mask(slopes, columns.width)
        squares = np.where(is_slope, self.squares, counts) if slopes else None
        kept = SavedSparse.of(pairs)
        return dataclasses.replace(
            of_numbers,
            x_mean=Mean(mean.weight, origin, offset),
            scatter=SparseGram(
                columns.spans, mean.weight, counts, kept, xx, xy, gram.yy, slopes, squares
            ),
            features=Schema(columns.width),
        )


class CountingSummarizer(_LevelSummarizer):
    """It counts the pairs of levels in what will be XᵀX."""

    @cached_property
    def pairs(self) -> Matrix:
        """Σ w for each pair of levels, in the lower triangle."""
        return np.zeros((self.columns.width,) * 2)

    def _add_pairs(self, codes: Indices, values: _Values, weights: Vector | None) -> None:
        spans = self.columns.spans
        width = self.columns.width
        for a, b in combinations(range(len(codes)), 2):
            products = _product(weights, values[a], values[b])
            block = self.pairs[slice(*spans[b]), slice(*spans[a])]
            if block.size <= codes.shape[1]:
                bins = codes[b] * block.shape[1] + codes[a]
                block += _bin_sums(bins, block.size, products).reshape(block.shape)
                continue
            flat = self.pairs.reshape(-1)[spans[b][0] * width + spans[a][0] :]
            bins = codes[b] * width + codes[a]
            if products is None:
                np.add.at(flat, bins, 1.0)
            else:  # each tile's are summed apart, so that no sum is as long as the data
                earlier = flat[bins]
                flat[bins] = 0
                np.add.at(flat, bins, products)
                flat[bins] += earlier

    def result(self) -> Statistics:
        """It can be asked for only once."""
        statistics = self._with_levels(super().result(), csr_array(self.pairs.shape))
        gram = statistics.sparse_gram.with_pairs(mirrored(self.pairs))
        return dataclasses.replace(statistics, scatter=gram)


class SparseSummarizer(_LevelSummarizer):
    """It counts only the pairs of levels that occur, and has `check` see how many they are.

    Adding a tile takes time for every level, so short tiles wait until they are many rows.
    """

    def __init__(
        self,
        columns: CodedColumns,
        t: int,
        backend: Backend,
        workspace: Workspace,
        check: Callable[[int], None],
    ) -> None:
        super().__init__(columns, t, backend, workspace)
        self._check = check
        #: Those of successive tiles. Each is added to the one before once it is half as long.
        self._runs = [csr_array((columns.width,) * 2)]

    def _add(self, X: Array, Y: Array, weights: Array | None) -> None:
        self._waiting.append(tuple(each.copy() for each in (X, Y, weights) if each is not None))
        self._waiting_size += len(X)
        if self._waiting_size >= rows_to_wait_for(self.columns):
            self._add_waiting()

    def _add_waiting(self) -> None:
        X, Y, *weights = self._take_waiting()
        super()._add(X, Y, weights[0] if weights else None)

    def _add_pairs(self, codes: Indices, values: _Values, weights: Vector | None) -> None:
        columns = self.columns
        places = (codes + np.array(columns.spans)[:, :1]).astype(np.int32)
        weights = np.ones(places.shape[1]) if weights is None else weights
        runs = self._runs
        # The factor with more levels gives the rows, which are then short and quick to sort.
        for a, b in combinations(np.argsort(-np.diff(columns.edges), kind="stable"), 2):
            products = _product(weights, values[a], values[b])
            runs.append(csr_array((products, (places[a], places[b])), runs[0].shape))
            while len(runs) > 1 and 2 * runs[-1].nnz >= runs[-2].nnz:
                runs.append(runs.pop() + runs.pop())
            self._check(runs[0].nnz)

    def result(self) -> Statistics:
        of_numbers = super().result()
        pairs = reduce(add, reversed(self._runs))
        self._check(pairs.nnz)
        return self._with_levels(of_numbers, pairs)


def rows_to_wait_for(columns: CodedColumns) -> int:
    return max(columns.width // 3, _LEAST_WAITING)


def _product(*vectors: Vector | None) -> Vector | None:
    """None stands for ones."""
    given = [each for each in vectors if each is not None]
    return reduce(mul, given) if given else None


def _in_runs(n_rows: int, n_bins: int) -> tuple[int, Indices]:
    """How many runs of rows to sum apart, and each row's first bin."""
    runs = max(n_rows // max(_TERMS, n_bins), 1)
    return runs, np.arange(0, runs * n_bins, n_bins).repeat(-(-n_rows // runs))[:n_rows]


def _bin_sums(bins: Indices, n_bins: int, weights: Vector | None) -> Array:
    """`np.bincount`, with no sum of weights longer than a run."""
    if weights is None:
        return np.bincount(bins, minlength=n_bins)
    runs, firsts = _in_runs(len(bins), n_bins)
    return np.bincount(bins + firsts, weights, runs * n_bins).reshape(runs, -1).sum(axis=0)


def _level_sums(codes: Indices, edges: Indices, entries: Matrix) -> Callable[[Matrix], Matrix]:
    """What multiplies a tile by the levels, whose columns hold these `entries`."""
    n, count = entries.shape
    n_levels = edges[-1]
    runs, firsts = _in_runs(n, n_levels)
    places = np.empty((n, count), np.int32)
    for j, each in enumerate(codes):
        np.add(each, firsts + edges[j], out=places[:, j], casting="unsafe")
    starts = np.arange(0, places.size + 1, count, dtype=np.int32)
    indicators = csc_array((entries.ravel(), places.ravel(), starts), (runs * n_levels, n))

    def product(x: Matrix) -> Matrix:
        if x.flags.c_contiguous or x.shape[1] > _FEW_COLUMNS:
            sums = indicators @ x
        else:
            sums = np.column_stack([indicators @ column for column in x.T])
        return sums.reshape(runs, n_levels, x.shape[1]).sum(axis=0) if runs > 1 else sums

    return product
