"""Cross-products of a table whose categorical columns come as codes: counted, not multiplied.

A level's product with a column of numbers is that column's sum over the level's rows, and its
product with another level is the weight of the rows that have both. The time follows the columns
of the table, however many levels they have.
"""

import dataclasses
from itertools import combinations, pairwise

import numpy as np
import scipy.sparse

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, Matrix, Vector, spans, to_host
from dridge.summaries.gram import Gram, mirrored
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics, Summarizer

#: Up to this many columns are summed one by one, which is faster than transposing them.
_FEW_COLUMNS = 4
#: Terms are added one after another, so runs of this many rows are summed apart.
_TERMS = 128


@dataclasses.dataclass(frozen=True)
class CodedColumns:
    """Where the columns of a table with codes lie in the matrix that it stands for."""

    width: int  #: of the matrix
    numbers: Indices  #: the table's columns that are numbers
    codes: Indices  #: and those that are codes
    number_places: Indices
    level_places: Indices  #: of the levels of all the columns, one after another
    edges: Indices  #: where each column's levels start among those, and then their count

    @classmethod
    def of(cls, schema: Schema) -> "CodedColumns":
        own = [np.arange(start, stop) for _, start, stop in schema.level_spans]
        levels = np.concatenate(own)
        edges = np.cumsum([0, *map(len, own)])
        # In the table, each categorical column has only the place of its first level.
        places = np.setdiff1d(np.arange(schema.width), np.concatenate([each[1:] for each in own]))
        is_code = np.isin(places, levels)
        numbers = np.flatnonzero(~is_code)
        codes = np.flatnonzero(is_code)
        return cls(schema.width, numbers, codes, places[numbers], levels, edges)


class CountingSummarizer(Summarizer):
    """Folds tiles of the table into the Gram `Statistics` of the matrix.

    The columns of numbers are summarised as any are. The levels are counted on the host.
    """

    def __init__(self, columns: CodedColumns, t: int, backend: Backend, workspace: Workspace):
        super().__init__("gram", len(columns.numbers), t, backend, workspace)
        self.columns = columns
        n_levels = len(columns.level_places)
        self.counts = np.zeros(n_levels)  #: Σ w over the rows of each level
        #: The levels' centred products with the numbers, and with y.
        self.cross = [np.zeros((n_levels, width)) for width in (len(columns.numbers), t)]
        #: Σ w for each pair of levels, in the lower triangle of what will be XᵀX.
        self.pairs = np.zeros((columns.width,) * 2)

    def add(self, X: Array, Y: Array, weights: Array | None) -> None:
        columns = self.columns
        before = self.means[0].weight
        self.n_samples += len(X)
        codes = to_host(X[:, columns.codes]).T
        least = codes.min()
        if not least >= 0:
            if least < 0:
                raise ValueError("X has changed since its levels were found. Fit it again.")
            self.pairs[0, 0] = np.nan  # the pass then looks for the null, and names it
            return
        centred = [to_host(each) for each in self._add_centred(X[:, columns.numbers], Y, weights)]
        levels = codes.astype(np.intp) + columns.edges[:-1, None]
        weights = None if weights is None else to_host(weights)
        self._add_pairs(levels, weights)
        roots = np.ones(len(X)) if weights is None else np.sqrt(weights)
        counts, *sums = _level_sums(
            levels, len(self.counts), roots, [roots[:, None], *(each[:-1] for each in centred)]
        )
        # As in `Mean.merge`: the last row of each centred tile is its own side of this gap.
        counts = counts[:, 0]
        added = len(X) if weights is None else weights.sum()
        gap = counts / added - self.counts / (before or 1)
        gap *= np.sqrt(before * (added / (before + added)))
        for total, part, tile in zip(self.cross, sums, centred, strict=True):
            # What rounding has left of the tile's mean is shared out among the levels.
            left = part[: columns.edges[1]].sum(axis=0)
            total += part
            total += np.column_stack([gap, -counts / added]) @ np.vstack([tile[-1], left])
        self.counts += counts

    def _add_pairs(self, levels: Indices, weights: Vector | None) -> None:
        columns = self.columns
        flat = self.pairs.reshape(-1)
        for a, b in combinations(range(len(levels)), 2):
            a0, a1 = columns.edges[a : a + 2]
            b0, b1 = columns.edges[b : b + 2]
            top, left = columns.level_places[[b0, a0]]
            height = b1 - b0
            width = a1 - a0
            if height * width <= levels.shape[1]:
                cells = levels[b] * width + (levels[a] - (b0 * width + a0))
                block = self.pairs[top : top + height, left : left + width]
                block += _cell_sums(cells, block.size, weights).reshape(block.shape)
                continue
            cells = (levels[b] + (top - b0)) * columns.width + (levels[a] + (left - a0))
            if weights is None:
                np.add.at(flat, cells, 1.0)
            else:  # each tile's are summed apart, so that no sum is as long as the data
                earlier = flat[cells]
                flat[cells] = 0
                np.add.at(flat, cells, weights)
                flat[cells] += earlier

    def result(self) -> Statistics:
        """It can be asked for only once."""
        of_numbers = super().result()
        columns = self.columns
        xx = self.pairs
        gram = of_numbers.scatter
        numbers = columns.number_places
        levels = columns.level_places
        assert isinstance(gram, Gram)
        weight = of_numbers.x_mean.weight
        is_spoiled = np.isnan(xx[0, 0])
        origin, offset = np.zeros((2, columns.width))
        offset[levels] = self.counts / (weight or 1)
        mirrored(xx)[levels, levels] = self.counts
        for rows in spans(len(xx), 64):
            xx[rows] -= np.outer(offset[rows], offset) * weight
        xx[np.ix_(numbers, numbers)] = gram.xx
        xx[np.ix_(levels, numbers)] = self.cross[0]
        xx[np.ix_(numbers, levels)] = self.cross[0].T
        xy = np.empty((len(xx), len(gram.yy)))
        xy[numbers] = gram.xy
        xy[levels] = self.cross[1]
        for start, stop in pairwise(columns.edges):
            own = slice(levels[start], levels[stop - 1] + 1)
            most = own.start + int(np.argmax(offset[own]))
            if offset[most] > 0.5:
                # The correction for its mean has cancelled, but it is 1 less the other levels.
                origin[most] = 1
                for values in (xx, xx.T, xy, offset):
                    values[most] = 0
                    values[most] = -values[own].sum(axis=0)
                xx[most] = xx[:, most]
        origin[numbers] = of_numbers.x_mean.origin
        offset[numbers] = of_numbers.x_mean.offset
        xx[0, 0] = np.nan if is_spoiled else xx[0, 0]
        return dataclasses.replace(
            of_numbers,
            x_mean=Mean(weight, origin, offset),
            scatter=Gram(xx, xy, gram.yy),
            features=Schema(columns.width),
        )


def _in_runs(n_rows: int, n_cells: int) -> tuple[int, Indices]:
    """How many runs of rows to sum apart, and each row's first cell."""
    runs = max(n_rows // max(_TERMS, n_cells), 1)
    return runs, np.arange(0, runs * n_cells, n_cells).repeat(-(-n_rows // runs))[:n_rows]


def _cell_sums(cells: Indices, n_cells: int, weights: Vector | None) -> Array:
    if weights is None:
        return np.bincount(cells, minlength=n_cells)
    runs, firsts = _in_runs(len(cells), n_cells)
    return np.bincount(cells + firsts, weights, runs * n_cells).reshape(runs, -1).sum(axis=0)


def _level_sums(levels: Indices, n_levels: int, roots: Vector, tiles: list[Matrix]) -> list[Matrix]:
    """Σ √w x over the rows of each level, for every column x of each of the `tiles`."""
    count, n = levels.shape
    runs, firsts = _in_runs(n, n_levels)
    places = np.empty((n, count), np.int32)
    for j, each in enumerate(levels):
        np.add(each, firsts, out=places[:, j], casting="unsafe")
    starts = np.arange(0, places.size + 1, count, dtype=np.int32)
    indicators = scipy.sparse.csc_array(
        (roots.repeat(count), places.ravel(), starts), (runs * n_levels, n)
    )

    def product(x: Matrix) -> Matrix:
        if x.flags.c_contiguous or x.shape[1] > _FEW_COLUMNS:
            return indicators @ x
        return np.column_stack([indicators @ column for column in x.T])

    return [product(x).reshape(runs, n_levels, x.shape[1]).sum(axis=0) for x in tiles]
