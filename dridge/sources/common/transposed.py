"""A stored matrix that has a column for each sample."""

from collections.abc import Iterator

from dask.base import tokenize

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.sources.common.base import Readable, Region


class Transposed(Readable):
    """Its blocks are those of the stored matrix, viewed the other way. None is copied."""

    def __init__(self, stored: Readable) -> None:
        width, n_rows = stored.shape
        across, down = stored.chunk_shape
        super().__init__(stored.name, n_rows, Schema(width), stored.dtype, (down, across))
        self.stored = stored
        self.lazy = stored.lazy
        self.remote = stored.remote
        self.chunk_edges = stored.chunk_edges[::-1]

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return self.stored.read_bytes(n_columns, n_rows)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return self.stored.read(columns, rows, workspace).T

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        turned = [(columns, rows) for rows, columns in regions]
        return (block.T for block in self.stored.blocks(turned, workspace))

    def for_cluster(self, axis: int) -> Readable:
        self.stored.for_cluster(1 - axis)  # it is read where it lies, unless this refuses
        return self

    def fingerprint(self) -> str:
        return str(tokenize("transposed", self.stored.fingerprint()))
