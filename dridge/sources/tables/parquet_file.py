"""One Parquet file: what its footer says, and how it is opened, on a disk or under a URL."""

import dataclasses
import hashlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from weakref import WeakValueDictionary

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dridge.core.errors import naming_denial, printable
from dridge.sources.common.object_storage import fetch
from dridge.sources.tables.fetching import FetchedFile, most_held, requests_for
from dridge.sources.tables.listing import is_local, location_of

#: Most footers lie within so much of a file's end.
_USUAL_TAIL = 2**16
#: What Arrow's parsed footer takes for each column of each row group, beside its statistics.
_CHUNK_BYTES = 900


@dataclasses.dataclass
class Footer:
    """Parsed, it takes about ten times its bytes, so the threads that read one file share it."""

    path: str
    metadata: pq.FileMetaData


_footers: WeakValueDictionary[tuple[str, bytes], Footer] = WeakValueDictionary()
_parsing = threading.Lock()


@dataclasses.dataclass(frozen=True)
class StoredFile:
    filesystem: AbstractFileSystem
    path: str
    size: int
    tail: int  #: the length of the footer, with the 8 bytes after it
    schema: pa.Schema
    categorical: list[str]  #: the columns that pandas has noted as categories
    n_rows: int
    groups: list[int]  #: those that have rows, and are used
    heights: list[int]
    largest: int  #: the bytes of its largest row group, decompressed
    footer_bytes: int  #: when it is parsed

    @classmethod
    def described(
        cls, filesystem: AbstractFileSystem, path: str, size: int, tail: bytes
    ) -> "StoredFile":
        reader = pq.ParquetFile(pa.BufferReader(tail))
        footer = reader.metadata
        schema = reader.schema_arrow
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        return cls(
            filesystem,
            path,
            size,
            footer.serialized_size + 8,
            schema,
            _pandas_categories(schema),
            n_rows=footer.num_rows,
            groups=[number for number, group in enumerate(groups) if group.num_rows],
            heights=[group.num_rows for group in groups if group.num_rows],
            largest=max((group.total_byte_size for group in groups), default=0),
            footer_bytes=_CHUNK_BYTES * len(groups) * footer.num_columns + len(tail),
        )

    def only(self, groups: list[int]) -> "StoredFile":
        heights = dict(zip(self.groups, self.heights, strict=True))
        kept = [group for group in groups if group in heights]
        return dataclasses.replace(self, groups=kept, heights=[heights[group] for group in kept])

    def footer(self) -> Footer:
        """Refuses a file whose rows are no longer those that the table was made with."""
        if is_local(self.filesystem):
            _, tail = read_tail(self.filesystem, self.path, self.tail)
        else:
            tail = fetch(self.filesystem, self.path, self.size - self.tail, self.size + 1)
            if len(tail) != self.tail:
                raise self._changed()
        key = self.path, hashlib.sha1(tail, usedforsecurity=False).digest()
        with _parsing:
            footer = _footers.get(key)
            if footer is None:
                footer = _footers[key] = Footer(self.path, pq.read_metadata(pa.BufferReader(tail)))
        metadata = footer.metadata
        known = [group for group in self.groups if group < metadata.num_row_groups]
        heights = [metadata.row_group(group).num_rows for group in known]
        if heights != self.heights or metadata.num_rows != self.n_rows:
            raise self._changed()
        return footer

    def _changed(self) -> ValueError:
        return ValueError(
            f'"{printable(location_of(self.filesystem, self.path))}" has changed since the table '
            "was made. Call dridge.table again."
        )

    def fetched(
        self, footer: Footer, groups: Sequence[int], names: Sequence[str], pool: Executor
    ) -> FetchedFile:
        """The remote file, with the first requests for these groups and columns under way."""
        # Only a reader tells which column a nested leaf is of. Given the footer, it reads nothing.
        paths = pq.ParquetFile(pa.BufferReader(b"."), metadata=footer.metadata).reader.column_paths
        wanted = set(names)
        columns = [j for j, path in enumerate(paths) if path[0] in wanted]
        requests = requests_for(footer.metadata, groups, columns)
        most = most_held(len(columns), self.largest)
        return FetchedFile(self._fetch_exactly, self.size, requests, most, pool)

    def _fetch_exactly(self, start: int, stop: int) -> bytes:
        found = fetch(self.filesystem, self.path, start, stop)
        if len(found) != stop - start:
            raise self._changed()
        return found

    @contextmanager
    def blamed(self) -> Iterator[None]:
        location = location_of(self.filesystem, self.path)
        with naming_denial(location):
            try:
                yield
            except PermissionError:
                raise
            except (OSError, pa.ArrowInvalid) as error:
                raise OSError(
                    f'"{printable(location)}" is damaged or out of reach: '
                    f"{printable(error).rstrip('.')}. Write it or copy it again."
                ) from None


def read_tail(
    filesystem: AbstractFileSystem, path: str, length: int = _USUAL_TAIL
) -> tuple[int, bytes]:
    """The size of a file, and an end of it that holds its footer. `length` is a guess at that."""
    with naming_denial(location_of(filesystem, path)):
        size = filesystem.size(path)
        tail = fetch(filesystem, path, max(size - length, 0), size) if size else b""
        needed = int.from_bytes(tail[-8:-4], "little") + 8
        if len(tail) < needed <= size and tail.endswith(b"PAR1"):
            tail = fetch(filesystem, path, size - needed, size - len(tail)) + tail
    return size, tail


def _pandas_categories(schema: pa.Schema) -> list[str]:
    if b'"categorical"' not in (schema.metadata or {}).get(b"pandas", b""):
        return []
    columns = schema.pandas_metadata["columns"]
    return [each["field_name"] for each in columns if each["pandas_type"] == "categorical"]
