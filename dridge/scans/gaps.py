"""The pass over y that sorts the targets by the rows in which they are missing."""

import numpy as np
from numpy.typing import NDArray

from dridge.backends import Backend
from dridge.core.arrays import Indices, to_host
from dridge.core.hashing import hashed
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, Task
from dridge.engine.layouts import tile_lines


class FindPatterns(RowPass[NDArray[np.uint64], Indices]):
    """Gives the number of each target's pattern, in order of appearance; −1 if it has no rows.

    A pattern is known by the sum of a 64-bit hash of each row that it has, which tasks can merge.
    """

    name = "gaps in y"
    uploads = False

    def __init__(self, data: Data) -> None:
        super().__init__(data.only("y", "sample_weight"), allow_empty=True)
        self.rule.keeps_gaps = True
        self.t = data.targets.width

    def cost(self, backend: Backend) -> Cost:
        t = self.t
        return Cost(
            array_bytes(hashes=t + 4) + array_bytes(bool, is_present=(2, t)),
            tile_lines(backend, t),
            result=array_bytes(sums=t),
            finish=array_bytes(sorting=(6, t)),
        )

    def start(self, task: Task) -> None:
        self.total = np.zeros(self.t, np.uint64)

    def add(self, tile: Tile) -> None:
        present = ~to_host(np.isnan(tile.Y))
        hashes = hashed(tile.rows)
        is_whole = present.all(axis=0)
        self.total[is_whole] += hashes.sum()
        self.total[~is_whole] += (hashes[:, None] * present[:, ~is_whole]).sum(axis=0)

    def finish(
        self, total: NDArray[np.uint64], counts: dict[str, int], executor: Executor
    ) -> Indices:
        numbers = np.full(self.t, -1)
        has_rows = total != 0
        _, firsts, which = np.unique(total[has_rows], return_index=True, return_inverse=True)
        numbers[has_rows] = np.argsort(np.argsort(firsts))[which]
        return numbers
