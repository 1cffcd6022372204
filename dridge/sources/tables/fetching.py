"""A remote Parquet file whose wanted columns are fetched once, ahead of their reader."""

import io
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dridge.core.arrays import spans

if TYPE_CHECKING:
    import pyarrow.parquet as pq

#: A longer chunk of a column is cut into slices. Shorter ones are joined up to twice this length.
_SLICE = 2**21
#: So much of a file is asked for ahead of its use, besides two slices of each column.
_AHEAD = 2**24
#: A request may be this many times as long as what is wanted of it, if that spares another.
_SLACK = 1.1


@dataclass
class ByteRange:
    """What one request asks for."""

    start: int
    stop: int
    unread: int  #: the bytes that are still wanted of it
    answer: Future[bytes] | None = None


def most_held(n_columns: int, group_bytes: int) -> int:
    """The bytes of one file that are fetched and not yet read, given its largest row group."""
    return _AHEAD + min(group_bytes, 2 * _SLICE * n_columns)


def requests_for(
    groups: Iterable["pq.RowGroupMetaData"], columns: Sequence[int]
) -> list[ByteRange]:
    """In the order in which a reader that takes a few rows of every column needs them."""
    requests: list[ByteRange] = []
    for group in groups:
        for _, start, stop in _slices(group, columns):
            if not requests or not _can_join(requests[-1], start, stop):
                requests.append(ByteRange(start, stop, unread=0))
            requests[-1].stop = stop
            requests[-1].unread += stop - start
    return requests


def _slices(group: "pq.RowGroupMetaData", columns: Sequence[int]) -> list[tuple[float, int, int]]:
    """For each slice: the share of the group's rows that come before it, its start and its stop."""
    found = []
    for chunk in map(group.column, columns):
        first = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
        length = chunk.total_compressed_size
        for span in spans(length, _SLICE):
            found.append((span.start / length, first + span.start, first + span.stop))
    return sorted(found)


def _can_join(request: ByteRange, start: int, stop: int) -> bool:
    wanted = request.unread + stop - start
    return request.stop <= start and stop - request.start <= min(2 * _SLICE, _SLACK * wanted)


class FetchedFile(io.RawIOBase):
    """It keeps `most` bytes of the `requests` under way, and drops each once it has been read."""

    def __init__(
        self,
        fetch: Callable[[int, int], bytes],
        size: int,
        requests: list[ByteRange],
        most: int,
        pool: Executor,
    ) -> None:
        self._fetch = fetch
        self._size = size
        self._pool = pool
        self._waiting = deque(requests)
        self._in_file_order = sorted(requests, key=lambda request: request.start)
        self._spare_bytes = most
        self._position = 0
        self._fetch_ahead()

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, count: int = -1) -> bytes:
        stop = self._size if count < 0 else min(self._position + count, self._size)
        pieces = []
        while self._position < stop:
            pieces.append(self._next_piece(stop))
            self._position += len(pieces[-1])
        return b"".join(pieces)

    def _next_piece(self, stop: int) -> bytes | memoryview:
        start = self._position
        at = bisect_right(self._in_file_order, start, key=lambda request: request.start)
        request = self._in_file_order[at - 1]
        if not (request.start <= start < request.stop and request.unread > 0):
            return self._fetch(start, stop)  # Arrow reads past the chunks of some old writers
        answer = memoryview(self._ask(request).result())
        piece = answer[start - request.start : stop - request.start]
        request.unread -= len(piece)
        if request.unread <= 0:
            request.answer = None
            self._spare_bytes += request.stop - request.start
            self._fetch_ahead()
        return piece

    def _fetch_ahead(self) -> None:
        while self._waiting and self._spare_bytes > 0:
            request = self._waiting.popleft()
            if request.unread > 0:
                self._ask(request)

    def _ask(self, request: ByteRange) -> Future[bytes]:
        if request.answer is None:
            request.answer = self._pool.submit(self._fetch, request.start, request.stop)
            self._spare_bytes -= request.stop - request.start
        return request.answer
