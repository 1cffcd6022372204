"""Objects of other libraries that give up a part when they are sliced, such as netCDF variables."""

import sys
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from dridge.core.arrays import Array, dense, is_instance
from dridge.core.errors import size
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.base import Source
from dridge.sources.common.conversion import from_objects
from dridge.sources.common.packing import PACKING, Packing
from dridge.sources.common.plain import filled_dtype, plain_block
from dridge.sources.common.refusals import refuse_cube, type_name
from dridge.sources.common.sliced import SlicedSource

#: Workers cannot open such an object, so it is loaded and sent to them, up to this size.
_MOST_SENT = 2**28
_LOCK = threading.Lock()


def open_foreign(data: Any, name: str, numeric: bool, axis: int | None = None) -> Source | None:
    """None unless slicing `data` gives an array of the shape that NumPy would give.

    Only with an `axis` for its rows may it have more than two dimensions.
    """
    try:
        with _turn(data):
            shape = tuple(map(int, data.shape))
            corner = _values(data, (slice(0, 1),) * len(shape), numeric)
            chunks = data.chunking() if is_instance(data, "netCDF4", "Variable") else None
    except Exception:  # each library refuses in its own way
        return None
    if not shape or corner.shape != (1,) * len(shape):
        return None
    if axis is None:
        refuse_cube(data, shape, name)
    # The values may be unpacked, and so not of the dtype that the object declares.
    dtype = np.dtype(np.float64) if numeric and corner.dtype == object else corner.dtype
    lengths = tuple(chunks) if isinstance(chunks, list) else None
    return _Foreign(data, name, lengths, dtype, numeric, axis or 0)


def _packing_left(data: Any, name: str, dtype: np.dtype[np.generic]) -> Packing | None:
    """What the attributes of a netCDF variable call for, where its library does not do it."""
    if is_instance(data, "netCDF4", "Variable"):
        attributes = {key: data.getncattr(key) for key in data.ncattrs() if key in PACKING}
        packing = Packing.of(attributes, dtype, name)
        if packing and ((packing.codes and not data.mask) or (packing.scales and not data.scale)):
            raise ValueError(
                f"{name} is a netCDF variable whose masking or scaling is turned off, so its "
                f"stored numbers would be taken for values. Call {name}.set_auto_maskandscale"
                f"(True), or pass {name}[:] if those numbers are meant."
            )
    elif is_instance(data, "scipy.io", "netcdf_variable") and not data.maskandscale:
        return Packing.of({key: getattr(data, key, None) for key in PACKING}, dtype, name)
    elif is_instance(data, "h5netcdf", "Variable"):
        return Packing.of(data.attrs, dtype, name)
    return None


class _Foreign(InMemory, SlicedSource):
    def __init__(
        self,
        array: object,
        name: str,
        chunks: tuple[int, ...] | None,
        dtype: np.dtype[np.generic],
        numeric: bool,
        axis: int,
    ) -> None:
        with _turn(array):
            self.packing = _packing_left(array, name, dtype)
        if self.packing is not None:
            dtype = np.dtype(np.float64)
        dtype = filled_dtype(dtype, numeric) if dtype.kind in "biu" else dtype
        super().__init__(array, name, chunks, dtype, axis)
        self.numeric = numeric

    def read_box(self, box: tuple[slice, ...]) -> Array:
        with _turn(self.array):
            block = _values(self.array, box, self.numeric)
        shape = tuple(span.stop - span.start for span in box)
        if block.shape != shape:
            raise ValueError(
                f"{self.name} is of type {type_name(self.array)}, and its slice of shape {shape} "
                f"from row {box[0].start:,} came with shape {block.shape}. Pass a NumPy array."
            )
        if self.packing is not None:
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


def _values(array: Any, box: tuple[slice, ...], numeric: bool) -> Array:
    # A copy, since the object may hand out a buffer that it fills again for the next thread.
    return np.array(dense(plain_block(array[box if len(box) > 1 else box[0]], numeric)))


def _turn(array: object) -> AbstractContextManager[object]:
    """One thread reads at a time: the netCDF library crashes otherwise, and others may."""
    if is_instance(array, "netCDF4", "Variable") and "xarray" in sys.modules:
        from dridge.sources.common.xarray_internals import NETCDFC_LOCK

        return NETCDFC_LOCK  # another input may be read through xarray
    return _LOCK
