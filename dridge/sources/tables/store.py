"""Where Arrow columns lie: any run of rows of any of them can be read in batches."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

import pyarrow as pa

from dridge.backends import Workspace
from dridge.core.arrays import spans
from dridge.core.errors import printable, quoted
from dridge.sources.common.refusals import CONVERT
from dridge.sources.tables.columns import first_word


class Store(ABC):
    names: tuple[str, ...]
    #: Where the runs of rows start that are best read whole, and then the number of rows.
    edges: list[int]
    index_names: tuple[str, ...] = ()  #: the columns in which pandas has stored an index
    categorical: frozenset[str] = frozenset()  #: those that are so although their type is not
    lazy = True  #: false if its rows are in this process's memory
    remote = False
    shared_bytes = 0  #: the memory that reading takes once in a process, however many threads read

    @abstractmethod
    def type_of(self, name: str) -> pa.DataType: ...

    @abstractmethod
    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """Record batches of up to `height` rows. `repetitive` columns may come as dictionaries."""

    def scanned(self, name: str, height: int) -> Iterator[tuple[int, pa.Array]]:
        """A column in batches, each with the number of its first row."""
        row = 0
        workspace = Workspace()
        # Run by run, so that a remote store does not fetch ahead for a search that ends early.
        for start, stop in pairwise(self.edges):
            for batch in self.batches([name], slice(start, stop), height, workspace):
                yield row, batch[0]
                row += len(batch)

    def first_word(self, name: str) -> tuple[str, str]:
        """Where a column of text first has no number, if anywhere, and what to do about it."""
        for row, array in self.scanned(name, 2**14):
            at = first_word(array)
            if at >= 0:
                return f"row {row + at:,} has {quoted([str(array[at].as_py())[:40]])}", CONVERT
        return "", CONVERT

    def buffer_bytes(self, names: Sequence[str]) -> int:
        """The memory that reading these columns takes beside the batches."""
        return 0

    def stamp(self) -> object:
        """What changes when the data does, or None if only the values can tell."""
        return None


class MemoryStore(Store):
    lazy = False

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.names = data_columns(table.schema)
        self.edges = [0, len(table)]
        self.index_names = index_columns(table.schema)

    def type_of(self, name: str) -> pa.DataType:
        return self.table.schema.field(name).type

    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        table = self.table.select(names)[rows]
        for span in spans(len(table), height):
            yield from table[span].combine_chunks().to_batches()


def lacks_column(file: str, name: str) -> ValueError:
    return ValueError(
        f'"{printable(file)}" has no column {quoted([name])}, which other files of the table '
        "have. Columns are joined by name: rename it there, or leave out the column or the file."
    )


def _pandas_index(schema: pa.Schema) -> list[object]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def index_columns(*schemas: pa.Schema) -> tuple[str, ...]:
    """Those in which pandas has stored an index, if all the parts of a table have them."""
    # Dask gives this name to an index that may start again in each partition.
    listed = _pandas_index(schemas[0])
    names = tuple(n for n in listed if isinstance(n, str) and n != "__null_dask_index__")
    return names if all(set(names) <= set(schema.names) for schema in schemas) else ()


def data_columns(*schemas: pa.Schema) -> tuple[str, ...]:
    """Those of all the parts of a table, but for the ones in which pandas has stored an index."""
    names = []
    for schema in schemas:
        index = _pandas_index(schema)
        names += [name for name in schema.names if name not in index]
    return tuple(names)
