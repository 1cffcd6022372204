"""The arrays that a Dask array reads from, where `dask.array.from_array` leaves them."""

from __future__ import annotations

import copy
from collections.abc import Callable

from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from dridge.core.on_demand import da


def with_arrays_replaced(array: da.Array, replace: Callable[[object], object]) -> da.Array:
    """`array` with `replace` applied to each of them, which must leave other things as they are."""
    graph = array.dask
    changed = {}
    for name, layer in graph.layers.items():
        if isinstance(layer, Blockwise):  # with `inline_array`, it is an argument of each task
            indices = tuple((replace(value), axes) for value, axes in layer.indices)
            if any(new[0] is not old[0] for new, old in zip(indices, layer.indices, strict=True)):
                changed[name] = copy.copy(layer)
                changed[name].indices = indices
                vars(changed[name]).pop("_cached_dict", None)
        elif str(name).startswith("original-") and name in layer:
            new = replace(layer[name])
            if new is not layer[name]:
                changed[name] = MaterializedLayer({name: new}, layer.annotations)
    if not changed:
        return array
    graph = HighLevelGraph({**graph.layers, **changed}, graph.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=array)
