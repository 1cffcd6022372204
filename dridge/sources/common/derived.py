"""Sources each of whose blocks is worked out from one block of stored numbers."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import repeat, starmap

from dask.base import tokenize
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.sources.common.base import Readable, Region


class Derived(Readable):
    """Tasks read what is `stored` where it lies, so workers must be able to reach that."""

    def __init__(
        self,
        stored: Readable,
        n_rows: int,
        schema: Schema,
        dtype: DTypeLike,
        chunk_shape: tuple[int, int],
    ) -> None:
        super().__init__(stored.name, n_rows, schema, dtype, chunk_shape)
        self.stored = stored
        self.remote = stored.remote
        self.lazy = stored.lazy

    def stored_region(self, rows: slice, columns: slice) -> Region:
        return rows, columns

    @abstractmethod
    def derive(self, stored: Array, region: Region, workspace: Workspace) -> Array:
        """The values of `region`, from those of its `stored_region`."""

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        stored = self.stored.blocks(list(starmap(self.stored_region, regions)), workspace)
        return map(self.derive, stored, regions, repeat(workspace))

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return next(self.blocks([(rows, columns)], workspace))

    def fingerprint(self) -> str:
        return tokenize(type(self).__name__, self.shape, self.stored.fingerprint())


class Transposed(Derived):
    """Its blocks are those of the stored matrix, viewed the other way. None is copied."""

    def __init__(self, stored: Readable) -> None:
        width, n_rows = stored.shape
        super().__init__(stored, n_rows, Schema(width), stored.dtype, stored.chunk_shape[::-1])

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return self.stored.read_bytes(n_columns, n_rows)

    def stored_region(self, rows: slice, columns: slice) -> Region:
        return columns, rows

    def derive(self, stored: Array, region: Region, workspace: Workspace) -> Array:
        return stored.T
