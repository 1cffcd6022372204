"""Arrays in a zarr store that xarray wrote, whose attributes say what the stored numbers mean."""

from functools import partial

import numpy as np
import xarray as xr
import zarr

from dridge.core.arrays import Array
from dridge.core.errors import printable
from dridge.sources.common.base import Source, matrix_shape
from dridge.sources.common.packing import PACKING, Decoded
from dridge.sources.xarray.labels import RowLabels, labelled_schema
from dridge.sources.zarr.source import open_stored_along


def open_labelled(
    array: zarr.Array, group: zarr.Group, member: str, name: str, axis: int
) -> Source:
    """Open an array that has named dimensions, with the coordinates that lie beside it."""
    matrix_shape(array.shape[:2], name)
    # Variable by variable, so that no other array of the group is read, or need make sense.
    store = xr.backends.ZarrStore.open_group(
        group.store, group=group.path or None, consolidated=False, cache_members=False
    )
    stored = store.open_store_variable(member)
    decoded = _decoded(stored)
    source = open_stored_along(array, name, axis)
    codes = [value for key, value in stored.attrs.items() if key in PACKING]
    # Floats whose only missing code is NaN are what they seem, and are read at full speed.
    if decoded.dtype != array.dtype or not all(np.all(code != code) for code in codes):
        source = Decoded(source, partial(_decoded_block, stored.attrs), decoded.dtype)

    listed = str(stored.attrs.get("coordinates", "")).split()
    coords = {
        key: _coordinate(store.open_store_variable(key), key, stored, name)
        for key in dict.fromkeys([*stored.dims, *listed])
        if isinstance(group.get(key), zarr.Array)
    }
    source.schema = labelled_schema(stored, axis, member, coords, {})
    along = {key: each for key, each in coords.items() if each.dims == (stored.dims[axis],)}
    RowLabels(stored.dims[axis], along, str(group.store_path)).attach_to(source)
    return source


def data_array_in(group: zarr.Group, member: str) -> xr.DataArray:
    return xr.open_zarr(group.store, group.path or None, chunks=None, consolidated=False)[member]


def _decoded(variable: xr.Variable) -> xr.Variable:
    """Decoded lazily. It goes by a name that is no dimension's, or it would be loaded to index."""
    return xr.decode_cf(xr.Dataset({" ": variable}), decode_coords=False)[" "].variable


def _coordinate(stored: xr.Variable, key: str, of: xr.Variable, name: str) -> xr.Variable:
    place = f'The coordinate "{printable(key)}" of {name}'
    if any(of.sizes.get(dim, size) != size for dim, size in stored.sizes.items()):
        raise ValueError(
            f"{place} has shape {stored.shape}, but {name} has {of.shape}. The store may have been "
            "appended to only in part: finish or repeat the append."
        )
    try:
        return _decoded(stored)
    except ValueError as error:
        raise ValueError(
            f"{place} cannot be decoded. Pass the array as xarray.open_zarr(path, "
            f"decode_times=False) gives it. xarray says: {printable(error)}"
        ) from None


def _decoded_block(attributes: dict[str, object], block: Array) -> Array:
    return _decoded(xr.Variable(("row", "column"), block, attributes)).values
