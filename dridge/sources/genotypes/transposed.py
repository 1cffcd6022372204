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
        self.remote = stored.remote

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return self.stored.read_bytes(n_columns, n_rows)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return self.stored.read(columns, rows, workspace).T

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        turned = [(columns, rows) for rows, columns in regions]
        return (block.T for block in self.stored.blocks(turned, workspace))

    def fingerprint(self) -> str:
        return tokenize("transposed", self.stored.fingerprint())
