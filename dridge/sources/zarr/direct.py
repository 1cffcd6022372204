"""A short path from stored bytes to a reused buffer, for zarr's common codec chains.

zarr allocates each chunk afresh, copies it, and sends every read through one event loop, which
halves the speed of a pass. This path handles plain bytes, Zstandard and Blosc, sharded or not.
Anything else, and any chunk that does not look exactly as expected, is left to zarr.
"""

import math
import struct
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from operator import floordiv

import google_crc32c
import numcodecs.blosc
import numcodecs.zstd
import numpy as np
from zarr.abc.buffer import Buffer
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer.cpu import buffer_prototype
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

#: The place of a chunk or a shard, and the part of its stored bytes that is wanted.
_Request = tuple[Place, ByteRequest | None]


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


@dataclass(frozen=True)
class DirectReader:
    checked: CheckedArray
    decode: Callable[[Array, Array], None]  #: writes the values of stored bytes to a chunk

    def read(self, box: Box, workspace: Workspace, key: Hashable) -> Array:
        """The values, in the workspace's buffer `key`. After any error, zarr must read them."""
        chunk_shape = self.checked.chunk_shape
        dtype = self.checked.array.dtype
        shape = shape_of(box)
        pieces = product(*map(overlaps, self.checked.edges, box))
        places, in_chunk, in_block = zip(*(zip(*each, strict=True) for each in pieces), strict=True)
        held = workspace.notes.pop((key, "holds"), None)

        # Chunks that lie one above another are decoded straight into the block.
        is_stack = places[0][1:] == places[-1][1:] and shape[1:] == chunk_shape[1:]
        if len(places) == 1 or (is_stack and shape[0] >= chunk_shape[0]):
            stack = workspace.buffer(key, (len(places), *chunk_shape), dtype)
            if held != places:  # a long chunk of y serves several tasks in a row
                for chunk, stored in zip(stack, self._fetch(places), strict=True):
                    self._write(stored, chunk)
            workspace.notes[key, "holds"] = places
            top, *across = in_chunk[0]
            return stack.reshape(-1, *chunk_shape[1:])[top.start : top.start + shape[0], *across]

        block = workspace.buffer(key, shape, dtype)
        chunk = workspace.buffer((key, "chunk"), chunk_shape, dtype)
        for own, part, stored in zip(in_chunk, in_block, self._fetch(places), strict=True):
            self._write(stored, chunk)
            block[part] = chunk[own]
        return block

    def _write(self, stored: Buffer | None, chunk: Array) -> None:
        if stored is None:
            chunk[...] = self.checked.fill
        else:
            self.decode(stored.as_numpy_array(), chunk)

    def _fetch(self, places: tuple[Place, ...]) -> Iterator[Buffer | None]:
        """The stored bytes of each chunk, or None for one that was never written."""
        array = self.checked.array
        requests = self._requests(places)
        answers = self._get(list(requests.values()))
        absent = []
        for place in places:
            stored = next(answers) if place in requests else None
            if stored is None:
                absent.append(place)
            yield stored
        if absent and (not reads_missing_chunks(array) or has_gone(array)):
            raise _UnexpectedError
        self.checked.check(absent)

    def _requests(self, places: tuple[Place, ...]) -> dict[Place, _Request]:
        """For each of these chunks, except those that its shard does not have."""
        if not self.checked.sharding:
            return {place: (place, None) for place in places}
        counts = tuple(map(floordiv, self.checked.array.shards, self.checked.chunk_shape))
        index_of = cache(self._shard_index)
        requests: dict[Place, _Request] = {}
        for place in places:
            shard, inside = zip(*map(divmod, place, counts), strict=True)
            offset, length = index_of(shard, counts)[inside].tolist()
            if not offset == length == _ABSENT:
                requests[place] = shard, RangeByteRequest(offset, offset + length)
        return requests

    def _shard_index(self, shard: Place, counts: tuple[int, ...]) -> Array:
        """The offset and length of each of a shard's chunks."""
        (stored,) = self._get([(shard, SuffixByteRequest(16 * math.prod(counts) + 4))])
        if stored is None:
            return np.full((*counts, 2), _ABSENT, np.uint64)
        table = stored[:-4].to_bytes()
        if google_crc32c.value(table).to_bytes(4, "little") != stored[-4:].to_bytes():
            raise _UnexpectedError
        return np.frombuffer(table, "<u8").reshape(*counts, 2)

    def _get(self, requests: list[_Request]) -> Iterator[Buffer | None]:
        """Local files are read one at a time, as they are wanted. Others are fetched together."""
        array = self.checked.array
        store = array.store
        prefix = f"{array.path}/".lstrip("/")
        keyed = [(prefix + array.metadata.encode_chunk_key(at), part) for at, part in requests]
        if type(store) is LocalStore:
            get = partial(store.get_sync, prototype=buffer_prototype)
            return (get(key, byte_range=part) for key, part in keyed)
        return iter(gather(StorePath(store, key).get(byte_range=part) for key, part in keyed))
