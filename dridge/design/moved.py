"""Views that move values to other rows and columns, and so read other parts than are asked for."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

from dask.task_spec import List, Task

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, shifted
from dridge.sources import Source, Window
from dridge.sources.common.base import Graph, Readable, Region


class Moved(Readable):
    """A task is handed the parts that it `needs` of each input, and makes its `blocks` of them."""

    #: In a task: the inputs, as far as it was handed them.
    parts: list["Parts"]

    def __init__(
        self, inputs: list[Source], n_rows: int, schema: Schema, dtype: Any, chunks: tuple[int, int]
    ) -> None:
        first = inputs[0]
        super().__init__(first.name, n_rows, schema, dtype, chunks)
        self.inputs = inputs
        self.sparse = first.sparse
        self.on_gpu = first.on_gpu
        self.library = first.library
        self.computed = any(each.computed for each in inputs)
        self.lazy = any(each.lazy for each in inputs)
        self.remote = first.remote
        self.shared_bytes = sum(each.shared_bytes for each in inputs)

    def for_tasks(self) -> Self:
        other = super().for_tasks()
        del other.inputs  # a task is handed its parts of them
        return other

    @abstractmethod
    def needs(self, rows: slice, columns: slice) -> list[list[Region]]:
        """For each input, rectangles that between them hold all that this one is made from."""

    @abstractmethod
    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]: ...

    @abstractmethod
    def over(self, inputs: list[Source]) -> "Moved":
        """The same view of these inputs."""

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return next(self.blocks([(rows, columns)], workspace))

    def part(self, rows: slice, columns: slice, graph: Graph) -> Any:
        needs = self.needs(rows, columns)
        handed = [
            List(*(source.part(*region, graph) for region in regions))
            for source, regions in zip(self.inputs, needs, strict=True)
        ]
        return Task(None, _window, self.node_in(graph), (rows, columns), needs, *handed)

    def whole(self) -> Window:
        return Source.whole(self)

    def collections(self) -> list[Any]:
        return [collection for each in self.inputs for collection in each.collections()]

    def for_cluster(self, axis: int) -> Source:
        inputs = [each.for_cluster(axis) for each in self.inputs]
        is_same = all(new is old for new, old in zip(inputs, self.inputs, strict=True))
        return self if is_same else self.over(inputs)


def _window(view: Moved, own: Region, needs: list[list[Region]], *handed: list[Window]) -> Window:
    view = copy.copy(view)
    view.parts = list(map(Parts, needs, handed))
    return Window(view, *own, (own[0].start, own[1].start))


class Parts:
    """The windows that a task has on an input, read by the input's own rows and columns."""

    def __init__(self, regions: list[Region], windows: list[Window]) -> None:
        self._held = list(zip(regions, windows, strict=True))

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        """Each region must lie within one window."""
        if len(self._held) == 1:  # all at once, so that a remote store is read ahead
            return _read(*self._held[0], regions, workspace)
        return (next(_read(*self._holding(each), [each], workspace)) for each in regions)

    def _holding(self, region: Region) -> tuple[Region, Window]:
        return next(held for held in self._held if all(map(_is_within, region, held[0])))


def _is_within(inner: slice, outer: slice) -> bool:
    return bool(outer.start <= inner.start and inner.stop <= outer.stop)


def _read(held: Region, window: Window, wanted: list[Region], space: Workspace) -> Iterator[Array]:
    down = window.rows.start - held[0].start
    across = window.columns.start - held[1].start
    regions = [(shifted(rows, down), shifted(columns, across)) for rows, columns in wanted]
    return window.source.blocks(regions, space)
