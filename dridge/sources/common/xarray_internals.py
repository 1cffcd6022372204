"""The private names of xarray that dridge uses, kept to one file for when they change."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from xarray.backends.locks import NETCDFC_LOCK
from xarray.backends.netCDF4_ import BaseNetCDF4Array
from xarray.backends.zarr import ZarrArrayWrapper
from xarray.coding.common import lazy_elemwise_func
from xarray.core.indexing import ExplicitlyIndexed

from dridge.core.arrays import Array

if TYPE_CHECKING:
    import xarray as xr

__all__ = [
    "NETCDFC_LOCK",
    "is_read_on_demand",
    "variable_with_stores_watched",
    "with_stores_watched",
]

_NETCDF_DEFAULT_FILL = 9.969209968386869e36


def is_read_on_demand(variable: "xr.Variable") -> bool:
    """Whether asking a `Variable` for its `data` would load it from a file."""
    return isinstance(variable._data, ExplicitlyIndexed) and not variable._in_memory


def variable_with_stores_watched(
    variable: "xr.Variable", watch: Callable[[object], object]
) -> "xr.Variable":
    other = variable.copy(deep=False)
    other._data = with_stores_watched(variable._data, watch)
    return other


def with_stores_watched(lazy: Any, watch: Callable[[object], object]) -> Any:
    """xarray's layers of indexing and decoding, with `watch` of the zarr array beneath them.

    The floats of a netCDF variable get NaN where they were never written, as netCDF4 masks them.
    """
    attribute = "_array" if isinstance(lazy, ZarrArrayWrapper) else "array"
    if not type(lazy).__module__.startswith("xarray.") or not hasattr(lazy, attribute):
        return lazy
    old = getattr(lazy, attribute)
    if isinstance(old, BaseNetCDF4Array) and old.dtype.kind == "f":
        return lazy_elemwise_func(lazy, _without_default_fill, lazy.dtype)
    new = watch(old) if isinstance(lazy, ZarrArrayWrapper) else with_stores_watched(old, watch)
    if new is old:
        return lazy
    other = copy.copy(lazy)
    setattr(other, attribute, new)
    return other


def _without_default_fill(values: Array) -> Array:
    return np.where(values == _NETCDF_DEFAULT_FILL, np.nan, values)
