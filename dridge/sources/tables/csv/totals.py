"""Refuses a file that has the totals of its rows at its top or near its end.

A line of averages or a note may follow the totals, so the last three rows are looked at.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dridge.backends import Workspace
from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.core.errors import advice, quoted
from dridge.sources.tables.csv.reading import FileBatches, FileRead
from dridge.sources.tables.csv.store import NUMBERS, CsvStore, checked_type

_LABEL = re.compile(
    r"(?i)\s*((grand |sub-?)?totals?|totale|sum|summe|(ins)?gesamt(ergebnis)?):?\s*"
)
#: Totals are rounded as they are shown.
_ROUNDING = 1e-3
#: The other cells of such a row may be averages, or left over from a formula.
_LEAST_SHARE = 1 / 4
#: A file of more batches is summed only if a row stands out from its neighbours.
_FEW_BATCHES = 4


def refuse_totals(rows: FileBatches) -> None:
    numbers = [name for name in sorted(rows.parts[0].names) if _is_of_numbers(rows, name)]
    store = CsvStore(rows, dict.fromkeys(numbers, "numbers"), {})
    for part in rows.parts:
        found = _labelled(rows, part) or _summing(store, part)
        if found:
            at, cause = found
            footer = ", or pass {skipfooter} if each file ends so" if at else ""
            raise ValueError(
                f'Line {part.outer_lines[at]:,} of "{part.name}" looks like a row of totals: '
                f"{cause}. Take it out of the file"
                + advice(footer, skipfooter=rows.options.skipfooter - at)
                + advice(". Pass {check_totals} if it is a row of data.", check_totals=False)
            )


def _is_of_numbers(rows: FileBatches, name: str) -> bool:
    try:
        return checked_type(rows, name, "numbers", {}) in NUMBERS
    except ValueError:  # which is raised again if the column is picked
        return False


def _labelled(rows: FileBatches, part: FileRead) -> tuple[int, str] | None:
    """Which of the outer rows has a label of totals.

    One that recurs is a level, as sex="Total" is in official statistics.
    """
    first = rows.read(part.batches[0])
    last = rows.read(part.batches[-1])
    for at in part.outer_lines:
        for column in (last if at else first).columns:
            text = pa.types.is_dictionary(column.type) and column[at].as_py()
            if text and _LABEL.fullmatch(text) and pc.equal(column, text).true_count == 1:
                return at, f"it has {quoted([text])}"
    return None


def _summing(store: CsvStore, part: FileRead) -> tuple[int, str] | None:
    """Which of them has the sums of the rows before it or, if it is the first, of those after."""
    if not store.names:
        return None
    top = next(_matrices(store, part.batches[:1]))
    bottom = next(_matrices(store, part.batches[-1:]))
    rows = {at: (bottom if at else top)[at] for at in part.outer_lines}
    if len(part.batches) > _FEW_BATCHES and not any(
        _is_enough(_n_large(row, bottom if at else top) == 1, row) for at, row in rows.items()
    ):
        return None
    sums, n_values = np.zeros((2, len(store.names)))
    n_large: dict[int, Any] = dict.fromkeys(rows, 0)
    for values in _matrices(store, part.batches):
        sums += values.sum(axis=0)
        n_values += np.count_nonzero(values, axis=0)
        for at, row in rows.items():
            n_large[at] += _n_large(row, values)
    for at, row in rows.items():
        others = sums - (bottom[at:].sum(axis=0) if at else row)
        is_sum = abs(others - row) < _ROUNDING * abs(row)
        # Small numbers can add up by chance, as in 1, 2, 3, 6, but hardly in every column.
        is_all = (is_sum & (n_values > 4)).sum() >= max(np.count_nonzero(row), 2)
        if is_all or _is_enough(is_sum & (n_large[at] == 1), row):
            return at, f"its {quoted([store.names[is_sum.argmax()]])} is the sum of the others'"
    return None


def _is_enough(stands_out: Mask, row: Vector) -> bool:
    """Whether so many of a row's cells stand out that it may be a row of totals."""
    return stands_out.sum() >= max(_LEAST_SHARE * np.count_nonzero(row), 1)


def _n_large(row: Vector, values: Matrix) -> Indices:
    """How many values of each column are at least half of the row's."""
    return np.count_nonzero(abs(values) >= abs(row) / 2, axis=0)


def _matrices(store: CsvStore, batches: range) -> Iterator[Matrix]:
    """With 0 for what is missing or infinite."""
    rows = slice(store.edges[batches.start], store.edges[batches.stop])
    for batch in store.batches(store.names, rows, rows.stop - rows.start, Workspace()):
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        yield np.where(np.isfinite(values), values, 0.0)
