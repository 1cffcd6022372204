"""Parquet files, of which each task reads its own row groups, a page at a time."""

import copy
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.dataset as ds
from fsspec import AbstractFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from dridge.backends import Workspace
from dridge.core.edges import edges_of, overlaps
from dridge.core.errors import printable, quoted
from dridge.sources.common.files import stamp_of
from dridge.sources.common.object_storage import CONNECTIONS, read_ahead
from dridge.sources.tables.columns import value_type
from dridge.sources.tables.fetching import most_held
from dridge.sources.tables.listing import is_local
from dridge.sources.tables.parquet_file import BUFFER, ParquetFile, read_tail
from dridge.sources.tables.partitions import Keys
from dridge.sources.tables.store import Store, data_columns, index_columns, lacks_column

#: The usual limit of a page, and of a column's dictionary. Footers do not state it.
_PAGE = 2**20
#: The most files that one reader opens ahead.
_FILES_AHEAD = 16
#: Remote files are opened ahead up to this many bytes in all, and at least one.
_AHEAD_BYTES = 2**24


class ParquetStore(Store):
    """A file's own column wins over one of the same name that its directories give."""

    def __init__(self, filesystem: AbstractFileSystem, paths: Sequence[str]) -> None:
        self.remote = not is_local(filesystem)
        self.keys: Keys = {}
        read = partial(read_tail, filesystem)
        tails = read_ahead(read, paths, _FILES_AHEAD) if self.remote else map(read, paths)
        self.files: list[ParquetFile] = []
        self.edges = [0]
        alike: defaultdict[pa.Schema, list[ParquetFile]] = defaultdict(list)
        for path, (size, tail) in zip(paths, tails, strict=True):
            file = ParquetFile(filesystem, path, size, tail)
            self.categorical |= _pandas_categories(file.schema)
            if file.edges[-1]:
                same = alike[file.schema.remove_metadata()]
                same.append(file)
                file.schema = same[0].schema  # one copy, since it may be large
                self.files.append(file)
                self.edges += sorted({self.edges[-1] + edge for edge in file.edges if edge})
        self.files = self.files or [file]  # which has no rows, but has the columns
        self._alike = list(alike.values()) or [self.files]  #: the files of each schema
        self._file_edges = edges_of(file.edges[-1] for file in self.files)
        schemas = [files[0].schema for files in self._alike]
        self.names = data_columns(*schemas)
        self.index_names = index_columns(*schemas)
        if len(self.files) == 1:
            self.shared_bytes = self.files[0].footer_bytes

    def with_keys(self, keys: Keys) -> "ParquetStore":
        other = copy.copy(self)
        other.keys = keys
        return other

    def type_of(self, name: str) -> pa.DataType:
        paths: dict[pa.DataType, str] = {}  # of the first file that has each type
        keys = self.keys.get(name, {})
        for files in self._alike:
            schema = files[0].schema
            if schema.get_field_index(name) >= 0:
                paths.setdefault(schema.field(name).type, files[0].path)
                continue
            for file in files:
                if file.path not in keys:
                    raise lacks_column(file.name, name)
                paths.setdefault(keys[file.path].type, file.path)
        # Any integers, floats or widths of dictionary may be mixed: batches are converted singly.
        dictionaries = list(filter(pa.types.is_dictionary, paths))
        if dictionaries:
            return dictionaries[0]
        try:
            schemas = [pa.schema({name: kind}) for kind in paths]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
        except pa.ArrowException:
            places = " and ".join(f'{kind} in "{path}"' for kind, path in paths.items())
            raise ValueError(
                f"The column {quoted([name])} is {printable(places)}. Give it one type in all."
            ) from None

    def buffer_bytes(self, names: Sequence[str]) -> int:
        largest = max(file.largest for file in self.files)
        # A column holds a page as stored and decompressed, and its dictionary likewise.
        pages = min(2 * largest, 3 * _PAGE * len(names)) + BUFFER * len(names)
        each_file = max(file.footer_bytes + 2 * file.tail for file in self.files)
        each_file -= self.shared_bytes
        if not self.remote:
            return pages + each_file
        each_file += min(max(file.size for file in self.files), most_held(len(names), largest))
        return pages + each_file * min(1 + self._files_ahead(), len(self.files))

    def _files_ahead(self) -> int:
        largest = max(file.size + file.footer_bytes for file in self.files)
        return min(max(_AHEAD_BYTES // largest, 1), _FILES_AHEAD)

    def stamp(self) -> object:
        stamp = self.files[0].filesystem.ukey if self.remote else stamp_of
        return [(file.path, stamp(file.path)) for file in self.files]

    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        notes = workspace.notes
        pool = ThreadPoolExecutor(CONNECTIONS, "dridge-fetch")

        def start(run: tuple[int, slice, slice]) -> Iterator[pa.RecordBatch]:
            number, own, _ = run
            file = self.files[number]
            # A footer can be long, and the next columns or row groups are often of the same file.
            footer = notes.pop(id(self.files), {}).get(number)
            with file.blamed():
                footer = footer or file.footer()
                notes[id(self.files)] = {number: footer}
                batches = file.batches(footer, names, own, height, repetitive, pool)
            return map(partial(self._completed, file.path, names), batches)

        runs = list(overlaps(self._file_edges, rows))
        started = read_ahead(start, runs, self._files_ahead()) if self.remote else map(start, runs)
        try:
            for batches in started:
                yield from batches
        finally:
            pool.shutdown(cancel_futures=True)

    def _completed(self, path: str, names: Sequence[str], batch: pa.RecordBatch) -> pa.RecordBatch:
        """With the columns that the directories of the file at `path` give."""
        if batch.schema.names == list(names):
            return batch
        stored = set(batch.schema.names)
        columns = [
            batch[name] if name in stored else pa.repeat(self.keys[name][path], len(batch))
            for name in names
        ]
        return pa.record_batch(columns, names)


def _pandas_categories(schema: pa.Schema) -> frozenset[str]:
    """The columns that pandas has noted as categories. Parquet itself marks only those of text."""
    if b'"categorical"' not in (schema.metadata or {}).get(b"pandas", b""):
        return frozenset()
    columns = schema.pandas_metadata["columns"]
    return frozenset(each["field_name"] for each in columns if each["pandas_type"] == "categorical")


def store_of_dataset(dataset: ds.FileSystemDataset) -> ParquetStore:
    """The whole files of an Arrow dataset, with its own columns and partitioning."""
    filesystem = dataset.filesystem
    if filesystem.type_name == "local":
        filesystem = LocalFileSystem()
    elif hasattr(getattr(filesystem, "handler", None), "fs"):
        filesystem = filesystem.handler.fs
    else:
        filesystem = ArrowFSWrapper(filesystem, skip_instance_cache=True)
    store = ParquetStore(filesystem, dataset.files)
    store.names = data_columns(dataset.schema)
    keys: defaultdict[str, dict[str, pa.Scalar]] = defaultdict(dict)
    for fragment in dataset.get_fragments():
        for name, value in ds.get_partition_keys(fragment.partition_expression).items():
            if name in store.names:
                kind = value_type(dataset.schema.field(name).type)
                keys[name][fragment.path] = pa.scalar(value, kind)
    return store.with_keys(keys)
