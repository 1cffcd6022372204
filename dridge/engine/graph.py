"""Dask graphs that have a task for each part of a pass's inputs."""

from __future__ import annotations

import re
import uuid
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from operator import getitem

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from dridge.core.arrays import Array
from dridge.core.on_demand import da
from dridge.engine.task import Job
from dridge.sources import Source
from dridge.sources.common.base import Graph
from dridge.sources.dask.graph_internals import reading_task


class PassGraph:
    """Builds the graph of one pass, or of a part of it."""

    def __init__(self, job: Job, sources: Mapping[str, Source]) -> None:
        self.job = job
        self.sources = list(sources.values())
        self.graph = _upstream(self.sources)
        self._name = re.sub("[ _]", "-", job.plan.name)
        self._token = uuid.uuid4().hex
        self.job_key = self.name("setup")
        self.graph[self.job_key] = DataNode(self.job_key, job)

    def name(self, *words: str) -> str:
        """The dashboard groups tasks by the words before the token."""
        return "-".join(["dridge", self._name, *words, self._token])

    def leaf(self, key: Hashable, lines: slice, across: slice | None = None) -> TaskRef:
        """Add the task for these lines, taking all of each input `across` them by default."""
        axis = self.job.plan.axis
        parts = []
        for source in self.sources:
            other = across or slice(0, source.shape[1 - axis])
            rows, columns = (other, lines) if axis else (lines, other)
            parts.append(source.part(rows, columns, self.graph))
        length = lines.stop - lines.start
        # Or a cluster would send them all to the few workers that have the job or a piece of y.
        reads = not self.sources[0].computed
        job = TaskRef(self.job_key)
        self.graph[key] = reading_task(key, Job.run, job, length, *parts, reads=reads)
        return TaskRef(key)

    def merged(self, key: Hashable, *parts: TaskRef) -> TaskRef:
        """Add the task that merges these results."""
        self.graph[key] = Task(key, Job.fold, TaskRef(self.job_key), *parts)
        return TaskRef(key)

    def array(
        self,
        edges: list[int],
        chunks: tuple[tuple[int, ...], ...],
        meta: Array,
        panels: Sequence[slice | None] = (None,),
    ) -> da.Array:
        """A chunk for the rows between each two `edges`, merged over `panels` of the columns."""
        for i, rows in enumerate(pairwise(edges)):
            total, *others = (
                self.leaf((self.name("read"), i, j), slice(*rows), panel)
                for j, panel in enumerate(panels)
            )
            for j, other in enumerate(others):  # one by one, so that few are held at a time
                total = self.merged((self.name("sum"), i, j), total, other)
            chunk = (self.name(), i, 0)
            self.graph[chunk] = Task(chunk, getitem, total, 0)
        return da.Array(self.graph, self.name(), chunks, meta=meta)


def _upstream(sources: list[Source]) -> Graph:
    """The tasks that compute the inputs, optimised together so that what they share runs once."""
    collections = [each for source in sources for each in source.collections()]
    if not collections:
        return {}
    # dask.optimize would fuse each array's tasks apart, and so repeat those that they share.
    merged = HighLevelGraph.merge(*(each.__dask_graph__() for each in collections))
    return dict(da.optimize(merged, [each.__dask_keys__() for each in collections]))
