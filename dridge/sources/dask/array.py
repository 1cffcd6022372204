"""Dask arrays, whose chunks reach a task as its dependencies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse
from dask.task_spec import List, Task, TaskRef

from dridge.columns.schema import Schema
from dridge.core.arrays import Array, is_on_gpu
from dridge.core.edges import Edges, edges_of, overlaps
from dridge.core.memory import count_within
from dridge.core.on_demand import da
from dridge.sources.common.base import Graph, Source, Window, matrix_shape
from dridge.sources.dask.chunk_grid import ChunkGrid, sliceable
from dridge.sources.dask.graph_internals import meta_of
from dridge.sources.dask.row_order import RowOrder

#: The size that the planner takes a chunk of unknown length to have.
_NOMINAL_BYTES = 2**23
#: The most that it takes a row of a sparse chunk to hold: about 100 non-zeros.
_SPARSE_ROW_BYTES = 1200


def nominal_height(width: int) -> int:
    """The rows that a chunk of unknown length is taken to have."""
    return count_within(_NOMINAL_BYTES, row=max(width, 1))


class DaskSource(Source):
    computed = True
    chunk_edges: tuple[Edges, Edges]
    row_name: Callable[[int], str] | None = None  #: as for a `Window`

    def __init__(self, array: da.Array, name: str, schema: Schema | None = None) -> None:
        self.order = RowOrder(array)
        array = self.order.array
        if array.ndim == 2 and np.isnan(array.shape[1]):
            array = array.copy().compute_chunk_sizes()
        self.array = array
        schema = schema or matrix_shape(array.shape, name)
        heights, widths = array.chunks if array.ndim == 2 else (array.chunks[0], (1,))
        self.counted = not np.isnan(array.shape[0])
        if not self.counted:
            heights = (nominal_height(schema.width),) * len(heights)
        self.chunk_edges = (edges_of(heights), edges_of(widths))
        largest = (max(*heights, 1), max(*widths, 1))
        super().__init__(name, sum(heights), schema, array.dtype, largest)
        meta = meta_of(array)
        self.on_gpu = is_on_gpu(meta)
        self.sparse = scipy.sparse.issparse(meta)

    @property
    def nbytes(self) -> int:
        dense = super().nbytes
        return min(dense, self.shape[0] * _SPARSE_ROW_BYTES) if self.sparse else dense

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        if self.on_gpu:
            return 0
        # The pieces and their joined copy, then a whole chunk and whatever it is computed from.
        cells = 2 * n_rows * n_columns + 2 * self.chunk_shape[0] * self.chunk_shape[1]
        return cells * self.nbytes // max(self.shape[0] * self.shape[1], 1)

    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        grid = [
            List(*[self._piece(i, j, r, c, graph) for j, c in self._chunks_in(1, columns)])
            for i, r in self._chunks_in(0, rows)
        ]
        partition = None if self.counted else rows.start // self.chunk_shape[0]
        shape = (rows.stop - rows.start if self.counted else None, columns.stop - columns.start)
        corner = (rows.start, columns.start)
        return Task(None, _window, List(*grid), self.name, shape, corner, partition, self.row_name)

    def _chunks_in(self, axis: int, span: slice) -> Iterator[tuple[int, slice]]:
        """Each with the part of it. All of one is `slice(None)`, as its length may be unknown."""
        edges = self.chunk_edges[axis]
        for i, own, _ in overlaps(edges, span):
            is_whole = own == slice(0, edges[i + 1] - edges[i])
            yield i, slice(None) if is_whole else own

    def _piece(self, i: int, j: int, rows: slice, columns: slice, graph: Graph) -> TaskRef:
        chunk = (self.array.name, i, j)[: self.array.ndim + 1]
        if rows == columns == slice(None):
            return TaskRef(chunk)
        # A task of its own lets the scheduler drop the chunk, and move no more than is needed.
        # A graph may hold many parts of one chunk, so the key has all four bounds.
        bounds = [int(end or 0) for end in (rows.start, rows.stop, columns.start, columns.stop)]
        key = (self.key.replace("open", "slice", 1), i, j, *bounds)
        graph[key] = Task(key, _copy, TaskRef(chunk), (rows, columns)[: self.array.ndim])
        return TaskRef(key)

    def fingerprint(self) -> str:
        return f"{self.array.name}-{self.order.recipe}"

    def collections(self) -> list[da.Array]:
        return [self.array]

    def assume_chunk_height(self, height: int) -> None:
        super().assume_chunk_height(height)
        self.chunk_edges = (range(0, self.shape[0] + 1, height), self.chunk_edges[1])

    def with_row_count(self) -> Source:
        if self.counted:
            return self
        return DaskSource(self.array.copy().compute_chunk_sizes(), self.name, self.schema)


def _copy(chunk: Array, index: tuple[slice, ...]) -> Array:
    return sliceable(chunk)[index].copy()


def _window(
    grid: list[list[Array]],
    name: str,
    shape: tuple[int | None, int],
    corner: tuple[int, int],
    partition: int | None,
    row_name: Callable[[int], str] | None,
) -> Window:
    source = ChunkGrid(grid, name)
    if source.shape[1] != shape[1] or shape[0] not in (None, source.shape[0]):
        raise ValueError(
            f"The chunks of {name} from row {corner[0]:,} have shape {source.shape}, but the Dask "
            f"array declares {shape}. Call compute_chunk_sizes() on it."
        )
    return replace(source.whole(), corner=corner, partition=partition, row_name=row_name)
