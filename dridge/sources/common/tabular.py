"""What the sources of tables and frames add: categorical columns, which they yield as codes."""

import copy
import uuid
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from dridge.columns.fields import LevelIndex, Levels
from dridge.core.arrays import Indices
from dridge.sources.common.base import Source

#: The sorted levels of each categorical column, by its position in the table.
Coding = Mapping[int, Levels]
Indexes = Mapping[int, LevelIndex]
#: Each row's place among the levels that occur, which is −1 for a null, and those levels.
Factorized = tuple[Indices, Levels]


def indexes_of(coding: Coding) -> Indexes:
    return {j: LevelIndex(levels) for j, levels in coding.items()}


class Tabular(Source):
    """If it has categorical columns, it can be read only once it is `coded`.

    A code is the place of a value among the levels: −1 if it is not there, and NaN for a null.
    """

    coding: Coding = {}  # noqa: RUF012 (it is replaced, and never changed)
    indexes: Indexes = {}  # noqa: RUF012
    has_blanks = False  #: whether a row may have no level at all, as where a lag reaches outside
    measure_bytes = 0  #: the memory of what `measure` gives

    @property
    def whole_levels(self) -> Any:
        """If it is some rows of a table: what is found of that table's levels."""
        return None

    def coded(self, coding: Coding) -> Source:
        other = copy.copy(self)
        other.coding = coding
        other.key = f"open-{self.name}-{uuid.uuid4().hex}"
        other.indexes = indexes_of(coding)
        return other

    @abstractmethod
    def categories(self) -> Source:
        """The categorical columns alone, in blocks that only the methods below understand."""

    @classmethod
    def distinct(cls, block: Any) -> list[Levels]:
        """The values that occur in each column of a block of `categories`, in any order."""
        return [levels for _, levels in cls.factorized(block)]

    @staticmethod
    def factorized(block: Any) -> list[Factorized]:
        """Each column of a block of `categories`. Only what a formula can read has it."""
        raise NotImplementedError

    @staticmethod
    def measure(block: Any) -> tuple[Any, ...]:
        """What else is learned from a block of `categories`, as items that can be added up."""
        return ()
