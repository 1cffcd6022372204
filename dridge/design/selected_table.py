"""Some rows of a table that has categorical columns. Its levels are those of these rows alone."""

import dataclasses
from functools import cached_property

import numpy as np

from dridge.backends import Workspace
from dridge.columns.fields import Levels
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices
from dridge.design.indexer import Positions
from dridge.design.labels import factorize
from dridge.design.levels import TableLevels, find_levels
from dridge.design.selected import Selected, with_labels_of
from dridge.design.transformed import Transform, Transformed
from dridge.sources import Source
from dridge.sources.common.tabular import Coding, Factorized, Tabular


class SelectedTable(Selected, Tabular):
    def __init__(self, table: Source, rows: Positions) -> None:
        super().__init__(table, rows, range(table.shape[1]), table.schema)
        self.has_blanks = isinstance(table, Tabular) and table.has_blanks

    def coded(self, coding: Coding) -> Source:
        (table,) = self.inputs
        rows = self.row_indexer.positions
        assert isinstance(table, Tabular)
        view = Selected(table.coded(coding), rows, range(self.shape[1]), self.schema)
        view.row_labels = self.row_labels
        return view

    @cached_property
    def whole_levels(self) -> TableLevels:
        return find_levels(self.inputs[0], None)

    def categories(self) -> Source:
        # Rows can be picked only from numbers, so the whole table's levels code them first.
        levels, _, memory, _ = self.whole_levels
        memory.require()
        codes = self.schema.coded_columns()[1]
        factorizing = _Factorizing(Schema(len(codes)), codes, list(levels.values()))
        return Transformed(self.name, [self.coded(levels)], factorizing)

    @staticmethod
    def distinct(block: list[Factorized]) -> list[Levels]:
        return [levels for _, levels in block]

    @staticmethod
    def factorized(block: list[Factorized]) -> list[Factorized]:
        return block


def selected_rows(source: Source, rows: Positions) -> Source:
    """Some rows of any source, with their labels."""
    if source.schema.categorical:
        return with_labels_of(source, rows, SelectedTable(source, rows))
    view = Selected(source, rows, range(source.shape[1]), source.schema)
    return with_labels_of(source, rows, view)


@dataclasses.dataclass
class _Factorizing(Transform):
    """From a tile of codes to each categorical column, factorized."""

    schema: Schema
    codes: Indices  #: the columns that hold them
    levels: list[Levels]

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        found = []
        for levels, codes in zip(self.levels, blocks[0][:, self.codes].T, strict=True):
            used, places = factorize(np.where(codes >= 0, codes, np.nan))
            found.append((places, levels[used.astype(np.intp)]))
        return found
