"""The columns that directories such as `year=2024` name."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from dridge.sources.tables.origin import Form

#: For each file, by its path, the value of each column that its directories name.
Keys = Mapping[str, Mapping[str, pa.Scalar]]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class PartitionColumns:
    """Only the directories below `base` count."""

    def __init__(self, base: str, paths: Sequence[str]) -> None:
        self._texts: dict[str, dict[str, str | None]] = {}  #: by name, and then by path
        for path in paths:
            for directory in path.removeprefix(base).split("/")[:-1]:
                name, is_key, text = directory.partition("=")
                if name and is_key:
                    of_name = self._texts.setdefault(unquote(name), {})
                    of_name[path] = None if text in ("", _NULL) else unquote(text)
        self.names = tuple(self._texts)

    def keys(self, forms: Mapping[str, Form]) -> Keys:
        found: dict[str, dict[str, pa.Scalar]] = {}
        for name in self._texts.keys() & forms.keys():
            texts = self._texts[name]
            for path, value in zip(texts, _typed([*texts.values()], forms[name]), strict=True):
                found.setdefault(path, {})[name] = value
        return found


def _typed(texts: list[str | None], form: Form) -> pa.Array:
    """01 is the number 1 only where numbers are asked for."""
    array = pa.array(texts, pa.string())
    if all(text is None or _PLAIN_INTEGER.fullmatch(text) for text in texts):
        return array.cast(pa.int64())
    if form == "numbers":
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.float64())
    return array
