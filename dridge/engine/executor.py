"""The engine's front door: an `Executor` plans a pass as a `Step`, which can then be run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.core.on_demand import da
from dridge.core.options import Options, current_options
from dridge.core.redaction import redacting_errors
from dridge.engine.budget import MemoryEstimate
from dridge.engine.devices import find_backend
from dridge.engine.graph import Merge
from dridge.engine.heap import release_freed_memory
from dridge.engine.lazy import lazy_rows
from dridge.engine.passes import Final, Partial, Pass
from dridge.engine.placement import SentArrays, futures_behind
from dridge.engine.plan import PassPlan
from dridge.engine.planner import plan_pass
from dridge.engine.reduction import Reduction
from dridge.engine.resources import Resources, find_resources
from dridge.engine.run_log import RunLog
from dridge.engine.task import Counted, Job, merge_counted
from dridge.engine.threads import Slots
from dridge.sources import Source

#: One task on less data than this runs in the calling thread, with no graph and no progress bar.
_INLINE_BYTES = 2**24

Work = TypeVar("Work", bound=Pass)
PlannedWork = TypeVar("PlannedWork", bound=Pass, covariant=True)


@dataclass(frozen=True)
class Executor:
    """Where a call's passes run, and in how much memory. It never changes: methods give others."""

    options: Options
    resources: Resources
    backend: Backend
    run_log: RunLog
    held: int = 0  #: bytes that the caller keeps meanwhile

    @classmethod
    def start(
        cls, sources: Iterable[Source] = (), *, settings: object = None, here: bool = False
    ) -> Executor:
        """The executor of a call on these `sources`. One that is on a GPU moves the work there.

        `settings` is whatever else decides the result. Giving it makes the call one that a
        checkpoint can resume, and that waits for a cluster's first worker; use the executor as a
        context manager then. With `here` it runs in this process even if there is a cluster.
        """
        options = current_options()
        sources = list(sources)
        resources = find_resources(options, here=here, wait=settings is not None)
        device = "cuda" if any(source.on_gpu for source in sources) else options.device
        backend = find_backend(device, options.precision, resources.client)
        run_log = RunLog(sources, settings, options, SentArrays(resources.client))
        labels = sum(source.label_bytes for source in sources)
        return cls(options, resources, backend, run_log, held=labels)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        self.run_log.close(failed=error is not None)

    @property
    def spare(self) -> int:
        """Bytes of the calling process's budget that it is not `holding`."""
        return self.resources.local_budget - self.held

    def holding(self, n_bytes: int) -> Executor:
        return replace(self, held=self.held + n_bytes)

    def with_precision(self, precision: str) -> Executor:
        return replace(self, backend=self.backend.with_precision(precision))

    def with_at_least(self, n_bytes: int) -> Executor:
        """An executor that has this much to spare, whatever the limit."""
        resources = self.resources
        least = self.held + n_bytes
        budget = max(resources.budget, least)
        local = max(resources.local_budget, least)
        return replace(self, resources=replace(resources, budget=budget, local_budget=local))

    def here(self, device: str | None = None) -> Executor:
        """For work on what this process holds, which is not recorded as a pass over the data."""
        resources = self.resources
        if resources.client is not None:
            resources = replace(
                find_resources(self.options, here=True),
                budget=resources.local_budget,
                local_budget=resources.local_budget,
            )
        backend = find_backend(device or self.backend.device, self.backend.precision, None)
        run_log = RunLog((), None, self.options, SentArrays(None))
        run_log.reasons = self.run_log.reasons
        run_log.counts = self.run_log.counts
        return Executor(self.options, resources, backend, run_log, self.held)

    def release_memory(self) -> None:
        """Hand back to the system what a pass has freed."""
        if self.backend.device == "cpu":
            self.run_log.stop_threads()  # a live thread pins the heap that it has used
        release_freed_memory()

    def estimate(self, work: str, n_bytes: int) -> MemoryEstimate:
        """The memory of `work` that the calling process does by itself."""
        exceeds = self.resources.local_budget if n_bytes > self.spare else None
        return MemoryEstimate(work, self.held + n_bytes, exceeds)

    def plan(self, work: Work, finish: int = 0) -> Step[Work]:
        """Lay out a pass. `finish` is the memory that the caller needs to use its result."""
        sources = list(self.run_log.sent_arrays.reachable(work.sources, work.axis).values())
        cost = work.cost(self.backend)
        working = [s.working_bytes(work.axis) for s in sources]
        cost = replace(
            cost,
            line=cost.line + work.reading_bytes + sum(working),
            shared=cost.shared + sum(each.shared_bytes for each in sources),
            work=max(cost.work, working[0] // 2),
            finish=max(cost.finish, finish),
        )
        plan, memory = plan_pass(
            work.name,
            sources,
            work.axis,
            cost,
            self.resources,
            self.backend,
            held=self.held,
            repeatable=self.run_log.checkpoint is not None,
        )
        return Step(self, work, plan, memory)


@dataclass(frozen=True)
class Step(Generic[PlannedWork]):
    """A pass and its layout. One whose `memory` is not met has no layout, and refuses to run."""

    executor: Executor
    work: PlannedWork
    layout: PassPlan | None
    memory: MemoryEstimate

    @property
    def plan(self) -> PassPlan:
        self.memory.require()
        assert self.layout is not None
        return self.layout

    def of(self, work: Work) -> Step[Work]:
        """This layout for another pass that is no larger, such as a later batch of targets."""
        return Step(self.executor, work, self.layout, self.memory)

    def within(self, lines: slice) -> Self:
        """This pass over only a run of its lines, which keep their numbers."""
        plan = self.plan
        count = lines.stop - lines.start
        whole = plan.shape[plan.axis]
        if count == whole:
            return self
        at_once = plan.concurrency * max(self.executor.resources.workers, 1)
        length = min(max(math.ceil(count / at_once), plan.blocks[0]), np.diff(plan.edges).max())
        lead = next(iter(self.work.sources.values()))
        edges = np.array(lead.cuts(plan.axis, lines.start, lines.stop, int(length)))
        round_size = plan.round_size if plan.round_size < plan.n_tasks else len(edges) - 1
        n_bytes = plan.n_bytes * count // whole
        return replace(
            self, layout=replace(plan, edges=edges, n_bytes=n_bytes, round_size=round_size)
        )

    def run(self: Step[Pass[Partial, Final]], *arguments: object) -> Final:
        """Make the pass, with these arguments to its `start`."""
        return self._run(arguments, None)

    def stream(
        self: Step[Pass[tuple[Partial, ...], Final]],
        take: Callable[[Partial], None],
        *arguments: object,
    ) -> None:
        """Make a `streamed` pass, whose results are tuples, and hand on their items in order."""

        def deliver(counted: Counted) -> None:
            for item in counted[0]:
                take(item)

        self._run(arguments, deliver)

    @redacting_errors
    def _run(self, arguments: tuple[object, ...], deliver: Callable[[Counted], None] | None) -> Any:
        executor = self.executor
        work = self.work
        plan = self.plan
        run_log = self.executor.run_log
        for source in work.sources.values():
            source.prepare(executor, work.axis)
        saved = run_log.saved(plan, work.sources, work.identity(*arguments))
        # An iteration reuses what its last pass freed, which would be slow to get back.
        is_repeat = bool(run_log.passes) and run_log.passes[-1] is plan
        run_log.passes.append(plan)
        job = self.job(arguments, Workspace())
        merge = partial(merge_counted, work.merge)
        sources = work.sources.values()
        is_here = executor.resources.client is None and saved is None
        is_small = plan.n_tasks == 1 and plan.share == 1 and plan.n_bytes < _INLINE_BYTES
        if is_here and is_small and not any(each.computed for each in sources):
            found = job.run(0, *(each.whole() for each in sources))
            run_log.counts.update(found[1])
            return work.finish(*found, executor) if deliver is None else deliver(found)
        if executor.resources.client is None and executor.backend.device == "cuda":
            merge = partial(_on_device, executor.backend, merge)
        reduction = Reduction(
            plan, self.reachable(), merge, saved, executor.options.progress, deliver
        )
        if executor.resources.client is not None:
            total, counts = reduction.on_cluster(job, executor.resources.client)
        else:
            tight = 2 * plan.memory > plan.budget and not is_repeat
            if tight:
                executor.release_memory()
            total, counts = reduction.on_threads(job, run_log)
            if tight:
                executor.release_memory()
        run_log.counts.update(counts)
        return work.finish(total, counts, executor)

    def lazy(self, width: int, *arguments: object, panels: list[slice] | None = None) -> da.Array:
        """The tasks' results, `width` values for each row, summed over `panels` of the columns."""
        backend = self.executor.backend
        height = int(np.diff(self.plan.edges).max())
        xp = backend.xp if next(iter(self.work.sources.values())).on_gpu else np
        job = self.job(arguments, None)
        meta = xp.empty((0, 0), backend.dtype)
        across: list[slice | None] = [*panels] if panels else [None]
        sources = self.reachable()
        futures = () if self.executor.resources.client is None else futures_behind(sources.values())
        return lazy_rows(self.plan.name, job, sources, height, across, width, meta, futures)

    def reachable(self) -> Mapping[str, Source]:
        return self.executor.run_log.sent_arrays.reachable(self.work.sources, self.work.axis)

    def job(self, arguments: tuple[object, ...], workspace: Workspace | None) -> Job:
        resources = self.executor.resources
        plan = self.plan
        names = tuple(self.work.sources)
        # Threads that have no task go to BLAS. A worker's are not ours to give.
        threads = max(resources.threads // plan.concurrency, 1) if resources.client is None else 1
        layout = (plan.blocks, plan.tile, self.executor.backend, threads, Slots(plan.slots))
        return Job(self.work, arguments, names, *layout, workspace)


def _on_device(backend: Backend, merge: Merge, a: Counted, b: Counted) -> Counted:
    """A result may have been left on a GPU, which need not be the thread's current one."""
    with backend.running():
        return merge(a, b)
