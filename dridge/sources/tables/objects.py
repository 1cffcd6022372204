"""Tables from the objects of Arrow, polars and DuckDB."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.dataset as ds

from dridge.backends import Workspace
from dridge.core.arrays import is_instance
from dridge.core.errors import quoted
from dridge.sources.common.base import is_features
from dridge.sources.common.row_ids import UnreadIndex
from dridge.sources.tables.columns import holds, type_without_views, without_views
from dridge.sources.tables.origin import ColumnChoice, Form, FrameOrigin, Origin
from dridge.sources.tables.parquet import ParquetStore
from dridge.sources.tables.partitions import PartitionColumns
from dridge.sources.tables.source import ArrowSource, HeldArrowSource
from dridge.sources.tables.spool import Spool, write_stream
from dridge.sources.tables.store import MemoryStore, Store, data_columns

if TYPE_CHECKING:
    import pandas as pd


class ArrowOrigin(Origin):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.names = store.names

    def store(self, pick: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        return self._store

    def open(self, pick: ColumnChoice, name: str, numeric: bool) -> ArrowSource:
        form: Form = "numbers" if numeric else "values"
        levels = pick.categorical if is_features(name) or not numeric else ()
        store = self.store(
            pick, {each: "levels" if each in levels else form for each in pick.names}
        )
        kind = HeldArrowSource if isinstance(store, MemoryStore) else ArrowSource
        source = kind(store, pick, name, numeric)
        if store.index_names:
            source.row_ids = UnreadIndex(self, cache(partial(_index_in, store)))
        return source

    def holds(self, pick: ColumnChoice) -> list[str]:
        store = self.store(pick, dict.fromkeys(pick.names, "numbers"))
        return [holds(store.type_of(name)) for name in pick.names]

    def load(self, pick: ColumnChoice) -> "pd.DataFrame":
        return self.reader(pick).read_all().to_pandas()

    def reader(self, pick: ColumnChoice) -> pa.RecordBatchReader:
        forms = {name: _form_given_back(name, pick) for name in pick.names}
        return _reader(self.store(pick, forms), pick.names)


def _form_given_back(name: str, pick: ColumnChoice) -> Form:
    if name in pick.text:
        return "typed"
    return "levels" if name in pick.categorical else "values"


class ParquetOrigin(ArrowOrigin):
    """With `partitions`, it has the columns of all its files. Without, those of the dataset."""

    def __init__(self, files: ParquetStore, partitions: PartitionColumns | None = None) -> None:
        self._files = files
        self._partitions = partitions
        self.names = self._files.names
        self.categorical = self._files.categorical
        if partitions is not None:
            self.names = tuple(dict.fromkeys([*self._files.stored_names, *partitions.names]))

    def store(self, pick: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        if self._partitions is None:
            return self._files
        return self._files.with_keys(self._partitions.keys(forms))


def _reader(store: Store, names: Sequence[str]) -> pa.RecordBatchReader:
    kinds = (type_without_views(store.type_of(name)) for name in names)
    types = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds)
    schema = pa.schema(zip(names, types, strict=True))
    batches = store.batches(names, slice(0, store.edges[-1]), query_height(len(names)), Workspace())
    plain = (pa.record_batch(list(map(without_views, each.columns)), names) for each in batches)
    return pa.RecordBatchReader.from_batches(schema, (each.cast(schema) for each in plain))


def _index_in(store: Store) -> "pd.Index":
    names = store.index_names
    index = _reader(store, names).read_all().to_pandas().set_index(list(names)).index
    return index.set_names([None if name.startswith("__index_level_") else name for name in names])


class _QueryStream(ArrowOrigin):
    """It is run when its columns are first used, and never again."""

    def __init__(self, names: Sequence[str], write: Callable[[str], None], is_query: bool) -> None:
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise ValueError(f"Several columns are called {quoted(repeated)}. Rename them.")
        self.names = tuple(names)
        self.is_query = is_query
        self._write: Callable[[str], None] | None = write
        self._spool: Spool | None = None

    def store(self, pick: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        if self._spool is None:
            # Another try would get only the rows that the first had not reached.
            write = self._write
            self._write = self._write if self.is_query else None
            if write is None:
                raise ValueError("The table's stream broke off. Make the table from a new one.")
            self._spool = Spool(write)
        return self._spool


def query_height(width: int) -> int:
    """The rows that a query of this many columns is asked for at a time."""
    return min(max(2**19 // width, 2048), 2**14)


def _is_unfiltered_parquet(data: object) -> bool:
    if not isinstance(data, ds.FileSystemDataset):
        return False
    try:
        data.get_fragments()
    except ValueError:  # it has a filter
        return False
    return isinstance(data.format, ds.ParquetFileFormat)


def open_object(data: Any) -> Origin:
    if is_instance(data, "polars", "DataFrame"):
        data = data.to_arrow()
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if isinstance(data, pa.Table):
        if len(set(data.column_names)) < data.num_columns:  # which only positions tell apart
            return FrameOrigin(data.to_pandas())
        return ArrowOrigin(MemoryStore(data))
    if is_instance(data, "polars", "LazyFrame"):
        names = data.collect_schema().names()
        height = 4 * query_height(len(names) or 1)
        write = partial(data.sink_parquet, compression="uncompressed", row_group_size=height)
        return _QueryStream(names, write, is_query=True)
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        height = query_height(len(data.columns))
        return _QueryStream(
            data.columns, lambda path: write_stream(data.to_arrow_reader(height), path), True
        )
    if _is_unfiltered_parquet(data):
        return ParquetOrigin(ParquetStore.of_dataset(data))
    if isinstance(data, ds.Dataset | ds.Scanner):
        data = (data.scanner() if isinstance(data, ds.Dataset) else data).to_reader()
    if not isinstance(data, pa.RecordBatchReader):
        data = pa.RecordBatchReader.from_stream(data)
    return _QueryStream(data_columns(data.schema), partial(write_stream, data), is_query=False)
