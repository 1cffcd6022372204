"""Objects of other libraries that give up a part when they are sliced, such as netCDF variables."""

import sys
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dridge.backends import Workspace
from dridge.core.arrays import Array, dense, is_instance
from dridge.core.errors import size
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.base import Source
from dridge.sources.common.conversion import from_objects
from dridge.sources.common.packing import PACKING, UNPACKED, Packing
from dridge.sources.common.plain import filled_dtype, plain_block
from dridge.sources.common.refusals import type_name
from dridge.sources.common.sliced import Box, SlicedSource, shape_of

#: Workers cannot open such an object, so it is loaded and sent to them, up to this size.
_MOST_SENT = 2**28
_LOCK = threading.Lock()


def open_foreign(data: Any, name: str, numeric: bool, axis: int) -> Source:
    """Open an object that `is_sliceable`."""
    # The values may be unpacked, and so not of the dtype that the object declares.
    dtype = _corner(data, numeric).dtype
    chunks = None
    packing = UNPACKED  # what the attributes of a netCDF variable call for, and its library omits
    if is_instance(data, "netCDF4", "Variable"):
        with _turn(data):
            chunking = data.chunking()
            attributes = {key: data.getncattr(key) for key in data.ncattrs() if key in PACKING}
        chunks = tuple(chunking) if isinstance(chunking, list) else None
        declared = Packing.of(attributes, dtype, name)
        if (declared.codes and not data.mask) or (declared.scales and not data.scale):
            raise ValueError(
                f"{name} is a netCDF variable whose masking or scaling is turned off, so its "
                f"stored numbers would be taken for values. Call {name}.set_auto_maskandscale"
                f"(True), or pass {name}[:] if those numbers are meant."
            )
    elif is_instance(data, "scipy.io", "netcdf_variable") and not data.maskandscale:
        packing = Packing.of({key: getattr(data, key, None) for key in PACKING}, dtype, name)
    elif is_instance(data, "h5netcdf", "Variable"):
        packing = Packing.of(data.attrs, dtype, name)
    if packing != UNPACKED or (numeric and dtype.kind == "O"):
        dtype = np.float64
    elif dtype.kind in "biu":  # any other slice may come with a mask
        dtype = filled_dtype(dtype, numeric)
    source = _Foreign(data, name, dtype, chunks, axis)
    source.numeric = numeric
    source.packing = packing
    return source


def is_sliceable(data: Any, numeric: bool) -> bool:
    """Whether slicing `data` gives an array of the shape that NumPy would give."""
    try:
        return _corner(data, numeric).shape == (1,) * len(data.shape)
    except Exception:  # each library refuses in its own way
        return False


def _corner(data: Any, numeric: bool) -> Array:
    return _values(data, (slice(0, 1),) * len(data.shape), numeric)


class _Foreign(InMemory, SlicedSource):
    numeric: bool
    packing: Packing

    def read_box(self, box: Box, workspace: Workspace) -> Array:
        block = _values(self.array, box, self.numeric)
        if block.shape != shape_of(box):
            raise ValueError(
                f"{self.name} is of type {type_name(self.array)}, and its slice of shape "
                f"{shape_of(box)} from row {box[0].start:,} came with shape {block.shape}. Pass a "
                "NumPy array."
            )
        if self.packing != UNPACKED:
            return self.packing(block)
        return from_objects(block, self.name, self.numeric) if block.dtype == object else block

    def for_cluster(self, axis: int) -> Source:
        if self.nbytes > _MOST_SENT:
            raise ValueError(
                f"{self.name} is of type {type_name(self.array)}, which workers cannot open, and "
                f"its {size(self.nbytes)} are too much to send them. Pass a Dask or zarr array; "
                "for netCDF, xarray.open_dataset(path, chunks={}) gives one."
            )
        return super().for_cluster(axis)


def _values(array: Any, box: Box, numeric: bool) -> Array:
    with _turn(array):
        # A copy, since the object may hand out a buffer that it fills again for the next thread.
        return np.array(dense(plain_block(array[box if len(box) > 1 else box[0]], numeric)))


def _turn(array: object) -> AbstractContextManager[object]:
    """One thread reads at a time: the netCDF library crashes otherwise, and others may."""
    if is_instance(array, "netCDF4", "Variable") and "xarray" in sys.modules:
        from dridge.sources.common.xarray_internals import NETCDFC_LOCK

        return NETCDFC_LOCK  # another input may be read through xarray
    return _LOCK
