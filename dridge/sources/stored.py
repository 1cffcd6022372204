"""From a zarr array to a source, which xarray decodes if xarray wrote it."""

from importlib.util import find_spec

import zarr

from dridge.core.errors import printable
from dridge.core.redaction import redacting_errors
from dridge.sources.common.base import Source
from dridge.sources.common.packing import Packing, decoded
from dridge.sources.common.refusals import checked_axis
from dridge.sources.genotypes.source import refuse_raw_calls
from dridge.sources.zarr.opening import dimension_names, needs_decoding, parent_group
from dridge.sources.zarr.source import ZarrSource


@redacting_errors
def open_stored(array: zarr.Array, name: str, axis: int | None = None) -> Source:
    """One with no named dimensions may have more than two only with an `axis` for its rows."""
    is_named_so = str(array.store_path).rstrip("/").endswith("/call_genotype") and array.ndim == 3
    has_their_dims = dimension_names(array) == ("variants", "samples", "ploidy")
    if is_named_so or (has_their_dims and array.dtype.kind == "i"):
        refuse_raw_calls(name)
    if not dimension_names(array):
        stored = ZarrSource(array, name, checked_axis(array, array.shape, name, axis))
        return decoded(stored, Packing.of(array.attrs, array.dtype, name))
    stored = ZarrSource(array, name, axis or 0)
    parent = parent_group(array)
    has_xarray = find_spec("xarray") is not None
    if parent is not None and has_xarray:
        from dridge.sources.xarray.store import with_labels

        return with_labels(stored, *parent)
    if not needs_decoding(array):
        return stored
    raise ValueError(
        f'{name}: "{printable(array.store_path)}" is stored in xarray\'s way, and only xarray can '
        "say what its numbers mean. "
        + (
            "Give its path inside the store that xarray wrote, whose group is not beside it."
            if has_xarray
            else 'Install it, with "pip install xarray".'
        )
    )


def open_with_xarray(array: zarr.Array, name: str) -> object:
    """As a `DataArray` that has read nothing."""
    parent = parent_group(array)
    if parent is None or not dimension_names(array) or find_spec("xarray") is None:
        raise ValueError(
            f'{name}: "{printable(array.store_path)}" has no dimensions to group by. It must lie '
            'in a store that xarray wrote, and dridge needs its extra "xarray". For the columns of '
            "a file, pass dridge.table(path)."
        )
    import xarray as xr

    group, member = parent
    return xr.open_zarr(group.store, group.path or None, chunks=None, consolidated=False)[member]
