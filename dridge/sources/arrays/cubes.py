"""Arrays of more than two dimensions, in memory or in Dask, flattened without a copy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dridge.core.arrays import Array, Input, is_instance
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.base import Source
from dridge.sources.common.plain import plain_block
from dridge.sources.common.sliced import SlicedSource


def open_flattened(values: Any, name: str, open_plain: Callable[[Input], Source]) -> Source:
    """`open_plain` opens the matrix, where there is one that takes no copy."""
    if values.ndim <= 2:
        return open_plain(values)
    is_lazy = is_instance(values, "dask.array", "Array")
    if is_lazy or not hasattr(values, "ctypes") or _flattens(values):
        return open_plain(values.reshape((values.shape[0], math.prod(values.shape[1:]))))
    return _Strided(values, name, None, plain_block(values[:0]).dtype)


def _flattens(values: Array) -> bool:
    rows_last = np.moveaxis(values, 0, -1)
    return values.size == 0 or values[0].flags.c_contiguous or rows_last.flags.c_contiguous


class _Strided(InMemory, SlicedSource):
    """An array in memory, such as a transposed one, that flattening as a whole would copy."""
