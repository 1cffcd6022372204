"""Levels as text: which spellings are one level, which only look alike, and how they are sorted."""

import datetime
import re
import unicodedata
from collections.abc import Hashable, Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|-?inf|True|False", re.ASCII)
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_POWER_OF_TEN = re.compile(r"-?\d(\.\d+[eE][-+]?|[eE][-+])\d\d?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[-+][\d:]+)?)?")
_INVISIBLE = re.compile("[\x00\u00ad\u200b\u2060\ufeff]")


def standard(text: str) -> str:
    """The one spelling of a level, whichever program wrote it. 007 is still not 7."""
    text = unicodedata.normalize("NFC", text.strip())
    if text.lower() in ("true", "false"):
        return text.capitalize()
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    if whole:
        return whole[1]
    if _POWER_OF_TEN.fullmatch(text):  # R writes 100000 as 1e+05
        return format(Decimal(text).normalize(), "f")
    date = date_in(text)
    if date:
        return str(np.datetime_as_string(np.datetime64(date), unit="auto"))
    return text


def number_in(text: str) -> Decimal | None:
    if not _NUMBER.fullmatch(text):
        return None
    return Decimal({"True": "1", "False": "0"}.get(text, text))


def date_in(text: str) -> datetime.datetime | None:
    """An ISO date or time. One that has a zone is given in UTC."""
    if _DATE.fullmatch(text):
        with suppress(ValueError, OverflowError):
            date = datetime.datetime.fromisoformat(text)
            return date.replace(tzinfo=None) - (date.utcoffset() or datetime.timedelta())
    return None


def in_order(texts: Iterable[str]) -> list[str]:
    """Those that spell numbers by their value, and then the others."""
    numbers = []
    words = []
    for text in texts:
        number = number_in(text)
        if number is None:
            words.append(text)
        else:
            numbers.append((number, text))
    return [text for _, text in sorted(numbers)] + sorted(words)


def look(text: str) -> str:
    """The text without case, Unicode's variant forms, odd spaces, or a last point or 0."""
    letters = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text).casefold())
    if "." in letters and _NUMBER.fullmatch(letters):
        letters = letters.rstrip("0")
    return " ".join(letters.split()).removesuffix(".")


def meaning(text: str) -> Hashable:
    """The number or date that it spells, or else its words without case or accents."""
    text = standard(text.strip().strip("\"'"))
    number = number_in(text.replace(",", "."))
    if number is not None:
        return number
    date = date_in(text)
    if date:
        return date
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", look(text)))
    return re.sub(r"\b[\s_-]+\b|[\s_]+", " ", letters)
