"""The view that turns the codes of a categorical column into a column of 0 and 1 for each level."""

import dataclasses

import numpy as np
import scipy.sparse

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices
from dridge.core.memory import array_bytes
from dridge.design.levels import TableLevels
from dridge.design.side_by_side import SideBySide
from dridge.design.transformed import Transform, Transformed
from dridge.engine import Executor, MemoryEstimate
from dridge.sources import Source
from dridge.sources.common.tabular import Tabular


@dataclasses.dataclass
class Indicators(Transform):
    """A null gives NaN in its column's first level, and an unknown level gives only zeros."""

    schema: Schema
    spreads_nulls: bool  #: whether a null gives NaN in all of its column's levels
    has_blanks: bool = False  #: whether even a row that is fitted may have no level

    def __post_init__(self) -> None:
        schema = self.schema
        self.places, self.codes = schema.coded_columns()
        self.slopes = np.searchsorted(self.places, [start for start, _ in schema.slope_spans])
        self.makes_sparse = schema.width > 4 * len(self.places)
        self.line_bytes = array_bytes(sparse_row_and_copies=(6, len(self.places)))
        if not self.makes_sparse:
            self.line_bytes += array_bytes(dense_row=schema.width)
        if self.spreads_nulls:
            self.line_bytes += array_bytes(row_of_nans_and_copies=(6, schema.width))

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        (block,) = blocks
        width = self.schema.width
        values = np.array(block[:, : len(self.places)], order="C")
        codes = block[:, self.codes]
        indices = np.tile(self.places.astype(np.int32), (len(block), 1))
        indices[:, self.codes] += np.fmax(codes, 0).astype(np.int32)
        values[:, self.codes] = np.where(np.isnan(codes), np.nan, codes >= 0)
        with np.errstate(invalid="ignore"):
            values[:, self.slopes] *= block[:, len(self.places) :]
        starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        tile = scipy.sparse.csr_array(
            (values.ravel(), indices.ravel(), starts), (len(block), width)
        )
        if self.spreads_nulls and np.isnan(codes).any():
            nulls = np.where(np.isnan(block), np.nan, 0)
            tile = tile + scipy.sparse.csr_array(nulls)[:, self.input_columns()]
        tile = tile if columns == slice(0, width) else tile[:, columns]
        return tile if self.makes_sparse else tile.toarray()

    def input_columns(self) -> Indices:
        """For each column of the matrix, the column of numbers or of codes that it comes from."""
        return np.searchsorted(self.places, np.arange(self.schema.width), "right") - 1


def with_fitted_levels(X: Tabular, fitted: Schema, spreads_nulls: bool) -> Source:
    """X with an indicator for each level. The `fitted` names are shared: they may be millions."""
    if fitted.input_names == X.schema.input_names:
        schema = dataclasses.replace(fitted, ndim=X.schema.ndim, numbers=X.schema.numbers)
    else:
        schema = X.schema.with_levels(fitted.categorical)
    codes = X.coded(fitted.categorical)
    return Transformed(X.name, [codes], Indicators(schema, spreads_nulls, X.has_blanks))


def with_own_levels(X: Tabular, found: TableLevels, spreads_nulls: bool) -> Source:
    """X with an indicator for each level, or what stands for that if they do not fit."""
    if found.memory.fits:
        return with_fitted_levels(X, X.schema.with_levels(found.levels), spreads_nulls)
    fields = list(X.schema.fields)
    for j, stand_ins in found.levels.items():
        fields[j] = dataclasses.replace(fields[j], levels=stand_ins)
    schema = Schema(sum(field.width for field in fields), fields=tuple(fields))
    return WithoutLevels(X, Indicators(schema, spreads_nulls, X.has_blanks), found.memory)


class WithoutLevels(Transformed):
    """Stands for X when its levels do not fit the budget. It can be planned with, but not read.

    Every plan counts the `memory` of finding them, so its refusal advises enough for all the call.
    """

    def __init__(self, codes: Source, indicators: Transform, memory: MemoryEstimate) -> None:
        super().__init__(codes.name, [codes], indicators)
        self.memory = memory

    @property
    def label_bytes(self) -> int:
        return max(int(self.memory.least), super().label_bytes)

    def prepare(self, executor: Executor, axis: int) -> None:
        self.memory.require("Or leave that column out.")


def codes_behind(X: Source) -> Source | None:
    """X with codes for its categories, if it has any and is nothing else but dense numbers."""
    if isinstance(X, Transformed) and isinstance(X.transform, Indicators):
        return None if X.transform.has_blanks else X.inputs[0]
    if not isinstance(X, SideBySide):
        return None
    blocks = {k: codes_behind(b) if b.schema.categorical else b for k, b in X.blocks.items()}
    usable = {k: block for k, block in blocks.items() if block is not None and not block.sparse}
    return SideBySide(X.name, usable) if X.schema.categorical and usable == blocks else None
