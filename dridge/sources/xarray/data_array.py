"""xarray `DataArray`s: samples along one dimension, and the others flattened."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from dridge.core.arrays import Input
from dridge.sources.arrays.cubes import open_flattened
from dridge.sources.arrays.watched import watched_variable
from dridge.sources.common.base import Source, matrix_shape
from dridge.sources.common.sliced import SlicedSource
from dridge.sources.common.xarray_internals import is_read_on_demand
from dridge.sources.genotypes.source import refuse_raw_calls
from dridge.sources.xarray.labels import RowLabels, labelled_schema

if TYPE_CHECKING:
    import xarray as xr


def open_data_array(
    array: "xr.DataArray", name: str, open_plain: Callable[[Input], Source], axis: int = 0
) -> Source:
    """`open_plain` opens the unlabelled matrix, where there is one that takes no copy."""
    if array.name == "call_genotype" and "ploidy" in array.dims:
        refuse_raw_calls(name)
    matrix_shape(array.shape[:2], name)
    source = _open_values(array.variable, name, open_plain, axis)
    stacked = {
        dim: index.names
        for dim, index in array.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in array.dims
    }
    coords = array.coords.variables
    dim = array.dims[axis]
    source.schema = labelled_schema(array.variable, axis, array.name, coords, stacked)
    others = [key for key, each in coords.items() if each.dims != (dim,)]
    RowLabels(dim, array.coords.to_dataset().drop_vars(others).coords).attach_to(source)
    return source


def _open_values(
    variable: "xr.Variable", name: str, open_plain: Callable[[Input], Source], axis: int
) -> Source:
    if is_read_on_demand(variable):
        chunks = variable.encoding.get("preferred_chunks", {})
        lengths = (chunks.get(dim, 1) for dim in variable.dims)
        whole = tuple(n if isinstance(n, int) else 1 for n in lengths)
        return SlicedSource(watched_variable(variable, name), name, whole, axis=axis)
    values = variable.transpose(variable.dims[axis], ...).data if axis else variable.data
    return open_flattened(values, name, open_plain)
