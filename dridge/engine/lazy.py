"""Passes that give a value for each row, as Dask arrays that have read nothing yet."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task

from dridge.core.arrays import Array, is_instance
from dridge.core.on_demand import da
from dridge.engine.graph import PassGraph, upstream
from dridge.engine.task import Job, merge_counted
from dridge.sources import Source


def lazy_rows(
    name: str,
    job: Job,
    sources: Mapping[str, Source],
    height: int,
    panels: list[slice | None],
    width: int,
    meta: Array,
    futures: Iterable[Any],
) -> da.Array:
    """The job's results for each `height` rows, summed over `panels` of the columns.

    Its chunks are all as high but the last, which is what zarr can be written in.
    """
    n_rows = next(iter(sources.values())).shape[0]
    builder = PassGraph(name, job, sources, upstream(sources))
    # Optimising drops the futures, and a cluster forgets what no future stands for.
    builder.graph.update({future.key: future for future in futures})
    edges = [*range(0, n_rows, height), n_rows]
    for i, (start, stop) in enumerate(pairwise(edges)):
        keys = [(builder.name("sum"), i, j) for j in range(len(panels))]
        total = builder.leaf(keys[0], slice(start, stop), panels[0])
        for j, (key, panel) in enumerate(zip(keys[1:], panels[1:], strict=True)):
            part = builder.leaf((builder.name("panel"), i, j), slice(start, stop), panel)
            total = builder.merged(key, partial(merge_counted, operator.add), [total, part])
        chunk = (builder.name(), i, 0)
        builder.graph[chunk] = Task(chunk, operator.getitem, total, 0)
    chunks = (tuple(np.diff(edges).tolist()), (width,))
    return da.Array(builder.graph, builder.name(), chunks, meta=meta)


def with_safe_writing(values: object) -> Any:
    """A Dask array as `Predictions`, and anything else as it is."""
    if not is_instance(values, "dask.array", "Array"):
        return values
    from dridge.engine.predictions import Predictions

    return Predictions.of(values)
