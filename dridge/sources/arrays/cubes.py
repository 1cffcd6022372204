"""Arrays of more than two dimensions, in memory or in Dask or zarr, flattened without a copy."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import zarr

from dridge.core.arrays import Array, Input
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.base import Readable, Source
from dridge.sources.common.plain import plain_block
from dridge.sources.common.sliced import SlicedSource
from dridge.sources.common.transposed import Transposed
from dridge.sources.zarr.checked import CheckedArray
from dridge.sources.zarr.source import ZarrSource


def open_flattened(values: Any, name: str, open_plain: Callable[[Input], Source]) -> Source:
    """`open_plain` opens the matrix, where there is one that takes no copy."""
    if values.ndim <= 2:
        return open_plain(values)
    if isinstance(values, da.Array) or not hasattr(values, "ctypes") or _flattens(values):
        return open_plain(values.reshape((values.shape[0], math.prod(values.shape[1:]))))
    return _Strided(values, name, None, plain_block(values[:0]).dtype)


def _flattens(values: Array) -> bool:
    rows_last = np.moveaxis(values, 0, -1)
    return values.size == 0 or values[0].flags.c_contiguous or rows_last.flags.c_contiguous


class _Strided(InMemory, SlicedSource):
    """An array in memory, such as a transposed one, that flattening as a whole would copy."""


def open_stored_along(array: zarr.Array, name: str, axis: int) -> Readable:
    """The stored numbers of a zarr array, with its rows along this `axis`."""
    if array.ndim > 2:
        return _Cube(array, name, axis)
    return Transposed(ZarrSource(array, name, axis)) if axis else ZarrSource(array, name)


class _Cube(SlicedSource):
    """A zarr array of three dimensions or more."""

    def __init__(self, array: zarr.Array, name: str, axis: int) -> None:
        self.checked = CheckedArray(array, name, axis)
        super().__init__(array, name, self.checked.grid.chunk_shape, axis=axis)

    def read_box(self, box: tuple[slice, ...]) -> Array:
        return self.checked.read(box)
