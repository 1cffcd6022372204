"""Carries out one planned pass: in rounds of tasks, each of which is merged in a tree."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import dask.threaded
from dask.optimization import cull
from dask.task_spec import DataNode, TaskRef

from dridge.core.arrays import spans
from dridge.engine.checkpoint import SavedPass
from dridge.engine.graph import PassGraph
from dridge.engine.layouts import FAN_IN
from dridge.engine.placement import find_holders, large_graphs, pinned_to_holders
from dridge.engine.progress import Progress
from dridge.engine.schedulers import run_on_cluster, stop_if_cancelled
from dridge.engine.task import Counted, Job, Span
from dridge.engine.threads import blas_limit

if TYPE_CHECKING:
    from dridge.engine.executor import Step

#: Is given each round's result, which is then not merged with the next.
Deliver = Callable[[Counted], None]


class Reduction(PassGraph):
    """What a checkpoint has `saved` of the pass is not computed again, and the rest is added."""

    def __init__(self, step: Step, job: Job, saved: SavedPass | None) -> None:
        self.plan = job.plan
        self.client = step.executor.resources.client
        self.run_log = step.executor.run_log
        self.saved = saved
        self.done: set[Span] = set() if saved is None else saved.spans
        self.edges = self.plan.edges.tolist()
        n_done = sum(map(self._n_lines, self.done))
        setting = step.work.has_bar and step.executor.options.progress
        self.progress = Progress(self.plan, setting, n_done)
        advance = self.progress.advance if self.client is None else stop_if_cancelled
        super().__init__(replace(job, advance=advance), step.reachable())
        self.holders = {} if self.client is None else find_holders(self.sources[0], self.client)

    def run(self, deliver: Deliver | None) -> Counted:
        stops = [each.stop for each in spans(self.plan.n_tasks, self.plan.round_size)]
        try:
            with closing(self.progress):
                total = self._total(stops) if deliver is None else self._stream(stops, deliver)
                self.progress.finish()
        except BaseException:
            self.run_log.stop_threads()  # closing the bar has told the tasks to stop
            raise
        return total

    def _total(self, stops: list[int]) -> Counted:
        """Merge the rounds that end at these `stops`."""
        merge = self.job.fold if self.client is None else self.job.merge
        first = max((stop for stop in stops if (0, stop) in self.done), default=stops[0])
        total = self._round((0, first))
        for start, stop in pairwise(stops[stops.index(first) :]):
            total = merge(total, self._round((start, stop)))
            if self.saved is not None:
                self.saved.save((0, stop), total)
        return total

    def _stream(self, stops: list[int], deliver: Deliver) -> Counted:
        if self.client is not None:  # or each round would send the job anew
            with large_graphs():
                self.graph[self.job_key] = self.client.submit(_same, self.job, key=self.job_key)
        for span in pairwise([0, *stops]):
            deliver(self._round(span))
        return (), {}

    def _round(self, span: Span) -> Counted:
        if self.saved is not None and span in self.done:
            return self.saved.load(span)
        #: The nodes of this round that are to be computed.
        self.spans: dict[Hashable, Span] = {}
        root = self._tree(span).key
        graph = cull(self.graph, [root])[0]
        if self.client is None:
            pool = self.run_log.pool(self.plan.concurrency)
            callbacks = [(None, None, None, self._after_task, None)]
            with blas_limit(self.job.blas_threads):
                return dask.threaded.get(graph, root, pool=pool, callbacks=callbacks)
        fetch = self.saved is not None
        watched = [
            key
            for key, (start, stop) in self.spans.items()
            if fetch or (self.progress.shown and stop - start == 1)
        ]
        with pinned_to_holders(graph, self.holders):
            return run_on_cluster(graph, root, self.client, self._after_node, watched, fetch=fetch)

    def _tree(self, span: Span) -> TaskRef:
        """Add the tasks of `span` and their merges, in an order that only the plan decides."""
        start, stop = span
        key = (self.name() if stop - start == 1 else self.name("merge"), start, stop)
        if self.saved is not None and span in self.done:
            self.graph[key] = DataNode(key, self.saved.load(span))
            return TaskRef(key)
        self.spans[key] = span
        if stop - start == 1:
            return self.leaf(key, slice(self.edges[start], self.edges[stop]))
        step = 1
        while step * FAN_IN < stop - start:
            step *= FAN_IN
        children = pairwise([*range(start, stop, step), stop])
        return self.merged(key, *map(self._tree, children))

    def _after_task(self, key: Hashable, result: Counted, *_: object) -> None:
        """On threads, where the tasks move the bar themselves."""
        self._save(key, lambda: result)

    def _after_node(self, key: Hashable, get: Callable[[], Counted]) -> None:
        """On a cluster, where a result is fetched only if it is wanted."""
        self._save(key, get)
        start, stop = self.spans[key]
        if stop - start == 1:
            self.progress.advance(self._n_lines((start, stop)))

    def _save(self, key: Hashable, get: Callable[[], Counted]) -> None:
        if self.saved is not None and key in self.spans and not self.saved.covers(self.spans[key]):
            self.saved.save(self.spans[key], get())

    def _n_lines(self, span: Span) -> int:
        return self.edges[span[1]] - self.edges[span[0]]


def _same(job: Job) -> Job:
    return job
