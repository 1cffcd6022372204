"""Dask graphs: a task for each part of the inputs, and a tree that merges their results."""

import re
import uuid
from collections.abc import Callable, Hashable, Mapping
from functools import reduce

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from dridge.core.on_demand import da
from dridge.engine.layouts import FAN_IN
from dridge.engine.task import Counted, Job
from dridge.engine.threads import blas_limit
from dridge.sources import Source
from dridge.sources.common.base import Graph
from dridge.sources.dask.graph_internals import reading_task

#: The tasks from the first up to the second, whose results one node of the tree stands for.
Span = tuple[int, int]
Merge = Callable[[Counted, Counted], Counted]


def upstream(sources: Mapping[str, Source]) -> Graph:
    """The tasks that compute the inputs, optimised together so that what they share runs once."""
    collections = [each for source in sources.values() for each in source.collections()]
    if not collections:
        return {}
    # dask.optimize would fuse each array's tasks apart, and so repeat those that they share.
    merged = HighLevelGraph.merge(*(each.__dask_graph__() for each in collections))
    return dict(da.optimize(merged, [each.__dask_keys__() for each in collections]))


class PassGraph:
    """Builds the graph of one pass, or of a part of it."""

    def __init__(self, name: str, job: Job, sources: Mapping[str, Source], graph: Graph) -> None:
        self.job = job
        self.sources = sources
        self.graph = graph
        # The dashboard groups tasks by the words before the token.
        self._name = re.sub("[ _]", "-", name)
        self._token = uuid.uuid4().hex
        self.job_key = self.name("setup")
        graph[self.job_key] = DataNode(self.job_key, job)
        #: The nodes that `tree` has left to be computed.
        self.spans: dict[Hashable, Span] = {}

    def name(self, *words: str) -> str:
        return "-".join(["dridge", self._name, *words, self._token])

    def leaf(self, key: Hashable, lines: slice, across: slice | None = None) -> TaskRef:
        """Add the task for these lines, taking all of each input `across` them by default."""
        parts = []
        for source in self.sources.values():
            other = across or slice(0, source.shape[1 - self.job.work.axis])
            rows, columns = (other, lines) if self.job.work.axis else (lines, other)
            parts.append(source.part(rows, columns, self.graph))
        length = lines.stop - lines.start
        # Or a cluster would send them all to the few workers that have the job or a piece of y.
        reads = not next(iter(self.sources.values())).computed
        job = TaskRef(self.job_key)
        self.graph[key] = reading_task(key, Job.run, job, length, *parts, reads=reads)
        return TaskRef(key)

    def merged(self, key: Hashable, merge: Merge, parts: list[TaskRef]) -> TaskRef:
        self.graph[key] = Task(key, _fold, merge, self.job.blas_threads, *parts)
        return TaskRef(key)

    def tree(
        self, span: Span, edges: list[int], merge: Merge, done: Mapping[Span, Counted]
    ) -> TaskRef:
        """Add the tasks of `span` and their merges, in an order that only the plan decides."""
        start, stop = span
        key = (self.name() if stop - start == 1 else self.name("merge"), start, stop)
        if span in done:
            self.graph[key] = DataNode(key, done[span])
            return TaskRef(key)
        self.spans[key] = span
        if stop - start == 1:
            return self.leaf(key, slice(edges[start], edges[stop]))
        step = 1
        while step * FAN_IN < stop - start:
            step *= FAN_IN
        children = [(i, min(i + step, stop)) for i in range(start, stop, step)]
        return self.merged(key, merge, [self.tree(each, edges, merge, done) for each in children])


def _fold(merge: Merge, blas_threads: int, *parts: Counted) -> Counted:
    with blas_limit(blas_threads):
        return reduce(merge, parts)
