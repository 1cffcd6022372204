"""The pass that summarises the rows by segment, from which every split follows."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice

import numpy as np

from dridge.core.arrays import Array
from dridge.design.data import Data
from dridge.design.reading import Tile, rows_of
from dridge.engine import Executor, Step, Task, largest_batch
from dridge.scans.fused import Reading
from dridge.scans.pairs import PairLimit, summary_bytes
from dridge.scans.summarize import Summarizing, labelled
from dridge.selection.folds import Folds, SplitTable
from dridge.solvers.primal.splits import Segments, SplitStatistics, splits_of_segments, total
from dridge.summaries.classes import ClassSummarizer
from dridge.summaries.statistics import Statistics, Summarizer


class SummarizeSegments(Summarizing[Segments, tuple[Segments, int]]):
    def __init__(
        self, data: Data, solver: str, pairs: PairLimit | None, folds: Folds, n_segments: int
    ) -> None:
        super().__init__(data, solver, pairs, groups=folds.groups is not None)
        self.name = f"{solver} folds"
        self.n_segments = n_segments
        self.folds = dataclasses.replace(folds, listed=())

    def start(self, task: Task, tables: list[SplitTable]) -> None:
        self.tables = tables
        self.xp = task.backend.xp
        n_segments = sum(table.n_segments for table in tables)
        self.segments: list[Summarizer | ClassSummarizer | None] = [None] * n_segments

    def add(self, tile: Tile) -> None:
        for segment, rows in self._rows_by_segment(tile):
            summarizer = self.segments[segment] or self.new_summarizer(self.task)
            self.segments[segment] = summarizer
            summarizer.add(*(rows_of(each, rows) for each in (tile.X, tile.Y, tile.weights)))

    def _rows_by_segment(self, tile: Tile) -> Iterator[tuple[int, Array | slice]]:
        start = 0
        for table, segments in zip(self.tables, self._segments(tile), strict=True):
            least = int(segments.min())
            most = int(segments.max())
            if least == most:
                yield start + least, slice(None)
            else:
                for segment in range(least, most + 1):
                    rows = self.xp.flatnonzero(segments == segment)
                    if len(rows):
                        yield start + segment, rows
            start += table.n_segments

    def _segments(self, tile: Tile) -> list[Array]:
        """For each table the segment of each row, on the device; or the one that has them all."""
        folds = self.folds
        span = tile.span
        xp = self.xp
        if folds.groups is None and folds.edges is None:
            # A byte for each row goes to the device, and no position.
            return [tile.within_span(xp.asarray(table.segments(span))) for table in self.tables]
        units = folds.units(np.array([span.start, span.stop - 1]), tile.groups)
        if folds.edges is not None:
            if units[0] == units[1]:
                return [table.segments(units) for table in self.tables]
            rows = tile.within_span(xp.arange(span.start, span.stop))
            units = xp.searchsorted(xp.asarray(folds.edges), rows, side="right")
        return [xp.asarray(table.segments(units)) for table in self.tables]

    def result(self) -> Segments:
        return tuple(None if each is None else each.result() for each in self.segments)

    def is_finite(self, result: Segments) -> bool:
        return all(segment is None or segment.is_finite for segment in result)

    def merge(self, a: Segments, b: Segments) -> Segments:  # type: ignore[override]
        return tuple(self.added(x, y) if x and y else x or y for x, y in zip(a, b, strict=True))

    def finish(
        self, total: Segments, counts: dict[str, int], executor: Executor
    ) -> tuple[Segments, int]:
        return total, self.count_dropped(counts, executor)

    def identity(self, tables: list[SplitTable]) -> object:
        return [(t.first, t.segment_of_unit) for t in tables], self.folds.unit_of_group


class FoldPlan:
    """Gets the statistics of every split: in one pass, if all the segments fit."""

    def __init__(
        self,
        executor: Executor,
        data: Data,
        folds: Folds,
        solver: str,
        finish: int,
        pairs: PairLimit | None = None,
    ) -> None:
        self.data = data
        self.folds = folds
        self._pass = partial(SummarizeSegments, solver=solver, pairs=pairs, folds=folds)
        one = summary_bytes(data, pairs)
        fewest, all_segments = folds.segment_range

        def solving_bytes(n_segments: int) -> int:
            # The segments, partial unions, a test set and the whole fit, beside the split in hand.
            n_kept = n_segments + math.ceil(math.log2(n_segments + 1)) + 5
            return finish + n_kept * one + folds.nbytes

        def plan(n_segments: int) -> Step[SummarizeSegments]:
            held = folds.nbytes if n_segments == all_segments else folds.nbytes + 3 * one
            work = self._pass(data, n_segments=n_segments)
            return executor.holding(held).plan(work, solving_bytes(n_segments) - held)

        self.step = largest_batch(plan, all_segments, max(fewest, 3))
        self.n_segments = self.step.work.n_segments
        self.finish = solving_bytes(self.n_segments)
        self.memory = self.step.memory

    @cached_property
    def _passes(self) -> list[list[SplitTable]]:
        """The tables that each pass takes."""
        passes: list[list[SplitTable]] = [[]]
        for table in self.folds.tables(self.n_segments):
            if sum(each.n_segments for each in passes[-1]) + table.n_segments > self.n_segments:
                passes.append([])
            passes[-1].append(table)
        return passes

    def reading(self, data: Data) -> Reading[tuple[Statistics, "SegmentSplits"]]:
        """The first pass, which covers all the rows. `data` is as for `SummaryPlan.reading`."""
        step = self.step
        if data is not self.data:
            step = step.of(self._pass(data, n_segments=self.n_segments))
        passes = self._passes

        def finish(found: tuple[Segments, int]) -> tuple[Statistics, SegmentSplits]:
            segments, n_dropped = found
            if len(passes) > 1:
                reason = f"The splits' summaries fit the budget only in {len(passes)} passes."
                step.executor.run_log.explain(reason)
            whole = total(segments[: passes[0][0].n_segments])
            return labelled(data, whole, n_dropped), SegmentSplits(step, passes, segments)

        return Reading(step, (passes[0],), finish)


@dataclasses.dataclass
class SegmentSplits:
    """Yields the statistics of each split, and makes the passes that are needed for that."""

    step: Step[SummarizeSegments]
    passes: list[list[SplitTable]]
    first: Segments | None  #: what the first pass gave, while that is held

    def __call__(self) -> Iterator[SplitStatistics]:
        for tables in self.passes:
            segments = iter(self.first or self.step.run(tables)[0])
            if len(self.passes) > 1:
                self.first = None
            for table in tables:
                yield from splits_of_segments(table, list(islice(segments, table.n_segments)))
            del segments
