"""Refuses a file that has the totals of its rows at its top or near its end."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dridge.backends import Workspace
from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.errors import advice, quoted
from dridge.sources.tables.csv.reading import FileBatches, FileRead
from dridge.sources.tables.csv.store import CsvStore, type_in

_LABEL = re.compile(r"((grand |sub-?)?totals?|totale|sum|summe|(ins)?gesamt(ergebnis)?):?", re.I)
#: Totals are rounded as they are shown.
_ROUNDING = 1e-3
#: The other cells of such a row may be averages, or left over from a formula.
_LEAST_SHARE = 1 / 4
#: A file of more batches is summed only if a row stands out from its neighbours.
_FEW_BATCHES = 4


def refuse_totals(rows: FileBatches) -> None:
    shared = frozenset.intersection(*(part.names for part in rows.parts))
    repeated = {name for part in rows.parts for name in part.repeated}
    numbers = [name for name in sorted(shared - repeated) if _is_of_numbers(rows, name)]
    store = CsvStore(rows, dict.fromkeys(numbers, "numbers"), {})
    for part in rows.parts:
        # A line of averages or a note may follow the totals.
        places = {-count: line for count, line in enumerate(reversed(part.last_lines), 1)}
        places[0] = part.first_line
        found = _labelled(rows, part, list(places)) or _summing(store, part, list(places))
        if found:
            at, cause = found
            raise ValueError(
                f'Line {places[at]:,} of "{part.name}" looks like a row of totals: {cause}. '
                + _remedy(rows.options.skipfooter - at if at else 0)
            )


def _remedy(n_last: int) -> str:
    remedy: str = "Take it out of the file"
    if n_last:
        remedy += advice(", or pass {skipfooter} if each file ends so", skipfooter=n_last)
    return remedy + advice(". Pass {check_totals} if it is a row of data.", check_totals=False)


def _is_of_numbers(rows: FileBatches, name: str) -> bool:
    findings = list(rows.findings.values())
    if type_in(findings, name, "numbers") in (pa.int64(), pa.float64()):
        with suppress(ValueError):  # which is raised again if the column is picked
            return all(each.decimal_of(name) for each in findings)
    return False


def _labelled(rows: FileBatches, part: FileRead, places: list[int]) -> tuple[int, str] | None:
    """Which of these rows has a label of totals. A file's first row is at 0, its last at −1."""
    first = rows.read(part.batches[0])
    last = rows.read(part.batches[-1])
    for at in places:
        label = _label(last if at else first, at)
        if label:
            return at, f"it has {quoted([label])}"
    return None


def _summing(store: CsvStore, part: FileRead, places: list[int]) -> tuple[int, str] | None:
    """Which of them has the sums of the rows before it or, if it is the first, of those after."""
    if not store.names:
        return None
    top = next(_matrices(store, part.batches[:1]))
    bottom = next(_matrices(store, part.batches[-1:]))
    rows = np.array([(bottom if at else top)[at] for at in places])
    fewest = np.maximum(_LEAST_SHARE * np.count_nonzero(rows, axis=1), 1)
    n_large_nearby = [_n_large(rows[i], bottom if at else top) for i, at in enumerate(places)]
    n_standing_out = np.count_nonzero(np.equal(n_large_nearby, 1), axis=1)
    if len(part.batches) > _FEW_BATCHES and (n_standing_out < fewest).all():
        return None
    sums, n_values = np.zeros((2, len(store.names)))
    n_large = np.zeros(rows.shape)
    for values in _matrices(store, part.batches):
        sums += values.sum(axis=0)
        n_values += np.count_nonzero(values, axis=0)
        n_large += [_n_large(row, values) for row in rows]
    for i, (at, row) in enumerate(zip(places, rows, strict=True)):
        others = sums - (bottom[at:].sum(axis=0) if at else row)
        is_sum = np.abs(others - row) < _ROUNDING * np.abs(row)
        # Small numbers can add up by chance, as in 1, 2, 3, 6, but hardly in every column.
        stands_out = np.count_nonzero(is_sum & (n_large[i] == 1)) >= fewest[i]
        is_all = np.count_nonzero(is_sum & (n_values > 4)) >= np.maximum(np.count_nonzero(row), 2)
        if stands_out or is_all:
            return at, f"its {quoted([store.names[np.argmax(is_sum)]])} is the sum of the others'"
    return None


def _label(batch: pa.RecordBatch, at: int) -> str | None:
    """One that recurs is a level, as sex="Total" is in official statistics."""
    for column in filter(lambda each: pa.types.is_dictionary(each.type), batch.columns):
        text = column[at].as_py() or ""
        if _LABEL.fullmatch(text.strip()) and pc.sum(pc.equal(column, text)).as_py() == 1:
            return text
    return None


def _n_large(row: Vector, values: Matrix) -> Indices:
    """How many values of each column are at least half of the row's."""
    return np.count_nonzero(np.abs(values) >= np.abs(row) / 2, axis=0)


def _matrices(store: CsvStore, batches: range) -> Iterator[Matrix]:
    """With 0 for what is missing or infinite."""
    rows = slice(store.edges[batches.start], store.edges[batches.stop])
    for batch in store.batches(store.names, rows, rows.stop - rows.start, Workspace()):
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        yield np.where(np.isfinite(values), values, 0.0)
