"""Views that move values to other rows and columns, and so read other parts than are asked for."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from itertools import groupby

from dask.task_spec import Task

from dridge.backends import Workspace
from dridge.core.arrays import Array, shifted
from dridge.design.view import View
from dridge.sources import Source, Window
from dridge.sources.common.base import Graph, Readable, Region
from dridge.sources.common.tabular import Coding, Tabular


class Moved(View, Readable):
    """It has one input. A task can read any `blocks` of it, so it can be the input of another."""

    windows: tuple[Window, ...]  #: in a task, those on what it `needs`

    @abstractmethod
    def needs(self, rows: slice, columns: slice) -> list[Region]:
        """Rectangles of the input that between them hold all that this one is made from."""

    @abstractmethod
    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]: ...

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return next(self.blocks([(rows, columns)], workspace))

    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        parts = (self.inputs[0].part(*region, graph) for region in self.needs(rows, columns))
        return Task(None, Moved._window, self.node_in(graph), rows, columns, *parts)

    whole = Source.whole  # by way of `part`, since it must be handed its input

    def _window(self, rows: slice, columns: slice, *windows: Window) -> Window:
        view = copy.copy(self)
        view.windows = windows
        return Window(view, rows, columns, (rows.start, columns.start))

    def input_blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        """Those of one window are asked for together, so that a remote store is read ahead."""
        for window, own in groupby(regions, self._window_on):
            down = window.rows.start - window.corner[0]
            across = window.columns.start - window.corner[1]
            wanted = [(shifted(rows, down), shifted(columns, across)) for rows, columns in own]
            yield from window.source.blocks(wanted, workspace)

    def _window_on(self, region: Region) -> Window:
        def holds(window: Window) -> bool:
            axes = zip(region, window.corner, window.shape, strict=True)
            return all(
                first <= span.start < span.stop <= first + size for span, first, size in axes
            )

        return next(filter(holds, self.windows))


class MovedTable(Moved, Tabular):
    """Of a table with categorical columns, which has to be coded before any value is moved."""

    inputs: list[Tabular]

    @property
    def has_blanks(self) -> bool:  # type: ignore[override]
        return self.inputs[0].has_blanks

    def coded(self, coding: Coding) -> Source:
        (table,) = self.inputs
        view = self.over([table.coded({j: coding[j] for j in table.schema.categorical})])
        view.row_labels = self.row_labels
        return view
