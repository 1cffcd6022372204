"""The columns of a table, each of which may stand for several of the matrix."""

import datetime
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dridge.arrays import Indices
from dridge.records import record

#: Distinct values, as `as_levels` gives them. Text is held as Python objects.
Levels = NDArray[Any]

NO_LEVELS: Levels = np.zeros(0, object)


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
