"""The pass that reduces the rows to their `Statistics`."""

import dataclasses

from dridge.backends import Backend
from dridge.core.arrays import Indices, spans
from dridge.core.memory import array_bytes
from dridge.design.classes import numbers_behind
from dridge.design.data import Data
from dridge.design.indicators import codes_behind
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Step, Task, largest_batch
from dridge.engine.layouts import FAN_IN, tile_lines
from dridge.engine.passes import Final, Partial
from dridge.scans.fused import Reading
from dridge.scans.pairs import PairLimit, most_pairs, summary_bytes
from dridge.summaries.classes import ClassSummarizer
from dridge.summaries.counted import (
    CodedColumns,
    CountingSummarizer,
    SparseSummarizer,
    rows_to_wait_for,
)
from dridge.summaries.sparse import batch_bytes
from dridge.summaries.sparse_gram import pairs_bytes
from dridge.summaries.statistics import (
    Statistics,
    Summarizer,
    side_by_side,
    statistics_bytes,
)

#: Targets are not taken in batches of fewer than about this many.
_LEAST_BATCH = 16
#: How many times as long as usual a tile can be that is sparse, or that need not be uploaded.
_LONGER = 8


class Summarizing(RowPass[Partial, Final]):
    """What the passes that give `Statistics` share."""

    n_segments = 1  #: how many sets of statistics a task keeps
    stays = False  #: whether its Gram matrices are left on the GPU

    def __init__(
        self,
        data: Data,
        solver: str,
        pairs: PairLimit | None = None,
        *,
        groups: bool = False,
        allow_empty: bool = False,
    ) -> None:
        """With a limit of `pairs`, the statistics are sparse."""
        codes = codes_behind(data.X) if solver == "gram" else None
        numbers = numbers_behind(data.sources["y"]) if solver == "gram" and not codes else None
        stored = {role: each for role, each in (("X", codes), ("y", numbers)) if each}
        super().__init__(data.with_sources(**stored), groups=groups, allow_empty=allow_empty)
        self.coded = None if codes is None else CodedColumns.of(data.features)
        self.pairs = pairs
        self.one = summary_bytes(data, pairs)  #: the memory of one set of statistics
        self.pairs_in_all_tasks = most_pairs(data, in_all_tasks=True)
        self.sums_classes = numbers is not None
        self.name = self.solver = solver
        self.takes_sparse = solver == "gram"
        self.p = data.features.width
        self.t = data.targets.width

    def cost(self, backend: Backend) -> Cost:
        if self.coded is not None:
            return self._cost_of_counting(self.coded, backend)
        p = self.p
        t = self.sources["y"].shape[1]
        segments = self.n_segments
        one = self.one
        row = array_bytes(x=p, y=t)
        tile = tile_lines(backend, p + t)
        line = row
        task = 0 if backend.precision == "float64" else one
        X = self.sources["X"]
        if X.sparse:  # the tiles that wait, and their product in two sparse formats
            task = (2 + segments // 2) * one
        if X.sparse and self.takes_sparse and backend.device == "cpu":
            stored = X.nbytes // max(X.shape[0], 1) + array_bytes(y=t)
            tile = max(tile, min(backend.tile_bytes // max(stored, 1), _LONGER * tile))
            line += batch_bytes(p, t)
        if X.on_gpu and self.solver == "gram":  # each tile costs some launches, whatever its size
            tile *= _LONGER if backend.precision == "float64" else 2 * _LONGER
        elif backend.precision == "float32":  # as many bytes, and half as many sums in float64
            tile *= 2
        if self.solver == "tsqr":
            # Each tile is factored under the triangle so far, which is wasted unless it is tall.
            tile = max(tile, 6 * p)
            line *= 2
            task = 3 * one
        if self.sums_classes:
            line += array_bytes(shifted=p + 8)
            task += array_bytes(sums_of_classes=(segments + 1, p + 4, self.t))
        if segments > 1:
            line += row
            if not X.on_gpu:
                tile *= min(segments, 4)
        return Cost(line, tile, result=segments * one, task=task)

    def _cost_of_counting(self, coded: CodedColumns, backend: Backend) -> Cost:
        """A tile is as wide as the table, and its sums are as wide as the levels."""
        segments = self.n_segments
        width = self.sources["X"].shape[1] + self.sources["y"].shape[1]
        n_levels = len(coded.level_places)
        line = array_bytes(values=(4, width), codes=(4, len(coded.codes)), others=8)
        cost = Cost(
            line,
            max(2 * tile_lines(backend, width), min(n_levels, 2**21 // width)),
            result=segments * self.one,
            task=(segments + 2) * statistics_bytes(width, 0)
            + array_bytes(sums=(segments + 3, self.p, width)),
            work=array_bytes(values=(3, width)),
        )
        if self.pairs is None:
            return dataclasses.replace(cost, task=cost.task + array_bytes(counts=(self.p, 128)))

        waiting = rows_to_wait_for(coded) * (line + array_bytes(rows=(segments + 1, width)))
        tile = 2 * tile_lines(backend, width)
        cost = dataclasses.replace(cost, tile=tile, task=cost.task + waiting)
        if self.pairs_in_all_tasks > 2 * self.pairs.most:
            return dataclasses.replace(cost, task=cost.task + 2 * pairs_bytes(self.pairs.most))
        # All the tasks together then have hardly more pairs than one could have.
        result = cost.result - segments * pairs_bytes(self.pairs.most)
        shared = 3 * pairs_bytes(self.pairs_in_all_tasks)
        return dataclasses.replace(cost, result=result, shared=shared)

    def added(self, a: Statistics, b: Statistics) -> Statistics:
        total = a + b
        if self.pairs is not None:
            self.pairs.check(total.sparse_gram.n_pairs)
        return total

    def new_summarizer(self, task: Task) -> Summarizer | ClassSummarizer:
        if self.sums_classes:
            return ClassSummarizer(self.p, self.t, task.backend, task.workspace)
        if self.coded is not None and self.pairs is not None:
            check = self.pairs.check
            return SparseSummarizer(self.coded, self.t, task.backend, task.workspace, check)
        if self.coded is not None:
            return CountingSummarizer(self.coded, self.t, task.backend, task.workspace)
        summarizer = Summarizer(self.solver, self.p, self.t, task.backend, task.workspace)
        summarizer.stays = self.stays
        return summarizer


class Summarize(Summarizing[Statistics, Statistics]):
    def start(self, task: Task, skip: Indices | None = None) -> None:
        self.skip = skip
        self.summarizer = self.new_summarizer(task)

    def add(self, tile: Tile) -> None:
        self.summarizer.add(tile.X, tile.Y, tile.weights)

    def result(self) -> Statistics:
        return self.summarizer.result()

    def is_finite(self, result: Statistics) -> bool:
        return result.is_finite

    def merge(self, a: Statistics, b: Statistics) -> Statistics:  # type: ignore[override]
        return self.added(a, b)

    def finish(self, total: Statistics, counts: dict[str, int], executor: Executor) -> Statistics:
        return dataclasses.replace(total, n_dropped=self.count_dropped(counts, executor))


def leave_on_gpu(step: Step[Summarizing], copies: int = 0) -> None:
    """Have a planned `Summarize` leave its result on the GPU, if it is best solved there.

    Solving it holds so many `copies` of each of its summaries.
    """
    work = step.work
    executor = step.executor
    is_here = executor.resources.client is None and executor.run_log.checkpoint is None
    plan = step.layout
    if is_here and work.solver == "gram" and plan is not None:
        waiting = min(plan.n_tasks, plan.concurrency + FAN_IN * plan.n_tasks.bit_length() // 2)
        merging = 2 if plan.n_tasks > 1 else 0
        copies = work.n_segments * max(copies, waiting + merging)
        work.stays = executor.backend.has_room_to_solve(work.p, work.t, copies)


class SummaryPlan:
    """Summarises all the rows: in one pass, or in one for each batch of targets that fits."""

    def __init__(
        self,
        executor: Executor,
        data: Data,
        solver: str,
        finish: int,
        pairs: PairLimit | None = None,
        *,
        allow_empty: bool = False,
        in_one_pass: bool = False,
    ) -> None:
        self.data = data
        self.solver = solver
        self.allow_empty = allow_empty
        self.pairs = pairs
        t = data.targets.width

        def plan(width: int) -> Step[Summarize]:
            held = 0 if width == t else summary_bytes(data, pairs)
            return executor.holding(held).plan(self._pass(data, slice(0, width)), finish - held)

        self.step = largest_batch(plan, t, t if in_one_pass else _LEAST_BATCH)
        self.width = self.step.work.t
        self.memory = self.step.memory

    def _pass(self, data: Data, targets: slice) -> Summarize:
        some = data.with_targets(targets)
        return Summarize(some, self.solver, self.pairs, allow_empty=self.allow_empty)

    def run(self) -> Statistics:
        return self.reading(self.data).alone()

    def reading(self, data: Data, skip: Indices | None = None) -> Reading[Statistics]:
        """The statistics of the rows, less those numbered in `skip`.

        `data` may have other targets than were planned for, if they are no more. They then get
        the same layout, and so the same Q.
        """
        batches = list(spans(data.targets.width, self.width)) if self.width else [slice(0, 0)]
        step = self.step if data is self.data else self.step.of(self._pass(data, batches[0]))

        def finish(total: Statistics) -> Statistics:
            if len(batches) > 1:
                step.executor.run_log.explain(
                    f"The targets are taken {self.width:,} at a time, to stay within the budget."
                )
            for targets in batches[1:]:
                total = side_by_side([total, step.of(self._pass(data, targets)).run(skip)])
            return labelled(data, total, total.n_dropped)

        return Reading(step, (skip,), finish, may_fuse=len(batches) == 1)


def labelled(data: Data, statistics: Statistics, n_dropped: int) -> Statistics:
    """The statistics of all of `data`, told their columns and checked."""
    statistics = dataclasses.replace(
        statistics,
        n_dropped=n_dropped,
        features=data.features,
        targets=data.targets,
        notes=data.notes,
    )
    statistics.check_range()
    return statistics
