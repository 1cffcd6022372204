"""Results on stdout: a table for people, or one line of strict JSON for scripts."""

import json
import math
import sys
from typing import Any

import numpy as np

from dridge.cli.given import Given
from dridge.core.arrays import Array
from dridge.core.errors import printable
from dridge.core.records import Json
from dridge.core.redaction import redacted
from dridge.estimators.base import Estimator
from dridge.reporting import facts_of, report
from dridge.reporting.facts import Facts
from dridge.results.summary import Summary


def describe(result: Estimator | Summary, as_json: bool, **written: str | None) -> None:
    """Report on a model or a summary, and say which files were `written`."""
    _print(facts_of(result) if as_json else str(report(result)), written)


def describe_predictions(values: Array, given: Given) -> None:
    written = {"output": given.output}
    if given.std:
        written["std"] = given.std
    facts = {"shape": values.shape, "dtype": values.dtype}
    _print(facts if given.json else f"Predictions of shape {values.shape}", written)


def _print(result: Facts | str, written: dict[str, str | None]) -> None:
    if isinstance(result, dict):
        paths = {name: path and redacted(path) for name, path in written.items()}
        # Only ASCII is written, so no control character in a name reaches a terminal.
        print(json.dumps(_strict(result | paths), allow_nan=False))
        return
    for path in filter(None, written.values()):
        result += f"\n\nWritten to {printable(path)}"
    # A job's log may not be in UTF-8, which is no reason to fail once the work is done.
    encoding = sys.stdout.encoding or "utf-8"
    print(result.encode(encoding, "backslashreplace").decode(encoding))


def _strict(value: Any) -> Json:
    """`value` in JSON's terms, which have no NaN and no infinity: those become null."""
    if hasattr(value, "__array__"):  # which may lie in a file
        value = np.asarray(value)
        value = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if isinstance(value, dict):
        return {str(key): _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
