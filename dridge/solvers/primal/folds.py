"""The pass that summarises the rows by cell, from which every split follows."""

import dataclasses
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dridge.arrays import Array, is_on_gpu
from dridge.design.data import Data
from dridge.design.reading import Tile, rows_of
from dridge.engine import Runner, Step, Task, largest_batch
from dridge.scans.summarize import Summarize, labelled
from dridge.scans.together import Reading
from dridge.selection.folds import Folds, SplitTable
from dridge.solvers.primal.splits import Cells, SplitStatistics, splits_of_cells, total
from dridge.summaries.statistics import Statistics, statistics_bytes


class SummarizeCells(Summarize):
    def __init__(self, data: Data, solver: str, folds: Folds, n_cells: int) -> None:
        super().__init__(data, solver, groups=folds.groups is not None)
        self.name = f"{solver} folds"
        self.n_cells = n_cells
        self.folds = dataclasses.replace(folds, listed=())

    def start(self, task: Task, tables: list[SplitTable]) -> None:  # type: ignore[override]
        self.tables = tables
        self.task = task
        self.xp = task.backend.xp
        self.cells: list[Any] = [None] * sum(table.n_cells for table in tables)

    def add(self, tile: Tile) -> None:
        for cell, rows in self._rows_by_cell(tile):
            summarizer = self.cells[cell] = self.cells[cell] or self.new_summarizer(self.task)
            summarizer.add(*(rows_of(each, rows) for each in (tile.X, tile.Y, tile.weights)))

    def _rows_by_cell(self, tile: Tile) -> Iterator[tuple[int, Array | slice]]:
        start = 0
        for table, cells in zip(self.tables, self._cells(tile), strict=True):
            least = int(cells.min())
            most = int(cells.max())
            if least == most:
                yield start + least, slice(None)
            elif is_on_gpu(cells):
                for cell in range(least, most + 1):
                    chosen = self.xp.flatnonzero(cells == cell)
                    if len(chosen):
                        yield start + cell, chosen
            else:
                order = np.argsort(cells, kind="stable")
                for chosen in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
                    yield start + int(cells[chosen[0]]), chosen
            start += table.n_cells

    def _cells(self, tile: Tile) -> Iterator[Array]:
        """For each table the cell of each row, on the device; or one cell that has them all."""
        folds = self.folds
        span = tile.span
        xp = self.xp
        if folds.groups is not None:
            units = folds.units_of_groups(tile.groups)
        elif folds.edges is None:  # a byte for each row goes to the device, and no position
            return (tile.within_span(xp.asarray(table.cells(span))) for table in self.tables)
        else:
            units = folds.units(np.array([span.start, span.stop - 1]), None)
            if units[0] == units[1]:
                return (table.cells(units) for table in self.tables)
            rows = xp.arange(span.start, span.stop)
            edges = xp.asarray(folds.edges)
            units = xp.searchsorted(edges, tile.within_span(rows), side="right")
        return (xp.asarray(table.cells(units)) for table in self.tables)

    def result(self) -> Cells:
        return tuple(None if each is None else each.result() for each in self.cells)

    def is_finite(self, result: Any) -> bool:
        return all(cell is None or cell.is_finite for cell in result)

    @staticmethod
    def merge(a: Cells, b: Cells) -> Cells:
        return tuple(x + y if x and y else x or y for x, y in zip(a, b, strict=True))

    def identity(self, *arguments: Any) -> object:
        return [(t.first, t.cell_of_unit) for t in arguments[0]], self.folds.unit_of_group


class FoldPlan:
    """Gets the statistics of every split: in one pass, if all the cells fit."""

    def __init__(self, runner: Runner, data: Data, folds: Folds, solver: str, finish: int) -> None:
        self.data = data
        self.folds = folds
        self.solver = solver
        one = statistics_bytes(data.features.width, data.targets.width)
        fewest, all_cells = folds.cell_range

        def solving_bytes(n_cells: int) -> int:
            # The cells, the partial unions, a test set and the whole fit, beside the split in hand.
            n_kept = n_cells + math.ceil(math.log2(n_cells + 1)) + 5
            return finish + n_kept * one + folds.nbytes

        def plan(n_cells: int) -> Step:
            held = folds.nbytes if n_cells == all_cells else folds.nbytes + 3 * one
            work = SummarizeCells(data, solver, folds, n_cells)
            return runner.holding(held).plan(work, solving_bytes(n_cells) - held)

        self.step = largest_batch(plan, all_cells, max(fewest, 3))
        assert isinstance(self.step.work, SummarizeCells)
        self.n_cells = self.step.work.n_cells
        self.finish = solving_bytes(self.n_cells)
        self.need = self.step.need

    @cached_property
    def _passes(self) -> list[list[SplitTable]]:
        """The tables that each pass takes."""
        passes: list[list[SplitTable]] = [[]]
        for table in self.folds.tables(self.n_cells):
            if sum(each.n_cells for each in passes[-1]) + table.n_cells > self.n_cells:
                passes.append([])
            passes[-1].append(table)
        return passes

    def reading(self, data: Data) -> Reading[tuple[Statistics, "CellSplits"]]:
        """The first pass, which covers all the rows. `data` is as for `SummaryPlan.reading`."""
        step = self.step
        if data is not self.data:
            step = step.of(SummarizeCells(data, self.solver, self.folds, self.n_cells))
        passes = self._passes

        def finish(found: tuple[Cells, int]) -> tuple[Statistics, CellSplits]:
            cells, n_dropped = found
            if len(passes) > 1:
                reason = f"The splits' summaries fit the budget only in {len(passes)} passes."
                step.runner.journal.explain(reason)
            whole = total(cells[: passes[0][0].n_cells])
            return labelled(data, whole, n_dropped), CellSplits(step, passes, cells)

        return Reading(step, (passes[0],), finish)


class CellSplits:
    """Yields the statistics of each split, and makes the passes that are needed for that."""

    def __init__(self, step: Step, passes: list[list[SplitTable]], first: Cells) -> None:
        self._step = step
        self._passes = passes
        self._first: Cells | None = first

    def __call__(self) -> Iterator[SplitStatistics]:
        for tables in self._passes:
            cells = self._first or self._step.run(tables)[0]
            if len(self._passes) > 1:
                self._first = None
            start = 0
            for table in tables:
                yield from splits_of_cells(table, cells[start : start + table.n_cells])
                start += table.n_cells
            del cells
