"""The columns that directories such as `year=2024` name."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from dridge.sources.tables.origin import Form

#: By the name of such a column and then by a file's path: the text in the directory's name.
Partitions = Mapping[str, Mapping[str, str | None]]
#: The same, with each text converted to the type of its column.
Keys = Mapping[str, Mapping[str, pa.Scalar]]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def find_partitions(base: str, paths: Sequence[str]) -> Partitions:
    """Only the directories below `base` count."""
    found: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
    for path in paths:
        for name, text in re.findall("([^/=]+)=([^/]*)/", path.removeprefix(base)):
            found[unquote(name)][path] = None if text in ("", _NULL) else unquote(text)
    return found


def typed_keys(partitions: Partitions, forms: Mapping[str, Form]) -> Keys:
    """01 is the number 1 only where numbers are asked for."""
    found = {}
    for name, texts in partitions.items():
        values = pa.array(texts.values(), pa.string())
        if all(map(_PLAIN_INTEGER.fullmatch, filter(None, texts.values()))):
            values = values.cast(pa.int64())
        elif forms.get(name) == "numbers":
            with suppress(pa.ArrowInvalid):
                values = values.cast(pa.float64())
        found[name] = dict(zip(texts, values, strict=True))
    return found
