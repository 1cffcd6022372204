"""The manifest and the arrays of a dridge file, as docs/saving.md describes them."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping
from types import EllipsisType
from typing import Literal, TypeAlias, TypedDict, final

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.storage import MemoryStore

from dridge.core.by_target import Lazy
from dridge.core.memory import array_bytes, count_within
from dridge.core.records import Json
from dridge.core.version import VERSION
from dridge.sources.zarr.store_internals import gather, sync

FORMAT_VERSION = 3

_CHUNK_BYTES = 2**24
#: So many bytes of small arrays are sent together.
_BATCH_BYTES = 2**23

Numbers: TypeAlias = NDArray[np.number | np.bool_]


class _ArrayEntry(TypedDict):
    shape: list[int]
    dtype: str
    order: Literal["C", "F"]


@final
class WholeEntry(_ArrayEntry):
    """What the manifest says of an array that is read whole."""

    crc32: int


@final
class SlabEntry(_ArrayEntry):
    """What the manifest says of an array that is stored in slabs of targets."""

    axis: int
    width: int  #: of a slab
    crc32: list[int]  #: of each slab


#: A file may hold anything in these places, so `files.read` checks each.
Manifest = TypedDict(
    "Manifest",
    {
        "format_version": int,
        "written_by": str,
        "class": str,
        "group": str,
        "contents": dict[str, Json],
        "arrays": dict[str, WholeEntry | SlabEntry],
        "crc32": int,
    },
)


def create_array(
    group: zarr.Group, name: str, like: Numbers | Lazy, chunks: tuple[int, ...]
) -> zarr.Array:
    return group.create_array(
        name,
        shape=like.shape,
        dtype=np.dtype(like.dtype.str).newbyteorder("<"),  # zarr does not know `ulonglong`
        chunks=chunks,
        compressors=None,  # results of arithmetic hardly compress
        config={"write_empty_chunks": True},
    )


def write_array(group: zarr.Group, name: str, array: Numbers) -> WholeEntry:
    """Store the array, and return its entry in the manifest."""
    stored = create_array(group, name, array, _chunks(array))
    checksum = 0
    for rows in _rows_of_chunks(stored):
        stored[rows] = array[rows]
        checksum = crc32(array[rows], checksum)
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        # BLAS rounds by the order in memory, and a loaded model is to give the same bits.
        "order": "F" if array.flags.fnc else "C",
        "crc32": checksum,
    }


def write_small_arrays(store: Store, arrays: Mapping[str, Numbers | Lazy]) -> dict[str, WholeEntry]:
    """`write_array` of each, by way of memory, since zarr makes several round trips for one."""
    objects: dict[str, Buffer] = {}
    group = zarr.create_group(MemoryStore(objects), zarr_format=3)
    entries = {}
    held = 0

    def send() -> None:
        gather(map(store.set, objects, objects.values()))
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


def open_array(store: Store, path: str, entry: _ArrayEntry) -> zarr.Array:
    # Format 2 is ruled out because its codecs include pickle.
    stored = zarr.open_array(store, path=path, mode="r", zarr_format=3)
    if list(stored.shape) != entry["shape"] or stored.dtype.name != entry["dtype"]:
        raise ValueError("its shape or type has changed")
    if stored.compressors:  # a small file could then unpack to any size
        raise ValueError("it has been compressed")
    return stored


def read_array(store: Store, path: str, entry: WholeEntry) -> Numbers:
    """The array that `entry` describes, or a ValueError."""
    stored = open_array(store, path, entry)
    check_chunks(stored, range(stored.nchunks))
    array = np.empty(stored.shape, entry["dtype"], entry["order"])
    checksum = 0
    for rows in _rows_of_chunks(stored):
        array[rows] = stored[rows]
        checksum = crc32(array[rows], checksum)
    # zarr reads a chunk that has gone missing as zeros; only this tells.
    if checksum != entry["crc32"]:
        raise ValueError("its values do not match their checksum")
    return array


def check_chunks(stored: zarr.Array, numbers: range) -> None:
    """That these chunks are whole, before memory is taken for all that the metadata declare."""
    length = array_bytes(stored.dtype, chunk=stored.chunks)
    if length * len(numbers) <= _CHUNK_BYTES:
        return
    for number in numbers:
        place = tuple(map(int, np.unravel_index(number, stored.cdata_shape)))
        key = stored.store_path / stored.metadata.encode_chunk_key(place)
        if not sync(key.exists()) or sync(key.store.getsize(key.path)) < length:
            raise ValueError(f"it declares {stored.size:,} values, and the file has fewer")


def _chunks(array: Numbers) -> tuple[int, ...]:
    """Nearly equal chunks, since zarr pads the last one to full size."""
    chunks = []
    most_values = count_within(_CHUNK_BYTES, array.dtype, value=1)
    for length in (max(length, 1) for length in reversed(array.shape)):
        chunks.append(math.ceil(length / math.ceil(length / most_values)))
        most_values //= chunks[-1]
    return tuple(reversed(chunks))


def _rows_of_chunks(stored: zarr.Array) -> Iterator[slice | EllipsisType]:
    if stored.ndim == 0:
        yield ...
    elif stored.size:
        step = stored.chunks[0]
        yield from (slice(start, start + step) for start in range(0, stored.shape[0], step))


def crc32(values: Numbers, so_far: int) -> int:
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data, so_far)


def root_metadata(
    kind: str, contents: Json, group: str, entries: Mapping[str, _ArrayEntry]
) -> bytes:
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


def manifest_in(metadata: bytes) -> Manifest | None:
    """The manifest in a `zarr.json`; None if that is another's. A ValueError if it is not JSON."""
    match json.loads(metadata):
        case {"attributes": {"dridge": {"format_version": int()} as manifest}}:
            return manifest
    return None


def manifest_checksum(manifest: Mapping[str, object]) -> int:
    others = {key: value for key, value in manifest.items() if key != "crc32"}
    return zlib.crc32(json.dumps(others, sort_keys=True, separators=(",", ":")).encode())
