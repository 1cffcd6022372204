"""Parquet and CSV files: predictions beside columns that are kept from the input, or a frame."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dridge.core.arrays import Floats, Labels
from dridge.core.errors import quoted, warn
from dridge.sources.genotypes.sample_ids import SampleIds
from dridge.sources.tables.table import Table, table

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet as pq

    from dridge.sources.tables.columns import holds, stored_type
except ImportError as error:
    raise ImportError('That output needs dridge\'s extra "dataframe". Install that.') from error

if TYPE_CHECKING:
    import pandas as pd

#: The key by which `--overwrite` tells earlier predictions from someone's data.
_MARK = b"dridge_predictions"
_FORMULA = r"^[-=+@\t\r]"
_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def holds_predictions(path: Path) -> bool:
    """A CSV file has no place for a mark, so its header has to tell."""
    try:
        if not _is_csv(path):
            return _MARK in (pq.read_schema(path).metadata or {})
        with path.open(encoding="utf-8", newline="") as file:
            header = file.readline(2**24)
        kind = next(csv.reader([header]))[-1].partition("_")[0]
        return header.startswith('"') and kind in ("prediction", "std")
    except (OSError, ValueError, LookupError, csv.Error):
        return False


def id_table(samples: SampleIds) -> Table:
    families = {} if samples.fid is None else {"FID": samples.fid}
    return table(pa.table({**families, "IID": samples.iid}))


@contextmanager
def prediction_file(
    path: Path, names: Sequence[str], dtype: np.dtype, kept: Table | None
) -> Iterator[Callable[[Floats | Labels], None]]:
    """A function that writes the next predictions, each after its row of the `kept` columns."""
    reader = pa.RecordBatchReader.from_stream(pa.table({}) if kept is None else kept)
    waiting = reader.schema.empty_table()
    taken = [name for name in waiting.column_names if name in names]
    if taken:
        raise ValueError(f"--keep names {quoted(taken)}, as the output calls its own. Rename it.")
    kind = pa.string() if dtype.kind in "OTU" else pa.from_numpy_dtype(dtype)
    schema = pa.schema([*reader.schema, *((name, kind) for name in names)], {_MARK: b"true"})

    def write(values: Floats | Labels) -> None:
        nonlocal waiting
        count = len(values)
        while kept is not None and len(waiting) < count:
            waiting = pa.concat_tables([waiting, pa.table(reader.read_next_batch())])
        own = [pa.array(column, from_pandas=True) for column in values.reshape(count, -1).T]
        rows = pa.table(waiting[:count].columns + own, schema.names).cast(schema)
        writer.write_table(_as_written(rows, path))
        waiting = waiting[count:]

    with _writer(schema.empty_table(), path) as writer:
        yield write


def write_frame(frame: "pd.DataFrame", path: Path) -> None:
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    with _writer(rows, path) as writer:
        writer.write_table(_as_written(rows, path))


def _writer(like: pa.Table, path: Path) -> pyarrow.csv.CSVWriter | pq.ParquetWriter:
    cls = pyarrow.csv.CSVWriter if _is_csv(path) else pq.ParquetWriter
    return cls(path, _as_written(like[:0], path).schema)


def _as_written(rows: pa.Table, path: Path) -> pa.Table:
    if not _is_csv(path):
        return rows
    nested = [field.name for field in rows.schema if pa.types.is_nested(stored_type(field.type))]
    if nested:
        raise ValueError(
            f"CSV cannot hold the lists or records of {quoted(nested)}. Write Parquet."
        )
    header = _not_formulas(pa.array(rows.column_names)).to_pylist()
    return pa.table(list(map(_not_formulas, rows.columns)), header)


def _not_formulas(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """With an apostrophe before text that a spreadsheet would run, whether quoted or not."""
    if holds(column.type) != "text":
        return column
    try:
        column = column.cast(stored_type(column.type)).cast(pa.large_string())
    except pa.ArrowInvalid:
        raise ValueError("CSV cannot hold kept bytes that are not UTF-8. Write Parquet.") from None
    is_formula = pc.and_not(*(pc.match_substring_regex(column, p) for p in (_FORMULA, _NUMBER)))
    if not pc.any(is_formula).as_py():
        return column
    warn(
        "Text that starts with =, +, - or @ is written to CSV after an apostrophe, so that a "
        "spreadsheet does not run it. A Parquet output keeps it as it is.",
        UserWarning,
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
