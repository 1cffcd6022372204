"""The pass that summarises the rows by cell, from which every split follows."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from dridge.arrays import Array, is_on_gpu, spans
from dridge.design.data import Data
from dridge.design.reading import Tile, rows_of
from dridge.engine import Need, Runner, Step, Task, first_that_fits
from dridge.engine.course import Course, reading
from dridge.scans.summarize import LEAST_BATCH, Summarize, labelled
from dridge.selection.folds import Folds, SplitTable
from dridge.summaries.statistics import Statistics, side_by_side, statistics_bytes

#: The statistics of each cell of each table in turn; None for an empty cell.
_Cells = tuple[Statistics | None, ...]


class SummarizeCells(Summarize):
    def __init__(self, data: Data, solver: str, folds: Folds, n_cells: int) -> None:
        super().__init__(data, solver, groups=folds.groups is not None)
        self.name, self.n_cells = f"{solver} folds", n_cells
        self.folds = dataclasses.replace(folds, listed=())

    def start(self, task: Task, tables: list[SplitTable]) -> None:  # type: ignore[override]
        self.tables, self.task, self.xp = tables, task, task.backend.xp
        self.cells: list[Any] = [None] * sum(table.n_cells for table in tables)

    def add(self, tile: Tile) -> None:
        for cell, rows in self._rows_by_cell(tile):
            summarizer = self.cells[cell] = self.cells[cell] or self.new_summarizer(self.task)
            summarizer.add(*(rows_of(each, rows) for each in (tile.X, tile.Y, tile.weights)))

    def _rows_by_cell(self, tile: Tile) -> Iterator[tuple[int, Array | slice]]:
        start = 0
        for table, cells in zip(self.tables, self._cells(tile), strict=True):
            least, most = int(cells.min()), int(cells.max())
            if least == most:
                yield start + least, slice(None)
            elif is_on_gpu(cells):
                for cell in range(least, most + 1):
                    if len(chosen := self.xp.flatnonzero(cells == cell)):
                        yield start + cell, chosen
            else:
                order = np.argsort(cells, kind="stable")
                for chosen in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
                    yield start + int(cells[chosen[0]]), chosen
            start += table.n_cells

    def _cells(self, tile: Tile) -> Iterator[Array]:
        """For each table the cell of each row, on the device; or one cell that has them all."""
        folds, span, xp = self.folds, tile.span, self.xp
        if folds.groups is not None:
            units = folds.units_of_groups(tile.groups)
        elif folds.edges is None:  # a byte for each row goes to the device, and no position
            return (tile.within_span(xp.asarray(table.cells(span))) for table in self.tables)
        else:
            units = folds.units(np.array([span.start, span.stop - 1]), None)
            if units[0] == units[1]:
                return (table.cells(units) for table in self.tables)
            rows, edges = xp.arange(span.start, span.stop), xp.asarray(folds.edges)
            units = xp.searchsorted(edges, tile.within_span(rows), side="right")
        return (xp.asarray(table.cells(units)) for table in self.tables)

    def result(self) -> _Cells:
        return tuple(None if each is None else each.result() for each in self.cells)

    def is_finite(self, result: Any) -> bool:
        return all(cell is None or cell.is_finite for cell in result)

    @staticmethod
    def merge(a: _Cells, b: _Cells) -> _Cells:
        return tuple(x + y if x and y else x or y for x, y in zip(a, b, strict=True))

    def identity(self, *arguments: Any) -> object:
        return [(t.first, t.cell_of_unit) for t in arguments[0]], self.folds.unit_of_group


class _Share(NamedTuple):
    """How many targets and cells one pass takes."""

    width: int
    n_cells: int
    finish: int
    step: Step

    @property
    def need(self) -> Need:
        return self.step.need


class FoldPlan:
    """Gets the statistics of every split: in one pass, if all the cells and targets fit."""

    def __init__(
        self,
        runner: Runner,
        data: Data,
        folds: Folds,
        solver: str,
        finish: int,
        *,
        whole: bool = False,
    ) -> None:
        """With `whole`, the targets are never taken in batches."""
        self.data, self.folds, self.solver, self._whole = data, folds, solver, whole
        share = first_that_fits(self._shares(runner, finish))
        self.width, self.n_cells, self.finish, self.step = share
        self.need = share.need

    def like(self, data: Data) -> Self:
        """The same layout, and so the same Q, for other targets that are no more."""
        other = copy.copy(self)
        other.data, other.width = data, data.targets.width
        other.step = self.step.of(other._pass(slice(0, other.width), self.n_cells))
        return other

    def _pass(self, targets: slice, n_cells: int) -> SummarizeCells:
        return SummarizeCells(self.data.with_targets(targets), self.solver, self.folds, n_cells)

    def _shares(self, runner: Runner, finish: int) -> Iterator[_Share]:
        p, t = self.data.features.width, self.data.targets.width
        least, total = self.folds.cell_range
        width, cells, least = t, total, max(least, 3)
        while True:
            several = cells < total or width < t
            held = self.folds.nbytes + several * 3 * statistics_bytes(p, t)
            # The cells, the partial unions, a test set and the whole fit, beside the split in hand.
            kept = (cells + math.ceil(math.log2(cells + 1)) + 5) * statistics_bytes(p, width)
            after = finish + kept + self.folds.nbytes
            step = runner.holding(held).plan(self._pass(slice(0, width), cells), after - held)
            yield _Share(width, cells, after, step)
            if not self._whole and width > LEAST_BATCH and (width > p or cells <= least):
                width = -(-width // 2)
            elif cells > least:
                cells = max(cells * 2 // 3, least)
            else:
                return

    def start(self) -> Course["FoldReading"]:
        """Make the first pass."""
        passes: list[list[SplitTable]] = [[]]
        for table in self.folds.tables(self.n_cells):
            if sum(each.n_cells for each in passes[-1]) + table.n_cells > self.n_cells:
                passes.append([])
            passes[-1].append(table)
        return FoldReading(self, passes, *(yield from reading(self.step, passes[0])))

    def read(self, targets: slice, tables: list[SplitTable]) -> tuple[_Cells, int]:
        return self.step.of(self._pass(targets, self.n_cells)).run(tables)


class FoldReading:
    #: Of all the rows: for the first batch of targets, and for all once `splits` has been run.
    whole: Statistics

    def __init__(
        self, plan: FoldPlan, passes: list[list[SplitTable]], first: _Cells, n_dropped: int
    ) -> None:
        self._plan, self._passes, self._n_dropped = plan, passes, n_dropped
        self._batches = list(spans(plan.data.targets.width, plan.width))
        if (count := len(passes) * len(self._batches)) > 1:
            reason = f"The splits' summaries fit the budget only in {count} passes."
            plan.step.runner.journal.explain(reason)
        self._first: _Cells | None = first
        self._extend_whole([], first)

    def _extend_whole(self, earlier: list[Statistics], cells: _Cells) -> None:
        first, *others = [cell for cell in cells[: self._passes[0][0].n_cells] if cell is not None]
        whole = side_by_side([*earlier, sum(others, first)])
        data = self._plan.data.with_targets(slice(0, whole.n_targets))
        self.whole = labelled(data, whole, self._n_dropped)

    def splits(self) -> Iterator[tuple[int, slice, Statistics | None, Statistics | None]]:
        """Each split's number, a batch of targets, and its training and test statistics."""
        for batch in self._batches:
            for tables in self._passes:
                cells = self._first or self._plan.read(batch, tables)[0]
                if len(self._passes) * len(self._batches) > 1:
                    self._first = None
                if self.whole.n_targets < batch.stop:
                    self._extend_whole([self.whole], cells)
                start = 0
                for table in tables:
                    pairs = table.statistics(cells[start : start + table.n_cells])
                    for number, (train, test) in enumerate(pairs, table.first):
                        yield number, batch, train, test
                    start += table.n_cells
                del cells, pairs
