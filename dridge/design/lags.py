"""The view of a matrix beside shifted copies of itself, which exist only a tile at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import scipy.sparse
from dask.base import tokenize
from numpy.lib.stride_tricks import sliding_window_view

from dridge.backends import Workspace
from dridge.columns.fields import Levels
from dridge.columns.schema import Coordinate, Schema
from dridge.core.arrays import Array, Indices, Mask, shifted
from dridge.core.errors import warn
from dridge.core.memory import array_bytes
from dridge.design.moved import Moved
from dridge.design.runs import find_runs, interleaving
from dridge.design.stretches import Stretches
from dridge.design.view import Handed
from dridge.engine.layouts import round_up
from dridge.sources import Source
from dridge.sources.common.base import Region
from dridge.sources.common.tabular import Coding, Tabular
from dridge.sources.dask.chunk_grid import joined

#: Rows of the input's chunks up to this size are held, while tiles are made from them.
_HELD_BYTES = 2**25


def lagged_view(source: Source, lags: Indices, groups: Source | None, fill: float | None) -> Source:
    """The view of an input whose rows are counted. It reads the `groups`, and nothing else."""
    runs = np.array([0, source.shape[0]])
    if groups is not None:
        runs, labels = find_runs(groups, source.name)
        problem = interleaving(runs, labels, lags, source.name)
        if problem:
            if fill is None:
                raise ValueError(problem)
            warn(problem, UserWarning)
    kind = LaggedTable if source.schema.categorical else Lagged
    return kind(source, lags, runs, fill)


class Lagged(Moved):
    """A cell whose lag lies outside its run holds `fill`. If that is None the cell is unknown.

    `runs` has the first row of each run, and then the number of rows.
    """

    def __init__(self, source: Source, lags: Indices, runs: Indices, fill: float | None) -> None:
        n, self.p = source.shape
        height, width = source.chunk_shape
        self.lags = lags
        self.runs = runs
        self.fill = fill
        #: The columns that hold the codes of categories, where no level is −1 and not 0.
        self.codes = source.schema.coded_columns()[1] if source.schema.categorical else None
        within = lags[np.abs(lags) < n]
        #: How many rows before a tile, and after it, are needed for it.
        self.before = int(within.max(initial=0))
        self.after = -int(within.min(initial=0))
        line = max(source.nbytes // n, 1)
        #: The rows that are read at a time, if a block needs fewer.
        self.held_rows = 1
        if source.computed:
            height = max(min(height, _HELD_BYTES // (line * len(lags))), 1)
        elif height * line <= _HELD_BYTES:
            self.held_rows = height
            height = 1
        schema = _lagged_columns(source.schema, lags)
        dtype = np.float64 if fill else source.dtype  # any dtype holds a 0
        super().__init__(source.name, [source], n, schema, dtype, (height, width))
        self.shared_bytes += runs.nbytes

    def over(self, inputs: list[Source]) -> "Lagged":
        return Lagged(inputs[0], self.lags, self.runs, self.fill)

    def outside(self, lag: int) -> Stretches:
        """The rows from which this `lag` reaches outside the run."""
        starts = self.runs[:-1]
        stops = self.runs[1:]
        if lag >= 0:
            return Stretches.between(starts, np.minimum(starts + lag, stops))
        return Stretches.between(np.maximum(stops + lag, starts), stops)

    @property
    def nbytes(self) -> int:
        source = self.inputs[0]
        return source.nbytes * len(self.lags) * self.dtype.itemsize // source.dtype.itemsize

    def edge_before(self, axis: int, position: int) -> int:
        if not axis:
            return super().edge_before(0, position)
        return position - position % self.p % self.chunk_shape[1]

    def edge_after(self, axis: int, position: int) -> int:
        if not axis:
            return super().edge_after(0, position)
        next_lag = position - position % self.p + self.p
        return min(self.edge_before(1, position) + self.chunk_shape[1], next_lag)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        n, p = self.shape
        source = self.inputs[0]
        reach = min(n_rows + self.before + self.after + 2 * self.held_rows, n)
        width = min(n_columns, self.p)
        cell = self.nbytes / (n * p)
        reading = source.read_bytes(reach, width)
        copies = 3 if self.sparse or n_columns < p else 1
        cells = 0 if self.on_gpu else copies * n_rows * n_columns + 2 * reach * width
        n_lags = math.ceil(n_columns / self.p)
        indices = array_bytes(np.int64, source_rows=(3, n_rows, n_lags), run_numbers=(4, reach))
        return reading + int(cells * cell) + indices

    def _reach(self, rows: slice) -> slice:
        return slice(max(rows.start - self.before, 0), min(rows.stop + self.after, self.shape[0]))

    def _spans(self, columns: slice) -> list[tuple[slice, slice, slice]]:
        """Columns of the input, the lags to take them at, and which of the result are wanted."""
        first = columns.start // self.p
        last = (columns.stop - 1) // self.p
        if columns.stop - columns.start >= self.p:
            return [(slice(0, self.p), slice(first, last + 1), shifted(columns, -first * self.p))]
        ends = [shifted(columns, -k * self.p) for k in range(first, last + 1)]
        return [
            (slice(max(own.start, 0), min(own.stop, self.p)), slice(k, k + 1), slice(None))
            for k, own in enumerate(ends, first)
        ]

    def needs(self, rows: slice, columns: slice) -> list[list[Region]]:
        reach = self._reach(rows)
        return [[(reach, own) for own, _, _ in self._spans(columns)]]

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        wanted = [
            (self._reach(rows), span[0]) for rows, each in regions for span in self._spans(each)
        ]
        values = _overlapping(self.handed, wanted, self.held_rows, workspace)
        for rows, columns in regions:
            reach = self._reach(rows)
            spans = self._spans(columns)
            runs = self._run_numbers(reach)
            space = workspace if len(spans) == 1 else None
            own = np.arange(rows.start, rows.stop) - reach.start
            pieces = [
                self._at_lags(next(values), own, self.lags[lags], runs, space)[:, kept]
                for _, lags, kept in spans
            ]
            yield joined(pieces, axis=1)

    def _run_numbers(self, rows: slice) -> Indices | None:
        """The number of each row's run, or None if they are all in one."""
        first, last = np.searchsorted(self.runs, [rows.start, rows.stop - 1], "right")
        if first == last:
            return None
        lengths = np.diff(self.runs[first:last], prepend=rows.start, append=rows.stop)
        return np.repeat(np.arange(len(lengths)), lengths)

    def _at_lags(
        self,
        block: Array,
        own: Indices,
        lags: Indices,
        runs: Indices | None,
        workspace: Workspace | None,
    ) -> Array:
        """The rows at `own` of a block, at each lag."""
        if self.fill:
            block = block.astype(self.dtype, copy=False)
        is_inside = runs is None and own[0] >= lags.max() and own[-1] - lags.min() < block.shape[0]
        if is_inside and workspace and type(block) is np.ndarray and (np.diff(lags) == 1).all():
            # Each row is then one stretch of the reversed block, and is copied as a whole.
            reverse = block[own[0] - lags[-1] : own[-1] - lags[0] + 1][::-1].ravel()
            stretches = sliding_window_view(reverse, len(lags) * block.shape[1])
            tile = workspace.buffer(self.key, (len(own), stretches.shape[1]), block.dtype)
            tile[::-1] = stretches[:: block.shape[1]]
            return tile
        wanted = own[:, None] - lags
        sources = wanted.clip(0, block.shape[0] - 1)
        outside: Mask = sources != wanted
        if runs is not None:
            outside |= runs[sources] != runs[own, None]
        if scipy.sparse.issparse(block):
            padding = np.full((1, block.shape[1]), self.fill or 0, block.dtype)
            padded = joined([block, padding], axis=0)
            sources = np.where(outside, -1, sources)
            return joined([padded[each] for each in sources.T], axis=1)
        if workspace is None or self.on_gpu:
            tile = block[sources]
        else:
            tile = workspace.buffer(self.key, (*sources.shape, block.shape[1]), block.dtype)
            np.take(block, sources, axis=0, out=tile, mode="clip")  # any other mode copies `out`
        if outside.any():
            tile[np.nonzero(outside)] = self.fill or 0
            if self.codes is not None:  # whose rows are always read whole
                tile[..., self.codes] = np.where(outside[..., None], -1, tile[..., self.codes])
        return tile.reshape(len(own), -1)

    def fingerprint(self) -> str:
        return str(tokenize(self.inputs[0].fingerprint(), self.lags, self.runs, self.fill))


class LaggedTable(Lagged, Tabular):
    """Of a table with categorical columns. Each has the same levels at every lag."""

    def __init__(self, source: Source, lags: Indices, runs: Indices, fill: float | None) -> None:
        super().__init__(source, lags, runs, fill)
        assert isinstance(source, Tabular)
        self.table = source
        self.has_blanks = fill is not None or source.has_blanks

    def coded(self, coding: Coding) -> Source:
        view = self.over([self.table.coded(_first_lag(coding, self.table))])
        view.row_labels = self.row_labels
        return view

    def categories(self) -> Source:
        return self.table.categories()

    @property
    def distinct(self) -> Callable[[object], list[Levels]]:  # type: ignore[override]
        return partial(_repeated, self.table.distinct, len(self.lags))


def _first_lag(coding: Coding, table: Source) -> Coding:
    return {j: coding[j] for j in table.schema.categorical}


def _repeated(
    distinct: Callable[[object], list[Levels]], count: int, block: object
) -> list[Levels]:
    return list(distinct(block)) * count


def _overlapping(
    parts: Handed, wanted: list[Region], step: int, workspace: Workspace
) -> Iterator[Array]:
    """The `wanted` regions. Where one takes up from the last, what they share is read once.

    Reads end at multiples of `step`, as far as later regions want those rows.
    """
    runs: list[list[Region]] = []
    for rows, columns in wanted:
        if not (runs and _continues(runs[-1][-1], (rows, columns), step)):
            runs.append([])
        runs[-1].append((rows, columns))
    reads: list[Region | None] = []  # for each region, what more it needs
    for run in runs:
        reached = 0
        end = run[-1][0].stop
        for rows, columns in run:
            stop = min(round_up(rows.stop, step), end)
            reads.append(
                (slice(max(reached, rows.start), stop), columns) if stop > reached else None
            )
            reached = stop
    stored = parts.blocks([each for each in reads if each], workspace)
    held: Array = None
    first = 0
    for (rows, _), read in zip(wanted, reads, strict=True):
        if read is not None:
            is_fresh = read[0].start == rows.start
            kept = [] if is_fresh else [held[rows.start - first :].copy()]
            held = joined([*kept, next(stored)], axis=0)
            first = rows.start
            if type(held) is np.ndarray:
                held = np.ascontiguousarray(held)
        yield held[shifted(rows, -first)]


def _continues(earlier: Region, later: Region, step: int) -> bool:
    """Whether `later` has the same columns, and rows that go on within `step` of the earlier."""
    before, earlier_columns = earlier
    rows, columns = later
    is_next = before.start <= rows.start <= before.stop + step and rows.stop >= before.stop
    return is_next and columns == earlier_columns


def _lagged_columns(schema: Schema, lags: Indices) -> Schema:
    if schema.categorical:
        names = schema.input_names or [f"x{j}" for j in range(schema.n_inputs)]
        pairs = product(lags, zip(names, schema.fields, strict=True))
        return Schema.of_table([replace(f, name=f"{name}[lag={k}]") for k, (name, f) in pairs])
    dims = schema.dims
    sizes = schema.sizes
    coordinates = schema.coordinates
    if not dims and schema.ndim == 2:
        dims = ("feature",)
        sizes = (schema.width,)
    if schema.names and len(dims) == 1 and all(each.name != dims[0] for each in coordinates):
        coordinates = (Coordinate(dims[0], dims, np.array(schema.names)), *coordinates)
    lag = "lag"
    while lag in dims or any(each.name == lag for each in coordinates):
        lag = f"outer_{lag}"
    return Schema(
        schema.width * len(lags),
        dims=(lag, *dims),
        sizes=(len(lags), *sizes),
        coordinates=(Coordinate(lag, (lag,), lags), *coordinates),
        title=schema.title,
    )
