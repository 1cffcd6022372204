"""The manifest and the arrays of a dridge file, as docs/file-format.md describes them."""

import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Literal, TypeAlias, TypedDict, final

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.storage import MemoryStore

from dridge.core.arrays import spans
from dridge.core.by_target import Lazy
from dridge.core.memory import array_bytes, count_within
from dridge.core.records import Json
from dridge.core.version import VERSION
from dridge.sources.zarr.store_internals import gather, sync

FORMAT_VERSION = 3

_CHUNK_BYTES = 2**24
#: So many bytes of chunks are sent together.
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
    store: Store, name: str, like: Numbers | Lazy, chunks: tuple[int, ...]
) -> zarr.Array:
    return zarr.create_array(
        store,
        name=name,
        shape=like.shape,
        dtype=np.dtype(like.dtype.str).newbyteorder("<"),  # zarr does not know `ulonglong`
        chunks=chunks,
        compressors=None,  # results of arithmetic hardly compress
        zarr_format=3,
        config={"write_empty_chunks": True},
    )


def entry_of(array: Numbers | Lazy) -> _ArrayEntry:
    # BLAS rounds by the order in memory, and a loaded model is to give the same bits.
    by_columns = isinstance(array, np.ndarray) and array.flags.fnc
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "order": "F" if by_columns else "C",
    }


def write_arrays(store: Store, arrays: Mapping[str, Numbers | Lazy]) -> dict[str, WholeEntry]:
    """Store the arrays, and return their entries in the manifest.

    They go by way of memory, in batches, since zarr would make several round trips for each.
    """
    objects: dict[str, Buffer] = {}
    memory = MemoryStore(objects)
    zarr.create_group(memory, zarr_format=3)

    def send() -> None:
        gather(map(store.set, objects, objects.values()))
        objects.clear()

    entries: dict[str, WholeEntry] = {}
    held = 0
    for name, given in arrays.items():
        array = np.asarray(given)
        stored = create_array(memory, name, array, _chunks(array))
        checksum = 0
        for box in _boxes(stored):
            stored[box] = array[box]
            checksum = crc32(array[box], checksum)
            held += array[box].nbytes
            if held >= _BATCH_BYTES:
                send()
                held = 0
        entries[name] = {**entry_of(array), "crc32": checksum}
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
    for box in _boxes(stored):
        array[box] = stored[box]
        checksum = crc32(array[box], checksum)
    check_crc32(checksum, entry["crc32"])
    return array


def check_crc32(checksum: int, expected: int) -> None:
    """zarr reads a chunk that has gone missing as zeros, and only this tells."""
    if checksum != expected:
        raise ValueError("its values do not match their checksum")


def check_chunks(stored: zarr.Array, numbers: Sequence[int]) -> None:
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


def _boxes(stored: zarr.Array) -> Iterator[tuple[slice, ...]]:
    """Its chunks. As `_chunks` cuts them, their values follow one another in row-major order."""
    return product(*map(spans, stored.shape, stored.chunks))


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
    others = dict(manifest)
    others.pop("crc32", None)
    return zlib.crc32(json.dumps(others, sort_keys=True, separators=(",", ":")).encode())
