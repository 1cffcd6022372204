"""Parquet files, of which each task reads its own row groups, a page at a time."""

import copy
import dataclasses
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dridge.backends import Workspace
from dridge.errors import printable, quoted
from dridge.sources.tables.partitions import Keys
from dridge.sources.tables.store import Store, data_columns, index_columns, lacks_column

#: How much of a column is fetched at a time from a disk, and over a network.
_BUFFER, _REMOTE_BUFFER = 2**16, 2**22
#: The usual limit of a page, and of a column's dictionary. Footers do not state it.
_PAGE = 2**20
#: A remote row group up to this size is fetched in few requests, side by side.
_MOST_FETCHED = 2**26


@dataclasses.dataclass(frozen=True)
class _File:
    path: str
    n_rows: int
    schema: Any
    groups: list[int]
    heights: list[int]
    largest: int  #: the bytes of its largest row group, decompressed


class ParquetStore(Store):
    def __init__(self, dataset: Any) -> None:
        self.filesystem, self.declared = dataset.filesystem, dataset.schema
        self.remote = self.filesystem.type_name != "local"
        self.names = data_columns(dataset.schema)
        schemas: dict[Any, Any] = {}  # so that files which agree share one
        categorical: set[str] = set()

        def described(fragment: Any) -> _File:
            stored = fragment.physical_schema
            categorical.update(_pandas_categories(stored))
            groups = [each for each in fragment.row_groups if each.num_rows]
            return _File(
                fragment.path,
                fragment.metadata.num_rows,
                schemas.setdefault(stored.remove_metadata(), stored),
                [each.id for each in groups],
                [each.num_rows for each in groups],
                max((each.total_byte_size for each in groups), default=0),
            )

        fragments = list(dataset.get_fragments())
        with ThreadPoolExecutor(16 if self.remote else 1) as pool:
            self.files = [file for file in pool.map(described, fragments) if file.groups]
        self._groups = [(i, group) for i, file in enumerate(self.files) for group in file.groups]
        self.edges = [0, *accumulate(height for file in self.files for height in file.heights)]
        self._set_keys({each.path: _declared_keys(each, dataset.schema) for each in fragments})
        self.categorical = frozenset(categorical)  #: Parquet itself marks only those of text
        distinct = list({id(file.schema): file.schema for file in self.files}.values())
        self.index_names = index_columns(dataset.schema, distinct)
        self.stored_names = [n for each in distinct or [dataset.schema] for n in data_columns(each)]

    def with_keys(self, keys: Keys) -> "ParquetStore":
        """A file's own column wins over one of the same name that its directories give."""
        other = copy.copy(self)
        other._set_keys(keys)
        return other

    def _set_keys(self, keys: Keys) -> None:
        self.keys = keys
        firsts: dict[Any, _File] = {}
        for file in self.files:
            firsts.setdefault((id(file.schema), frozenset(keys.get(file.path, ()))), file)
        self._of_each_kind = list(firsts.values())  #: the first file with each set of columns

    def type_of(self, name: str) -> Any:
        if not self.files:
            return self.declared.field(name).type if name in self.declared.names else pa.null()
        paths: dict[Any, str] = {}  # of the first file that has each type
        for file in self._of_each_kind:
            if (at := file.schema.get_field_index(name)) >= 0:
                kind = file.schema.field(at).type
            elif name in self.keys.get(file.path, ()):
                kind = self.keys[file.path][name].type
            else:
                raise lacks_column(file.path, name)
            paths.setdefault(kind, file.path)
        # Any integers, floats or widths of dictionary may be mixed: batches are converted singly.
        if dictionaries := list(filter(pa.types.is_dictionary, paths)):
            return dictionaries[0]
        try:
            schemas = [pa.schema([(name, kind)]) for kind in paths]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException:
            places = " and ".join(f'{kind} in "{path}"' for kind, path in paths.items())
            raise ValueError(
                f"The column {quoted([name])} is {printable(places)}. Give it one type in all."
            ) from None

    def buffer_bytes(self, names: Sequence[str]) -> int:
        largest = max((file.largest for file in self.files), default=0)
        # A column holds a page as stored and decompressed, and its dictionary likewise.
        pages = min(2 * largest, 3 * _PAGE * len(names)) + _BUFFER * len(names)
        if not self.remote:
            return pages
        return pages + min(largest, max(_MOST_FETCHED, _REMOTE_BUFFER * len(names)))

    def stamp(self) -> object:
        found = self.filesystem.get_file_info([file.path for file in self.files])
        if self.remote and hasattr(self.filesystem, "handler"):  # fsspec's, which give no times
            return [(each.path, self.filesystem.handler.fs.ukey(each.path)) for each in found]
        return [(each.path, each.size, each.mtime_ns) for each in found]

    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[Any]:
        first = bisect_right(self.edges, rows.start) - 1
        groups, at = self._groups[first : bisect_left(self.edges, rows.stop)], self.edges[first]
        # What is fetched ahead is kept until its reader is closed, so each has one row group.
        for _, run in groupby(groups, key=lambda pair: pair if self.remote else pair[0]):
            numbers, ids = zip(*run, strict=True)
            file = self.files[numbers[0]]
            stored = [name for name in names if file.schema.get_field_index(name) >= 0]
            with self._open(file, [n for n in stored if n in repetitive], workspace) as reader:
                for batch in _checked(reader.iter_batches(height, ids, stored, False), file):
                    start, at = at, at + len(batch)
                    if at > rows.start:
                        batch = batch[max(rows.start - start, 0) : rows.stop - start]
                        yield self._with_keys(batch, file, names)
                    if at >= rows.stop:
                        return

    def _open(self, file: _File, dictionaries: list[str], workspace: Workspace) -> Any:
        # A footer can be long, and the next columns or row groups are often of the same file.
        path, footer = workspace.notes.get(id(self.files), (None, None))
        reader = pq.ParquetFile(
            file.path,
            filesystem=self.filesystem,
            metadata=footer if path == file.path else None,
            read_dictionary=dictionaries,
            buffer_size=_REMOTE_BUFFER if self.remote else _BUFFER,
            pre_buffer=self.remote and file.largest <= _MOST_FETCHED,
            page_checksum_verification=True,
        )
        if path != file.path:
            footer = reader.metadata
            known = [group for group in file.groups if group < footer.num_row_groups]
            heights = [footer.row_group(group).num_rows for group in known]
            if heights != file.heights or footer.num_rows != file.n_rows:
                raise ValueError(
                    f'"{printable(file.path)}" has changed since the table was made. Call '
                    "dridge.table again."
                )
            workspace.notes[id(self.files)] = file.path, footer
        return reader

    def _with_keys(self, batch: Any, file: _File, names: Sequence[str]) -> Any:
        if batch.schema.names == list(names):
            return batch

        keys, stored = self.keys[file.path], set(batch.schema.names)
        columns = [batch[n] if n in stored else pa.repeat(keys[n], len(batch)) for n in names]
        return pa.record_batch(columns, names)


def _checked(batches: Iterator[Any], file: _File) -> Iterator[Any]:
    try:
        yield from batches
    except (OSError, pa.ArrowInvalid) as error:
        raise OSError(
            f'"{printable(file.path)}" is damaged or out of reach: {printable(error).rstrip(".")}. '
            "Write it or copy it again."
        ) from None


def _declared_keys(fragment: Any, declared: Any) -> dict[str, Any]:
    """Those of a dataset that has its own partitioning."""
    keys = {}
    for name, value in ds.get_partition_keys(fragment.partition_expression).items():
        if name in declared.names:
            kind = declared.field(name).type
            keys[name] = pa.scalar(value, kind.value_type if pa.types.is_dictionary(kind) else kind)
    return keys


def _pandas_categories(schema: Any) -> list[str]:
    if b'"categorical"' not in (schema.metadata or {}).get(b"pandas", b""):
        return []
    columns = schema.pandas_metadata["columns"]
    return [each["field_name"] for each in columns if each["pandas_type"] == "categorical"]
