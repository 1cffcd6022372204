"""The origin of a table whose columns are read through Arrow."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import pyarrow as pa

from dridge.backends import Workspace
from dridge.sources.common.base import is_features
from dridge.sources.common.row_ids import UnreadIndex
from dridge.sources.tables.columns import holds, value_type, without_views
from dridge.sources.tables.origin import ColumnChoice, Form, Origin
from dridge.sources.tables.source import ArrowSource, HeldArrowSource
from dridge.sources.tables.store import Store

if TYPE_CHECKING:
    import pandas as pd


class ArrowOrigin(Origin):
    def __init__(self, store: Store) -> None:
        self._store = store
        self.names = store.names
        self.categorical = store.categorical

    def store(self, choice: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        """One that has these columns. A subclass whose files hold text gives each its form."""
        return self._store

    def open(self, choice: ColumnChoice, name: str, numeric: bool) -> ArrowSource:
        form: Form = "numbers" if numeric else "values"
        levels = choice.categorical if is_features(name) or not numeric else ()
        forms = {each: "levels" if each in levels else form for each in choice.names}
        store = self.store(choice, forms)
        kind = ArrowSource if store.lazy else HeldArrowSource
        source = kind(store, choice, name, numeric)
        if store.index_names:
            source.row_ids = UnreadIndex(self, cache(partial(_index_in, store)))
        return source

    def holds(self, choice: ColumnChoice) -> list[str]:
        store = self.store(choice, dict.fromkeys(choice.names, "numbers"))
        return [holds(store.type_of(name)) for name in choice.names]

    def load(self, choice: ColumnChoice) -> "pd.DataFrame":
        return self.reader(choice).read_pandas()

    def reader(self, choice: ColumnChoice) -> pa.RecordBatchReader:
        forms = {name: _form_given_back(name, choice) for name in choice.names}
        return _reader(self.store(choice, forms), choice.names)


def query_height(names: Sequence[str]) -> int:
    """The rows that a query of these columns is asked for at a time."""
    return min(max(2**19 // max(len(names), 1), 2048), 2**14)


def _form_given_back(name: str, choice: ColumnChoice) -> Form:
    if name in choice.text:
        return "typed"
    return "levels" if name in choice.categorical else "values"


def _reader(store: Store, names: Sequence[str]) -> pa.RecordBatchReader:
    """Its batches all have one schema, without dictionaries."""
    schema = pa.schema((name, value_type(store.type_of(name))) for name in names)
    batches = store.batches(names, slice(0, store.edges[-1]), query_height(names), Workspace())
    cast = (
        pa.record_batch(list(map(without_views, each.columns)), schema=schema) for each in batches
    )
    return pa.RecordBatchReader.from_batches(schema, cast)


def _index_in(store: Store) -> "pd.Index":
    names = list(store.index_names)
    index = _reader(store, names).read_pandas().set_index(names).index
    return index.set_names([None if name.startswith("__index_level_") else name for name in names])
