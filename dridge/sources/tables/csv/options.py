"""What a user can say about CSV files, and which cells are then missing."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from dridge.core.errors import printable, quoted
from dridge.sources.tables.csv import spellings

#: The separator of files whose cells lie between any number of spaces and tabs.
SPACES = r"\s+"


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    """None leaves an option to be found from each file."""

    encoding: str | None = None
    sep: str | None = None
    quotechar: str | None = None
    escapechar: str | None = None
    skiprows: int | None = None
    skipfooter: int = 0
    header: bool | None = None
    names: list[str] | None = None
    decimal: str | None = None
    thousands: str = ""
    na_values: Sequence[str] = ()  #: without spaces around them, as cells are compared
    keep_default_na: bool = True
    check_totals: bool = True

    @property
    def missing_numbers(self) -> list[str]:
        """The words that are missing in a column of numbers."""
        return [*spellings.MISSING_NUMBER, *self.na_values]

    @cached_property
    def missing_codes(self) -> list[float]:
        """The numbers that are missing, however they are spelled."""
        return spellings.plain_numbers(self.na_values)

    @property
    def missing_texts(self) -> list[str]:
        """The words that are missing in a column of text, whether they are quoted or not."""
        named = [word for word in self.na_values if word not in spellings.MISSING_OR_TEXT]
        codes = [str(code).replace(".", mark) for code in self.missing_codes for mark in ".,"]
        return [*spellings.MISSING, *named, *codes]

    def na_values_with(self, cell: str) -> str | list[str]:
        """What to advise for `na_values`, so that this cell is missing too."""
        word = printable(cell.strip()[:40])
        return [*self.na_values, word] if self.na_values else word


def _is_character(value: object) -> bool:
    return isinstance(value, str) and len(value) <= 1 and value.isascii() and not value.isalnum()


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def _is_encoding(value: Any) -> bool:
    try:
        "".encode(value)
    except (LookupError, TypeError):
        return False
    return True


_CHARACTER = (_is_character, 'one character, or "" for none')
_COUNT = (lambda v: type(v) is int and v >= 0, "a number of lines")
_FLAG = (lambda v: isinstance(v, bool), "true or false")
#: For each option: whether a value is valid, and what is wanted otherwise.
_CHECKS = {
    "encoding": (_is_encoding, 'the name of an encoding, such as "cp1251"'),
    "sep": (lambda v: v == SPACES or (v and _is_character(v)), r'one character, or "\s+"'),
    "quotechar": _CHARACTER,
    "escapechar": _CHARACTER,
    "skiprows": _COUNT,
    "skipfooter": _COUNT,
    "header": _FLAG,
    "names": (lambda v: v and _is_texts(v), "a list of names"),
    "decimal": (lambda v: v in (".", ","), '"." or ","'),
    "thousands": (lambda v: isinstance(v, str) and len(v) == 1 and not v.isalnum(), "one mark"),
    "na_values": (_is_texts, "a text, or a list of texts"),
    "keep_default_na": _FLAG,
    "check_totals": _FLAG,
}
NAMES = tuple(_CHECKS)


def checked(given: dict[str, Any]) -> CsvOptions:
    given = {name: value for name, value in given.items() if value is not None}
    if given.get("sep") == r"\t":  # as a shell passes it
        given["sep"] = "\t"
    words = given.get("na_values", ())
    listed = words if isinstance(words, list | tuple | set) else [words]
    given["na_values"] = [str(w).strip() if isinstance(w, str | int | float) else w for w in listed]
    for name, value in given.items():
        if name not in NAMES:
            raise ValueError(
                f"CSV files take no option {quoted([name])}. They take {', '.join(NAMES)}. For "
                "anything else, give dridge.table a relation from duckdb.read_csv."
            )
        is_valid, wanted = _CHECKS[name]
        if not is_valid(value):
            raise ValueError(f"{name} must be {wanted}; got {printable(repr(value))}.")
    options = CsvOptions(**given)
    if options.decimal == options.thousands:
        raise ValueError("decimal and thousands must be different marks.")
    return options
