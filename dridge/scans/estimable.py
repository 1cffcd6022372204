"""The pass that counts the rows that have a level with no estimate."""

import numpy as np

from dridge.core.arrays import Array, Indices, to_host
from dridge.design.data import Data
from dridge.design.reading import Tile
from dridge.engine import Task
from dridge.scans.rowwise import RowFunction, executor_for
from dridge.scans.score import Predicting


def lacks_estimate(marks: Array) -> Array:
    """`marks` are minus a row's number of such levels, or a fraction where a null was filled in."""
    return marks < -0.999


class _CountWithoutEstimate(Predicting[int, int]):
    name = "levels without estimates"

    def __init__(self, data: Data, marks: RowFunction, part_of: Indices) -> None:
        super().__init__(data, marks)
        self.part_of = part_of

    def start(self, task: Task) -> None:
        self.apply = self.function.start(task)
        self.count = 0

    def add(self, tile: Tile) -> None:
        lacks = to_host(lacks_estimate(self.apply(tile.X, None, None)))[:, self.part_of]
        lacks &= self.part_of >= 0
        if tile.Y is not None and self.rule.keeps_gaps:
            lacks &= ~np.isnan(to_host(tile.Y))
        self.count += int(lacks.any(axis=1).sum())

    def result(self) -> int:
        return self.count


def count_without_estimate(data: Data, marks: RowFunction, part_of: Indices) -> int:
    """Of the rows that count. `marks` gives a value for each part of the targets."""
    step = executor_for(data).plan(_CountWithoutEstimate(data, marks, part_of))
    step.memory.require()
    return step.run()
