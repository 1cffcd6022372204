"""The columns of a table, each of which may stand for several of the matrix."""

import datetime
import numbers
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dridge.columns.spelling import date_in, in_order, look, meaning, number_in, standard
from dridge.core.arrays import Indices, Labels, Mask, Vector, are_close_integers, spans
from dridge.core.errors import quoted, warn
from dridge.core.records import record

#: Distinct values, as `as_levels` gives them. Text is held as Python objects.
Levels = Labels

NO_LEVELS: Levels = np.zeros(0, object)
#: How levels are held that are all of one of these types.
_DTYPES = {str: "object", datetime.date: "datetime64[D]", datetime.timedelta: "timedelta64[us]"}


class LevelsMet(NamedTuple):
    """What new rows hold in one categorical column."""

    column: str  #: as messages name it
    known: Levels  #: the levels of the model
    occurs: Mask  #: which known levels the rows have
    unseen: Levels  #: the rows' other levels, or some of them if they are very many


@record
class Field:
    """A column of numbers, of lists of one `length`, or of categories."""

    name: str | None
    length: int | None = None
    #: Sorted. While there are none, the column is one of codes: each row's place among them.
    levels: Levels | None = None
    #: Whether a row has some number, and not always 1, in the column of its level.
    is_slope: bool = False

    @property
    def width(self) -> int:
        return max(len(self.levels), 1) if self.levels is not None else self.length or 1

    @property
    def holds(self) -> str:
        if self.levels is not None:
            return "categories"
        return "numbers" if self.length is None else f"lists of {self.length:,}"

    def names(self, position: int) -> list[str]:
        """The names of its columns of the matrix, if it is at this `position` in the table."""
        name = f"x{position}" if self.name is None else self.name
        if self.levels is not None and len(self.levels):
            # A run at a time, so that a million spellings are not held beside their names.
            runs = (spelled(self.levels[some]) for some in spans(len(self.levels), 2**14))
            return [f"{name}={level}" for run in runs for level in run]
        return [name] if self.length is None else [f"{name}[{i}]" for i in range(self.length)]


def as_levels(values: Labels) -> Levels:
    """Values, none of them missing, in a form that is the same whichever library held them."""
    if values.dtype.kind not in "OSTU" and values.dtype != np.uint64:
        return values
    items = values.tolist()
    kinds = set(map(type, items))
    kind = type(items[0]) if len(kinds) == 1 else object
    if kind in _DTYPES:
        return np.array(items, _DTYPES[kind])
    if issubclass(kind, datetime.datetime | datetime.timedelta) and hasattr(kind, "to_numpy"):
        return np.array([each.to_numpy() for each in items])  # pandas' own, in UTC
    if kinds and all(map(_is_plain_number, items)):
        return np.array(items)
    return np.array([_text(each) for each in items], object)


def _is_plain_number(value: object) -> bool:
    """An integer beyond int64 is not: beside others, NumPy would round it to a float."""
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, numbers.Real | np.bool_)


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def spelled(levels: Levels) -> list[str]:
    """Levels as the text that names their coefficients."""
    if levels.dtype.kind in "Oiu":
        return list(map(str, levels.tolist()))
    if levels.dtype.kind == "M":
        return np.datetime_as_string(levels, unit="auto").tolist()
    texts = [str(level) for level in levels]
    return [text.removesuffix(".0") for text in texts] if levels.dtype.kind == "f" else texts


def kind_of(levels: Levels) -> str:
    return {"O": "text", "M": "dates", "m": "durations"}.get(levels.dtype.kind, "numbers")


class LevelIndex:
    """Finds values among sorted `levels`, in a time that does not grow with their number."""

    def __init__(self, levels: Levels) -> None:
        self.levels = levels
        self._places_by = cache(partial(_places_by, levels))

    def __reduce__(self) -> tuple[type["LevelIndex"], tuple[Levels]]:
        return LevelIndex, (self.levels,)

    @property
    def has_close_numbers(self) -> bool:
        """Whether the levels are whole numbers that are found in one step, by a table."""
        levels = self.levels
        if levels.dtype.kind != "i" or not len(levels):
            return False
        return int(levels[-1]) - int(levels[0]) <= 4 * len(levels)

    def _steps(self, numbers: Levels) -> Indices:
        """From one before the first level. A number that overflows lands outside the levels."""
        return numbers.astype(np.int64) - self.levels[0] + 1

    @cached_property
    def _place_of_step(self) -> NDArray[np.int32]:
        """It has −1 at both ends, for the numbers beyond them."""
        steps = self._steps(self.levels)
        places = np.full(steps[-1] + 2, -1, np.int32)
        places[steps] = np.arange(len(steps))
        return places

    def places(self, values: Levels) -> Indices:
        """Where each of `values` is, or −1. Text can spell a number or a date."""
        if values.dtype.kind == "i" and self.has_close_numbers:
            return self._place_of_step.take(self._steps(values), mode="clip").astype(np.intp)
        levels = self.levels
        at = np.full(len(values), -1)
        if not len(levels) or not len(values):
            return at
        kinds = {kind_of(levels), kind_of(values)}
        if "text" not in kinds:
            at = np.searchsorted(levels, values).clip(max=len(levels) - 1)
            return np.where(levels[at] == values, at, -1)
        texts = np.array(spelled(values), object)
        keys: list[Callable[[str], Hashable]] = [str, standard]
        if "numbers" in kinds:
            keys.append(_number_spelled)
        for key in keys:
            missed = at < 0
            if missed.any():
                by_key = self._places_by(key)
                at[missed] = [by_key.get(each, -1) for each in map(key, texts[missed])]
        return at

    def codes(self, indices: Indices, values: Labels) -> Vector:
        """The place of each of `values[indices]`, with NaN for the index −1 of a missing one."""
        return np.append(self.places(as_levels(values)), np.nan).take(indices)


def occurring(indices: Indices, is_missing: Mask) -> Indices:
    """The entries of a dictionary that are among `indices` and not missing. −1 is no entry."""
    occurs = np.zeros(len(is_missing) + 1, bool)
    occurs[indices] = True
    return np.flatnonzero(occurs[:-1] & ~is_missing)


def renumbered(indices: Indices, kept: Indices, n_entries: int) -> Indices:
    """Indices into a dictionary, as indices into its `kept` entries. Any other becomes −1."""
    places = np.full(n_entries + 1, -1)
    places[kept] = np.arange(len(kept))
    return places.take(indices)


def places(levels: Levels, values: Levels) -> Indices:
    return LevelIndex(levels).places(values)


def _number_spelled(text: str) -> Hashable:
    return number_in(standard(text))


def _places_by(levels: Levels, key: Callable[[str], Hashable]) -> dict[Hashable, int]:
    """Each level's place under the `key` of its text, or −1 if another level has that key too.

    So 7 is the level 007, unless 07 is a level as well.
    """
    found: dict[Hashable, int] = {None: -1}
    for place, each in enumerate(map(key, spelled(levels))):
        found[each] = -1 if each in found else place
    return found


def union(column: str, a: Levels, b: Levels) -> Levels:
    """The sorted levels of both. `a` is sorted already, and `column` names them in an error."""
    check_alike(column, a, b)
    if not len(b):
        return a
    if kind_of(b) == "text" and kind_of(a) != "text":
        # Text tells more levels apart than numbers do, so the numbers join the text.
        return union(column, union(column, NO_LEVELS, b), a)
    new = b[places(a, b) < 0]
    if not len(new):
        return a
    if kind_of(a if len(a) else new) != "text":
        return sorted_distinct(np.concatenate([a, new]) if len(a) else new)
    return np.array(in_order([*a, *set(map(standard, spelled(new)))]), object)


def gathered(column: str, a: Levels, b: Levels) -> Levels:
    """As `union`, but quicker: text is left as it is spelled, in the order that it came in."""
    if not len(b) or kind_of(a) != kind_of(b):
        return union(column, a, b)
    if kind_of(b) == "text":
        return np.array(list(dict.fromkeys([*a.tolist(), *b.tolist()])), object)
    return sorted_distinct(np.concatenate([a, b]) if len(a) else b)


def sorted_distinct(values: Levels) -> Levels:
    """NumPy's `unique` hashes, which takes many times as long for a million values."""
    if are_close_integers(values):
        least = values.min()
        occurs = np.zeros(int(values.max()) - int(least) + 1, bool)
        occurs[np.subtract(values, least, dtype=np.intp)] = True
        return (np.flatnonzero(occurs) + least).astype(values.dtype)
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]


def check_alike(column: str, a: Levels, b: Levels) -> None:
    """Refuse levels of two kinds that cannot be compared, such as numbers and dates."""
    kinds = {kind_of(a), kind_of(b)}
    if len(a) and len(b) and len(kinds) > 1 and "text" not in kinds:
        raise _of_two_kinds(column, a, b)


def _of_two_kinds(column: str, a: Levels, b: Levels) -> ValueError:
    return ValueError(
        f"The levels of {column} were {kind_of(a)} at first, and then {kind_of(b)}. Give the "
        "column one type in all of the data."
    )


def check_spelling(column: str, known: Levels, new: Levels) -> None:
    """Refuse `new` levels, none of which is `known`, if they seem to be those in another form.

    Where the known levels themselves differ only in spelling, as 7 and 007, spelling tells levels
    apart, and nothing is refused.
    """
    if not len(known) or not len(new):
        return
    if _kinds_spelled(known).isdisjoint(_kinds_spelled(new)):
        raise _of_two_kinds(column, known, new)
    by_meaning = dict(zip(_meanings(known), spelled(known), strict=True))
    if len(by_meaning) < len(known):
        return
    for meant, text in zip(_meanings(new), spelled(new), strict=True):
        if meant in by_meaning:
            raise ValueError(
                f"None of the levels of {column} is among the earlier ones, but {quoted([text])} "
                f"looks like {quoted([by_meaning[meant]])}. Give the column one spelling and one "
                "type in all of the data. If these levels are new, give them distinct names."
            )


def _kinds_spelled(levels: Levels) -> set[str]:
    """The kind of the levels, and for text also any kind that some of them spell."""
    kinds = {kind_of(levels)}
    if "text" in kinds and any(number_in(text) is not None for text in levels):
        kinds.add("numbers")
    if "text" in kinds and any(map(date_in, levels)):
        kinds.add("dates")
    return kinds


def _meanings(levels: Levels) -> list[Hashable]:
    """For each level, what its other spellings share."""
    if levels.dtype.kind == "f":  # as after a round trip through float32
        with np.errstate(over="ignore"):
            return np.where(levels == np.round(levels), levels, levels.astype(np.float32)).tolist()
    return list(map(meaning, levels)) if levels.dtype.kind == "O" else levels.tolist()


def warn_of_lookalikes(column: str, levels: Levels, earlier: Levels) -> None:
    """Name the `levels` that may be one level typed in two ways, unless all are `earlier` ones."""
    if kind_of(levels) != "text" or len(levels) == len(earlier):
        return
    by_look = defaultdict(list)
    for text in levels:
        by_look[look(text)].append(text)
    known = set(spelled(earlier))
    alike = [each for each in by_look.values() if len(each) > 1 and not known.issuperset(each)]
    if alike:
        warn(
            f"Some levels of {column} differ only in case or form: "
            f"{'; '.join(map(quoted, alike[:5]))}. Each gets its own coefficient. If they are "
            "the same level, give them one spelling.",
            UserWarning,
        )
