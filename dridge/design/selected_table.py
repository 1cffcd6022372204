"""Some rows of a table that has categorical columns. Its levels are those of these rows alone."""

import dataclasses
from functools import cached_property

import numpy as np

from dridge.backends import Workspace
from dridge.columns.fields import Levels
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices
from dridge.design.labels import factorize
from dridge.design.levels import TableLevels, find_levels
from dridge.design.moved import MovedTable
from dridge.design.positions import Positions
from dridge.design.selected import Selected, with_labels_of
from dridge.design.transformed import Transform, Transformed
from dridge.sources import Source
from dridge.sources.common.tabular import Factorized


class SelectedTable(Selected, MovedTable):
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
    def factorized(block: list[Factorized]) -> list[Factorized]:
        return block


def selected_rows(source: Source, rows: Positions) -> Source:
    """Some rows of any source, with their labels."""
    kind = SelectedTable if source.schema.categorical else Selected
    return with_labels_of(source, rows, kind(source, rows, range(source.shape[1]), source.schema))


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
