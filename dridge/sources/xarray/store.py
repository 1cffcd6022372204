"""Arrays in a zarr store that xarray wrote, whose attributes say what the stored numbers mean."""

from functools import partial

import numpy as np
import xarray as xr
import zarr

from dridge.core.arrays import Array
from dridge.core.errors import printable
from dridge.sources.common.base import Source
from dridge.sources.common.packing import PACKING, Decoded
from dridge.sources.common.sliced import moved_first
from dridge.sources.xarray.labels import RowLabels, schema_of
from dridge.sources.zarr.source import ZarrSource


def with_labels(numbers: ZarrSource, group: zarr.Group, member: str) -> Source:
    """Decode the `member` of a group, and give it the coordinates that lie beside it."""
    # Variable by variable, so that no other array of the group is read, or need make sense.
    store = xr.backends.ZarrStore.open_group(
        group.store, group=group.path or None, consolidated=False, cache_members=False
    )
    stored = store.open_store_variable(member)
    dtype = _decoded(stored).dtype
    codes = [value for key, value in stored.attrs.items() if key in PACKING]
    source: Source = numbers
    # Floats whose only missing code is NaN are what they seem, and are read at full speed.
    if dtype != numbers.dtype or not all(np.all(code != code) for code in codes):
        source = Decoded(numbers, partial(_decoded_block, stored.attrs), dtype)

    listed = str(stored.attrs.get("coordinates", "")).split()
    coords = {
        key: _coordinate(store.open_store_variable(key), key, stored, source.name)
        for key in dict.fromkeys([*stored.dims, *listed])
        if isinstance(group.get(key), zarr.Array)
    }
    dim, *others = moved_first(stored.dims, numbers.axis)
    source.schema = schema_of(stored, others, coords, member)
    along = {key: each for key, each in coords.items() if each.dims == (dim,)}
    unread = xr.Coordinates(along, indexes={})  # to index them would be to load them
    RowLabels(dim, unread, labels_results=False, home=str(group.store_path)).attach_to(source)
    return source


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
