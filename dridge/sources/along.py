"""Opens an array with its rows along any one of its dimensions, and the others flattened."""

import dataclasses
import numbers
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from dridge.core.arrays import is_instance
from dridge.core.errors import quoted
from dridge.sources.arrays.npy_files import find_npy_files, map_npy, open_npy_files
from dridge.sources.arrays.opening import open_array
from dridge.sources.common.conversion import as_array
from dridge.sources.common.sliced import moved_first
from dridge.sources.opening import is_dask_frame, is_genotypes, is_zarr_like
from dridge.sources.tables.table import Table, as_table


def along(data: Any, name: str, numeric: bool, sample_dim: str | int | None) -> Any:
    """A source, or else `data` in a form that `open_source` reads the right way."""
    axis_among = partial(axis_of, sample_dim, name)
    if is_instance(data, "xarray", "DataArray"):
        from dridge.sources.xarray.data_array import open_data_array

        return open_data_array(data, name, numeric, axis_among(data.dims))
    if is_instance(data, "pandas", "DataFrame"):
        return data.T if axis_among((data.index.name, data.columns.name)) else data
    if is_genotypes(data):
        from dridge.sources.genotypes.labels import SAMPLES, VARIANTS

        return data.open(name, by_variants=bool(axis_among((SAMPLES, VARIANTS))))
    data = as_table(data)
    if isinstance(data, Table) or is_dask_frame(data):
        if axis_among((None, None)):
            raise ValueError(
                f"{name} is a table, which is read by its rows. Leave out sample_dim, or load it "
                "as a pandas frame."
            )
        return data

    dims: Sequence[str | None]
    paths = find_npy_files(data, name)
    if paths:
        shape = map_npy(paths[0], name).shape
        dims = (None,) * len(shape)
        source = open_npy_files(paths, name, axis_among(dims))
    elif is_zarr_like(data):
        from dridge.sources.stored import open_stored
        from dridge.sources.zarr.opening import dimension_names, open_zarr, reading_metadata

        with reading_metadata(name):
            array = open_zarr(data, name)
            shape = array.shape
            dims = dimension_names(array) or (None,) * len(shape)
            source = open_stored(array, name, axis_among(dims))
    else:
        if not hasattr(data, "shape"):
            data = as_array(data, name, numeric)
        shape = data.shape or ()
        dims = data.dimensions if is_instance(data, "netCDF4", "Variable") else (None,) * len(shape)
        if not axis_among(dims) and len(shape) <= 2:
            return data
        source = open_array(data, name, numeric, axis_among(dims))

    axis = axis_among(dims)
    source.row_dim = dims[axis]
    if len(shape) > 2 and not source.schema.dims:
        # The dimensions that were flattened, called as xarray would call them.
        named = [dim or f"dim_{i}" for i, dim in enumerate(dims)]
        source.schema = dataclasses.replace(
            source.schema, dims=moved_first(named, axis)[1:], sizes=moved_first(shape, axis)[1:]
        )
    return source


def axis_of(sample_dim: str | int | None, name: str, dims: Sequence[Hashable]) -> int:
    """The axis that `sample_dim` stands for. A dimension that has no name is None in `dims`."""
    if sample_dim is None:
        return 0
    if isinstance(sample_dim, numbers.Integral) and not isinstance(sample_dim, bool):
        if -len(dims) <= int(sample_dim) < len(dims):
            return int(sample_dim) % len(dims)
    elif isinstance(sample_dim, Hashable) and sample_dim in dims:
        return dims.index(sample_dim)
    names = [dim for dim in dims if dim is not None]
    raise ValueError(
        f"sample_dim is {sample_dim!r}, which is no dimension of {name}. Give "
        + (f"one of {quoted(names)}, or " if names else "")
        + f"an axis from 0 to {len(dims) - 1}."
    )
