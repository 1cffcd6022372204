"""From an object that has values and no labels to a source."""

import math
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, is_instance, is_on_gpu
from dridge.sources.arrays.foreign import is_sliceable, open_foreign
from dridge.sources.arrays.hdf5 import open_hdf5
from dridge.sources.arrays.memory import ArraySource, InMemory
from dridge.sources.arrays.memory_map import MemoryMapSource, shared_map
from dridge.sources.arrays.sparse import SparseSource
from dridge.sources.arrays.tensors import gpu_of, open_tensor
from dridge.sources.common.base import Source
from dridge.sources.common.conversion import as_array, from_objects, is_held
from dridge.sources.common.plain import is_narrow_tensor, plain_block
from dridge.sources.common.refusals import checked_axis, type_name
from dridge.sources.common.sliced import SlicedSource, moved_first
from dridge.sources.dask.array import DaskSource
from dridge.sources.dask.chunk_grid import with_plain_chunks


def open_array(data: Any, name: str, numeric: bool, axis: int | None = None) -> Source:
    """Only with an `axis` for its rows may it have more than two dimensions."""
    if isinstance(data, np.ndarray) or is_on_gpu(data) or _is_dask(data) or issparse(data):
        array = data
    elif is_instance(data, "h5py", "Dataset"):
        if not data:
            raise ValueError(f"{name} is a dataset of an HDF5 file that is closed. Keep it open.")
        return open_hdf5(data, name, checked_axis(data, data.shape or (), name, axis))
    elif axis is None and gpu_of(data) is not None and data.ndim:
        checked_axis(data, data.shape, name, axis)
        return open_tensor(data, name)
    elif not is_held(data) and is_sliceable(data, numeric):
        return open_foreign(data, name, numeric, checked_axis(data, data.shape, name, axis))
    else:
        array = as_array(data, name, numeric)
    axis = checked_axis(data, array.shape, name, axis)
    if not axis and array.ndim <= 2:
        return _open_matrix(array, name, numeric)
    if is_narrow_tensor(array):
        return _Strided(array, name, np.float32, axis=axis)
    return open_flattened(array.transpose(moved_first(range(array.ndim), axis)), name, numeric)


def open_flattened(array: Any, name: str, numeric: bool) -> Source:
    """An array of any library with its rows first, and its other dimensions as one."""
    if array.ndim <= 2:
        return open_array(array, name, numeric)
    if np.isnan(array.shape).any():
        raise ValueError(
            f"{name} is of type {type_name(array)} with chunks of unknown size, so it cannot be "
            "flattened. Call compute_chunk_sizes() on it."
        )
    if isinstance(array, np.ndarray) and array.size:
        rows_last = np.moveaxis(array, 0, -1)
        if not (array[0].flags.c_contiguous or rows_last.flags.c_contiguous):
            return _Strided(array, name, plain_block(array[:0]).dtype)
    return open_array(array.reshape((array.shape[0], math.prod(array.shape[1:]))), name, numeric)


def _open_matrix(array: Array, name: str, numeric: bool) -> Source:
    if isinstance(array, np.ndarray):
        whole = shared_map(array)
        if whole is not None and array.size:
            return MemoryMapSource(array, whole, name)
        if array.dtype.kind == "O":
            array = from_objects(array, name, numeric)
        return ArraySource(array if np.ma.is_masked(array) else np.asarray(array), name, numeric)
    if _is_dask(array):
        from dridge.sources.arrays.watched import watched_dask_array

        return DaskSource(with_plain_chunks(watched_dask_array(array, name), name, numeric), name)
    return SparseSource(array, name) if issparse(array) else ArraySource(array, name)


def _is_dask(data: object) -> bool:
    return is_instance(data, "dask.array", "Array")


class _Strided(InMemory, SlicedSource):
    """An array in memory, such as a transposed one, that flattening as a whole would copy."""
