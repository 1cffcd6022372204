"""Arrays of any number of dimensions that give up a part when they are sliced."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from dask.base import tokenize
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.core.errors import NeverWrittenError
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Readable
from dridge.sources.common.plain import plain_block

T = TypeVar("T")
#: A part of an array: a slice with a start and a stop for each dimension.
Box = tuple[slice, ...]


class SlicedSource(Readable):
    """Its rows are along one `axis` of the array, and its columns the others in C order."""

    def __init__(
        self,
        array: Any,
        name: str,
        dtype: DTypeLike,
        chunks: tuple[int, ...] | None = None,
        axis: int = 0,
    ) -> None:
        """`dtype` is that of its blocks, which need not be the one that the array declares."""
        shape = moved_first(array.shape, axis)
        self.array = array
        self.axis = axis
        self.sizes = shape[1:]
        self.chunks = moved_first(chunks or (1,) * len(shape), axis)
        schema = Schema(math.prod(self.sizes), min(len(shape), 2))
        run = 1  # the shortest run of columns that takes in whole chunks
        for i, length in enumerate(self.chunks[1:], 1):
            if length > 1:
                run = length * math.prod(self.sizes[i:])
                break
        chunk_shape = (max(self.chunks[0], 1), max(min(run, schema.width), 1))
        super().__init__(name, shape[0], schema, dtype, chunk_shape)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        block = (n_rows, n_columns)
        across = math.ceil(math.prod(self.chunk_shape) / math.prod(self.chunks))
        chunks = (min(across + 1, 10), *self.chunks)  # on their way to a box
        return array_bytes(
            self.dtype, block=block, box=block, decoded_box=block, stored=chunks, decoded=chunks
        )

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        across = list(boxes(columns.start, columns.stop, self.sizes))
        if len(across) == 1:
            return self._flattened(rows, across[0], workspace)
        return np.hstack([self._flattened(rows, box, Workspace()) for box in across])

    def _flattened(self, rows: slice, across: Box, workspace: Workspace) -> Array:
        box = (*across[: self.axis], rows, *across[self.axis :])
        values = self.read_box(box, workspace)
        if self.axis:
            values = np.moveaxis(values, self.axis, 0)
        return values.reshape(len(values), -1)

    def read_box(self, box: Box, workspace: Workspace) -> Array:
        """A part of the array, with its own dimensions. It may lie in the `workspace`."""
        return plain_block(self.array[box])

    def fingerprint(self) -> str:
        # The first and last rows stand in for the contents: reading all would be a pass.
        columns = slice(0, min(self.shape[1], max(self.chunk_shape[1], 2**16)))
        ends = []
        for row in (0, self.shape[0] - 1):
            with suppress(NeverWrittenError):  # the call may not be using that row
                ends.append(self.read(slice(row, row + 1), columns, Workspace()))
        return tokenize(self.shape, self.sizes, self.chunks, ends)


def moved_first(items: Sequence[T], axis: int) -> tuple[T, ...]:
    return (items[axis], *items[:axis], *items[axis + 1 :])


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def boxes(start: int, stop: int, sizes: tuple[int, ...]) -> Iterator[Box]:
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
