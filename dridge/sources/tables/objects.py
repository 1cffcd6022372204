"""Tables from the objects of Arrow, polars and DuckDB."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from dridge.core.arrays import is_instance
from dridge.core.errors import quoted
from dridge.sources.tables.arrow_origin import ArrowOrigin, query_height
from dridge.sources.tables.origin import ColumnChoice, Form, FrameOrigin, Origin
from dridge.sources.tables.parquet import store_of_dataset
from dridge.sources.tables.spool import Spool, write_stream
from dridge.sources.tables.store import MemoryStore, Store, data_columns


def open_object(data: Any) -> Origin:
    if is_instance(data, "polars", "DataFrame"):
        data = data.to_arrow()
    if isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    if isinstance(data, pa.Table):
        if len(set(data.column_names)) < data.num_columns:  # which only positions tell apart
            return FrameOrigin(data.to_pandas())
        return ArrowOrigin(MemoryStore(data))
    if is_instance(data, "polars", "LazyFrame"):
        names = data.collect_schema().names()
        height = 4 * query_height(names)
        write = partial(data.sink_parquet, compression="uncompressed", row_group_size=height)
        return _SpooledOrigin(names, write, is_query=True)
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        height = query_height(data.columns)
        return _SpooledOrigin(
            data.columns,
            lambda path: write_stream(data.to_arrow_reader(height), path),
            is_query=True,
        )
    if _is_whole_parquet_files(data):
        return ArrowOrigin(store_of_dataset(data))
    if isinstance(data, ds.Dataset):
        data = data.scanner()
    if isinstance(data, ds.Scanner):
        data = data.to_reader()
    if not isinstance(data, pa.RecordBatchReader):
        data = pa.RecordBatchReader.from_stream(data)
    return _SpooledOrigin(data_columns(data.schema), partial(write_stream, data), is_query=False)


def _is_whole_parquet_files(data: Any) -> bool:
    if not isinstance(getattr(data, "format", None), ds.ParquetFileFormat):
        return False
    try:
        fragments = list(data.get_fragments())
    except ValueError:  # it has a filter
        return False
    return bool(fragments) and all(
        [group.id for group in each.row_groups] == list(range(each.metadata.num_row_groups))
        for each in fragments
    )


class _SpooledOrigin(ArrowOrigin):
    """A query or a stream. It is run when its columns are first used, and never again."""

    _spool: Spool | None = None
    _has_started = False

    def __init__(self, names: Sequence[str], write: Callable[[str], None], is_query: bool) -> None:
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise ValueError(f"Several columns are called {quoted(repeated)}. Rename them.")
        self.names = tuple(names)
        self.is_query = is_query
        self._write = write

    def store(self, choice: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        if self._spool is None:
            if self._has_started and not self.is_query:
                # Another try would get only the rows that the first had not reached.
                raise ValueError("The table's stream broke off. Make the table from a new one.")
            self._has_started = True
            self._spool = Spool(self._write)
        return self._spool
