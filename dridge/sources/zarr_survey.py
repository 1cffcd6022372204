"""What a zarr store holds of an array, found without reading any chunk."""

import math
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.storage import FsspecStore, LocalStore, StorePath

from dridge.sources.zarr_grid import Grid
from dridge.sources.zarr_internals import describe_objects, gather, sync
from dridge.sources.zarr_opening import is_remote, metadata_key

#: What the listings of object stores call the things that change when an object is rewritten.
_STAMPS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "last_modified")
#: A remote listing comes a page at a time, and fsspec holds about 1 kB for each of its objects.
_MOST_LISTED = 100_000
_ALL, _NONE = -1, 0

Place = tuple[int, ...]


class Survey:
    """Tells which rows of chunks were written, in each stored chunk or shard."""

    def __init__(self, array: zarr.Array, grid: Grid) -> None:
        self.array, self.grid, self.store = array, grid, array.store
        #: How many chunks or shards the array has along each dimension.
        self.counts = tuple(map(bisect_left, grid.stored, array.shape))
        self._prefix = f"{array.path}/" if array.path else ""
        self._root = f"{self.store.root}/" if isinstance(self.store, LocalStore) else None
        self._listed = None if self._root else self._list()
        #: Whether each object that is asked about takes a request.
        self.is_slow = self._listed is None and is_remote(self.store)

    def written(self, places: list[Place]) -> list[int]:
        """For each place, a number whose bit i is set if its i-th row of chunks has any."""
        encode = self.array.metadata.encode_chunk_key
        keys = [self._prefix + encode(place) for place in places]
        if self._root is not None:
            found = [os.access(self._root + key, os.F_OK) for key in keys]
        elif self._listed is not None:
            found = [key in self._listed for key in keys]
        else:
            found = gather(self._exists, keys)
        bits = [_ALL if is_there else _NONE for is_there in found]
        if self._has_plain_index():
            shards = [i for i, is_there in enumerate(found) if is_there]
            inside = self._inside([(keys[i], self._chunks_in(places[i])) for i in shards])
            for i, each in zip(shards, inside, strict=True):
                bits[i] = each
        return bits

    def _list(self) -> set[str] | None:
        """The array's keys, or None if they cannot be listed, or not cheaply."""
        too_many = is_remote(self.store) and math.prod(self.counts) > _MOST_LISTED
        if too_many or not self.store.supports_listing or _is_web(self.store):
            return None

        async def collect() -> set[str]:
            return {key async for key in self.store.list_prefix(self._prefix)}

        try:
            keys = sync(collect())
        except Exception:  # a store that may be read need not allow listing
            return None
        if isinstance(self.store, FsspecStore):
            self.store.fs.invalidate_cache()  # or it would answer from this listing ever after
        return keys if self._prefix + metadata_key(self.array) in keys else None

    async def _exists(self, key: str) -> bool:
        try:
            if not _is_web(self.store):
                return await self.store.exists(key)
            await self.store.getsize(key)  # by HEAD, where `exists` would start a download
        except Exception as error:  # any other failure is for the pass to report
            return not isinstance(error, FileNotFoundError)
        return True

    def _has_plain_index(self) -> bool:
        codecs = [codec["name"] for codec in (self.grid.sharding or {}).get("index_codecs", ())]
        return codecs in (["bytes"], ["bytes", "crc32c"])

    def _chunks_in(self, place: Place) -> tuple[int, ...]:
        shard = [edges[i + 1] - edges[i] for edges, i in zip(self.grid.stored, place, strict=True)]
        return tuple(a // b for a, b in zip(shard, self.grid.chunk_shape, strict=True))

    def _inside(self, shards: list[tuple[str, tuple[int, ...]]]) -> list[int]:
        """`written` for shards that exist, given their keys and their counts of chunks."""
        sharding: Any = self.grid.sharding
        checksum = 4 * (len(sharding["index_codecs"]) - 1)
        at_end = sharding["index_location"] == "end"

        async def index(key: str, length: int) -> bytes:
            if self._root is None:
                span = SuffixByteRequest(length) if at_end else RangeByteRequest(0, length)
                found = await StorePath(self.store, key).get(byte_range=span)
                return b"" if found is None else found.to_bytes()
            with open(self._root + key, "rb", buffering=0) as file:
                file.seek(*((-length, os.SEEK_END) if at_end else (0,)))
                return file.read(length)

        async def rows(shard: tuple[str, tuple[int, ...]]) -> int:
            key, counts = shard
            length = 16 * math.prod(counts)
            with suppress(Exception):  # damage is for the pass to report
                if counts[0] > 1 and len(table := await index(key, length + checksum)) >= length:
                    # The offset and the length of an absent chunk have every bit set.
                    entries = np.frombuffer(table[:length], np.int64).reshape(counts[0], -1)
                    present = np.packbits((entries != -1).any(axis=1), bitorder="little")
                    return int.from_bytes(present.tobytes(), "little")
            return _ALL

        return gather(rows, shards)


def stamps(place: StorePath) -> Iterator[tuple[Any, ...]]:
    """The name, size and time or tag of each file under `place`, where the store can list them."""
    store = place.store
    if isinstance(store, LocalStore):
        for directory, below, names in os.walk(store.root / place.path):
            below.sort()
            for name in sorted(names):
                found = os.stat(path := os.path.join(directory, name))
                yield path, found.st_size, found.st_mtime_ns
    elif isinstance(store, FsspecStore) and not _is_web(store):
        objects = describe_objects(store, place.path)
        for name in sorted(objects):
            yield name, *(str(objects[name].get(stamp)) for stamp in _STAMPS)


def _is_web(store: Any) -> bool:
    """A web server is listed by following the links of its pages, which need not tell all."""
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol
