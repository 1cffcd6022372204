"""From whatever the user passed to a source, or to an error that says what is wrong with it.

The files for a kind of input, and so its library, are imported when such an input is met.
"""

import os
from typing import Any

import numpy as np

from dridge.core.arrays import is_instance
from dridge.core.errors import quoted
from dridge.core.redaction import redacting_errors
from dridge.sources.arrays.npy_files import find_npy_files, open_npy_files
from dridge.sources.arrays.opening import open_array
from dridge.sources.common.base import Source
from dridge.sources.dask.array import DaskSource
from dridge.sources.tables.table import Table, as_table


@redacting_errors
def open_source(data: object, name: str, *, numeric: bool = True) -> Source:
    """Open the argument `name` without reading it. Labels such as groups are not `numeric`."""
    source = _open(data, name, numeric)
    if numeric and source.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: {name} has dtype {source.dtype}. "
            "Pass the real and imaginary parts as separate columns."
        )
    if numeric and source.dtype.kind not in "biuf":
        held = {"M": "dates", "m": "durations", "V": "records"}.get(source.dtype.kind, "text")
        raise ValueError(
            f"{name} holds {held} (dtype {source.dtype}), not numbers. Encode it as numbers first."
        )
    return source


def _open(data: Any, name: str, numeric: bool) -> Source:
    if isinstance(data, np.ndarray):
        return open_array(data, name, numeric)
    if isinstance(data, Source):
        return data
    if is_genotypes(data):
        return data.open(name)
    paths = find_npy_files(data, name)
    if paths:
        return open_npy_files(paths, name)
    if is_zarr_like(data):
        from dridge.sources.stored import open_stored
        from dridge.sources.zarr.opening import open_zarr, reading_metadata

        with reading_metadata(name):
            return open_stored(open_zarr(data, name), name)
    data = as_table(data)
    if isinstance(data, Table):
        return _open(data._opened(name, numeric), name, numeric)
    if is_instance(data, "pandas", "DataFrame", "Series", "Index") or is_instance(
        data, "pandas.api.extensions", "ExtensionArray"
    ):
        from dridge.sources.frames.pandas_frame import FrameSource

        return FrameSource(data, name, numeric)
    if is_dask_frame(data):
        from dridge.sources.frames.dask_frame import open_frames

        return open_frames({name: data}, () if numeric else (name,))[name]
    if is_instance(data, "xarray", "DataArray"):
        from dridge.sources.xarray.data_array import open_data_array

        return open_data_array(data, name, numeric)
    if is_instance(data, "xarray", "Variable") and data.chunks is not None:
        data = data.data
    if is_instance(data, "anndata.abc", "CSRDataset", "CSCDataset"):
        from anndata.experimental import read_elem_lazy

        return DaskSource(read_elem_lazy(data.group), name)
    if is_instance(data, "xarray", "Dataset") or is_instance(data, "h5py", "Group"):
        raise ValueError(
            f"{name} is a {type(data).__name__} of {quoted(list(data), 20) or 'nothing'}, not an "
            "array. Pass one of its arrays, or join several into one."
        )
    return open_array(data, name, numeric)


@redacting_errors
def as_data_array(data: object, name: str) -> object:
    """A zarr array as xarray opens it, and anything else as it is."""
    if not is_zarr_like(data):
        return data
    from dridge.sources.stored import open_with_xarray
    from dridge.sources.zarr.opening import open_zarr, reading_metadata

    with reading_metadata(name):
        return open_with_xarray(open_zarr(data, name), name)


def is_zarr_like(data: object) -> bool:
    """Whether it is a path, a URL, or one of zarr's objects."""
    return (
        isinstance(data, str | os.PathLike)
        or is_instance(data, "zarr", "Array", "Group")
        or is_instance(data, "zarr.abc.store", "Store")
        or is_instance(data, "zarr.storage", "StorePath")
    )


def is_genotypes(data: object) -> bool:
    return is_instance(data, "dridge.sources.genotypes.source", "Genotypes")


def is_dask_frame(data: object) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame", "Series")
