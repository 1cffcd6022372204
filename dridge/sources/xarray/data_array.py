"""xarray `DataArray`s: samples along one dimension, and the others flattened."""

from typing import TYPE_CHECKING

import pandas as pd

from dridge.sources.arrays.opening import open_flattened
from dridge.sources.arrays.watched import watched_variable
from dridge.sources.common.base import Source
from dridge.sources.common.refusals import checked_axis
from dridge.sources.common.sliced import SlicedSource, moved_first
from dridge.sources.common.xarray_internals import is_read_on_demand
from dridge.sources.genotypes.source import refuse_raw_calls
from dridge.sources.xarray.labels import RowLabels, schema_of

if TYPE_CHECKING:
    import xarray as xr


def open_data_array(array: "xr.DataArray", name: str, numeric: bool, axis: int = 0) -> Source:
    if array.name == "call_genotype" and "ploidy" in array.dims:
        refuse_raw_calls(name)
    dim, *others = moved_first(array.dims, checked_axis(array, array.shape, name, axis))
    variable = array.variable
    source: Source
    if is_read_on_demand(variable):
        chunks = variable.encoding.get("preferred_chunks", {})
        lengths = (chunks.get(each, 1) for each in variable.dims)
        regular = tuple(n if isinstance(n, int) else 1 for n in lengths)
        source = SlicedSource(watched_variable(variable, name), name, array.dtype, regular, axis)
    else:
        source = open_flattened(variable.transpose(dim, ...).data, name, numeric)
    stacked = {
        key: index.names
        for key, index in array.indexes.items()
        if isinstance(index, pd.MultiIndex) and key in array.dims
    }
    coords = array.coords.variables
    source.schema = schema_of(variable, others, coords, array.name, stacked)
    across = [key for key, each in coords.items() if each.dims != (dim,)]
    along = array.coords.to_dataset().drop_vars(across).coords
    RowLabels(dim, along, labels_results=True).attach_to(source)
    return source
