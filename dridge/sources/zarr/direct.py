"""A short path from stored bytes to a reused buffer, for zarr's common codec chains.

zarr allocates each chunk afresh, copies it, and sends every read through one event loop, which
halves the speed of a pass. This path handles plain bytes, Zstandard and Blosc, sharded or not.
Anything else, and any chunk that does not look exactly as expected, is left to zarr.
"""

import math
import os
import struct
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import google_crc32c
import numcodecs.blosc
import numcodecs.zstd
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import LocalStore, StorePath

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.edges import overlaps
from dridge.sources.common.absent import Place
from dridge.sources.zarr.opening import has_gone, reads_missing_chunks
from dridge.sources.zarr.store_internals import gather

_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_ABSENT = 2**64 - 1

#: A key in the store, and the offset and length of a range of it. Offset -1 means its end.
_Request = tuple[str, tuple[int, int] | None]
_Check = Callable[[list[Place]], None]


class _UnexpectedError(Exception):
    """The stored bytes are not what this path is sure of."""


@dataclass(frozen=True)
class DirectReader:
    array: zarr.Array
    compressor: str | None  #: "zstd" or "blosc"
    chunk_shape: tuple[int, int]
    chunks_per_shard: tuple[int, int] | None
    #: Is told the places of the chunks that were never written, and may refuse them.
    check_absent: _Check

    @classmethod
    def for_array(cls, array: zarr.Array, check_absent: _Check) -> "DirectReader | None":
        """A reader for `array`, if its layout is one that this path knows."""
        metadata: dict[str, Any] = array.metadata.to_dict()
        if array.dtype.kind not in "biuf" or not array.dtype.isnative or not np.little_endian:
            return None
        per_shard = None
        if metadata["zarr_format"] == 2:
            if metadata["filters"] or metadata["order"] != "C":
                return None
            compressors = [metadata["compressor"]["id"]] if metadata["compressor"] else []
        else:
            codecs = list(metadata["codecs"])
            if metadata["chunk_grid"]["name"] != "regular" or metadata.get("storage_transformers"):
                return None
            if array.shards is not None:
                shard = codecs[0]["configuration"]
                checked = list(shard["index_codecs"]) == [_LITTLE_ENDIAN, {"name": "crc32c"}]
                if not checked or shard["index_location"] != "end":
                    return None
                codecs = list(shard["codecs"])
                counts = [s // c for s, c in zip(array.shards, array.chunks, strict=True)]
                per_shard = (counts[0], math.prod(counts[1:]))
            if codecs[0] not in (_LITTLE_ENDIAN, {"name": "bytes"}):
                return None
            compressors = [codec["name"] for codec in codecs[1:]]
        if compressors not in ([], ["zstd"], ["blosc"]):
            return None
        chunk_shape = (array.chunks[0], math.prod(array.chunks[1:]))
        compressor = compressors[0] if compressors else None
        return cls(array, compressor, chunk_shape, per_shard, check_absent)

    def read(self, rows: slice, columns: slice, workspace: Workspace, key: Hashable) -> Array:
        """The block, in the workspace's buffer `key`. After any error, zarr must read it."""
        height, width = self.chunk_shape
        down = list(overlaps(range(0, rows.stop + height, height), rows))
        across = list(overlaps(range(0, columns.stop + width, width), columns))
        cells = [(i, j) for i, _, _ in down for j, _, _ in across]
        n_rows = rows.stop - rows.start
        n_columns = columns.stop - columns.start

        # Chunks stacked one above another are decoded side by side into the block itself.
        if len(across) == 1 and (len(down) == 1 or (n_columns == width and n_rows >= height)):
            stack = workspace.buffer(key, (len(down), height, width), self.array.dtype)
            # A long chunk of y serves several tasks in a row.
            if workspace.notes.pop((key, "holds"), None) != cells:
                for chunk, stored in zip(stack, self._fetch(cells, workspace, key), strict=True):
                    self._decode(stored, chunk)
            workspace.notes[key, "holds"] = cells
            first = rows.start % height
            left = columns.start % width
            return stack.reshape(-1, width)[first : first + n_rows, left : left + n_columns]

        workspace.notes.pop((key, "holds"), None)
        block = workspace.buffer(key, (n_rows, n_columns), self.array.dtype)
        chunk = workspace.buffer((key, "chunk"), self.chunk_shape, self.array.dtype)
        fetched = zip(product(down, across), self._fetch(cells, workspace, key), strict=True)
        for ((_, own_rows, to_rows), (_, own_columns, to_columns)), stored in fetched:
            self._decode(stored, chunk)
            block[to_rows, to_columns] = chunk[own_rows, own_columns]
        return block

    def _fetch(
        self, cells: list[tuple[int, int]], workspace: Workspace, key: Hashable
    ) -> Iterator[memoryview | None]:
        """The stored bytes of each chunk, or None for one that was never written."""
        absent = []
        for cell, stored in zip(cells, self._lookup(cells, workspace, key), strict=True):
            if stored is None:
                absent.append((*cell, 0)[: self.array.ndim])
            yield stored
        if absent:
            if not reads_missing_chunks(self.array) or has_gone(self.array):
                raise _UnexpectedError
            self.check_absent(absent)

    def _lookup(
        self, cells: list[tuple[int, int]], workspace: Workspace, key: Hashable
    ) -> Iterator[memoryview | None]:
        if self.chunks_per_shard is None:
            return self._get([(self._key(cell), None) for cell in cells], workspace, key)
        requests: list[_Request | None] = []
        down, across = self.chunks_per_shard
        for i, j in cells:
            shard = self._key((i // down, j // across))
            index = self._shard_index(shard, down * across, workspace, key)
            offset, length = index[i % down * across + j % across].tolist()
            requests.append(None if offset == length == _ABSENT else (shard, (offset, length)))
        found = self._get([request for request in requests if request], workspace, key)
        return (next(found) if request else None for request in requests)

    def _key(self, cell: tuple[int, int]) -> str:
        chunk = self.array.metadata.encode_chunk_key((*cell, 0)[: self.array.ndim])
        return f"{self.array.path}/{chunk}" if self.array.path else chunk

    def _shard_index(self, shard: str, count: int, workspace: Workspace, key: Hashable) -> Array:
        """The offset and length of each of a shard's chunks. The latest shard's is remembered."""
        remembered, index = workspace.notes.get((key, "index"), (None, None))
        if remembered != shard:
            stored = next(self._get([(shard, (-1, 16 * count + 4))], workspace, key))
            if stored is None:
                index = np.full((count, 2), _ABSENT, np.uint64)
            else:
                table = bytes(stored[:-4])
                checksum = bytes(stored[-4:])
                if google_crc32c.value(table).to_bytes(4, "little") != checksum:
                    raise _UnexpectedError
                index = np.frombuffer(table, "<u8").reshape(count, 2)
            workspace.notes[key, "index"] = shard, index
        return index

    def _get(
        self, requests: list[_Request], workspace: Workspace, key: Hashable
    ) -> Iterator[memoryview | None]:
        store = self.array.store
        if type(store) is LocalStore:
            root = str(store.root)
            return (_read_file(f"{root}/{name}", span, workspace, key) for name, span in requests)
        return iter(gather(partial(_read_object, store), requests))

    def _decode(self, stored: memoryview | None, chunk: Array) -> None:
        # numcodecs accepts a short result and would leave the previous chunk's values after it.
        if stored is None:
            chunk[...] = self.array.fill_value or 0
        elif self.compressor == "zstd" and _zstd_size(stored) == chunk.nbytes:
            numcodecs.zstd.decompress(stored, chunk)
        elif self.compressor == "blosc" and _blosc_size(stored) == chunk.nbytes:
            numcodecs.blosc.decompress(stored, chunk)
        elif self.compressor is None and len(stored) == chunk.nbytes:
            chunk[...] = np.frombuffer(stored, chunk.dtype).reshape(chunk.shape)
        else:
            raise _UnexpectedError


def _read_file(
    path: str, span: tuple[int, int] | None, workspace: Workspace, key: Hashable
) -> memoryview | None:
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            offset, length = span or (0, size)
            offset = size - length if offset == -1 else offset
            if offset < 0 or offset + length > size:
                raise _UnexpectedError
            # Rounded up, so that chunks of slightly different sizes share one buffer.
            stored = workspace.buffer((key, "stored"), (length | 0xFFFF,), np.uint8)[:length]
            if offset:
                file.seek(offset)
            if file.readinto(stored) != length:
                raise _UnexpectedError
            return stored.data
    except FileNotFoundError:
        return None


async def _read_object(store: Store, request: _Request) -> memoryview | None:
    name, span = request
    wanted: ByteRequest | None = None
    if span is not None:
        offset, length = span
        wanted = SuffixByteRequest(length) if offset == -1 else RangeByteRequest(offset, sum(span))
    found = await StorePath(store, name).get(byte_range=wanted)
    if found is not None and span is not None and len(found) != span[1]:
        raise _UnexpectedError
    return None if found is None else found.as_numpy_array().view(np.uint8).data


def _zstd_size(frame: memoryview) -> int | None:
    """The decoded size that a Zstandard frame's header declares (RFC 8878, 3.1.1.1)."""
    header = bytes(frame[:18])
    if len(header) < 6 or header[:4] != b"\x28\xb5\x2f\xfd":
        return None
    single_segment = header[4] >> 5 & 1
    width = (single_segment, 2, 4, 8)[header[4] >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[header[4] & 3]
    return int.from_bytes(header[start : start + width], "little") + (256 if width == 2 else 0)


def _blosc_size(frame: memoryview) -> int | None:
    """The decoded size that a Blosc header declares, if the frame is as long as it says."""
    if len(frame) < 16:
        return None
    decoded, _, encoded = struct.unpack_from("<III", frame, 4)
    return decoded if encoded == len(frame) else None
