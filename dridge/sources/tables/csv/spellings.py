"""How files spell numbers, truth values and gaps. Python and Arrow read each pattern."""

import re
from collections.abc import Iterable

MISSING = ("", "#N/A", r"\N", "<NA>")
#: Among text, these may be missing or a level, as NA is for Namibia. In quotes they are text.
MISSING_OR_TEXT = ("NA", "N/A", "n/a", "NULL", "null", "NaN", "nan")
MISSING_NUMBER = (*MISSING, *MISSING_OR_TEXT, ".")

TRUE = "(?i:true|t|yes)"
BOOLEAN = f"{TRUE}|(?i:false|f|no)"
INTEGER = "[-+−]?[0-9]{1,18}"
#: Digits that a number would not give back: 007, or too many for an integer.
CODE = "0[0-9]+|[0-9]{19,}"
OTHER_MARK = {".": ",", ",": "."}


def two_readings(mark: str) -> str:
    """1.200 and 1,200 are numbers under both decimal marks, but not the same ones."""
    return f"[-+−]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}"


def thousands_marks(decimal: str, given: str = "") -> str:
    """A class of characters."""
    given = given.strip("., ")
    escaped = re.escape(given) if given.isascii() else given
    return f"[{OTHER_MARK[decimal]}'’ \u00a0\u202f\u2009{escaped}]"


def number(decimal: str, thousands: str = "") -> str:
    lakhs = "|(,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    grouped = f"[1-9][0-9]{{0,2}}(({thousands_marks(decimal, thousands)}[0-9]{{3}})+{lakhs})"
    digits = f"([0-9]+|{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return f"[-+−]?(({digits})([eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"


_ANY_NUMBER = re.compile(f"{number('.')}|{number(',')}")


def is_number(cell: str) -> bool:
    return bool(_ANY_NUMBER.fullmatch(cell))


def is_plain_number(cell: str) -> bool:
    """Whether it is just digits, with any sign and decimal mark."""
    return bool(re.fullmatch("[-+]?[0-9]+([.,][0-9]*)?", cell))


def plain_numbers(cells: Iterable[str]) -> list[float]:
    """The values of those that are plain numbers."""
    return [float(cell.replace(",", ".")) for cell in filter(is_plain_number, cells)]
