"""The view of some rows and columns. Chunks that hold none of them are not read."""

import dataclasses
from collections.abc import Iterator
from itertools import islice, product

import numpy as np
from dask.base import tokenize
from scipy.sparse import issparse

from dridge.backends import Workspace
from dridge.columns.schema import Coordinate, Schema
from dridge.core.arrays import Array, Indices
from dridge.core.memory import array_bytes
from dridge.design.indexer import Indexer, Piece, Positions, as_index, as_indices, is_at_hand
from dridge.design.moved import Moved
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
        self.row_indexer = Indexer(rows, source, 0)
        self.column_indexer = Indexer(columns, source, 1)
        self.indexers = (self.row_indexer, self.column_indexer)  #: by axis
        self.code = code
        dtype = source.dtype if code is None else _dtype_with_nan(source.dtype)
        chunk_shape = (self.row_indexer.chunk, self.column_indexer.chunk)
        super().__init__(source.name, [source], len(rows), schema, dtype, chunk_shape)
        self.at_hand = is_at_hand(source)
        self.shared_bytes += sum(getattr(each, "nbytes", 0) for each in (rows, columns))
        self._density = source.nbytes / max(np.prod(source.shape, dtype=float), 1)

    def over(self, inputs: list[Source]) -> "Selected":
        rows, columns = (indexer.positions for indexer in self.indexers)
        return Selected(inputs[0], rows, columns, self.schema, self.code)

    @property
    def nbytes(self) -> int:
        cells = self.shape[0] * self.shape[1]
        return max(int(cells * self._density), 1) if self.sparse else super().nbytes

    def edge_before(self, axis: int, position: int) -> int:
        edges = self.indexers[axis].edges
        if edges is None:
            return position
        return int(edges[np.searchsorted(edges, position, "right") - 1])

    def edge_after(self, axis: int, position: int) -> int:
        edges = self.indexers[axis].edges
        if edges is None:
            return position + 1
        return int(edges[np.searchsorted(edges, position, "right")])

    def _piece_shape(self, n_rows: int, n_columns: int) -> tuple[int, int]:
        """The most of the input that is read at a time, for a block of this shape."""
        down, across = self.indexers
        if self.at_hand:
            return down.full, across.full
        least = []
        shape = []
        for indexer, count in ((down, n_rows), (across, n_columns)):
            least.append(count if indexer.is_run else min(2 * count, indexer.full))
            shape.append(
                count if indexer.is_run else min(max(2 * count, indexer.stored_chunk), indexer.full)
            )
        most_values = max(
            least[0] * least[1], down.stored_chunk * across.stored_chunk, _LEAST_PIECE
        )
        height = min(shape[0], max(least[0], most_values // shape[1]))
        return height, min(shape[1], max(least[1], most_values // height))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        (source,) = self.inputs
        down, across = self.indexers
        height, width = self._piece_shape(n_rows, n_columns)
        if source.computed:  # a task holds all the chunks that it takes anything from
            reading = source.read_bytes(down.reach(n_rows), across.reach(n_columns))
        else:
            # A table counts on being read in short batches, and is here asked for a whole piece.
            whole = 0 if self.at_hand else int(height * width * self._density)
            reading = max(source.read_bytes(height, width), whole)
        # The last block; and the next in pieces, joined, and put in order or given its NaNs.
        copies = 0 if down.is_run and across.is_run else 4
        if self.code is not None:
            copies += 2
        block = n_rows * n_columns * self.nbytes // max(self.shape[0] * self.shape[1], 1)
        working = 0 if self.on_gpu else copies * block
        positions = 0 if down.is_run else array_bytes(np.int64, positions=(4, n_rows))
        return reading + working + positions

    def needs(self, rows: slice, columns: slice) -> list[list[Region]]:
        down = self.row_indexer.runs(rows)
        across = self.column_indexer.runs(columns)
        if not self.computed:  # a window costs nothing until it is read
            down, across = ([slice(runs[0].start, runs[-1].stop)] for runs in (down, across))
        return [list(product(down, across))]

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        def pieces(region: Region) -> list[list[Piece]]:
            longest = self._piece_shape(*(span.stop - span.start for span in region))
            return list(map(Indexer.pieces, self.indexers, region, longest))

        # Worked out twice, so that a task does not hold an index for all of its rows.
        wanted = [
            (down.span, across.span) for each in regions for down, across in product(*pieces(each))
        ]
        stored = self.handed.blocks(wanted, workspace)
        return (self._with_gaps(_gathered(stored, *pieces(region))) for region in regions)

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
        positions = [as_index(indexer.positions) for indexer in self.indexers]
        return str(tokenize(self.inputs[0].fingerprint(), positions, self.code))


def _dtype_with_nan(dtype: np.dtype) -> np.dtype:
    is_small = dtype.kind in "biu" and dtype.itemsize <= 2
    return np.dtype(np.float32) if is_small else filled_dtype(dtype, numeric=True)


def _gathered(stored: Iterator[Array], down: list[Piece], across: list[Piece]) -> Array:
    """One block, from the next of the `stored` pieces."""
    several = len(down) * len(across) > 1
    bands = []
    for _, rows, _ in down:
        band = []
        for (_, columns, _), piece in zip(across, islice(stored, len(across)), strict=True):
            is_whole = rows is None and columns is None
            band.append(piece.copy() if is_whole and several else _taken(piece, rows, columns))
        bands.append(joined(band, axis=1))
    block = joined(bands, axis=0)
    del bands, band
    return _taken(block, _order(down), _order(across))


def _order(pieces: list[Piece]) -> Indices | None:
    """What puts the lines of the `pieces` in the order asked for, unless they are in it."""
    places = [piece.places for piece in pieces if piece.places is not None]
    return np.argsort(np.concatenate(places)) if places else None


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
    if schema.names is None and not schema.dims:
        return Schema(len(positions), schema.ndim, title=schema.title)
    at = as_indices(positions)
    names = schema.names and tuple(schema.names[j] for j in at.tolist())
    if not schema.dims:
        return Schema(len(at), schema.ndim, names, title=schema.title)
    cells = dict(zip(schema.dims, np.unravel_index(at, schema.sizes), strict=True))
    is_stacked = len(schema.dims) > 1
    dims = ("_".join(schema.dims),)
    values = {c.name: c.values[tuple(cells[dim] for dim in c.dims)] for c in schema.coordinates}
    levels = {c.name for c in schema.coordinates if c.is_level}
    if is_stacked:
        nested = {c.dims[0] for c in schema.coordinates if c.is_level}
        plain = {dim: values.get(dim, cells[dim]) for dim in schema.dims if dim not in nested}
        values = {**plain, **values}
        levels = levels | plain.keys()
    coordinates = tuple(Coordinate(key, dims, each, key in levels) for key, each in values.items())
    return dataclasses.replace(
        schema, width=len(at), names=names, dims=dims, sizes=(len(at),), coordinates=coordinates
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
