"""Results on stdout: a table for people, or one line of strict JSON for scripts."""

import json
import sys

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
        loose = json.dumps(result | paths, default=_plain)
        # Strict JSON has no NaN and no infinity, so those become null.
        print(json.dumps(json.loads(loose, parse_constant=lambda _: None)))
        return
    for path in filter(None, written.values()):
        result += f"\n\nWritten to {printable(path)}"
    # A job's log may not be in UTF-8, which is no reason to fail once the work is done.
    encoding = sys.stdout.encoding or "utf-8"
    print(result.encode(encoding, "backslashreplace").decode(encoding))


def _plain(value: object) -> Json:
    """An array, which may lie in a file, as lists. Times and all else become text."""
    if not hasattr(value, "__array__"):
        return str(value)
    array = np.asarray(value)
    return (array.astype(str) if array.dtype.kind in "mM" else array).tolist()
