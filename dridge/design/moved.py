"""Views that move values to other rows and columns, and so read other parts than are asked for."""

import copy
from abc import abstractmethod
from collections.abc import Iterator

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.design.view import Handed, View
from dridge.sources import Window
from dridge.sources.common.base import Readable, Region


class Moved(View, Readable):
    """A task can read any `blocks` of it, so one of these can be the input of another."""

    handed: Handed  #: in a task, the windows on its one input

    @abstractmethod
    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]: ...

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return next(self.blocks([(rows, columns)], workspace))

    def window(self, rows: slice, columns: slice, handed: list[Handed]) -> Window:
        view = copy.copy(self)
        (view.handed,) = handed
        return Window(view, rows, columns, (rows.start, columns.start))
