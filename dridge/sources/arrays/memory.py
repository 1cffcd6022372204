"""NumPy and CuPy arrays."""

from __future__ import annotations

import math
import uuid
import weakref

import numpy as np
from dask.base import tokenize
from dask.task_spec import DataNode

from dridge.backends import Workspace
from dridge.core.arrays import Array, is_on_gpu, to_host
from dridge.core.memory import MB, array_bytes, count_within
from dridge.core.on_demand import da
from dridge.sources.common.base import Readable, Source, matrix_shape
from dridge.sources.common.plain import filled_dtype, is_plain, plain_block
from dridge.sources.common.sliced import shape_of
from dridge.sources.dask.array import DaskSource

_SHIPPED_BYTES = 2**25


class InMemory(Readable):
    """Data that this process holds, which workers elsewhere have to be sent."""

    lazy = False
    _shipped: weakref.ref[Source] | None = None

    def for_cluster(self, axis: int) -> Source:
        """Send it once, for as long as the result is held. The pieces outlive any worker."""
        shipped = None if self._shipped is None else self._shipped()
        if shipped is None:
            shipped = DaskSource(self._sent_in_pieces(axis), self.name, self.schema)
            shipped.on_gpu = self.on_gpu
            shipped.sparse = self.sparse
            self._shipped = weakref.ref(shipped)
        return shipped

    def _sent_in_pieces(self, axis: int) -> da.Array:
        n_pieces = max(math.ceil(self.nbytes / _SHIPPED_BYTES), min(16, self.nbytes // MB), 1)
        strips = self.strips(self.everything, axis, max(math.ceil(self.shape[axis] / n_pieces), 1))
        # The scheduler may still be releasing the keys of an earlier sending.
        name = f"send-{self.name}-{uuid.uuid4().hex}"
        graph = {}
        for i, strip in enumerate(strips):
            key = (name, 0, i) if axis else (name, i, 0)
            graph[key] = DataNode(key, self.read(*strip, Workspace()))
        chunks: list[object] = list(self.shape)
        chunks[axis] = tuple(shape_of(strip)[axis] for strip in strips)
        array = da.Array(graph, name, tuple(chunks), dtype=self.dtype, shape=self.shape)
        return array.persist(optimize_graph=False)

    def fingerprint(self) -> str:
        # It has no file or time to go by, so this takes a pass.
        return hash_of_values(self)


class ArraySource(InMemory):
    """An array that is read through views. Only a block that is masked or narrow is copied."""

    def __init__(self, array: Array, name: str, numeric: bool = True) -> None:
        schema = matrix_shape(tuple(array.shape), name)
        self.array = array[:, None] if array.ndim == 1 else array
        self.numeric = numeric
        dtype = plain_block(self.array[:0]).dtype
        if np.ma.isMaskedArray(array) and dtype.kind in "biu":
            dtype = filled_dtype(dtype, numeric)
        super().__init__(name, array.shape[0], schema, dtype, (1, 1))
        self.on_gpu = is_on_gpu(array)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return 0 if is_plain(self.array) else conversion_bytes(n_rows, n_columns)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return plain_block(self.array[rows, columns], self.numeric)


def conversion_bytes(n_rows: int, n_columns: int) -> int:
    """The memory of a block that is copied, with NaN for what is missing."""
    block = (n_rows, n_columns)
    return array_bytes(block=block, on_the_way=block) + array_bytes(bool, is_missing=block)


def hash_of_values(source: Readable) -> str:
    """A fingerprint that reads all of `source`."""
    strips = source.strips(source.everything, 0, count_within(4 * MB, row=source.shape[1]))
    blocks = (source.read(*strip, Workspace()) for strip in strips)
    return tokenize([tokenize(np.ascontiguousarray(to_host(block))) for block in blocks])
