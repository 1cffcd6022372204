"""The pass that gives the statistics of the rows of each key: a group, a fold of it, or a piece."""

from collections.abc import Callable

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Mask, Vector, to_host
from dridge.core.memory import array_bytes, count_within
from dridge.design.data import Data
from dridge.design.rows import Blocks
from dridge.engine import Cost, Executor, Pass, Task
from dridge.sources import Source
from dridge.summaries.keyed import BATCH_BYTES, KeyedStacks, compacted, merged, of_rows
from dridge.summaries.stacked import StatisticsStack, member_bytes

#: From the number of a tile's first row and its blocks, to the arguments of `of_rows`.
Keying = Callable[[int, Blocks], tuple[Indices, Array, Array, Vector | None]]

_LEAST_TILE_BYTES = 2**23


class SummarizeByKey(Pass[KeyedStacks, StatisticsStack]):
    """It refuses no value, as `of_rows` says. Lengths must be known.

    Of its `n_keys`, `n_mixed` have their rows mixed with each other. A `tile` of rows is long
    enough to have many of each.
    """

    name = "gram by key"
    total: KeyedStacks = ()

    def __init__(
        self,
        sources: dict[str, Source],
        shape: tuple[int, int],
        n_keys: int,
        n_mixed: int = 1,
        tile: int = 1,
    ) -> None:
        super().__init__(sources)
        self.shape = shape
        self.n_keys = n_keys
        self.n_mixed = n_mixed
        self.tile = tile

    def cost(self, backend: Backend) -> Cost:
        width = sum(source.shape[1] for source in self.sources.values())
        one = member_bytes(*self.shape)
        line = array_bytes(x=width, keys=4 * self.shape[1])
        tile = max(count_within(_LEAST_TILE_BYTES, row=width), self.tile)
        return Cost(
            line,
            tile,
            # Any task may meet the keys that are mixed. Each of the others is in one task's result.
            result=self.n_mixed * one,
            shared=2 * (self.n_keys - self.n_mixed) * one,
            task=4 * BATCH_BYTES + self.n_mixed * one,
            finish=2 * self.n_keys * one,
        )

    def start(self, task: Task, keying: Keying) -> None:
        self.keying = keying

    def add(self, tile: tuple[int, Blocks]) -> None:
        offset, blocks = tile
        on_host = {role: to_host(block) for role, block in blocks.items()}
        part = of_rows(*self.keying(self.task.windows["X"].corner[0] + offset, on_host))
        self.total = self.merge(self.total, (part,))

    @staticmethod
    def merge(a: KeyedStacks, b: KeyedStacks) -> KeyedStacks:
        return compacted(a + b)

    def finish(
        self, total: KeyedStacks, counts: dict[str, int], executor: Executor
    ) -> StatisticsStack:
        return merged(total, np.arange(self.n_keys)).stack


def weights_in(blocks: Blocks) -> Vector | None:
    return blocks["sample_weight"][:, 0] if "sample_weight" in blocks else None


def have_bad_values(stack: StatisticsStack, data: Data) -> Mask:
    """A member with a NaN in every row has no rows, whatever `missing` is."""
    has_nan = (stack.n_dropped > 0) & (stack.n_samples > 0)
    return ~stack.are_finite | (has_nan & (not data.drop_missing))
