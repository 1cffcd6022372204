"""Arrays of many targets, stored in slabs of targets that can each be read and checked alone."""

import math
from functools import partial

import numpy as np
import zarr
from zarr.abc.store import Store

from dridge.core.arrays import Floats, spans
from dridge.core.by_target import Lazy
from dridge.core.edges import overlaps
from dridge.core.memory import count_within
from dridge.engine.shared_paths import write_on_workers
from dridge.sources.zarr.opening import has_gone
from dridge.storage.layout import (
    SlabEntry,
    check_chunks,
    check_crc32,
    crc32,
    create_array,
    entry_of,
    open_array,
)

#: The size of one slab of each of a model's arrays, together.
_SLAB_BYTES = 2**23


def slab_width(arrays: list[tuple[Floats | Lazy, int]]) -> int:
    """The same for all of a model's `arrays`, each with its axis, since they are read together."""
    n_values = sum(math.prod(array.shape) // array.shape[axis] for array, axis in arrays)
    return count_within(_SLAB_BYTES, of_one_target=n_values)


def write_slabs(
    store: Store, name: str, array: Floats | Lazy, axis: int, width: int, scratch: str | None
) -> SlabEntry:
    """Store an array, and return its entry in the manifest. A lazy one may read `scratch`."""
    count = array.shape[axis]
    width = math.ceil(count / math.ceil(count / width))  # zarr pads the last chunk to full size
    chunks = (*array.shape[:axis], width, *array.shape[axis + 1 :])
    stored = create_array(store, name, array, chunks)
    # What is worked out as it is read is quicker in longer runs.
    runs = list(spans(count, width * math.ceil(getattr(array, "step", 1) / width)))
    write = partial(_write_run, stored, array, axis)
    if scratch is not None and isinstance(array, Lazy):
        of_runs = write_on_workers(write, runs, scratch, partial(_is_present, stored))
    else:
        of_runs = list(map(write, runs))
    checksums = [checksum for of_run in of_runs for checksum in of_run]
    return {**entry_of(array), "axis": axis, "width": width, "crc32": checksums}


def _write_run(stored: zarr.Array, array: Floats | Lazy, axis: int, run: slice) -> list[int]:
    """Gives the checksum of each of its slabs."""
    before = [slice(None)] * axis
    values = stored[*before, run] = array[*before, run]
    slabs = spans(values.shape[axis], stored.chunks[axis])
    return [crc32(values[*before, slab], 0) for slab in slabs]


def _is_present(stored: zarr.Array) -> bool:
    return not has_gone(stored)


def check_entry(entry: SlabEntry) -> None:
    """Each slab has a checksum, so a small file cannot declare any number of them."""
    if len(entry["crc32"]) * entry["width"] < entry["shape"][entry["axis"]]:
        count = math.prod(entry["shape"])
        raise ValueError(f"it declares {count:,} values, and the file has fewer")


def read_slabs(store: Store, path: str, entry: SlabEntry, targets: slice) -> Floats:
    """The values for some targets, or a ValueError."""
    stored = open_array(store, path, entry)
    axis = entry["axis"]
    width = entry["width"]
    shape = list(stored.shape)
    pieces = list(overlaps(range(0, shape[axis] + width, width), targets))
    shape[axis] = targets.stop - targets.start
    check_chunks(stored, [pieces[0][0]])  # the others are as large, and each has a checksum
    values = np.empty(shape, order=entry["order"])
    before = [slice(None)] * axis
    for number, own, part in pieces:
        slab = np.asarray(stored[*before, number * width : (number + 1) * width])
        check_crc32(crc32(slab, 0), entry["crc32"][number])
        values[*before, part] = slab[*before, own]
    return values
