"""Views each of whose rows is worked out from the same row of their inputs."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from dask.base import tokenize
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, dense, is_on_gpu, shifted
from dridge.design.view import Handed, View
from dridge.sources import Source, Window
from dridge.sources.common.base import Region
from dridge.sources.common.cursor import Cursor, same_length


class Transform(ABC):
    """Gives the values of a view from those of its inputs. It holds no data, so it can travel."""

    schema: Schema
    dtype: DTypeLike = np.float64
    keeps_sparse = False  #: whether sparse blocks go in and come out; else they are made dense
    makes_sparse = False  #: whether sparse blocks come out of dense ones
    on_gpu = False  #: whether its results are on the GPU wherever its inputs are
    line_bytes = shared_bytes = 0  #: as for a `Source`
    #: If its columns are columns of its one input, the first of those.
    first_column: int | None = None
    #: Whether it needs whole rows, and not just the columns that are asked of it.
    reads_rows = True

    @abstractmethod
    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        """These `columns` of the rows in `blocks`, valid until this thread asks for the next."""

    def reads(self, columns: slice, width: int) -> slice:
        """The columns of an input of this `width` that these of the view depend on."""
        shift = self.first_column or 0
        return slice(0, width) if self.reads_rows else shifted(columns, shift)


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
        return source.shape[1] if self.transform.reads_rows else n_columns

    def working_bytes(self, axis: int) -> int:
        return self.transform.line_bytes + sum(each.working_bytes(axis) for each in self.inputs)

    def edge_before(self, axis: int, position: int) -> int:
        return super().edge_before(1, position) if axis else self.inputs[0].edge_before(0, position)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return sum(each.read_bytes(n_rows, self._width(each, n_columns)) for each in self.inputs)

    def needs(self, rows: slice, columns: slice) -> list[list[Region]]:
        return [[(rows, self.transform.reads(columns, each.shape[1]))] for each in self.inputs]

    def window(self, rows: slice, columns: slice, handed: list[Handed]) -> Window:
        inputs = tuple(each.windows[0] for each in handed)
        same_length({each.source.name: each for each in inputs}, 0)
        first = inputs[0]
        corner = (first.corner[0], columns.start)
        return _TransformedWindow(
            first.source, first.rows, columns, corner, first.partition, view=self, inputs=inputs
        )

    def fingerprint(self) -> str:
        return str(tokenize(self.transform, [each.fingerprint() for each in self.inputs]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TransformedWindow(Window):
    view: Transformed
    inputs: tuple[Window, ...]

    def cursor(self, axis: int, length: int, workspace: Workspace) -> Cursor:
        return _TransformedCursor(self, axis, length, workspace)


class _TransformedCursor(Cursor):
    def __init__(
        self, window: _TransformedWindow, axis: int, length: int, workspace: Workspace
    ) -> None:
        self._window = window
        self._axis = axis
        self._transform = window.view.transform
        # Buffers of its own, since the same input may be behind another source of this task.
        self._workspace = workspace.notes.setdefault(window.view.key, Workspace())
        #: Whether it walks along columns that are all made from the same whole rows.
        self._stays = bool(axis) and self._transform.reads_rows
        self._cursors = [
            each.cursor(axis, each.shape[1] if self._stays else length, self._workspace)
            for each in window.inputs
        ]

    def ready(self, position: int) -> int:
        found = min(each.ready(0 if self._stays else position) for each in self._cursors)
        return self._window.shape[1] - position if self._stays else found

    def lines(self, start: int, stop: int) -> Array:
        columns = self._window.columns
        if self._axis:
            columns = shifted(slice(start, stop), columns.start)
        if self._stays:
            blocks = [each.lines(0, each.ready(0)) for each in self._cursors]
        else:
            blocks = [each.lines(start, stop) for each in self._cursors]
        if not self._transform.keeps_sparse:
            blocks = [block if is_on_gpu(block) else dense(block) for block in blocks]
        return self._transform.apply(blocks, columns, self._workspace)
