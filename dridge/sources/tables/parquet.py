"""Parquet files, of which each task reads its own row groups, a page at a time."""

import copy
import dataclasses
from bisect import bisect_left, bisect_right
from collections.abc import Container, Generator, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from dridge.backends import Workspace
from dridge.core.edges import edges_of
from dridge.core.errors import printable, quoted
from dridge.sources.common.files import stamp_of
from dridge.sources.common.object_storage import CONNECTIONS, read_ahead
from dridge.sources.tables.fetching import FetchedFile, most_held
from dridge.sources.tables.listing import is_local, location_of
from dridge.sources.tables.parquet_file import Footer, StoredFile, read_tail
from dridge.sources.tables.partitions import Keys
from dridge.sources.tables.store import Store, data_columns, index_columns, lacks_column

#: How much of a column Arrow reads at a time.
_BUFFER = 2**16
#: The usual limit of a page, and of a column's dictionary. Footers do not state it.
_PAGE = 2**20
#: The most files that one reader opens ahead.
_FILES_AHEAD = 16
#: Remote files are opened ahead up to this many bytes in all, and at least one.
_AHEAD_BYTES = 2**24


class _Run(NamedTuple):
    """Successive row groups of one file."""

    file: StoredFile
    groups: list[int]
    names: list[str]  #: the wanted columns that it has


#: A run with its file's footer, and with the path or the file that Arrow is to read.
_Opened = tuple[_Run, Footer, str | FetchedFile]


class ParquetStore(Store):
    """Its columns are those of the `declared` schema, by default the first file's."""

    def __init__(
        self,
        filesystem: AbstractFileSystem,
        paths: Sequence[str],
        declared: pa.Schema | None = None,
        groups: Sequence[list[int]] | None = None,
    ) -> None:
        """`groups` are the row groups to take of each path, by default all."""
        self.remote = not is_local(filesystem)
        files = list(_described(filesystem, paths))
        if groups is not None:
            files = list(map(StoredFile.only, files, groups))
        self.declared = files[0].schema if declared is None else declared
        self.names = data_columns(self.declared)
        #: Parquet itself marks only those of text.
        self.categorical = frozenset(name for file in files for name in file.categorical)
        self.files = [file for file in files if file.groups]
        self._groups = [(i, group) for i, file in enumerate(self.files) for group in file.groups]
        self.edges = edges_of(height for file in self.files for height in file.heights)
        self._set_keys({})
        distinct = list({id(file.schema): file.schema for file in self.files}.values())
        self.index_names = index_columns(self.declared, distinct)
        self.stored_names = [n for each in distinct or [self.declared] for n in data_columns(each)]
        if len(self.files) == 1:
            self.shared_bytes = self.files[0].footer_bytes

    @classmethod
    def of_dataset(
        cls, dataset: ds.FileSystemDataset, *, whole_files: bool = False
    ) -> "ParquetStore":
        """That of an Arrow dataset, which has its own partitioning and may pick row groups."""
        fragments = list(dataset.get_fragments())
        groups = None
        if not whole_files:  # asking makes the dataset keep every footer
            groups = [[group.id for group in each.row_groups] for each in fragments]
        paths = [each.path for each in fragments]
        store = cls(_as_fsspec(dataset.filesystem), paths, dataset.schema, groups)
        return store.with_keys(
            {each.path: _declared_keys(each, dataset.schema) for each in fragments}
        )

    def with_keys(self, keys: Keys) -> "ParquetStore":
        """A file's own column wins over one of the same name that its directories give."""
        other = copy.copy(self)
        other._set_keys(keys)
        return other

    def _set_keys(self, keys: Keys) -> None:
        self.keys = keys
        firsts: dict[Hashable, StoredFile] = {}
        for file in self.files:
            firsts.setdefault((id(file.schema), frozenset(keys.get(file.path, ()))), file)
        self._of_each_kind = list(firsts.values())  #: the first file with each set of columns

    def type_of(self, name: str) -> pa.DataType:
        if not self.files:
            return self.declared.field(name).type if name in self.declared.names else pa.null()
        paths: dict[pa.DataType, str] = {}  # of the first file that has each type
        for file in self._of_each_kind:
            at = file.schema.get_field_index(name)
            if at >= 0:
                kind = file.schema.field(at).type
            elif name in self.keys.get(file.path, ()):
                kind = self.keys[file.path][name].type
            else:
                raise lacks_column(file.path, name)
            paths.setdefault(kind, file.path)
        # Any integers, floats or widths of dictionary may be mixed: batches are converted singly.
        dictionaries = list(filter(pa.types.is_dictionary, paths))
        if dictionaries:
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
        if not self.files:
            return 0
        largest = max(file.largest for file in self.files)
        # A column holds a page as stored and decompressed, and its dictionary likewise.
        pages = min(2 * largest, 3 * _PAGE * len(names)) + _BUFFER * len(names)
        each_file = max(file.footer_bytes for file in self.files) - self.shared_bytes
        each_file += 2 * max(file.tail for file in self.files)
        if not self.remote:
            return pages + each_file
        each_file += min(max(file.size for file in self.files), most_held(len(names), largest))
        return pages + each_file * min(1 + self._files_ahead(), len(self.files))

    def _files_ahead(self) -> int:
        largest = max(file.size + file.footer_bytes for file in self.files)
        return min(max(_AHEAD_BYTES // largest, 1), _FILES_AHEAD)

    def stamp(self) -> object:
        if self.remote:
            return [(file.path, file.filesystem.ukey(file.path)) for file in self.files]
        return [(file.path, stamp_of(file.path)) for file in self.files]

    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        first = bisect_right(self.edges, rows.start) - 1
        at = self.edges[first]
        runs = self._runs(self._groups[first : bisect_left(self.edges, rows.stop)], names)
        with closing(self._opened(runs, workspace)) as opened:
            for run, footer, source in opened:
                with run.file.blamed(), _reader(source, footer, run, repetitive) as reader:
                    for batch in reader.iter_batches(height, run.groups, run.names, False):
                        start = at
                        at += len(batch)
                        if at > rows.start:
                            batch = batch[max(rows.start - start, 0) : rows.stop - start]
                            yield self._with_keys(batch, run.file, names)
                        if at >= rows.stop:
                            return
                del footer, source, reader  # or they would be held beside the next file's

    def _runs(self, groups: list[tuple[int, int]], names: Sequence[str]) -> list[_Run]:
        runs = []
        for number, own in groupby(groups, key=lambda pair: pair[0]):
            file = self.files[number]
            stored = [name for name in names if file.schema.get_field_index(name) >= 0]
            runs.append(_Run(file, [group for _, group in own], stored))
        return runs

    def _opened(self, runs: list[_Run], workspace: Workspace) -> Generator[_Opened, None, None]:
        notes = workspace.notes
        pool = ThreadPoolExecutor(CONNECTIONS, "dridge-fetch")

        def open_run(run: _Run) -> _Opened:
            # A footer can be long, and the next columns or row groups are often of the same file.
            footer = notes.pop(id(self.files), None)
            with run.file.blamed():
                if footer is None or footer.path != run.file.path:
                    del footer
                    footer = run.file.footer()
                notes[id(self.files)] = footer
                if not self.remote:
                    return run, footer, run.file.path
                return run, footer, run.file.fetched(footer, run.groups, run.names, pool)

        try:
            if self.remote and runs:
                yield from read_ahead(open_run, runs, self._files_ahead())
            else:
                yield from map(open_run, runs)
        finally:
            pool.shutdown(cancel_futures=True)

    def _with_keys(
        self, batch: pa.RecordBatch, file: StoredFile, names: Sequence[str]
    ) -> pa.RecordBatch:
        if batch.schema.names == list(names):
            return batch

        keys = self.keys[file.path]
        stored = set(batch.schema.names)
        columns = [batch[n] if n in stored else pa.repeat(keys[n], len(batch)) for n in names]
        return pa.record_batch(columns, names)


def _described(filesystem: AbstractFileSystem, paths: Sequence[str]) -> Iterator[StoredFile]:
    """One footer is parsed at a time, and none is kept."""
    read = partial(read_tail, filesystem)
    tails = map(read, paths) if is_local(filesystem) else read_ahead(read, paths, _FILES_AHEAD)
    schemas: dict[pa.Schema, pa.Schema] = {}  # so that files which agree share one
    for path, (size, tail) in zip(paths, tails, strict=True):
        try:
            file = StoredFile.described(filesystem, path, size, tail)
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(
                f'"{printable(location_of(filesystem, path))}" cannot be read as Parquet: '
                f"{printable(error).rstrip('.')}. Write it or copy it again."
            ) from None
        shared = schemas.setdefault(file.schema.remove_metadata(), file.schema)
        yield dataclasses.replace(file, schema=shared)


def _reader(
    source: object, footer: Footer, run: _Run, repetitive: Container[str]
) -> pq.ParquetFile:
    return pq.ParquetFile(
        source,
        metadata=footer.metadata,
        read_dictionary=[name for name in run.names if name in repetitive],
        buffer_size=_BUFFER,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _as_fsspec(filesystem: pyarrow.fs.FileSystem) -> AbstractFileSystem:
    if filesystem.type_name == "local":
        return LocalFileSystem()
    if hasattr(getattr(filesystem, "handler", None), "fs"):
        return filesystem.handler.fs
    return ArrowFSWrapper(filesystem, skip_instance_cache=True)


def _declared_keys(fragment: ds.ParquetFileFragment, declared: pa.Schema) -> dict[str, pa.Scalar]:
    """Those of a dataset that has its own partitioning."""
    keys = {}
    for name, value in ds.get_partition_keys(fragment.partition_expression).items():
        if name in declared.names:
            kind = declared.field(name).type
            keys[name] = pa.scalar(value, kind.value_type if pa.types.is_dictionary(kind) else kind)
    return keys
