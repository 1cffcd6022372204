"""Views of some columns."""

import dataclasses

import numpy as np

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices
from dridge.core.memory import array_bytes
from dridge.design.transformed import Transform, Transformed
from dridge.sources import Source


@dataclasses.dataclass
class ColumnRange(Transform):
    schema: Schema
    dtype: np.dtype
    first_column: int
    reads_rows: bool

    def __post_init__(self) -> None:
        self.keeps_sparse = not self.reads_rows
        if self.reads_rows:
            width = self.schema.width
            self.line_bytes = array_bytes(kept=width) + array_bytes(bool, is_nan=width)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        (block,) = blocks
        first = self.first_column
        if not self.reads_rows:
            return block
        kept = block[:, first + columns.start : first + columns.stop].astype(np.float64)
        kept[np.isnan(block).any(axis=1)] = np.nan
        return kept


@dataclasses.dataclass
class PickedColumns(Transform):
    """Any columns, from whole rows."""

    schema: Schema
    columns: Indices
    dtype: np.dtype

    def __post_init__(self) -> None:
        self.line_bytes = array_bytes(self.dtype, picked=len(self.columns))

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        return blocks[0][:, self.columns[columns]]


def with_shared_gaps(source: Source) -> Source:
    """A row that has a NaN in any column is NaN in all."""
    if source.shape[1] == 1 or not source.may_hold_nan:
        return source
    return Transformed(source.name, [source], ColumnRange(source.schema, np.dtype("f8"), 0, True))


def column_range(source: Source, columns: slice, *, spread_nan: bool = False) -> Source:
    """With `spread_nan`, a row that has a NaN in any other column is NaN in these too."""
    if columns == slice(0, source.shape[1]):
        return source
    names = source.schema.names and source.schema.names[columns]
    schema = Schema(columns.stop - columns.start, names=names)
    reads_rows = spread_nan and source.may_hold_nan
    dtype = np.dtype(np.float64) if reads_rows else source.dtype
    return Transformed(source.name, [source], ColumnRange(schema, dtype, columns.start, reads_rows))
