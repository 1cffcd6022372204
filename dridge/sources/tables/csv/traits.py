"""What the cells of each column have been seen to be, and what follows for the whole column."""

import dataclasses
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dridge.core.arrays import Mask
from dridge.core.errors import advice, quoted
from dridge.sources.tables.csv import spellings
from dridge.sources.tables.csv.options import CsvOptions


class Trait(Enum):
    """What a cell can be. A missing cell has none of these, except perhaps the last."""

    NO_NUMBER_WITH_POINT = auto()
    NO_NUMBER_WITH_COMMA = auto()
    NO_BOOLEAN = auto()
    INTEGER = auto()
    NO_INTEGER = auto()
    CODE = auto()
    TWO_READINGS_OF_POINT = auto()
    TWO_READINGS_OF_COMMA = auto()
    MISSING_OR_TEXT = auto()


_NO_NUMBER = {".": Trait.NO_NUMBER_WITH_POINT, ",": Trait.NO_NUMBER_WITH_COMMA}
_TWO_READINGS = {".": Trait.TWO_READINGS_OF_POINT, ",": Trait.TWO_READINGS_OF_COMMA}


class FirstCell(NamedTuple):
    """Cells sort in the order of the table."""

    row: int
    line: int
    file: str
    text: str

    def __str__(self) -> str:
        return f'line {self.line:,} of "{self.file}" has {quoted([self.text[:40]])}'


def among(texts: pa.Array | pa.ChunkedArray, words: Sequence[str]) -> Mask:
    return pc.is_in(texts, pa.array(words, pa.string())).to_numpy(zero_copy_only=False)


def first_rows(
    columns: dict[str, pa.DictionaryArray], known: "Findings"
) -> Iterator[tuple[str, Trait, int]]:
    """For each new trait of a column that may be numbers: the column, the trait, its first row."""
    names = [name for name in columns if known.type_of(name) != pa.string()]
    if not names:
        return
    # The columns are dictionaries. Their texts are joined, so a wide table takes few calls.
    dictionaries = [columns[name].dictionary for name in names]
    texts = pc.utf8_trim_whitespace(pa.concat_arrays(dictionaries))
    column_of = np.repeat(np.arange(len(names)), list(map(len, dictionaries)))
    for trait, has in _number_traits(texts, known.options).items():
        for j in np.flatnonzero(np.bincount(column_of[has])):
            if trait not in known.of(names[j]):
                own = has[np.searchsorted(column_of, j) :]
                yield names[j], trait, own[columns[names[j]].indices.to_numpy()].argmax()


def _number_traits(texts: pa.Array, options: CsvOptions) -> dict[Trait, Mask]:
    def matches(pattern: str) -> Mask:
        return pc.match_substring_regex(texts, f"^({pattern})$").to_numpy(zero_copy_only=False)

    is_integer = matches(spellings.INTEGER)
    found = {
        Trait.NO_BOOLEAN: ~matches(spellings.BOOLEAN),
        Trait.INTEGER: is_integer,
        Trait.NO_INTEGER: ~is_integer,
        Trait.CODE: matches(spellings.CODE),
    }
    for mark in ".,":
        found[_NO_NUMBER[mark]] = ~matches(spellings.number(mark, options.thousands))
        found[_TWO_READINGS[mark]] = matches(spellings.two_readings(mark))
    is_present = ~among(texts, options.missing_numbers)
    return {trait: has & is_present for trait, has in found.items()}


@dataclasses.dataclass(frozen=True)
class Findings:
    """The first cell that has each trait, in each column of the files that share a separator.

    They are never changed, so that a thread can go by them while more are found.
    """

    sep: str
    options: CsvOptions
    cells: dict[str, dict[Trait, FirstCell]]

    def extended(self, new: list[tuple[str, Trait, FirstCell]]) -> "Findings":
        """These findings and those of a later block: for some columns, a trait and its cell."""
        cells = dict(self.cells)
        for name, trait, cell in new:
            cells[name] = {trait: cell, **cells.get(name, {})}
        return Findings(self.sep, self.options, cells) if new else self

    def of(self, name: str) -> dict[Trait, FirstCell]:
        return self.cells.get(name, {})

    def marks(self, name: str) -> list[str]:
        """The decimal marks under which all of its cells are numbers."""
        return [mark for mark in self.options.decimal or ".," if not self._against(name, mark)]

    def _against(self, name: str, mark: str) -> FirstCell | None:
        """A cell that shows that the column does not have this decimal mark."""
        traits = self.of(name)
        if mark == self.options.thousands and _TWO_READINGS[mark] in traits:
            return traits[_TWO_READINGS[mark]]
        return traits.get(_NO_NUMBER[mark])

    @cached_property
    def decimal(self) -> str | None:
        """The mark of all the columns that show theirs, if they agree."""
        shown = {marks[0] for marks in map(self.marks, self.cells) if len(marks) == 1}
        return shown.pop() if len(shown) == 1 else self.options.decimal

    def type_of(self, name: str) -> pa.DataType:
        """A column's type, which is null if it has no value at all."""
        traits = self.of(name)
        if not self.marks(name):
            return pa.string() if Trait.NO_BOOLEAN in traits else pa.bool_()
        if Trait.NO_INTEGER in traits:
            return pa.float64()
        return pa.int64() if Trait.INTEGER in traits else pa.null()

    @cached_property
    def settled(self) -> dict[str, tuple[pa.DataType, ...]]:
        """The columns whose cells Arrow may convert unseen, and the types that it may give them."""
        found: dict[str, tuple[pa.DataType, ...]] = {}
        for name, traits in self.cells.items():
            kind = self.type_of(name)
            if kind == pa.int64() and Trait.CODE not in traits:
                found[name] = pa.int64(), pa.null()
            elif kind == pa.float64() and self._has_plain_fractions(name):
                found[name] = pa.float64(), pa.int64(), pa.null()
        return found

    def _has_plain_fractions(self, name: str) -> bool:
        """Whether its mark is the one that Arrow is given, and is surely no mark of thousands."""
        marks = self.marks(name)
        if len(marks) == 1:
            return marks[0] == (self.decimal or ".")
        traits = self.of(name)
        return _TWO_READINGS.get(self.decimal or "") in traits and Trait.INTEGER not in traits

    def decimal_of(self, name: str) -> str:
        """The decimal mark of a column. Numbers that may be 1,000 times as large are refused."""
        traits = self.of(name)
        marks = self.marks(name)
        if len(marks) == 1:
            return marks[0]
        # Between semicolons a point is no likelier than a comma.
        decimal = self.decimal or (None if self.sep == ";" else ".")
        for mark, trait in _TWO_READINGS.items():
            if trait not in traits or self.decimal == spellings.OTHER_MARK[mark]:
                continue
            if decimal != mark or Trait.INTEGER in traits:
                raise ValueError(
                    f"The numbers of the column {quoted([name])} can be read in two ways: "
                    f"{traits[trait]}. "
                    + advice("Pass {thousands} if that marks thousands, ", thousands=mark)
                    + advice("or {decimal} if it marks a fraction.", decimal=mark)
                )
        return decimal or "."

    def first_word(self, name: str) -> FirstCell:
        """The cell at which a column of text ceased to be numbers under any decimal mark."""
        return max(filter(None, (self._against(name, m) for m in self.options.decimal or ".,")))

    def refuse_missing_or_text(self, name: str) -> None:
        cell = self.of(name).get(Trait.MISSING_OR_TEXT)
        if cell:
            words = self.options.na_values_with(cell.text)
            raise ValueError(
                f"In the column {quoted([name])}, {cell}, which may be a missing value or a level. "
                + advice("Pass {na_values} if it is missing, ", na_values=words)
                + advice("or {keep_default_na} if it is a level.", keep_default_na=False)
            )
