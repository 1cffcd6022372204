"""One split's training rows, as weights that any pass over the rows can apply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dridge.core.arrays import Indices, to_host
from dridge.core.memory import array_bytes
from dridge.design.data import Reweighting
from dridge.design.reading import Tile
from dridge.engine import Task
from dridge.selection.folds import Folds, SplitTable
from dridge.summaries.counted import CodedColumns


@dataclass(frozen=True)
class SplitRows(Reweighting):
    """A split of the `folds`, by its place in a `table` of theirs."""

    folds: Folds
    table: SplitTable
    place: int
    line_bytes = array_bytes(vectors=6)

    def start(self, task: Task, coded: CodedColumns | None) -> Callable[[Tile], Tile]:
        return self.trained

    def trained(self, tile: Tile) -> Tile:
        """The rows that it trains on. One that it lists twice weighs twice as much."""
        return _used(tile, self.table.train[self.place, self._segments(tile)])

    def tested(self, tile: Tile) -> Tile:
        return _used(tile, self.table.test[self.place, self._segments(tile)])

    def _segments(self, tile: Tile) -> Indices:
        groups = None if tile.groups is None else to_host(tile.groups)
        return self.table.segments(self.folds.units(tile.rows, groups))


def rows_of_splits(folds: Folds) -> Iterator[SplitRows]:
    for table in folds.tables():
        for place in range(len(table.train)):
            yield SplitRows(folds, table, place)


def _used(tile: Tile, uses: Indices) -> Tile:
    if uses.max(initial=0) > 1:
        tile = replace(tile, weights=tile.weights_or_ones * uses)
    return tile.narrowed(np.flatnonzero(uses))
