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
from dridge.core.arrays import Array, Indices, shifted, to_device
from dridge.core.edges import overlaps
from dridge.core.memory import array_bytes
from dridge.design.moved import Moved, MovedTable
from dridge.engine.layouts import round_up
from dridge.sources import Source
from dridge.sources.common.base import Region
from dridge.sources.dask.chunk_grid import joined

#: Rows of the input's chunks up to this size are held, while tiles are made from them.
_HELD_BYTES = 2**25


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
        #: The columns that hold the codes of categories, where no level is −1 and not 0.
        self.codes = source.schema.coded_columns()[1] if source.schema.categorical else None

    def over(self, inputs: list[Source]) -> "Lagged":
        return Lagged(inputs[0], self.lags, self.runs, self.fill)

    @property
    def nbytes(self) -> int:
        source = self.inputs[0]
        return source.nbytes * len(self.lags) * self.dtype.itemsize // source.dtype.itemsize

    def edge_before(self, axis: int, position: int) -> int:
        within = position % self.p if axis else position
        return position - within % self.chunk_shape[axis]

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        n, p = self.shape
        reach = min(n_rows + self.before + self.after + 2 * self.held_rows, n)
        width = min(n_columns, self.p)
        copies = 3 if self.sparse or n_columns < p else 1
        cells = 0 if self.on_gpu else copies * n_rows * n_columns + (2 * reach + n_rows) * width
        n_lags = math.ceil(n_columns / self.p)
        indices = array_bytes(np.int64, source_rows=(2, n_rows, n_lags), runs=(4, n_rows))
        return self.inputs[0].read_bytes(reach, width) + cells * self.nbytes // (n * p) + indices

    def _reach(self, rows: slice) -> slice:
        return slice(max(rows.start - self.before, 0), min(rows.stop + self.after, self.shape[0]))

    def _spans(self, columns: slice) -> list[tuple[slice, Indices, slice]]:
        """Columns of the input, the lags to take them at, and which of the result are wanted."""
        if columns.stop - columns.start < self.p:
            starts = range(0, self.shape[1] + 1, self.p)
            return [(own, self.lags[[k]], slice(None)) for k, own, _ in overlaps(starts, columns)]
        first = columns.start // self.p
        lags = self.lags[first : math.ceil(columns.stop / self.p)]
        return [(slice(0, self.p), lags, shifted(columns, -first * self.p))]

    def needs(self, rows: slice, columns: slice) -> list[Region]:
        return [(self._reach(rows), own) for own, _, _ in self._spans(columns)]

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        wanted = [each for region in regions for each in self.needs(*region)]
        values = self._overlapping(wanted, workspace)
        for rows, columns in regions:
            pieces: list[Array] = []
            for _, lags, kept in self._spans(columns):
                buffer = partial(workspace.buffer, (self.key, len(pieces)))
                pieces.append(self._at_lags(next(values), rows, lags, buffer)[:, kept])
            yield joined(pieces, axis=1)

    def _overlapping(self, wanted: list[Region], workspace: Workspace) -> Iterator[Array]:
        """These regions of the input. Where one goes on from the last, no row is read again."""
        end = max(rows.stop for rows, _ in wanted)
        reads = []  # for each region, what it needs beyond the rows that are held
        held_rows = held_columns = slice(0, 0)
        for rows, columns in wanted:
            goes_on = columns == held_columns and held_rows.start <= rows.start <= held_rows.stop
            start = held_rows.stop if goes_on else rows.start
            stop = max(start, min(round_up(rows.stop, self.held_rows), end))
            reads.append((slice(start, stop), columns))
            held_rows = slice(rows.start, stop)
            held_columns = columns
        stored = self.input_blocks(
            [each for each in reads if each[0].stop > each[0].start], workspace
        )
        held: Array = None
        for (rows, _), (read, _) in zip(wanted, reads, strict=True):
            if read.stop > read.start:
                n_kept = read.start - rows.start
                kept = [held[-n_kept:].copy()] if n_kept else []
                held = joined([*kept, next(stored)], axis=0)
            yield held[shifted(rows, held.shape[0] - read.stop)]

    def _at_lags(
        self, block: Array, rows: slice, lags: Indices, buffer: Callable[..., Array]
    ) -> Array:
        """These `rows` at each lag, from a `block` of their reach."""
        if self.fill:
            block = block.astype(self.dtype, copy=False)
        first = self._reach(rows).start
        width = block.shape[1]
        ends = [rows.start - lags.max(initial=0), rows.stop - 1 - lags.min(initial=0)]
        is_in_one_run = np.ptp(np.searchsorted(self.runs, ends, "right")) == 0
        if is_in_one_run and type(block) is np.ndarray and (np.diff(lags) == 1).all():
            # Each row is then one stretch of the reversed block, and is copied as a whole.
            reverse = block[rows.start - lags[-1] - first : rows.stop - lags[0] - first][::-1]
            stretches = sliding_window_view(reverse.ravel(), len(lags) * width)[::-width]
            tile = buffer(stretches.shape, block.dtype)
            tile[...] = stretches
            return tile
        own = np.arange(rows.start, rows.stop)[:, None]
        sources = own - (lags + first)
        if not is_in_one_run:
            run = np.searchsorted(self.runs, own, "right")
            sources[(lags > own - self.runs[run - 1]) | (lags <= own - self.runs[run])] = -1
            outside = np.full((1, width), self.fill or 0, block.dtype)
            if self.codes is not None:  # whose rows are always read whole
                outside[:, self.codes] = -1
            block = joined([block, to_device(outside, block)], axis=0)
        if scipy.sparse.issparse(block):
            return joined([block[each] for each in sources.T], axis=1)
        if self.on_gpu:
            return block[sources].reshape(len(own), -1)
        tile = buffer((*sources.shape, width), block.dtype)
        # The default mode would copy `out`.
        return block.take(sources, axis=0, out=tile, mode="wrap").reshape(len(own), -1)

    def fingerprint(self) -> str:
        return str(tokenize(self.inputs[0].fingerprint(), self.lags, self.runs, self.fill))


class LaggedTable(Lagged, MovedTable):
    """Of a table with categorical columns. Each has the same levels at every lag."""

    @property
    def has_blanks(self) -> bool:  # type: ignore[override]
        return self.fill is not None or super().has_blanks

    def categories(self) -> Source:
        return self.inputs[0].categories()

    @property
    def distinct(self) -> Callable[[object], list[Levels]]:  # type: ignore[override]
        return partial(_repeated, self.inputs[0].distinct, len(self.lags))


def _repeated(
    distinct: Callable[[object], list[Levels]], count: int, block: object
) -> list[Levels]:
    return list(distinct(block)) * count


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
