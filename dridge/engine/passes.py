"""How a pass is declared. The engine plans it and runs it from this alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from operator import add
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from dridge.backends import Backend
from dridge.engine.layouts import Cost
from dridge.sources import Source

if TYPE_CHECKING:
    from dridge.engine.executor import Executor
    from dridge.engine.task import Task

#: What a task gives, and what the caller gets.
Partial = TypeVar("Partial")
Final = TypeVar("Final")


class Pass(ABC, Generic[Partial, Final]):
    """One reading of some inputs: `cost`, then `start`, `add`, `result`, `merge` and `finish`.

    A pass is made from shapes alone, so that a whole fit can be planned before any of it runs.
    What earlier passes find reaches it as the arguments of `start`. Each task works on a shallow
    copy of its own, and so may keep its running `total`, and anything else, as attributes.
    """

    name: str
    axis = 0  #: 0 walks along the rows, and 1 along the columns
    takes_sparse = False  #: whether a tile of the first input may stay sparse
    long_tiles = False  #: whether such tiles need next to no memory for each line
    reading_bytes = 0  #: what `tiles` needs for each line
    has_bar = True  #: False if it is one of many passes that another progress bar counts

    task: "Task"  #: the one that this copy works on
    total: Any  #: of the task's tiles so far, unless the pass has a `result` of its own

    def __init__(self, sources: dict[str, Source]) -> None:
        self.sources = sources

    def __getstate__(self) -> dict[str, object]:
        # A task is handed its windows on the sources, and needs nothing else of them.
        return {name: value for name, value in vars(self).items() if name != "sources"}

    @abstractmethod
    def cost(self, backend: Backend) -> Cost: ...

    def started(self, task: "Task", *arguments: object) -> Self:
        """The copy that works on a task."""
        work = copy.copy(self)
        work.task = task
        work.start(task, *arguments)
        return work

    def start(self, *arguments: Any, **unused: Any) -> None:
        """Get ready for the tiles of a `Task`, which is the first argument."""

    def tiles(self, task: "Task") -> Iterator[Any]:
        """What `add` is given."""
        return task.tiles(sparse=self.takes_sparse, long=self.long_tiles)

    @abstractmethod
    def add(self, tile: Any) -> None: ...

    def result(self) -> Partial:
        """The task's result: records, arrays, numbers, or tuples of those.

        It is on the host, unless the pass knows that it has no cluster and no checkpoint.
        """
        return self.total

    def check(self, task: "Task", result: Partial) -> None:
        """Refuse a task's result, while its inputs can still be read to find the cause."""

    @staticmethod
    def merge(a: Partial, b: Partial) -> Partial:
        """The result of two successive runs of lines. It must leave both as they are."""
        return add(a, b)

    def finish(self, total: Partial, counts: dict[str, int], executor: "Executor") -> Final:
        """What the caller gets, from the merged result and the sums of the tasks' `counts`."""
        return cast(Final, total)

    def identity(self, *arguments: Any, **unused: Any) -> object:
        """What a checkpoint of this pass is tied to, beyond the call's inputs and settings."""
        return arguments
