"""Refuses a file whose first or last row is the total of its others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dridge.arrays import Matrix, Vector
from dridge.backends import Workspace
from dridge.errors import advice, quoted
from dridge.sources.tables.csv.reading import Batches, Part
from dridge.sources.tables.csv.store import CsvStore, type_in

_LABEL = r"(?i)\s*((grand |sub-?)?totals?|totale|summe|gesamt|gesamtergebnis|insgesamt):?\s*"
#: Totals are rounded as they are shown.
_ROUNDING = 1e-3
#: The other cells of such a row may be averages, or left over from a formula.
_LEAST_SHARE = 1 / 4


def refuse_totals(rows: Batches) -> None:
    shared = frozenset.intersection(*(part.names for part in rows.parts))
    repeated = {name for part in rows.parts for name in part.repeated}
    numbers = [name for name in sorted(shared - repeated) if _is_of_numbers(rows, name)]
    store = CsvStore(rows, dict.fromkeys(numbers, "numbers"), {})
    for part in rows.parts:
        if cause := _cause(store, part, -1):
            remedy = advice("Pass {skipfooter} to leave it out", skipfooter=1)
            raise _refusal(part, part.last_line, cause, remedy)
        if cause := _cause(store, part, 0):
            raise _refusal(part, part.first_line, cause, "Take it out of the file")


def _is_of_numbers(rows: Batches, name: str) -> bool:
    findings = list(rows.findings.values())
    if type_in(findings, name, "numbers") in (pa.int64(), pa.float64()):
        with suppress(ValueError):  # which is raised again if the column is picked
            return all(each.decimal_of(name) for each in findings)
    return False


def _refusal(part: Part, line: int, cause: str, remedy: str) -> ValueError:
    return ValueError(
        f'Line {line:,} of "{part.name}" looks like a row of totals: {cause}. '
        + remedy
        + advice(", or pass {check_totals} if it is a row like the others.", check_totals=False)
    )


def _cause(store: CsvStore, part: Part, end: int) -> str | None:
    """Why the row at this `end` of the file, which is 0 or −1, seems to be of totals."""
    index = part.batches[end]
    if label := _label(store.rows.read(index), end):
        return f"it has {quoted([label])}"
    if not store.names:
        return None
    (near,) = _matrices(store, range(index, index + 1))
    row = near[end]
    fewest = max(_LEAST_SHARE * np.count_nonzero(row), 1)
    # The whole file is summed only for a row that stands out from its neighbours.
    if np.count_nonzero(_stands_out(row, near)) < fewest:
        return None
    sums, n_large = np.zeros(len(row)), np.zeros(len(row))
    for values in _matrices(store, part.batches):
        sums += values.sum(axis=0)
        n_large += _n_large(row, values)
    is_sum = (n_large == 1) & (np.abs(sums / 2 - row) < _ROUNDING / 2 * np.abs(row))
    if np.count_nonzero(is_sum) < fewest:
        return None
    return f"its {quoted([store.names[np.argmax(is_sum)]])} is the sum of the other rows'"


def _label(batch: Any, end: int) -> str | None:
    """A level that most rows have, as sex="Total" in an extract of statistics, is no label."""
    for column in batch.columns:
        text = column[end].as_py()
        if not isinstance(text, str) or not re.fullmatch(_LABEL, text):
            continue
        if 2 * pc.sum(pc.equal(column, text)).as_py() <= max(len(column), 2):
            return text
    return None


def _n_large(row: Vector, values: Matrix) -> Any:
    """How many values of each column are at least half of the row's. In 1, 2, 3, 6 two are."""
    return np.count_nonzero(np.abs(values) >= np.abs(row) / 2, axis=0)


def _stands_out(row: Vector, values: Matrix) -> Any:
    return _n_large(row, values) == 1


def _matrices(store: CsvStore, batches: range) -> Iterator[Matrix]:
    """With 0 for what is missing or infinite."""
    rows = slice(store.edges[batches.start], store.edges[batches.stop])
    for batch in store.batches(store.names, rows, rows.stop - rows.start, Workspace()):
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        yield np.where(np.isfinite(values), values, 0.0)
