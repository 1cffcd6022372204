"""Arrays of many targets, stored in slabs of targets that can each be read and checked alone."""

import math
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dridge.arrays import spans
from dridge.storage.layout import crc32, create_array, open_array

#: The size of one slab of each of a model's arrays, together.
_SLAB_BYTES = 2**23


def slab_width(arrays: list[tuple[Any, int]]) -> int:
    """The same for all of a model's `arrays`, each with its axis, since they are read together."""
    each = sum(8 * math.prod(array.shape) // array.shape[axis] for array, axis in arrays)
    return max(_SLAB_BYTES // max(each, 1), 1)


def write_slabs(group: zarr.Group, name: str, array: Any, axis: int, width: int) -> dict[str, Any]:
    """Store an array, lazy or not, and return its entry in the manifest."""
    count, before, checksums = array.shape[axis], [slice(None)] * axis, []
    width = math.ceil(count / math.ceil(count / width))  # zarr pads the last chunk to full size
    chunks = (*array.shape[:axis], width, *array.shape[axis + 1 :])
    stored = create_array(group, name, array, chunks)
    # What is worked out as it is read is quicker in longer runs.
    for run in spans(count, width * math.ceil(getattr(array, "step", 1) / width)):
        values = stored[*before, run] = array[*before, run]
        slabs = spans(values.shape[axis], width)
        checksums += [crc32(values[*before, each], 0) for each in slabs]
    order = "F" if isinstance(array, np.ndarray) and np.isfortran(array) else "C"
    described = {"shape": list(array.shape), "dtype": "float64", "order": order}
    return {**described, "axis": axis, "width": width, "crc32": checksums}


def read_slabs(store: Any, path: str, entry: dict[str, Any], targets: slice) -> NDArray[Any]:
    """The values for some targets, or a ValueError."""
    stored, axis, width = open_array(store, path, entry), entry["axis"], entry["width"]
    shape = (*stored.shape[:axis], targets.stop - targets.start, *stored.shape[axis + 1 :])
    found, before = np.empty(shape, order=entry["order"]), [slice(None)] * axis
    for number in range(targets.start // width, -(-targets.stop // width)):
        slab = np.asarray(stored[*before, number * width : (number + 1) * width])
        # zarr reads a chunk that has gone missing as zeros; only this tells.
        if crc32(slab, 0) != entry["crc32"][number]:
            raise ValueError("its values do not match their checksum")
        shift = number * width - targets.start
        own = slab[*before, max(-shift, 0) : shape[axis] - shift]
        found[*before, max(shift, 0) : max(shift, 0) + own.shape[axis]] = own
    return found
