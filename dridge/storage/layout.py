"""The manifest and the arrays of a dridge file, as docs/saving.md describes them."""

import json
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.storage import MemoryStore

from dridge.core.version import VERSION
from dridge.sources.zarr.store_internals import gather, sync

FORMAT_VERSION = 3

_CHUNK_BYTES = 2**24
#: So many bytes of small arrays are sent together.
_BATCH_BYTES = 2**23


def create_array(group: zarr.Group, name: str, like: Any, chunks: tuple[int, ...]) -> zarr.Array:
    return group.create_array(
        name,
        shape=like.shape,
        dtype=np.dtype(like.dtype.str).newbyteorder("<"),  # zarr does not know `ulonglong`
        chunks=chunks,
        compressors=None,  # results of arithmetic hardly compress
        config={"write_empty_chunks": True},
    )


def write_array(group: zarr.Group, name: str, array: NDArray[Any]) -> dict[str, Any]:
    """Store the array, and return its entry in the manifest."""
    stored = create_array(group, name, array, _chunks(array))
    checksum = 0
    for rows in _slabs(stored):
        stored[rows] = array[rows]
        checksum = crc32(array[rows], checksum)
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        # BLAS rounds by the order in memory, and a loaded model is to give the same bits.
        "order": "F" if np.isfortran(array) else "C",
        "crc32": checksum,
    }


def write_together(store: Store, arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """`write_array` of each, by way of memory, since zarr makes several round trips for one."""
    objects: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(objects), zarr_format=3)
    entries = {}
    held = 0

    def send() -> None:
        gather(lambda item: store.set(*item), objects.items())
        objects.clear()

    for name, array in arrays.items():
        values = np.asarray(array)
        entries[name] = write_array(group, name, values)
        held += values.nbytes
        if held >= _BATCH_BYTES:
            send()
            held = 0
    send()
    return entries


def open_array(store: Store, path: str, entry: dict[str, Any]) -> zarr.Array:
    # Format 2 is ruled out because its codecs include pickle.
    stored = zarr.open_array(store, path=path, mode="r", zarr_format=3)
    if list(stored.shape) != entry["shape"] or stored.dtype.name != entry["dtype"]:
        raise ValueError("its shape or type has changed")
    if stored.compressors:  # a small file could then unpack to any size
        raise ValueError("it has been compressed")
    return stored


def read_array(store: Store, path: str, entry: dict[str, Any]) -> NDArray[Any]:
    """The array that `entry` describes, or a ValueError."""
    stored = open_array(store, path, entry)
    check_chunks(stored, range(stored.nchunks))
    array = np.empty(stored.shape, entry["dtype"], entry["order"])
    checksum = 0
    for rows in _slabs(stored):
        array[rows] = stored[rows]
        checksum = crc32(array[rows], checksum)
    # zarr reads a chunk that has gone missing as zeros; only this tells.
    if checksum != entry["crc32"]:
        raise ValueError("its values do not match their checksum")
    return array


def check_chunks(stored: zarr.Array, numbers: range) -> None:
    """That these chunks are whole, before memory is taken for all that the metadata declare."""
    length = math.prod(stored.chunks) * stored.dtype.itemsize
    if length * len(numbers) <= _CHUNK_BYTES:
        return
    for number in numbers:
        place = tuple(map(int, np.unravel_index(number, stored.cdata_shape)))
        key = stored.store_path / stored.metadata.encode_chunk_key(place)
        if not sync(key.exists()) or sync(key.store.getsize(key.path)) < length:
            raise ValueError(f"it declares {stored.size:,} values, and the file has fewer")


def _chunks(array: NDArray[Any]) -> tuple[int, ...]:
    """Nearly equal chunks, since zarr pads the last one to full size."""
    chunks = []
    most_values = _CHUNK_BYTES // array.itemsize
    for length in (max(length, 1) for length in reversed(array.shape)):
        chunks.append(math.ceil(length / math.ceil(length / most_values)))
        most_values //= chunks[-1]
    return tuple(reversed(chunks))


def _slabs(stored: zarr.Array) -> Iterator[Any]:
    if stored.ndim == 0:
        yield ...
    elif stored.size:
        step = stored.chunks[0]
        yield from (slice(start, start + step) for start in range(0, stored.shape[0], step))


def crc32(values: NDArray[Any], so_far: int) -> int:
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data, so_far)


def root_metadata(kind: str, contents: Any, group: str, entries: dict[str, Any]) -> bytes:
    """The file's `zarr.json`, with the manifest as its attribute "dridge"."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "written_by": VERSION,
        "class": kind,
        "group": group,
        "contents": contents,
        "arrays": entries,
    }
    attributes = {"dridge": {**manifest, "crc32": manifest_checksum(manifest)}}
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    return json.dumps(metadata, indent=1, allow_nan=False).encode()


def manifest_in(metadata: bytes) -> dict[str, Any] | None:
    """The manifest in a `zarr.json`; None if that is another's. A ValueError if it is not JSON."""
    match json.loads(metadata):
        case {"attributes": {"dridge": {"format_version": int()} as manifest}}:
            return manifest
    return None


def manifest_checksum(manifest: dict[str, Any]) -> int:
    others = {key: value for key, value in manifest.items() if key != "crc32"}
    return zlib.crc32(json.dumps(others, sort_keys=True, separators=(",", ":")).encode())
