"""The computed chunks that one task was handed, read as one matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.core.edges import edges_of, overlaps
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.sources.common.base import Readable
from dridge.sources.common.plain import filled_dtype, is_plain, plain_block
from dridge.sources.common.refusals import converting, not_an_array
from dridge.sources.dask.graph_internals import meta_of


def sliceable(chunk: Any, name: str = "a Dask array") -> Array:
    """A chunk of any library as one that is sliced and copied as NumPy's are."""
    if not isinstance(chunk, np.ndarray) and not is_plain(chunk):
        name = f"A chunk of {name}"
        with converting(chunk, name):
            given = chunk
            chunk = plain_block(chunk)
        if chunk.ndim == 0:
            raise not_an_array(given, name)
    if scipy.sparse.issparse(chunk) and chunk.ndim == 2:
        is_csc = chunk.format == "csc"
        return scipy.sparse.csc_array(chunk) if is_csc else scipy.sparse.csr_array(chunk)
    return chunk.toarray() if scipy.sparse.issparse(chunk) else chunk


def with_plain_chunks(array: da.Array, name: str, numeric: bool) -> da.Array:
    """A Dask array that declares the kind of chunk, and the dtype, that tasks will work on."""
    if is_plain(meta_of(array)):
        return array
    meta = _plain_chunk(meta_of(array), name, numeric)
    if np.ma.isMaskedArray(meta_of(array)) and meta.dtype.kind in "biu":
        meta = meta.astype(filled_dtype(meta.dtype, numeric))
    return array.map_blocks(_plain_chunk, name, numeric, meta=meta)


def _plain_chunk(chunk: object, name: str, numeric: bool) -> Array:
    return plain_block(sliceable(chunk, name), numeric)


class ChunkGrid(Readable):
    """The computed chunks that one task was handed."""

    def __init__(self, grid: list[list[Array]], name: str) -> None:
        grid = [[sliceable(chunk, name) for chunk in row] for row in grid]
        self.grid = [[c[:, None] if c.ndim == 1 else c for c in row] for row in grid]
        heights = [row[0].shape[0] for row in self.grid]
        widths = [chunk.shape[1] for chunk in self.grid[0]]
        self.edges = (edges_of(heights), edges_of(widths))
        super().__init__(name, sum(heights), Schema(sum(widths)), self.grid[0][0].dtype, (1, 1))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return array_bytes(self.dtype, block=(n_rows, n_columns))

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        across = list(overlaps(self.edges[1], columns))
        bands = [
            joined([plain_block(self.grid[i][j][r, c]) for j, c, _ in across], axis=1)
            for i, r, _ in overlaps(self.edges[0], rows)
        ]
        return joined(bands, axis=0)

    def fingerprint(self) -> str:
        return self.key


def joined(pieces: list[Array], axis: int) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    if any(map(scipy.sparse.issparse, pieces)):
        stack = (scipy.sparse.vstack, scipy.sparse.hstack)[axis]
        return stack([scipy.sparse.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces, axis=axis)
