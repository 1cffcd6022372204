"""The engine's front door: an `Executor` plans a pass as a `Step`, which can then be run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.core.on_demand import da
from dridge.core.options import Options, current_options
from dridge.core.redaction import redacting_errors
from dridge.engine.budget import MemoryEstimate
from dridge.engine.checkpoint import Checkpoint
from dridge.engine.devices import find_backend
from dridge.engine.graph import PassGraph
from dridge.engine.heap import release_freed_memory
from dridge.engine.passes import Final, Partial, Pass
from dridge.engine.placement import SentArrays, futures_behind
from dridge.engine.plan import PassPlan
from dridge.engine.planner import plan_pass
from dridge.engine.reduction import Deliver, Reduction
from dridge.engine.resources import Resources, find_resources
from dridge.engine.run_log import RunLog
from dridge.engine.task import Counted, Job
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
        run_log = RunLog(SentArrays(resources.client, sources))
        if settings is not None and options.checkpoint is not None:
            run_log.checkpoint = Checkpoint(options.checkpoint, sources, settings, options)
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
        run_log = RunLog(SentArrays(), reasons=self.run_log.reasons, counts=self.run_log.counts)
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

    @property
    def lead(self) -> Source:
        """The first input, whose chunks the tasks follow."""
        return next(iter(self.work.sources.values()))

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
        length = min(max(math.ceil(count / at_once), plan.blocks[0]), plan.longest_task)
        edges = np.array(self.lead.cuts(plan.axis, lines.start, lines.stop, length))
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
    def _run(self, arguments: tuple[object, ...], deliver: Deliver | None) -> Any:
        executor = self.executor
        run_log = executor.run_log
        work = self.work
        plan = self.plan
        sources = work.sources.values()
        for source in sources:
            source.prepare(executor, work.axis)
        saved = None
        if run_log.checkpoint is not None:
            detail = (work.identity(*arguments), run_log.draws)
            saved = run_log.checkpoint.of_pass(len(run_log.passes), plan, sources, detail)
        # An iteration reuses what its last pass freed, which would be slow to get back.
        is_repeat = plan in run_log.passes[-1:]
        run_log.passes.append(plan)
        job = self.job(arguments, Workspace())
        is_here = executor.resources.client is None
        is_small = plan.n_tasks == 1 and plan.share == 1 and plan.n_bytes < _INLINE_BYTES
        if is_here and is_small and saved is None and not any(each.computed for each in sources):
            total, counts = job.run(0, *(each.whole() for each in sources))
            if deliver is not None:
                deliver((total, counts))
        else:
            is_tight = is_here and 2 * plan.memory > plan.budget and not is_repeat
            if is_tight:
                executor.release_memory()
            total, counts = Reduction(self, job, saved).run(deliver)
            if is_tight:
                executor.release_memory()
        run_log.counts.update(counts)
        return work.finish(total, counts, executor)

    def lazy(self, width: int, panels: Sequence[slice | None] = (None,)) -> da.Array:
        """The tasks' results, `width` values for each row, summed over `panels` of the columns.

        Its chunks are all as high but the last, which is what zarr can be written in.
        """
        backend = self.executor.backend
        builder = PassGraph(self.job((), None), self.reachable())
        if self.executor.resources.client is not None:
            # Optimising drops the futures, and a cluster forgets what no future stands for.
            builder.graph.update({each.key: each for each in futures_behind(builder.sources)})
        n_rows = self.lead.shape[0]
        edges = [*range(0, n_rows, self.plan.longest_task), n_rows]
        chunks = (tuple(np.diff(edges).tolist()), (width,))
        xp = backend.xp if self.lead.on_gpu else np
        return builder.array(edges, chunks, xp.empty((0, 0), backend.dtype), panels)

    def reachable(self) -> Mapping[str, Source]:
        return self.executor.run_log.sent_arrays.reachable(self.work.sources, self.work.axis)

    def job(self, arguments: tuple[object, ...], workspace: Workspace | None) -> Job:
        resources = self.executor.resources
        backend = self.executor.backend
        plan = self.plan
        names = tuple(self.work.sources)
        # Threads that have no task go to BLAS. A worker's are not ours to give.
        threads = max(resources.threads // plan.concurrency, 1) if resources.client is None else 1
        slots = Slots(plan.slots)
        return Job(self.work, arguments, names, plan, backend, threads, slots, workspace)
