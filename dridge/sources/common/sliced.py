"""Arrays of any number of dimensions that give up a part when they are sliced."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from dask.base import tokenize
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Readable
from dridge.sources.common.plain import plain_block

T = TypeVar("T")


class SlicedSource(Readable):
    """Its rows are along one `axis` of the array, and its columns the others in C order."""

    def __init__(
        self,
        array: Any,
        name: str,
        chunks: tuple[int, ...] | None,
        dtype: DTypeLike | None = None,
        axis: int = 0,
    ) -> None:
        """`dtype` is that of its blocks, where the array declares another or none."""
        n_rows, *sizes = moved_first(array.shape, axis)
        self.array = array
        self.axis = axis
        self.sizes = tuple(sizes)
        self.chunks = moved_first(chunks or (1,) * len(array.shape), axis)
        schema = Schema(math.prod(self.sizes), min(len(array.shape), 2))
        # The shortest run of columns that takes in whole chunks.
        first = next((i for i, length in enumerate(self.chunks[1:]) if length > 1), None)
        run = 1 if first is None else self.chunks[first + 1] * math.prod(self.sizes[first + 1 :])
        chunk_shape = (max(self.chunks[0], 1), max(min(run, schema.width), 1))
        dtype = array.dtype if dtype is None else dtype
        super().__init__(name, n_rows, schema, dtype, chunk_shape)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        block = (n_rows, n_columns)
        across = math.ceil(math.prod(self.chunk_shape) / math.prod(self.chunks))
        chunks = (min(across + 1, 10), *self.chunks)  # on their way to a box
        return array_bytes(
            self.dtype, block=block, box=block, decoded_box=block, stored=chunks, decoded=chunks
        )

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        n_rows = rows.stop - rows.start
        k = self.axis
        pieces = [
            np.moveaxis(self.read_box((*box[:k], rows, *box[k:])), k, 0).reshape(n_rows, -1)
            for box in boxes(columns.start, columns.stop, self.sizes)
        ]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def read_box(self, box: tuple[slice, ...]) -> Array:
        return plain_block(self.array[box])

    def fingerprint(self) -> str:
        # The first and last rows stand in for the contents: reading all would be a pass.
        columns = slice(0, min(self.shape[1], max(self.chunk_shape[1], 2**16)))
        ends = [self.sample(slice(i, i + 1), columns) for i in (0, self.shape[0] - 1)]
        return tokenize(self.shape, self.sizes, self.chunks, ends)


def moved_first(items: Sequence[T], axis: int) -> tuple[T, ...]:
    return (items[axis], *items[:axis], *items[axis + 1 :])


def boxes(start: int, stop: int, sizes: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """The few boxes that hold a run of the flattened cells of an array of these `sizes`."""
    if not sizes:
        yield ()
        return
    inner = math.prod(sizes[1:])
    while start < stop:
        at, offset = divmod(start, inner)
        whole = 0 if offset else (stop - start) // inner
        length = inner if whole else min(inner - offset, stop - start)
        count = max(whole, 1)
        for box in boxes(offset, offset + length, sizes[1:]):
            yield (slice(at, at + count), *box)
        start += count * length
