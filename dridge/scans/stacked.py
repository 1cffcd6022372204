"""The pass that summarises the rows of many small parts together."""

from operator import add

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Indices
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
        self.task = task
        self.stacks = tuple(
            self._summary(np.zeros((1, self.p)), np.full((self.t, 1), np.nan), np.ones(1), table)
            for table in self.columns
        )

    def add(self, tile: Tile) -> None:
        has_any = ~np.isnan(tile.Y).all(axis=1)
        n_lacking = len(tile) - int(has_any.sum())
        self.task.counts.update(kept=-n_lacking, dropped=n_lacking)
        if has_any.any():
            X = tile.X[has_any]
            by_target = np.ascontiguousarray(tile.Y[has_any].T)
            weights = tile.weights_or_ones[has_any]
            new = tuple(self._summary(X, by_target, weights, table) for table in self.columns)
            self.stacks = self.merge(self.stacks, new)

    def _summary(
        self, X: np.ndarray, by_target: np.ndarray, weights: np.ndarray, table: Indices
    ) -> StatisticsStack:
        n_members, t = table.shape
        targets = by_target[table]
        is_present = ~np.isnan(targets[:, :1])
        columns = self.task.workspace.buffer(
            "centred", (n_members, self.p + t, len(X)), np.float64, np
        )
        columns[:, : self.p] = X.T
        columns[:, self.p :] = np.where(is_present, targets, 0)
        return StatisticsStack.of_columns(columns, np.where(is_present[:, 0], weights, 0), self.p)

    def result(self) -> Stacks:
        return self.stacks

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
