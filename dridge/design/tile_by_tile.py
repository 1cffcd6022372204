"""The simplest kind of pass: each tile gives a result of its own, and those are merged."""

from abc import abstractmethod
from typing import Any

from dridge.core.arrays import Array
from dridge.engine import Pass, Task
from dridge.engine.passes import Partial


class TileByTile(Pass[Partial, Partial]):
    total: Any = ()  #: so far. By default the results are tuples, which are joined

    def start(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def of_tile(self, offset: int, blocks: dict[str, Array]) -> Partial:
        """The result of the lines from this `offset` in the task."""

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        self.total = self.merge(self.total, self.of_tile(*tile))

    def result(self) -> Partial:
        return self.total
