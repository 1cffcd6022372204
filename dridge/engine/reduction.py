"""Carries out one planned pass whose tasks' results merge into one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from contextlib import closing
from functools import partial

from dask.optimization import cull

from dridge.engine.checkpoint import SavedPass
from dridge.engine.cluster import distributed
from dridge.engine.graph import Merge, PassGraph, Span, upstream
from dridge.engine.placement import beside_their_data, find_holders, large_graphs
from dridge.engine.plan import PassPlan
from dridge.engine.progress import Progress
from dridge.engine.run_log import RunLog
from dridge.engine.schedulers import Listener, run_on_cluster, run_on_threads, stop_if_cancelled
from dridge.engine.task import Counted, Job
from dridge.engine.threads import blas_limit
from dridge.sources import Source
from dridge.sources.common.base import Graph

#: Runs a graph for its root. It is told the span of each node that is to be computed.
_Scheduler = Callable[[Graph, Hashable, Mapping[Hashable, Span]], Counted]
_NOTHING: Counted = ((), {})


class Reduction:
    def __init__(
        self,
        plan: PassPlan,
        sources: Mapping[str, Source],
        merge: Merge,
        saved: SavedPass | None,
        progress: bool | str,
        deliver: Callable[[Counted], None] | None = None,
    ) -> None:
        """With `deliver`, each round's result goes there, and is not merged with the next."""
        self._deliver = deliver
        self._plan = plan
        self._sources = sources
        self._merge = merge
        self._saved = saved
        done = sum(map(self._lines, _outermost(list(saved or ()))))
        self._progress = Progress(plan, progress, done)

    def on_threads(self, job: Job, run_log: RunLog) -> Counted:
        def run(graph: Graph, root: Hashable, spans: Mapping[Hashable, Span]) -> Counted:
            return run_on_threads(graph, root, pool, partial(self._save, spans))

        pool = run_log.pool(self._plan.concurrency)
        with blas_limit(job.blas_threads):
            try:
                with closing(self._progress):
                    return self._rounds(
                        dataclasses.replace(job, advance=self._progress.advance), run
                    )
            except BaseException:
                run_log.stop_threads()  # closing the bar has told the tasks to stop
                raise

    def on_cluster(self, job: Job, client: distributed.Client) -> Counted:
        fetch = self._saved is not None

        def run(graph: Graph, root: Hashable, spans: Mapping[Hashable, Span]) -> Counted:
            leaves = [key for key, (start, stop) in spans.items() if stop - start == 1]
            watched = list(spans) if fetch else leaves if self._progress.shown else []
            listener: Listener = partial(self._count_and_save, spans)
            with beside_their_data(graph, holders):
                return run_on_cluster(graph, root, client, listener, watched, fetch=fetch)

        with closing(self._progress):
            holders = find_holders(next(iter(self._sources.values())), client)
            return self._rounds(dataclasses.replace(job, advance=stop_if_cancelled), run, client)

    def _rounds(
        self, job: Job, run: _Scheduler, client: distributed.Client | None = None
    ) -> Counted:
        plan = self._plan
        edges = self._plan.edges.tolist()
        done: Mapping[Span, Counted] = {} if self._saved is None else self._saved
        builder = PassGraph(plan.name, job, self._sources, upstream(self._sources))
        stops = [*range(plan.round_size, plan.n_tasks, plan.round_size), plan.n_tasks]
        if self._deliver is not None and client is not None:  # or each round would send it anew
            with large_graphs():
                builder.graph[builder.job_key] = client.submit(_same, job, key=builder.job_key)
        merged = () if self._deliver else stops
        start = max((stop for stop in merged if (0, stop) in done), default=0)
        total = done[0, start] if start else _NOTHING
        for stop in [stop for stop in stops if stop > start]:
            builder.spans.clear()
            root = builder.tree((start, stop), edges, self._merge, done).key
            result = run(cull(builder.graph, [root])[0], root, builder.spans)
            if self._deliver is not None:
                self._deliver(result)
                del builder.graph[root]  # which may hold a saved result
            else:
                total = self._merge(total, result) if start else result
            del result
            if start and self._saved is not None and self._deliver is None:
                self._saved.save((0, stop), total)
            start = stop
        self._progress.finish()
        return total

    def _save(
        self, spans: Mapping[Hashable, Span], key: Hashable, get: Callable[[], Counted]
    ) -> None:
        if self._saved is not None and key in spans and not self._saved.covers(spans[key]):
            self._saved.save(spans[key], get())

    def _count_and_save(
        self, spans: Mapping[Hashable, Span], key: Hashable, get: Callable[[], Counted]
    ) -> None:
        self._save(spans, key, get)
        if key in spans and spans[key][1] - spans[key][0] == 1:
            self._progress.advance(self._lines(spans[key]))

    def _lines(self, span: Span) -> int:
        return int(self._plan.edges[span[1]] - self._plan.edges[span[0]])


def _same(job: Job) -> Job:
    return job


def _outermost(spans: list[Span]) -> list[Span]:
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not kept or span[0] >= kept[-1][1]:
            kept.append(span)
    return kept
