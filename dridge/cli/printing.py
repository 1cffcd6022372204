"""Results on stdout: a table for people, or one line of strict JSON for scripts."""

import json
import math
import sys

import numpy as np

from dridge.core.errors import printable
from dridge.core.records import Json
from dridge.core.redaction import redacted
from dridge.estimators.base import Estimator
from dridge.reporting import facts_of, report
from dridge.results.summary import Summary


def describe(result: Estimator | Summary, as_json: bool, **written: str | None) -> None:
    """Report on a model or a summary, and say which files were `written`."""
    if as_json:
        paths = {name: path and redacted(path) for name, path in written.items()}
        print_facts({**facts_of(result), **paths}, as_json)
        return
    _print(str(report(result)))
    for path in filter(None, written.values()):
        _print(f"\nWritten to {printable(path)}")


def print_facts(facts: dict[str, object], as_json: bool) -> None:
    if as_json:
        # Only ASCII is written, so no control character in a name reaches a terminal.
        print(json.dumps(_strict(facts), allow_nan=False))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        shown = " × ".join(f"{n:,}" for n in value) if isinstance(value, tuple) else value
        _print(f"{name:<{width}}  {printable(shown)}")


def _print(text: str) -> None:
    """A job's log may not be in UTF-8, which is no reason to fail once the work is done."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _strict(value: object) -> Json:
    """`value` in JSON's terms, which have no NaN and no infinity: those become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if isinstance(value, dict):
        return {str(key): _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
