"""Finds and counts the rows that have a level with no estimate."""

from collections.abc import Callable, Mapping

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix, to_host
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.imputed import unfilled
from dridge.design.indicators import codes_behind
from dridge.design.reading import Tile
from dridge.engine import Task
from dridge.scans.rowwise import RowFunction, TileFunction, executor_for
from dridge.scans.score import Predicting
from dridge.summaries.counted import CodedColumns


def lacks_estimate(marks: Array) -> Array:
    """`marks` are minus a row's number of such levels, or a fraction where a null was filled in."""
    return marks < -0.999


class _ByLevel(RowFunction):
    def __init__(
        self,
        columns: CodedColumns,
        values: Mapping[tuple[int, int], Matrix],
        of_number: Callable[[Array], Array],
    ) -> None:
        self.columns = columns
        self.values = values
        self.of_number = of_number
        self.width = next(iter(values.values())).shape[1]
        self.line_bytes = array_bytes(values=(3, self.width), codes=3)

    def start(self, task: Task) -> TileFunction:
        columns = self.columns

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            X = to_host(X)
            total = np.zeros((len(X), self.width))
            for j, span, x in zip(
                columns.codes, columns.spans, columns.slope_values(X), strict=True
            ):
                if span in self.values:
                    own = self.values[span][np.nan_to_num(X[:, j]).astype(np.intp)]
                    own[np.isnan(X[:, j])] = 0
                    total += own if x is None else own * self.of_number(x)[:, None]
            return task.backend.xp.asarray(total)

        return apply


def by_level(
    data: Data, values: Mapping[tuple[int, int], Matrix], of_number: Callable[[Array], Array]
) -> tuple[Data, RowFunction]:
    """Inputs, and the function of their rows that sums a value for the level in each of some spans.

    `values` has a row for each level, and a last for any unseen one, which the matrix of a slope
    could not tell from a number of 0. A slope's value is multiplied by `of_number`.
    """
    codes = codes_behind(unfilled(data.X))
    assert codes is not None
    return data.with_sources(X=codes), _ByLevel(CodedColumns.of(data.features), values, of_number)


class _CountWithoutEstimate(Predicting[int, int]):
    name = "levels without estimates"
    total = 0

    def __init__(self, data: Data, marks: RowFunction, part_of: Indices) -> None:
        super().__init__(data, marks)
        self.part_of = part_of

    def add(self, tile: Tile) -> None:
        lacks = to_host(lacks_estimate(self.apply(tile.X, None, None)))[:, self.part_of]
        lacks &= self.part_of >= 0
        if tile.Y is not None and self.rule.keeps_gaps:
            lacks &= ~np.isnan(to_host(tile.Y))
        self.total += int(lacks.any(axis=1).sum())


def count_without_estimate(data: Data, marks: RowFunction, part_of: Indices) -> int:
    """Of the rows that count. `marks` gives a value for each part of the targets."""
    return executor_for(data).plan(_CountWithoutEstimate(data, marks, part_of)).run()
