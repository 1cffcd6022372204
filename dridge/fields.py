"""The columns of a table, each of which may stand for several of the matrix."""

import datetime
import numbers
import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dridge.arrays import Indices, Mask
from dridge.errors import quoted
from dridge.records import record

#: Distinct values, as `as_levels` gives them. Text is held as Python objects.
Levels = NDArray[Any]

NO_LEVELS: Levels = np.zeros(0, object)


class LevelsMet(NamedTuple):
    """What new rows hold in one categorical column."""

    column: str  #: as messages name it
    known: Levels  #: those of the model
    occurs: Mask  #: which of those the rows have
    unseen: Levels  #: their others, or some of them if they are very many


@record
class Field:
    """A column of numbers, of lists of one `length`, or of categories."""

    name: str | None
    length: int | None = None
    #: Sorted. While there are none, the column is one of codes: each row's place among them.
    levels: Levels | None = None

    @property
    def width(self) -> int:
        return max(len(self.levels), 1) if self.levels is not None else self.length or 1

    @property
    def holds(self) -> str:
        if self.levels is not None:
            return "categories"
        return "numbers" if self.length is None else f"lists of {self.length:,}"

    def names(self, position: int) -> list[str]:
        """Those of its columns of the matrix, if it is at this `position` in the table."""
        name = f"x{position}" if self.name is None else self.name
        if self.levels is not None and len(self.levels):
            return [f"{name}={level}" for level in spelled(self.levels)]
        return [name] if self.length is None else [f"{name}[{i}]" for i in range(self.length)]


def as_levels(values: NDArray[Any]) -> Levels:
    """Values, none of them missing, in a form that is the same whichever library held them."""
    if values.dtype.kind in "OSTU":
        items = values.tolist()
        kinds = set(map(type, items))
        if kinds and all(issubclass(kind, numbers.Real | np.bool_) for kind in kinds):
            values = np.array(items)
        elif kinds == {datetime.date}:
            values = np.array(items, "datetime64[D]")
        else:
            return np.array(items if kinds == {str} else [_text(each) for each in items], object)
    return values


def _text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def spelled(levels: Levels) -> list[str]:
    if levels.dtype.kind == "M":
        return np.datetime_as_string(levels, unit="auto").tolist()
    texts = [str(level) for level in levels]
    return [text.removesuffix(".0") for text in texts] if levels.dtype.kind == "f" else texts


def kind_of(levels: Levels) -> str:
    return {"O": "text", "M": "dates", "m": "durations"}.get(levels.dtype.kind, "numbers")


def check_alike(column: str, a: Levels, b: Levels) -> None:
    """Refuse levels of two kinds, of which none would match although some may look the same."""
    if len(a) and len(b) and kind_of(a) != kind_of(b):
        raise ValueError(
            f"The levels of {column} were {kind_of(a)} at first, and then {kind_of(b)}. Give the "
            "column one type in all of the data; a categorical column of a CSV file is text."
        )


def check_spelling(column: str, known: Levels, new: Levels) -> None:
    """Refuse `new` levels, none of which is `known`, if any is a known one spelled another way.

    Where the known levels themselves differ only in spelling, as 7 and 007, spelling tells levels
    apart, and nothing is refused.
    """
    if not len(known) or not len(new):
        return
    by_meaning = dict(zip(_meanings(known), spelled(known), strict=True))
    if len(by_meaning) < len(known):
        return
    for meaning, text in zip(_meanings(new), spelled(new), strict=True):
        if meaning in by_meaning:
            raise ValueError(
                f"None of the levels of {column} is among the earlier ones, but {quoted([text])} "
                f"looks like {quoted([by_meaning[meaning]])}. Give the column one spelling and one "
                "type in all of the data. If these levels are new, give them distinct names."
            )


def _meanings(levels: Levels) -> list[Hashable]:
    """For each level, what its other spellings share."""
    if levels.dtype.kind == "f":  # as after a round trip through float32
        with np.errstate(over="ignore"):
            return np.where(levels == np.round(levels), levels, levels.astype(np.float32)).tolist()
    return list(map(_meaning, levels)) if levels.dtype.kind == "O" else levels.tolist()


def _meaning(text: str) -> Hashable:
    """The number or date that it spells, or else its words without case or accents."""
    text = text.strip().strip("\"'").casefold()
    if text in ("false", "true"):
        return int(text == "true")
    if re.fullmatch(r"[-+]?\d+([.,]\d*)?", text):
        return Decimal(text.replace(",", "."))
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return re.sub(r"\b[\s_-]+\b|[\s_]+", " ", letters)


def union(column: str, a: Levels, b: Levels) -> Levels:
    """The sorted levels of both. `a` is sorted already, and `column` names them in an error."""
    check_alike(column, a, b)
    if not len(b) or (len(a) and not len(b := b[places(a, b) < 0])):
        return a
    return np.unique(np.concatenate([a, b]) if len(a) else b)


def places(levels: Levels, values: Levels) -> Indices:
    """Where each of `values` is among the sorted `levels`, or −1."""
    if not len(levels) or not len(values):
        return np.full(len(values), -1)
    at = np.searchsorted(levels, values).clip(max=len(levels) - 1)
    return np.where(levels[at] == values, at, -1)
