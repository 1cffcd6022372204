"""What a user can say about CSV files. None leaves it to be found from each file."""

import codecs
import dataclasses
from functools import cached_property
from typing import Any

from dridge.core.errors import printable, quoted
from dridge.sources.tables.csv.missing import Missing

#: The separator of files whose cells lie between any number of spaces and tabs.
SPACES = r"\s+"


@dataclasses.dataclass(frozen=True)
class CsvOptions:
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
    na_values: list[str] | None = None
    keep_default_na: bool = True
    check_totals: bool = True

    @cached_property
    def missing(self) -> Missing:
        words = tuple(word.strip() for word in self.na_values or ())
        return Missing(words, self.keep_default_na)

    def na_values_with(self, cell: str) -> str | list[str]:
        """What to advise for `na_values`, so that this cell is missing too."""
        word = printable(cell.strip()[:40])
        return [*self.na_values, word] if self.na_values else word


NAMES = tuple(field.name for field in dataclasses.fields(CsvOptions))


def _is_character(value: object) -> bool:
    return isinstance(value, str) and len(value) <= 1 and value.isascii() and not value.isalnum()


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _is_texts(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def _is_encoding(value: object) -> bool:
    if not isinstance(value, str):
        return False
    try:
        return isinstance(codecs.getincrementaldecoder(value)().decode(b""), str)
    except (LookupError, TypeError):
        return False


_CHECKS = {
    "encoding": (_is_encoding, 'the name of an encoding, such as "cp1251"'),
    "sep": (lambda v: v == SPACES or (v and _is_character(v)), f'one character, or "{SPACES}"'),
    "quotechar": (_is_character, 'one character, or "" for none'),
    "escapechar": (_is_character, 'one character, or "" for none'),
    "skiprows": (_is_count, "a number of lines"),
    "skipfooter": (_is_count, "a number of lines"),
    "header": (lambda v: isinstance(v, bool), "true or false"),
    "names": (lambda v: v and _is_texts(v), "a list of names"),
    "decimal": (lambda v: v in (".", ","), '"." or ","'),
    "thousands": (lambda v: isinstance(v, str) and len(v) == 1 and not v.isalnum(), "one mark"),
    "na_values": (_is_texts, "a text, or a list of texts"),
    "keep_default_na": (lambda v: isinstance(v, bool), "true or false"),
    "check_totals": (lambda v: isinstance(v, bool), "true or false"),
}


def checked(given: dict[str, Any]) -> CsvOptions:
    given = {name: value for name, value in given.items() if value is not None}
    unknown = [name for name in given if name not in NAMES]
    if unknown:
        raise ValueError(
            f"CSV files take no option {quoted(unknown)}. They take {', '.join(NAMES)}. For "
            "anything else, give dridge.table a relation from duckdb.read_csv."
        )
    if given.get("sep") == r"\t":  # as a shell passes it
        given["sep"] = "\t"
    if "na_values" in given:
        words = given["na_values"]
        listed = words if isinstance(words, list | tuple | set) else [words]
        given["na_values"] = [str(w) if isinstance(w, int | float) else w for w in listed]
    for name, value in given.items():
        is_valid, wanted = _CHECKS[name]
        if not is_valid(value):
            raise ValueError(f"{name} must be {wanted}; got {printable(repr(value))}.")
    if "decimal" in given and given["decimal"] == given.get("thousands"):
        raise ValueError("decimal and thousands must be different marks.")
    return CsvOptions(**given)
