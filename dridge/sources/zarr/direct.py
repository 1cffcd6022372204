"""A short path from stored bytes to a reused buffer, for zarr's common codec chains.

zarr allocates each chunk afresh, copies it, and sends every read through one event loop, which
halves the speed of a pass. This path handles plain bytes, Zstandard and Blosc, sharded or not.
Anything else, and any chunk that does not look exactly as expected, is left to zarr.
"""

import math
import os
import struct
from collections.abc import Callable, Hashable, Iterator
from itertools import product
from operator import floordiv, mod

import google_crc32c
import numcodecs.blosc
import numcodecs.zstd
import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.codecs import BloscCodec, ZstdCodec
from zarr.storage import LocalStore, StorePath

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.edges import overlaps
from dridge.sources.common.absent import Place
from dridge.sources.common.sliced import Box, shape_of
from dridge.sources.zarr.checked import CheckedArray
from dridge.sources.zarr.opening import has_gone, reads_missing_chunks
from dridge.sources.zarr.store_internals import gather

_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
#: A shard's index has this offset and length for a chunk that was never written.
_ABSENT = 2**64 - 1

#: Some stored bytes, or None for all of them.
_Part = RangeByteRequest | SuffixByteRequest | None
#: The key of a chunk or a shard, and the part of it that is wanted.
_Request = tuple[str, _Part]


class _UnexpectedError(Exception):
    """The stored bytes are not what this path is sure of."""


# numcodecs accepts a short result, and would leave the previous chunk's values after it. So each
# decoder first compares the size that the header declares.


def _decode_zstd(stored: Array, chunk: Array) -> None:
    header = stored[:18].tobytes()  # RFC 8878, 3.1.1.1
    single_segment = header[4] >> 5 & 1
    width = (single_segment, 2, 4, 8)[header[4] >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[header[4] & 3]
    size = int.from_bytes(header[start : start + width], "little") + (256 if width == 2 else 0)
    if size != chunk.nbytes or not header.startswith(b"\x28\xb5\x2f\xfd"):
        raise _UnexpectedError
    numcodecs.zstd.decompress(stored, chunk)


def _decode_blosc(stored: Array, chunk: Array) -> None:
    decoded, _, encoded = struct.unpack_from("<III", stored, 4)
    if decoded != chunk.nbytes or encoded != len(stored):
        raise _UnexpectedError
    numcodecs.blosc.decompress(stored, chunk)


def _decode_plain(stored: Array, chunk: Array) -> None:
    chunk[...] = stored.view(chunk.dtype).reshape(chunk.shape)


#: By the classes of an array's compressors, in format 3 and in format 2.
_DECODERS: dict[tuple[type, ...], Callable[[Array, Array], None]] = {
    (): _decode_plain,
    (ZstdCodec,): _decode_zstd,
    (BloscCodec,): _decode_blosc,
    (numcodecs.Zstd,): _decode_zstd,
    (numcodecs.Blosc,): _decode_blosc,
}


def direct_reader(checked: CheckedArray) -> "DirectReader | None":
    """None unless the array's layout is one that this path knows."""
    array = checked.array
    metadata = array.metadata.to_dict()
    sharding = checked.sharding
    if metadata["zarr_format"] == 2:
        is_known = metadata["order"] == "C"
    else:
        is_known = (
            metadata["chunk_grid"]["name"] == "regular"
            and not metadata.get("storage_transformers")
            and array.serializer.to_dict() in (_LITTLE_ENDIAN, {"name": "bytes"})
        )
    if sharding:
        is_known &= sharding["index_location"] == "end"
        is_known &= list(sharding["index_codecs"]) == [_LITTLE_ENDIAN, {"name": "crc32c"}]
    is_native = array.dtype.kind in "biuf" and array.dtype.isnative and np.little_endian
    decode = _DECODERS.get(tuple(map(type, array.compressors)))
    if is_known and is_native and decode and not array.filters:
        return DirectReader(checked, decode)
    return None


class DirectReader:
    def __init__(self, checked: CheckedArray, decode: Callable[[Array, Array], None]) -> None:
        """`decode` writes the values of stored bytes to a chunk."""
        array = checked.array
        self.checked = checked
        self.decode = decode
        # zarr works these out anew each time that it is asked, which is slow beside a small chunk.
        self.dtype = array.dtype
        self.prefix = f"{array.path}/".lstrip("/")
        self.chunks_per_shard = tuple(map(floordiv, array.shards or (), checked.chunk_shape))

    def read(self, box: Box, workspace: Workspace, key: Hashable) -> Array:
        """The values, in the workspace's buffer `key`. After any error, zarr must read them."""
        chunk_shape = self.checked.chunk_shape
        shape = shape_of(box)
        # Along each dimension: the chunks that the box meets, their parts, and where those go.
        along = (zip(*pieces, strict=True) for pieces in map(overlaps, self.checked.edges, box))
        numbers, in_chunk, in_block = zip(*along, strict=True)
        places = list(product(*numbers))
        fetched = self._fetch(places, workspace, key)
        held = workspace.notes.pop((key, "holds"), None)

        # Chunks that lie one above another are decoded straight into the block.
        is_stack = len(places) == len(numbers[0]) and shape[1:] == chunk_shape[1:]
        if len(places) == 1 or (is_stack and shape[0] >= chunk_shape[0]):
            stack = workspace.buffer(key, (len(places), *chunk_shape), self.dtype)
            if held != places:  # a long chunk of y serves several tasks in a row
                for chunk, stored in zip(stack, fetched, strict=True):
                    self._write(stored, chunk)
            workspace.notes[key, "holds"] = places
            top, *across = (parts[0] for parts in in_chunk)
            return stack.reshape(-1, *chunk_shape[1:])[top.start : top.start + shape[0], *across]

        block = workspace.buffer(key, shape, self.dtype)
        chunk = workspace.buffer((key, "chunk"), chunk_shape, self.dtype)
        for own, part, stored in zip(product(*in_chunk), product(*in_block), fetched, strict=True):
            self._write(stored, chunk)
            block[part] = chunk[own]
        return block

    def _write(self, stored: Array | None, chunk: Array) -> None:
        if stored is None:
            chunk[...] = self.checked.fill
        else:
            self.decode(stored, chunk)

    def _fetch(
        self, places: list[Place], workspace: Workspace, key: Hashable
    ) -> Iterator[Array | None]:
        """The stored bytes of each chunk, or None for one that was never written."""
        array = self.checked.array
        requests = self._requests(places, workspace, key)
        answers = self._get(list(requests.values()), workspace)
        absent = []
        for place in places:
            stored = next(answers) if place in requests else None
            if stored is None:
                absent.append(place)
            yield stored
        if absent:
            if not reads_missing_chunks(array) or has_gone(array):
                raise _UnexpectedError
            self.checked.check(absent)

    def _requests(
        self, places: list[Place], workspace: Workspace, key: Hashable
    ) -> dict[Place, _Request]:
        """For each of these chunks, except those that its shard does not have."""
        if not self.chunks_per_shard:
            return {place: (self._key(place), None) for place in places}
        # The indexes of the block before are remembered, since it is often in the same shards.
        earlier = workspace.notes.get((key, "indexes"), {})
        indexes = workspace.notes[key, "indexes"] = {}
        requests: dict[Place, _Request] = {}
        for place in places:
            shard = tuple(map(floordiv, place, self.chunks_per_shard))
            if shard not in indexes:
                indexes[shard] = earlier.get(shard) or self._open_shard(shard, workspace)
            name, index = indexes[shard]
            offset, length = index[tuple(map(mod, place, self.chunks_per_shard))].tolist()
            if not offset == length == _ABSENT:
                requests[place] = name, RangeByteRequest(offset, offset + length)
        return requests

    def _key(self, place: Place) -> str:
        return self.prefix + self.checked.array.metadata.encode_chunk_key(place)

    def _open_shard(self, shard: Place, workspace: Workspace) -> tuple[str, Array]:
        """Its key, and its index: the offset and length of each of its chunks."""
        name = self._key(shard)
        counts = self.chunks_per_shard
        (stored,) = self._get([(name, SuffixByteRequest(16 * math.prod(counts) + 4))], workspace)
        if stored is None:
            return name, np.full((*counts, 2), _ABSENT, np.uint64)
        table = stored[:-4].tobytes()
        if google_crc32c.value(table).to_bytes(4, "little") != stored[-4:].tobytes():
            raise _UnexpectedError
        return name, np.frombuffer(table, "<u8").reshape(*counts, 2)

    def _get(self, requests: list[_Request], workspace: Workspace) -> Iterator[Array | None]:
        """Local files are read one at a time, as they are wanted. Others are fetched together."""
        store = self.checked.array.store
        if type(store) is LocalStore:
            root = str(store.root)
            return (_read_file(f"{root}/{name}", part, workspace) for name, part in requests)
        answers = gather(StorePath(store, name).get(byte_range=part) for name, part in requests)
        return (None if each is None else each.as_numpy_array() for each in answers)


def _read_file(path: str, part: _Part, workspace: Workspace) -> Array | None:
    """The bytes, which are valid until the next call, or None if there is no such file.

    `LocalStore` builds a path and a buffer for each, which is slow beside a small chunk.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if part is None:
                length = size
            elif isinstance(part, SuffixByteRequest):
                length = size - file.seek(-part.suffix, os.SEEK_END)
            else:
                length = min(part.end, size) - file.seek(part.start)
            # Rounded up, so that chunks of slightly different sizes share one buffer.
            stored = workspace.buffer(_read_file, (length | 0xFFFF,), np.uint8)[:length]
            return stored[: file.readinto(stored)]
    except FileNotFoundError:
        return None
