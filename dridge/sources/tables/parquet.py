"""Parquet files, of which each task reads its own row groups, a page at a time."""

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
from dridge.sources.tables.store import Store, data_columns, index_columns

#: How much of a column is fetched at a time from a disk, and over a network.
_BUFFER, _REMOTE_BUFFER = 2**16, 2**22
#: The usual limit of a page, and of a column's dictionary. Footers do not state it.
_PAGE = 2**20
#: A remote row group up to this size is fetched in few requests, side by side.
_MOST_FETCHED = 2**26


@dataclasses.dataclass(frozen=True)
class _File:
    path: str
    keys: dict[str, Any]  #: the columns that its directories name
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

        def described(fragment: Any) -> _File:
            groups, schema = fragment.row_groups, fragment.physical_schema.remove_metadata()
            groups = [each for each in groups if each.num_rows]
            return _File(
                fragment.path,
                ds.get_partition_keys(fragment.partition_expression),
                schemas.setdefault(schema, schema),
                [each.id for each in groups],
                [each.num_rows for each in groups],
                max((each.total_byte_size for each in groups), default=0),
            )

        with ThreadPoolExecutor(16 if self.remote else 1) as pool:
            self.files = [f for f in pool.map(described, dataset.get_fragments()) if f.groups]
        self._groups = [(i, group) for i, file in enumerate(self.files) for group in file.groups]
        self.edges = [0, *accumulate(height for file in self.files for height in file.heights)]
        self._keys = {name for file in self.files for name in file.keys}
        self._by_schema = list({id(file.schema): file for file in self.files}.values())
        self.index_names = index_columns(dataset.schema, [file.schema for file in self._by_schema])

    def type_of(self, name: str) -> Any:
        if name in self._keys or not self.files:
            return self.declared.field(name).type
        fields = []
        for file in self._by_schema:
            if name not in file.schema.names:
                raise ValueError(
                    f'"{printable(file.path)}" has no column {quoted([name])}, which other files '
                    "of the table have. Leave out the column, or the file."
                )
            fields.append(file.schema.field(name))
        # Any integers, floats or widths of dictionary may be mixed: batches are converted singly.
        if dictionaries := [each for each in fields if pa.types.is_dictionary(each.type)]:
            return dictionaries[0].type
        try:
            schemas = [pa.schema([each]) for each in fields]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException:
            found = {
                str(f.type): file.path for f, file in zip(fields, self._by_schema, strict=True)
            }
            places = " and ".join(f'{kind} in "{path}"' for kind, path in found.items())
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
            stored = [name for name in names if name not in self._keys]
            with self._open(file, [n for n in stored if n in repetitive], workspace) as reader:
                for batch in reader.iter_batches(height, ids, stored, use_threads=False):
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
        )
        if path != file.path:
            footer = reader.metadata
            known = [group for group in file.groups if group < footer.num_row_groups]
            if [footer.row_group(group).num_rows for group in known] != file.heights:
                raise ValueError(
                    f'"{printable(file.path)}" has changed since the table was made. Call '
                    "dridge.table again."
                )
            workspace.notes[id(self.files)] = file.path, footer
        return reader

    def _with_keys(self, batch: Any, file: _File, names: Sequence[str]) -> Any:
        if batch.schema.names == list(names):
            return batch

        def key(name: str) -> Any:
            kind = self.type_of(name)
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            return pa.repeat(pa.scalar(file.keys.get(name), kind), len(batch))

        return pa.record_batch([key(n) if n in self._keys else batch[n] for n in names], names)
