"""The pass that gives the statistics of the rows of each key: a group, a fold of it, or a piece."""

from collections.abc import Callable

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Mask, Vector, to_host
from dridge.core.memory import array_bytes, count_within
from dridge.design.data import Data
from dridge.design.rows import Blocks
from dridge.engine import Cost, Pass, Task
from dridge.sources import Source
from dridge.summaries import keyed
from dridge.summaries.keyed import BATCH_BYTES, KeyedStack
from dridge.summaries.stacked import StatisticsStack, member_bytes

#: From the number of a tile's first row and its blocks, to the arguments of `keyed.of_rows`.
Keying = Callable[[int, Blocks], tuple[Indices, Array, Array, Vector | None]]

#: Merging a key's statistics takes about as long as multiplying so many of its rows.
_ROWS_PER_KEY = 64
_LEAST_TILE_BYTES = 2**23


class SummarizeByKey(Pass[KeyedStack, KeyedStack]):
    """It refuses no value, as `keyed.of_rows` says. Lengths must be known.

    Of its `n_keys`, so many `are_mixed` that one stretch of rows may have them all.
    """

    name = "gram by key"

    def __init__(
        self, sources: dict[str, Source], shape: tuple[int, int], n_keys: int, n_mixed: int = 1
    ) -> None:
        super().__init__(sources)
        self.shape = shape
        self.n_keys = n_keys
        self.n_mixed = n_mixed

    def cost(self, backend: Backend) -> Cost:
        width = sum(source.shape[1] for source in self.sources.values())
        result = self.n_keys * member_bytes(*self.shape)
        line = array_bytes(copies=(2, width), keys=6 * self.shape[1])
        tile = max(count_within(_LEAST_TILE_BYTES, row=width), _ROWS_PER_KEY * self.n_mixed)
        return Cost(line, tile, result=result, task=3 * result + 4 * BATCH_BYTES, finish=2 * result)

    def start(self, task: Task, keying: Keying) -> None:
        self.keying = keying
        self.first = task.windows["X"].corner[0]
        self.parts: list[KeyedStack] = []
        self.n_members = 0

    def add(self, tile: tuple[int, Blocks]) -> None:
        offset, blocks = tile
        on_host = {role: to_host(block) for role, block in blocks.items()}
        part = keyed.of_rows(*self.keying(self.first + offset, on_host))
        self.parts.append(part)
        self.n_members += len(part.keys)
        if self.n_members > 1.5 * self.n_keys:
            self.parts = [self.result()]
            self.n_members = len(self.parts[0].keys)

    def result(self) -> KeyedStack:
        return keyed.merged(self.parts)


def weights_in(blocks: Blocks) -> Vector | None:
    return blocks["sample_weight"][:, 0] if "sample_weight" in blocks else None


def have_bad_values(stack: StatisticsStack, data: Data) -> Mask:
    """A member with a NaN in every row has no rows, whatever `missing` is."""
    has_nan = (stack.n_dropped > 0) & (stack.n_samples > 0)
    return ~stack.are_finite | (has_nan & (not data.drop_missing))


def of_keys(found: KeyedStack, keys: Indices) -> StatisticsStack:
    """A member for each of the sorted `keys`, whether or not it had rows."""
    return keyed.merged([found], keys).stack
