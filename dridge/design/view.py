"""Views: matrices that are worked out from other sources, a tile at a time, as tasks read them.

A view is a `Source`, so every pass and every prediction can read one, and one view can be the input
of another. There are two kinds: `Transformed` keeps each row in its place, and `Moved` does not.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

from numpy.typing import DTypeLike

from dridge.columns.schema import Schema
from dridge.engine import Executor
from dridge.sources import Source


class View(Source):
    def __init__(
        self,
        name: str,
        inputs: Sequence[Source],
        n_rows: int,
        schema: Schema,
        dtype: DTypeLike,
        chunk_shape: tuple[int, int],
    ) -> None:
        super().__init__(name, n_rows, schema, dtype, chunk_shape)
        first = inputs[0]
        self.inputs = inputs
        self.computed = any(each.computed for each in inputs)
        self.lazy = any(each.lazy for each in inputs)
        self.shared_bytes = sum(each.shared_bytes for each in inputs)
        self.counted = first.counted
        self.library = first.library
        self.on_gpu = first.on_gpu
        self.remote = first.remote
        self.sparse = first.sparse

    @abstractmethod
    def over(self, inputs: list[Source]) -> "View":
        """The same view of these inputs."""

    def for_tasks(self) -> Self:
        """Without its inputs: a task is handed windows on those."""
        other = super().for_tasks()
        other.inputs = ()
        return other

    def prepare(self, executor: Executor, axis: int) -> None:
        for each in self.inputs:
            each.prepare(executor, axis)

    def collections(self) -> list[object]:
        return [collection for each in self.inputs for collection in each.collections()]

    def for_cluster(self, axis: int) -> Source:
        return self.over_any_new([each.for_cluster(axis) for each in self.inputs])

    def with_row_count(self) -> Source:
        return self.over_any_new([each.with_row_count() for each in self.inputs])

    def over_any_new(self, inputs: list[Source]) -> "View":
        return self if inputs == self.inputs else self.over(inputs)
