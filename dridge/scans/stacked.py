"""The pass that summarises the rows of many small parts together."""

from operator import add

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Floats, Indices
from dridge.core.memory import MB, array_bytes, count_within
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Task
from dridge.summaries.stacked import StatisticsStack

Stacks = tuple[StatisticsStack, ...]

#: A stack's copies of a tile are to stay in the cache.
_TILE_BYTES = 2 * MB
#: Merging a shorter tile would take as long as multiplying it.
_LEAST_TILE = 64


class SummarizeStacks(RowPass[Stacks, tuple[Stacks, int]]):
    """Gives a stack for each of `columns`: a table of targets, with a row for each member.

    A member has the rows in which its targets are not NaN.
    """

    name = "gram"

    def __init__(self, data: Data, columns: list[Indices]) -> None:
        super().__init__(data)
        self.rule.keeps_gaps = True
        self.columns = columns
        self.p = data.features.width
        self.t = data.targets.width

    def cost(self, backend: Backend) -> Cost:
        p = self.p
        n_members = sum(map(len, self.columns))
        result = array_bytes(sums=(n_members, p + 4, p), of_targets=(p + 4, self.t))
        largest = max(len(table) * p + table.size for table in self.columns)
        tile = max(count_within(_TILE_BYTES, columns=largest), _LEAST_TILE)
        most_targets = max(table.size for table in self.columns)
        line = array_bytes(columns=largest, weights=(4, most_targets), y=(2, self.t))
        return Cost(line, tile, result=result, task=3 * result)

    def start(self, task: Task) -> None:
        self.total = tuple(
            StatisticsStack.of_nothing(len(table), self.p, table.shape[1]) for table in self.columns
        )

    def add(self, tile: Tile) -> None:
        rows = np.flatnonzero(~np.isnan(tile.Y).all(axis=1))
        n_lacking = len(tile) - len(rows)
        self.task.counts.update(kept=-n_lacking, dropped=n_lacking)
        if len(rows):
            tile = tile.narrowed(rows)
            by_target = np.ascontiguousarray(tile.Y.T)
            new = tuple(self._summary(tile, by_target[table]) for table in self.columns)
            self.total = self.merge(self.total, new)

    def _summary(self, tile: Tile, targets: Floats) -> StatisticsStack:
        """`targets` have shape (members, t, rows)."""
        n_members, t, n = targets.shape
        p = self.p
        is_present = ~np.isnan(targets[:, :1])
        columns = self.task.workspace.buffer("centred", (n_members, p + t, n), np.float64)
        columns[:, :p] = tile.X.T
        columns[:, p:] = np.where(is_present, targets, 0)
        weights = np.where(is_present[:, 0], tile.weights_or_ones, 0)
        return StatisticsStack.of_columns(columns, weights, p)

    def is_finite(self, result: Stacks) -> bool:
        return all(stack.are_finite.all() for stack in result)

    def finish(
        self, total: Stacks, counts: dict[str, int], executor: Executor
    ) -> tuple[Stacks, int]:
        """With the number of rows that a member would have if none had a gap."""
        n_dropped = self.count_dropped(counts, executor)
        return total, counts["kept"] + n_dropped

    @staticmethod
    def merge(a: Stacks, b: Stacks) -> Stacks:
        return tuple(map(add, a, b))
