"""The view of some rows and columns. Chunks that hold none of them are not read."""

import dataclasses
import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import product

import numpy as np
from dask.base import tokenize
from scipy.sparse import issparse

from dridge.backends import Workspace
from dridge.columns.schema import Coordinate, Schema
from dridge.core.arrays import Array, Indices
from dridge.core.memory import array_bytes
from dridge.design.indexer import Indexer, Piece, is_at_hand
from dridge.design.moved import Moved
from dridge.design.positions import Positions, as_index, as_indices
from dridge.sources import Source
from dridge.sources.common.base import Region
from dridge.sources.common.plain import filled_dtype
from dridge.sources.dask.chunk_grid import joined

#: A piece of the input may have this many values, however few of them are wanted.
_LEAST_PIECE = 2**19


class Selected(Moved):
    def __init__(
        self,
        source: Source,
        rows: Positions,
        columns: Positions,
        schema: Schema,
        code: object = None,
    ) -> None:
        """Values equal to `code` are missing."""
        self.down = Indexer(rows, source, 0)
        self.across = Indexer(columns, source, 1)
        self.code = code
        dtype = source.dtype if code is None else _dtype_with_nan(source.dtype)
        chunk_shape = (self.down.chunk, self.across.chunk)
        super().__init__(source.name, [source], len(rows), schema, dtype, chunk_shape)
        self.at_hand = is_at_hand(source)
        self.shared_bytes += sum(getattr(each, "nbytes", 0) for each in (rows, columns))
        #: For each value of the input, the zeros of a sparse one included.
        self._stored_bytes = source.nbytes / max(math.prod(source.shape), 1)

    def over(self, inputs: list[Source]) -> "Selected":
        return Selected(
            inputs[0], self.down.positions, self.across.positions, self.schema, self.code
        )

    @property
    def nbytes(self) -> int:
        if self.sparse:
            return max(int(math.prod(self.shape) * self._stored_bytes), 1)
        return super().nbytes

    def edge_before(self, axis: int, position: int) -> int:
        edges = (self.across if axis else self.down).edges
        return position if edges is None else int(edges[bisect_right(edges, position) - 1])

    def _piece_shape(self, n_rows: int, n_columns: int) -> tuple[int, int]:
        """The most of the input that is read at a time, for a block of this shape."""
        if self.at_hand:
            return self.down.full, self.across.full
        least_height, height = self.down.piece_lengths(n_rows)
        least_width, width = self.across.piece_lengths(n_columns)
        chunk = self.down.stored_chunk * self.across.stored_chunk
        most_values = max(least_height * least_width, chunk, _LEAST_PIECE)
        height = min(height, max(least_height, most_values // width))
        return height, min(width, most_values // height)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        (source,) = self.inputs
        if source.computed:  # a task holds all the chunks that it takes anything from
            reading = source.read_bytes(self.down.reach(n_rows), self.across.reach(n_columns))
        elif self.at_hand:
            reading = 0
        else:
            # A table counts on being read in short batches, and is here asked for a whole piece.
            height, width = self._piece_shape(n_rows, n_columns)
            reading = max(
                source.read_bytes(height, width), int(height * width * self._stored_bytes)
            )
        # The last block; and the next in pieces, joined, and put in order or given its NaNs.
        copies = 0 if self.down.is_run and self.across.is_run else 4
        if self.code is not None:
            copies += 2
        block = n_rows * n_columns * self.nbytes // max(math.prod(self.shape), 1)
        working = 0 if self.on_gpu else copies * block
        positions = 0 if self.down.is_run else array_bytes(np.int64, positions=(4, n_rows))
        return reading + working + positions

    def needs(self, rows: slice, columns: slice) -> list[Region]:
        if not self.computed:  # a window costs nothing until it is read
            return [(slice(0, self.down.full), slice(0, self.across.full))]
        down = self.down.pieces(rows, self.down.full)
        across = self.across.pieces(columns, self.across.full)
        return [(a.span, b.span) for a, b in product(down, across)]

    def _pieces(self, rows: slice, columns: slice) -> tuple[list[Piece], list[Piece]]:
        height, width = self._piece_shape(rows.stop - rows.start, columns.stop - columns.start)
        return list(self.down.pieces(rows, height)), list(self.across.pieces(columns, width))

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        # The pieces are worked out twice, so that a task does not hold an index for all its rows.
        wanted = [(a.span, b.span) for each in regions for a, b in product(*self._pieces(*each))]
        stored = self.input_blocks(wanted, workspace)
        for rows, columns in regions:
            block = _gathered(stored, *self._pieces(rows, columns))
            block = _taken(block, self.down.order(rows), self.across.order(columns))
            yield self._with_gaps(block)

    def _with_gaps(self, block: Array) -> Array:
        if self.code is None:
            return block
        if issparse(block):
            block = block.astype(self.dtype)
            block.data[block.data == np.array(self.code, self.dtype)] = np.nan
            return block
        is_code = block == self.code
        block = block.astype(self.dtype)
        block[is_code] = {"O": None, "M": "NaT", "m": "NaT"}.get(self.dtype.kind, np.nan)
        return block

    def fingerprint(self) -> str:
        positions = [as_index(each.positions) for each in (self.down, self.across)]
        return str(tokenize(self.inputs[0].fingerprint(), positions, self.code))


def _dtype_with_nan(dtype: np.dtype) -> np.dtype:
    is_small = dtype.kind in "biu" and dtype.itemsize <= 2
    return np.dtype(np.float32) if is_small else filled_dtype(dtype, numeric=True)


def _gathered(stored: Iterator[Array], down: list[Piece], across: list[Piece]) -> Array:
    """One block, from the next of the `stored` pieces. Each is valid until another is read."""
    several = len(down) * len(across) > 1

    def part(rows: Indices | None, columns: Indices | None) -> Array:
        if several and rows is None and columns is None:
            return next(stored).copy()
        return _taken(next(stored), rows, columns)

    return joined([joined([part(a.taken, b.taken) for b in across], axis=1) for a in down], axis=0)


def _taken(block: Array, rows: Indices | None, columns: Indices | None) -> Array:
    if rows is None:
        return block if columns is None else _taken_along(block, columns, 1)
    if columns is None:
        return _taken_along(block, rows, 0)
    return block[rows][:, columns] if issparse(block) else block[rows[:, None], columns]


def _taken_along(block: Array, index: Indices, axis: int) -> Array:
    if type(block) is np.ndarray and block.flags.forc:  # `take` would copy any other whole
        by_rows = block.flags.c_contiguous
        return block.take(index, axis) if by_rows else block.T.take(index, 1 - axis).T
    return block[:, index] if axis else block[index]


def selected_columns(schema: Schema, positions: Positions) -> Schema:
    """Cells picked from several dimensions lie along one, which has those as its levels."""
    if isinstance(positions, range) and positions == range(schema.width):
        return schema
    names = schema.names and tuple(schema.names[j] for j in positions)
    if not schema.dims:
        return Schema(len(positions), schema.ndim, names, title=schema.title)
    cells = dict(
        zip(schema.dims, np.unravel_index(as_indices(positions), schema.sizes), strict=True)
    )
    values = {c.name: c.values[tuple(cells[dim] for dim in c.dims)] for c in schema.coordinates}
    # The dimension that each level of an index belongs to.
    levels = {c.name: c.dims[0] for c in schema.coordinates if c.is_level}
    if len(schema.dims) > 1:
        plain = {dim: at for dim, at in cells.items() if dim not in levels.values()}
        values = plain | values
        levels |= {dim: dim for dim in plain}
    dims = ("_".join(schema.dims),)
    coordinates = tuple(Coordinate(key, dims, each, key in levels) for key, each in values.items())
    width = len(positions)
    return dataclasses.replace(
        schema, width=width, names=names, dims=dims, sizes=(width,), coordinates=coordinates
    )


def with_labels_of(source: Source, rows: Positions, view: Source) -> Source:
    """`view` with the labels of these `rows` of `source`."""
    view.row_dim = source.row_dim
    index = as_index(rows)
    is_all = isinstance(rows, range) and rows == range(source.shape[0])
    if source.row_ids is not None:
        view.row_ids = source.row_ids if is_all else source.row_ids[index]
    if source.row_labels is not None:
        view.row_labels = source.row_labels if is_all else source.row_labels.taken(index)
    return view
