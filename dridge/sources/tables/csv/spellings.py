"""How files spell numbers and truth values. Python and Arrow read each pattern."""

import re

TRUE = ("true", "t", "yes")
FALSE = ("false", "f", "no")

INTEGER = "[-+−]?[0-9]{1,18}"
#: Digits that a number would not give back: 007, or too many for an integer.
CODE = "0[0-9]+|[0-9]{19,}"
#: 1.200 and 1,200 are numbers under both decimal marks, but not the same ones.
TWO_READINGS = {mark: f"[-+−]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}" for mark in ".,"}


def thousands_marks(decimal: str, given: str = "") -> str:
    """A class of characters."""
    given = given.strip("., ")
    other = "," if decimal == "." else "."
    escaped = re.escape(given) if given.isascii() else given
    return f"[{other}'’ \u00a0\u202f\u2009{escaped}]"


def number(decimal: str, thousands: str = "") -> str:
    mark = thousands_marks(decimal, thousands)
    grouped = f"[1-9][0-9]{{0,2}}(({mark}[0-9]{{3}})+|(,[0-9]{{2}})+,[0-9]{{3}})"  # or lakhs
    if decimal == ",":
        grouped = f"[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+"
    digits = f"([0-9]+|{grouped})([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return f"[-+−]?(({digits})([eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"


_ANY_NUMBER = re.compile(f"{number('.')}|{number(',')}")


def is_plain_number(cell: str) -> bool:
    return re.fullmatch("[-+]?[0-9]+([.,][0-9]*)?", cell) is not None


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.fullmatch(cell) is not None
