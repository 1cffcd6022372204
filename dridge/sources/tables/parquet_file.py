"""One Parquet file: what its footer says, and how it is opened, on a disk or under a URL."""

import hashlib
import threading
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from weakref import WeakValueDictionary

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dridge.core.edges import edges_of, overlaps
from dridge.core.errors import naming_denial, printable
from dridge.sources.common.object_storage import fetch
from dridge.sources.tables.fetching import FetchedFile, most_held, requests_for
from dridge.sources.tables.listing import is_local, location_of

#: How much of a column Arrow reads at a time.
BUFFER = 2**16
#: Most footers lie within so much of a file's end.
_USUAL_TAIL = 2**16
#: What Arrow's parsed footer takes for each column of each row group, beside its statistics.
_CHUNK_BYTES = 900

#: Parsed, a footer takes about ten times its bytes, so the threads that read one file share it.
_footers: WeakValueDictionary[bytes, pq.FileMetaData] = WeakValueDictionary()
_parsing = threading.Lock()


class ParquetFile:
    """It is made from the file's `size` and `tail`, and does not keep the footer."""

    def __init__(self, filesystem: AbstractFileSystem, path: str, size: int, tail: bytes) -> None:
        self.filesystem = filesystem
        self.path = path
        self.name = printable(location_of(filesystem, path))  #: as messages give it
        self.size = size
        try:
            reader = pq.ParquetFile(pa.BufferReader(tail))
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(
                f'"{self.name}" cannot be read as Parquet: {printable(error).rstrip(".")}. '
                "Write it or copy it again."
            ) from None
        footer = reader.metadata
        groups = _row_groups(footer)
        self.schema = reader.schema_arrow
        #: The length of the footer, with the 8 bytes after it.
        self.tail = footer.serialized_size + 8
        #: The memory of the footer when it is parsed.
        self.footer_bytes = _CHUNK_BYTES * len(groups) * footer.num_columns + len(tail)
        self.edges = edges_of(group.num_rows for group in groups)
        #: The bytes of its largest row group, decompressed.
        self.largest = max((group.total_byte_size for group in groups), default=0)

    def footer(self) -> pq.FileMetaData:
        """Refuses a file whose rows are no longer those that the table was made with."""
        if is_local(self.filesystem):
            _, tail = read_tail(self.filesystem, self.path, self.tail)
        else:
            tail = self._fetch(self.size - self.tail, self.size, beyond=1)
        key = hashlib.sha1(tail, usedforsecurity=False).digest()
        with _parsing:
            footer = _footers.get(key) or pq.read_metadata(pa.BufferReader(tail))
            _footers[key] = footer
        if edges_of(group.num_rows for group in _row_groups(footer)) != self.edges:
            raise self._changed()
        return footer

    def batches(
        self,
        footer: pq.FileMetaData,
        names: Sequence[str],
        rows: slice,
        height: int,
        repetitive: Container[str],
        pool: Executor,
    ) -> Iterator[pa.RecordBatch]:
        """These rows of the columns that it has of `names`.

        The requests for a remote file start in the `pool` now, and not at the first `next`.
        """
        groups = [group for group, _, _ in overlaps(self.edges, rows)]
        stored = set(names).intersection(self.schema.names)
        source: str | FetchedFile = self.path
        if not is_local(self.filesystem):
            # Only a reader tells which column a nested leaf is of. It need read nothing for that.
            leaves = pq.ParquetFile(pa.BufferReader(b"."), metadata=footer).reader.column_paths
            columns = [j for j, leaf in enumerate(leaves) if leaf[0] in stored]
            requests = requests_for(map(footer.row_group, groups), columns)
            most = most_held(len(columns), self.largest)
            source = FetchedFile(self._fetch, self.size, requests, most, pool)

        def read() -> Iterator[pa.RecordBatch]:
            at = self.edges[groups[0]]
            with (
                self.blamed(),
                pq.ParquetFile(
                    source,
                    metadata=footer,
                    read_dictionary=[name for name in stored if name in repetitive],
                    buffer_size=BUFFER,
                    pre_buffer=False,
                    page_checksum_verification=True,
                ) as reader,
            ):
                for batch in reader.iter_batches(height, groups, names, use_threads=False):
                    if at + len(batch) > rows.start:
                        yield batch[max(rows.start - at, 0) : rows.stop - at]
                    at += len(batch)
                    if at >= rows.stop:
                        return

        return read()

    def _fetch(self, start: int, stop: int, beyond: int = 0) -> bytes:
        """Asking for a byte `beyond` the end shows whether the file has grown."""
        found = fetch(self.filesystem, self.path, start, stop + beyond)
        if len(found) != stop - start:
            raise self._changed()
        return found

    def _changed(self) -> ValueError:
        return ValueError(
            f'"{self.name}" has changed since the table was made. Call dridge.table again.'
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name the file in an error from reading it."""
        try:
            with naming_denial(self.name):
                yield
        except PermissionError:
            raise
        except (OSError, pa.ArrowInvalid) as error:
            raise OSError(
                f'"{self.name}" is damaged or out of reach: {printable(error).rstrip(".")}. '
                "Write it or copy it again."
            ) from None


def _row_groups(footer: pq.FileMetaData) -> list[pq.RowGroupMetaData]:
    return list(map(footer.row_group, range(footer.num_row_groups)))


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
