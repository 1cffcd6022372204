"""Stored arrays that Dask or xarray reads for us, with the check for absent chunks put in."""

from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import zarr
from numpy.typing import ArrayLike

from dridge.core.arrays import Array, Indices, is_instance
from dridge.core.errors import advice
from dridge.sources.arrays.hdf5 import absent_hdf5_chunks, missing_markers
from dridge.sources.common.absent import AbsentChunks
from dridge.sources.common.packing import UNPACKED
from dridge.sources.dask.array_internals import with_arrays_replaced
from dridge.sources.zarr.checked import CheckedArray

if TYPE_CHECKING:
    import xarray as xr


def watched_dask_array(array: da.Array, name: str) -> da.Array:
    markers: set[float] = set()

    def watch(stored: object) -> object:
        if is_instance(stored, "h5py", "Dataset"):
            markers.update(missing_markers(stored, name))
        return _watched(stored, name)

    array = with_arrays_replaced(array, watch)
    if not markers:
        return array
    # The result is checked and not the dataset, since the array's own steps may deal with them.
    return array.map_blocks(partial(_without_markers, sorted(markers), name), meta=array)


def _without_markers(markers: list[float], name: str, block: Array) -> Array:
    if type(block) is not np.ndarray:
        return block
    found = block[np.isin(block, markers)]
    if len(found):
        raise ValueError(
            f"{name} has the value {found[0]}, which its HDF5 dataset uses for what is "
            "missing or was never written. Dask does not decode it: pass the dataset itself, or "
            "replace that value by NaN. If it is the true data, use "
            + advice("{absent_chunks}.", absent_chunks="fill")
        )
    return block


def watched_variable(variable: "xr.Variable", name: str) -> "xr.Variable":
    """An xarray variable that is read on demand."""
    from dridge.sources.common.xarray_internals import variable_with_stores_watched

    return variable_with_stores_watched(variable, partial(_watched, name=name, decoded=True))


def _watched(stored: Any, name: str, *, decoded: bool = False) -> object:
    """`stored` itself, unless it has chunks that may have to be refused."""
    absent: AbsentChunks | None = None
    if type(stored).__module__.startswith("xarray."):
        from dridge.sources.common.xarray_internals import with_stores_watched

        return with_stores_watched(stored, partial(_watched, name=name, decoded=True))
    if isinstance(stored, zarr.Array) and stored.ndim:
        absent = CheckedArray(stored, name, 0, decoded=decoded)
    elif is_instance(stored, "h5py", "Dataset") and stored.ndim:
        absent = absent_hdf5_chunks(stored, name, 0, UNPACKED)
    return stored if absent is None or absent.all_pass else _Watched(stored, absent)


class _Watched:
    """Stands for a stored array, and checks what is read through it."""

    def __init__(self, stored: Any, absent: AbsentChunks) -> None:
        self._stored = stored
        self._absent = absent

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # unpickling asks before there is anything to ask
            raise AttributeError(name)
        return getattr(self._stored, name)

    @property
    def oindex(self) -> "_Watched":
        return _Watched(self._stored.oindex, self._absent)

    def __getitem__(self, key: object) -> ArrayLike:
        block = self._stored[key]
        shape = self._absent.array.shape
        given = key if isinstance(key, tuple) else (key,)
        index: list[slice | Indices] = []
        lengths = []
        for size, each in zip(shape, chain(given, repeat(slice(None))), strict=False):
            if isinstance(each, slice):
                positions: Any = range(size)[each]
            else:
                positions = np.atleast_1d(each)
                if positions.dtype.kind not in "iu" or positions.ndim > 1:
                    return block  # neither library reads in such a way
                positions = positions % size
            is_run = isinstance(positions, range) and positions.step == 1
            index.append(slice(positions.start, positions.stop) if is_run else positions)
            lengths.append(len(positions))
        self._absent.check(self._absent.filled(index, np.reshape(block, lengths)))
        return block
