"""Views each of whose rows is worked out from the same row of their inputs."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from dask.base import tokenize
from dask.task_spec import Task
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, dense, is_on_gpu, shifted
from dridge.design.view import View
from dridge.sources import Source, Window
from dridge.sources.common.base import Graph
from dridge.sources.common.cursor import Cursor, same_length


class Transform(ABC):
    """Gives the values of a view from those of its inputs. It holds no data, so it can travel."""

    schema: Schema
    dtype: DTypeLike = np.float64
    keeps_sparse = False  #: whether sparse blocks go in and come out; else they are made dense
    makes_sparse = False  #: whether sparse blocks come out of dense ones
    on_gpu = False  #: whether its results are on the GPU wherever its inputs are
    line_bytes = 0  #: what `apply` works in, for each line of a tile
    shared_bytes = 0  #: as for a `Source`
    #: If its columns are columns of its one input, the first of those.
    first_column: int | None = None
    #: Whether it needs whole rows, and not just the columns that are asked of it.
    reads_rows = True

    @abstractmethod
    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        """These `columns` of the rows in `blocks`, valid until this thread asks for the next."""


class Transformed(View):
    def __init__(self, name: str, inputs: list[Source], transform: Transform) -> None:
        first = inputs[0]
        schema = transform.schema
        width = schema.width if transform.reads_rows else min(first.chunk_shape[1], schema.width)
        chunk_shape = (first.chunk_shape[0], width)
        super().__init__(name, inputs, first.shape[0], schema, transform.dtype, chunk_shape)
        self.transform = transform
        self.row_labels = first.row_labels
        self.sparse = transform.makes_sparse or (first.sparse and transform.keeps_sparse)
        self.on_gpu = transform.on_gpu or (first.on_gpu and transform.first_column is not None)
        self.shared_bytes += transform.shared_bytes

    def over(self, inputs: list[Source]) -> View:
        return Transformed(self.name, inputs, self.transform)

    def for_tasks(self) -> Self:
        other = super().for_tasks()
        other.transform = copy.copy(self.transform)
        other.transform.schema = other.schema
        return other

    @property
    def nbytes(self) -> int:
        """What is read for it, since that is what a plan holds and counts."""
        p = self.shape[1]
        return sum(each.nbytes * self._width(each, p) // each.shape[1] for each in self.inputs)

    @property
    def stored_columns(self) -> tuple[Schema, int]:
        if self.transform.first_column is None:
            return self.schema, 0
        schema, first = self.inputs[0].stored_columns
        return schema, first + self.transform.first_column

    def _width(self, source: Source, n_columns: int) -> int:
        """How many columns of an input are read for so many of the view."""
        return source.shape[1] if self.transform.reads_rows else n_columns

    def working_bytes(self, axis: int) -> int:
        return self.transform.line_bytes + sum(each.working_bytes(axis) for each in self.inputs)

    def edge_before(self, axis: int, position: int) -> int:
        if axis and (self.transform.reads_rows or self.transform.first_column):
            return super().edge_before(axis, position)
        return self.inputs[0].edge_before(axis, position)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return sum(each.read_bytes(n_rows, self._width(each, n_columns)) for each in self.inputs)

    def needs(self, columns: slice) -> list[tuple[Source, slice]]:
        """The inputs that these columns are made from, with the columns of each."""
        if self.transform.reads_rows:
            return [(each, slice(0, each.shape[1])) for each in self.inputs]
        return [(self.inputs[0], shifted(columns, self.transform.first_column or 0))]

    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        parts = (source.part(rows, own, graph) for source, own in self.needs(columns))
        return Task(None, Transformed._window, self.node_in(graph), columns, *parts)

    def _window(self, columns: slice, *inputs: Window) -> Window:
        same_length({each.source.name: each for each in inputs}, 0)
        first = inputs[0]
        corner = (first.corner[0], columns.start)
        return TransformedWindow(
            first.source, first.rows, columns, corner, first.partition, view=self, inputs=inputs
        )

    def cursor(
        self, window: "TransformedWindow", axis: int, length: int, workspace: Workspace
    ) -> Cursor:
        if axis and self.transform.reads_rows:
            return _FromWholeRows(window, 1, [each.shape[1] for each in window.inputs], workspace)
        return TransformedCursor(window, axis, [length] * len(window.inputs), workspace)

    def fingerprint(self) -> str:
        return str(tokenize(self.transform, [each.fingerprint() for each in self.inputs]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformedWindow(Window):
    view: Transformed
    inputs: tuple[Window, ...]

    def cursor(self, axis: int, length: int, workspace: Workspace) -> Cursor:
        # Buffers of its own, since the same input may be behind another source of this task.
        own = workspace.notes.setdefault(self.view.key, Workspace())
        return self.view.cursor(self, axis, length, own)


class TransformedCursor(Cursor):
    """Reads each input in blocks of its length, and transforms only the lines that are wanted."""

    def __init__(
        self, window: TransformedWindow, axis: int, lengths: list[int], workspace: Workspace
    ) -> None:
        self.window = window
        self.axis = axis
        self.workspace = workspace
        self.cursors = [
            each.cursor(axis, length, workspace)
            for each, length in zip(window.inputs, lengths, strict=True)
        ]

    def ready(self, position: int) -> int:
        return min(each.ready(position) for each in self.cursors)

    def inputs(self, start: int, stop: int) -> list[Array]:
        return [each.lines(start, stop) for each in self.cursors]

    def lines(self, start: int, stop: int) -> Array:
        transform = self.window.view.transform
        columns = self.window.columns
        if self.axis:
            columns = shifted(slice(start, stop), columns.start)
        blocks = self.inputs(start, stop)
        if not transform.keeps_sparse:
            blocks = [block if is_on_gpu(block) else dense(block) for block in blocks]
        return transform.apply(blocks, columns, self.workspace)


class _FromWholeRows(TransformedCursor):
    """Along columns that are all made from the same blocks."""

    def ready(self, position: int) -> int:
        return self.window.shape[1] - position

    def inputs(self, start: int, stop: int) -> list[Array]:
        return [each.lines(0, each.ready(0)) for each in self.cursors]
