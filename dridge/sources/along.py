"""Opens an array with its rows along any one of its dimensions, and the others flattened."""

import dataclasses
import numbers
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from dridge.core.arrays import is_instance, is_on_gpu
from dridge.core.errors import quoted
from dridge.sources.arrays.cubes import open_flattened
from dridge.sources.arrays.foreign import open_foreign
from dridge.sources.arrays.hdf5 import open_hdf5
from dridge.sources.arrays.npy_files import NpyFiles, find_npy_files, map_npy
from dridge.sources.common.base import Source
from dridge.sources.common.conversion import as_array, is_held
from dridge.sources.common.refusals import type_name
from dridge.sources.common.sliced import moved_first
from dridge.sources.opening import is_dask_frame, is_genotypes, is_zarr_like, open_source
from dridge.sources.tables.table import Table, as_table


def along(data: Any, name: str, numeric: bool, sample_dim: str | int | None) -> Any:
    """A source, or else `data` in a form that `open_source` reads the right way."""
    axis_among = partial(axis_of, sample_dim, name)
    open_plain = partial(open_source, name=name, numeric=numeric)
    if is_instance(data, "xarray", "DataArray"):
        from dridge.sources.xarray.data_array import open_data_array

        return open_data_array(data, name, open_plain, axis_among(data.dims))
    if is_instance(data, "pandas", "DataFrame"):
        return data.T if axis_among((data.index.name, data.columns.name)) else data
    if is_genotypes(data):
        from dridge.sources.genotypes.source import SAMPLES, VARIANTS

        return data.open(name, by_variants=bool(axis_among((SAMPLES, VARIANTS))))
    dims: Sequence[str | None]
    paths = find_npy_files(data, name)
    if paths:
        shape = map_npy(paths[0], name).shape
        dims = (None,) * len(shape)
        axis = axis_among(dims)
        return _with_dimensions(NpyFiles(paths, name, axis), dims, shape, axis)
    if is_zarr_like(data):
        from dridge.sources.stored import open_stored
        from dridge.sources.zarr.opening import dimension_names, open_zarr, reading_metadata

        with reading_metadata(name):
            array = open_zarr(data, name)
            dims = dimension_names(array) or (None,) * array.ndim
            axis = axis_among(dims)
            return _with_dimensions(open_stored(array, name, axis), dims, array.shape, axis)
    data = as_table(data)
    if isinstance(data, Table) or is_dask_frame(data):
        if axis_among((None, None)):
            raise ValueError(
                f"{name} is a table, which is read by its rows. Leave out sample_dim, or load it "
                "as a pandas frame."
            )
        return data
    return _array_along(data, name, numeric, sample_dim)


def _array_along(data: Any, name: str, numeric: bool, sample_dim: str | int | None) -> Any:
    if not hasattr(data, "shape"):
        data = as_array(data, name, numeric, any_shape=True)
    shape = tuple(data.shape or ())
    dims = data.dimensions if is_instance(data, "netCDF4", "Variable") else (None,) * len(shape)
    axis = axis_of(sample_dim, name, dims)
    if not axis and len(shape) <= 2:
        return data
    source: Source | None = None
    is_lazy = is_instance(data, "dask.array", "Array")
    if is_instance(data, "h5py", "Dataset"):
        source = open_hdf5(data, name, axis)
    elif not (isinstance(data, np.ndarray) or is_lazy or is_on_gpu(data)):
        if scipy.sparse.issparse(data) and len(shape) == 2:
            return data.T
        source = None if is_held(data) else open_foreign(data, name, numeric, axis)
        data = as_array(data, name, numeric, any_shape=True) if source is None else data
    if source is None:
        if np.isnan(shape).any() and len(shape) > 2:
            raise ValueError(
                f"{name} is of type {type_name(data)} with chunks of unknown size, so it cannot "
                "be flattened. Call compute_chunk_sizes() on it."
            )
        turned = data.transpose(moved_first(range(len(shape)), axis))
        source = open_flattened(turned, name, partial(open_source, name=name, numeric=numeric))
    return _with_dimensions(source, dims, shape, axis)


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


def _with_dimensions(
    source: Source, dims: Sequence[str | None], shape: Sequence[int], axis: int
) -> Source:
    """`source` with the dimensions that were flattened, called as xarray would call them."""
    source.row_dim = dims[axis]
    if len(shape) > 2 and not source.schema.dims:
        named = [f"dim_{i}" if dim is None else str(dim) for i, dim in enumerate(dims)]
        source.schema = dataclasses.replace(
            source.schema, dims=moved_first(named, axis)[1:], sizes=moved_first(shape, axis)[1:]
        )
    return source
