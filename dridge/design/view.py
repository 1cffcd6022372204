"""Views: matrices that are worked out from other sources, a tile at a time, as tasks read them.

A view is a `Source`, so every pass and every prediction can read one, and one view can be the input
of another. A view says which regions of its inputs it `needs`. A task is handed those, and the view
makes its own `window` from them.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from dask.task_spec import List, Task
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, shifted
from dridge.engine import Executor
from dridge.sources import Source, Window
from dridge.sources.common.base import Graph, Region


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
    def needs(self, rows: slice, columns: slice) -> list[list[Region]]:
        """For each input, rectangles that between them hold all that this one is made from."""

    @abstractmethod
    def window(self, rows: slice, columns: slice, handed: list["Handed"]) -> Window:
        """In a task: this rectangle, from what was `handed` to the task of each input."""

    @abstractmethod
    def over(self, inputs: list[Source]) -> "View":
        """The same view of these inputs."""

    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        needs = self.needs(rows, columns)
        windows = [
            List(*(source.part(*region, graph) for region in regions))
            for source, regions in zip(self.inputs, needs, strict=True)
        ]
        return Task(None, _window, self.node_in(graph), (rows, columns), needs, *windows)

    def whole(self) -> Window:
        return Source.whole(self)  # even one that is `Readable` must be handed its inputs

    def for_tasks(self) -> Self:
        other = super().for_tasks()
        other.inputs = ()
        return other

    def prepare(self, executor: Executor, axis: int) -> None:
        for each in self.inputs:
            each.prepare(executor, axis)

    def collections(self) -> list[object]:
        return [collection for each in self.inputs for collection in each.collections()]

    def for_cluster(self, axis: int) -> Source:
        return self._over_any_new([each.for_cluster(axis) for each in self.inputs])

    def with_row_count(self) -> Source:
        return self._over_any_new([each.with_row_count() for each in self.inputs])

    def _over_any_new(self, inputs: list[Source]) -> "View":
        if all(new is old for new, old in zip(inputs, self.inputs, strict=True)):
            return self
        return self.over(inputs)


def _window(view: View, own: Region, needs: list[list[Region]], *windows: list[Window]) -> Window:
    return view.window(*own, list(map(Handed, needs, windows)))


class Handed:
    """The windows that a task has on an input, read by the input's own rows and columns."""

    def __init__(self, regions: list[Region], windows: list[Window]) -> None:
        self.regions = regions
        self.windows = windows

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        """Each region must lie within one window."""
        if len(self.windows) == 1:  # all at once, so that a remote store is read ahead
            return self._read(0, regions, workspace)
        return (next(self._read(self._holding(each), [each], workspace)) for each in regions)

    def _holding(self, region: Region) -> int:
        return next(i for i, held in enumerate(self.regions) if all(map(_is_within, region, held)))

    def _read(self, i: int, wanted: list[Region], workspace: Workspace) -> Iterator[Array]:
        window = self.windows[i]
        held_rows, held_columns = self.regions[i]
        down = window.rows.start - held_rows.start
        across = window.columns.start - held_columns.start
        regions = [(shifted(rows, down), shifted(columns, across)) for rows, columns in wanted]
        return window.source.blocks(regions, workspace)


def _is_within(inner: slice, outer: slice) -> bool:
    return bool(outer.start <= inner.start and inner.stop <= outer.stop)
