"""Parquet and CSV files: predictions beside columns that are kept from the input, or a frame."""

import csv
from collections.abc import Iterator, Sequence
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


class PredictionFile:
    """Is given the predictions in order."""

    def __init__(
        self,
        writer: pyarrow.csv.CSVWriter | pq.ParquetWriter,
        schema: pa.Schema,
        kept: pa.RecordBatchReader | None,
    ) -> None:
        self._writer = writer
        self._schema = schema
        self._kept = kept
        self._waiting = None if kept is None else kept.schema.empty_table()

    def write(self, values: Floats | Labels) -> None:
        columns = values.reshape(len(values), -1).T
        arrays = [*self._next_kept(len(values)), *(pa.array(c, from_pandas=True) for c in columns)]
        if isinstance(self._writer, pyarrow.csv.CSVWriter):
            arrays = list(map(_not_formulas, arrays))
        self._writer.write_table(pa.table(arrays, self._schema.names).cast(self._schema))

    def _next_kept(self, count: int) -> list[pa.ChunkedArray]:
        rows = self._waiting
        if rows is None or self._kept is None:
            return []
        while len(rows) < count:
            rows = pa.concat_tables([rows, pa.table(self._kept.read_next_batch())])
        self._waiting = rows[count:]
        return list(rows[:count].columns)


@contextmanager
def prediction_file(
    path: Path, names: Sequence[str], dtype: np.dtype, kept: Table | None
) -> Iterator[PredictionFile]:
    rows = None if kept is None else pa.RecordBatchReader.from_stream(kept)
    fields = [] if rows is None else list(rows.schema)
    taken = [field.name for field in fields if field.name in names]
    if taken:
        raise ValueError(f"--keep names {quoted(taken)}, as the output calls its own. Rename it.")
    kind = pa.string() if dtype.kind in "OTU" else pa.from_numpy_dtype(dtype)
    schema = pa.schema([*fields, *((name, kind) for name in names)], {_MARK: b"true"})
    if _is_csv(path):
        nested = [field.name for field in fields if pa.types.is_nested(stored_type(field.type))]
        if nested:
            raise ValueError(
                f"CSV cannot hold the lists or records of {quoted(nested)}. Write Parquet."
            )
        header = _not_formulas(pa.array(schema.names)).to_pylist()
        kinds = [pa.large_string() if holds(kind) == "text" else kind for kind in schema.types]
        schema = pa.schema(zip(header, kinds, strict=True))
    with (pyarrow.csv.CSVWriter if _is_csv(path) else pq.ParquetWriter)(path, schema) as writer:
        yield PredictionFile(writer, schema, rows)


def write_frame(frame: "pd.DataFrame", path: Path) -> None:
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    if _is_csv(path):
        pyarrow.csv.write_csv(
            pa.table(list(map(_not_formulas, rows.columns)), rows.column_names), path
        )
    else:
        pq.write_table(rows, path)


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
