"""pandas dataframes and series."""

import dataclasses
from collections.abc import Container, Iterable, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_numeric_dtype

from dridge.backends import Workspace
from dridge.columns.fields import NO_LEVELS, Field
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Floats, Labels, Matrix
from dridge.core.edges import overlaps
from dridge.core.errors import printable, quoted
from dridge.sources.arrays.memory import InMemory, conversion_bytes
from dridge.sources.common.base import Source, is_features, matrix_shape
from dridge.sources.common.refusals import remedy_for
from dridge.sources.common.tabular import Indexes, Tabular
from dridge.sources.frames.columns import (
    NUMBERS,
    category_codes,
    factorized,
    list_length,
    list_values,
)

Pandas: TypeAlias = pd.DataFrame | pd.Series

#: What pandas infers of a column, and what messages call that.
_HELD = {
    **dict.fromkeys(("date", "datetime", "datetime64", "period", "time"), "dates"),
    **dict.fromkeys(("timedelta", "timedelta64"), "durations"),
    "categorical": "categories",
    "complex": "complex numbers",
}


class FrameSource(InMemory, Tabular):
    """Converted a block at a time, since columns of several dtypes are no one array."""

    def __init__(self, data: Pandas, name: str, numeric: bool) -> None:
        data = data if isinstance(data, Pandas) else pd.Series(data, copy=False)
        self.frame = as_frame(data)
        schema = numeric_schema(data, name) if numeric else frame_schema(data, name)
        super().__init__(name, len(data), schema, block_dtype(self.frame, numeric), (1, 1))
        self.row_ids = data.index

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return conversion_bytes(n_rows, n_columns)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        # Given both at once, pandas 2 takes the columns first, and may copy them whole.
        frame = self.frame.iloc[rows]
        if self.schema.fields:
            return coded_block(frame, self.schema, self.indexes, columns, self.name, rows.start)
        return to_block(frame.iloc[:, columns], self.dtype)

    def categories(self) -> Source:
        positions = list(self.schema.categorical)
        return _FrameCategories(self.frame.iloc[:, positions], self.name, numeric=False)

    factorized = staticmethod(factorized)


class _FrameCategories(FrameSource):
    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return self.frame.iloc[rows].reset_index(drop=True)


def as_frame(data: Pandas) -> pd.DataFrame:
    return data.to_frame() if data.ndim == 1 else data


def frame_schema(data: Pandas, name: str) -> Schema:
    """Columns that are only numbered have no names, as in scikit-learn."""
    labels = [data.name] if data.ndim == 1 else list(data.columns)
    schema = matrix_shape(data.shape, name)
    if any(isinstance(label, str | tuple) for label in labels):
        return dataclasses.replace(schema, names=tuple(map(str, labels)))
    if data.ndim == 2 and np.asarray(data.columns).dtype.kind in "iufM":
        return dataclasses.replace(schema, numbers=np.array(data.columns))
    return schema


def numeric_schema(data: Pandas, name: str) -> Schema:
    """The columns of the matrix that a frame stands for. Only X may have categories."""
    schema = frame_schema(data, name)
    frame = as_frame(data)
    names = schema.names or (None,) * schema.width
    found: dict[int, Field] = {}
    for j, dtype in enumerate(frame.dtypes):
        if is_features(name) and isinstance(dtype, pd.CategoricalDtype):
            found[j] = Field(names[j], levels=NO_LEVELS)
        elif dtype.kind == "O":
            length = list_length(frame.iloc[:, j])
            if length:
                found[j] = Field(names[j], length)
    refuse_other_than_numbers(data, name, found)
    if not found:
        return schema
    fields = [found.get(j, Field(n)) for j, n in enumerate(names)]
    return dataclasses.replace(Schema.of_table(fields, data.ndim), numbers=schema.numbers)


def coded_block(
    frame: pd.DataFrame, schema: Schema, indexes: Indexes, columns: slice, name: str, first_row: int
) -> Matrix:
    """These `columns` of a frame that has categories or lists, with the categories as codes."""
    block = np.empty((len(frame), columns.stop - columns.start), order="F")
    for j, wanted, place in overlaps(schema.starts, columns):
        field = schema.fields[j]
        column = frame.iloc[:, j]
        if field.levels is not None and j not in indexes:
            # Before the levels are known, a block serves only to compare orders of rows.
            block[:, place.start] = pd.util.hash_pandas_object(column, index=False)
        elif field.levels is not None:
            block[:, place.start] = category_codes(column, indexes[j])
        elif field.length is not None:
            whose = f"{name}, {schema.field(j)},"
            block[:, place] = list_values(column, field.length, whose, first_row)[:, wanted]
        else:
            block[:, place.start] = column.to_numpy(np.float64, na_value=np.nan)
    return block


def long_frame(
    coef: Floats,
    names: Sequence[str] | Labels,
    targets: Sequence[str] | Labels,
    keys: Iterable[tuple[str, Labels]] = (),
) -> pd.DataFrame:
    """A row for each coefficient of each target, and of each group if there are `keys`."""
    t, p = coef.shape[-2:]
    frame = pd.DataFrame({"coef": coef.ravel()}, pd.Index(np.resize(names, coef.size), name="name"))
    if t > 1:
        frame.insert(0, "target", np.resize(np.repeat(targets, p), coef.size))
    for place, (name, values) in enumerate(keys):
        frame.insert(place, name, np.repeat(values, t * p), allow_duplicates=True)
    return frame


def block_dtype(frame: pd.DataFrame, numeric: bool) -> np.dtype[np.generic]:
    """The dtype that the columns share, or else one that holds them all and what they miss."""
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and all(map(_is_of_numpy, dtypes)):
        return dtypes.pop()
    return np.dtype(np.float64 if numeric else object)


def _is_of_numpy(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def to_block(frame: pd.DataFrame, dtype: np.dtype[np.generic]) -> NDArray[np.generic]:
    """The frame as a matrix, with NaN or None for what is missing. It may be a view."""
    if all(map(_is_of_numpy, set(frame.dtypes))):
        return frame.to_numpy(dtype)
    block = np.empty(frame.shape, dtype, order="F")
    for j, (_, column) in enumerate(frame.items()):
        block[:, j] = column.to_numpy(dtype, na_value=None if dtype.kind == "O" else np.nan)
    return block


def refuse_other_than_numbers(data: Pandas, name: str, but: Container[int] = ()) -> None:
    """Name the columns that are not numbers, and show a value to blame if there is one."""
    frame = as_frame(data)
    others = (j for j, dtype in enumerate(frame.dtypes) if j not in but and not _is_real(dtype))
    bad = [j for j in others if not _is_of_python_numbers(frame.iloc[:, j])]
    if not bad:
        return
    j = bad[0]
    column = frame.iloc[:, j]
    held = _held(column)
    schema = frame_schema(data, name)
    label = schema.names[j] if schema.names else None
    place = name if label is None and data.ndim == 1 else f"{name}, {schema.column(j)},"
    message = f"{place} holds {held} (dtype {printable(column.dtype)}), not numbers"
    if held == "complex numbers":
        message = f"Complex data not supported: {place} has dtype {column.dtype}"
    elif held == "text":
        message += _first_word(column)
    if bad[1:]:
        message += f". Also not real numbers: {quoted(frame.columns[bad[1:]])}"
    raise ValueError(f"{message}. " + remedy_for(held, name, label))


def _is_real(dtype: Any) -> bool:
    return dtype.kind in "biuf" or (is_numeric_dtype(dtype) and dtype.kind != "c")


def _is_of_python_numbers(column: pd.Series) -> bool:
    """Whether its objects are all real numbers, even of mixed types such as bool and float."""
    if column.dtype != object:
        return False
    if infer_dtype(column) in NUMBERS:
        return True
    kinds = set(map(type, column.dropna()))
    return all(issubclass(kind, Real | np.bool_) for kind in kinds)


def _held(column: pd.Series) -> str:
    """What a column that is not of real numbers holds, in the words of a message."""
    if list_length(column) is not None:
        return "lists"
    return _HELD.get(infer_dtype(column), "text")


def _first_word(column: pd.Series) -> str:
    values = column.to_numpy(object, na_value=None)
    words = pd.isna(pd.to_numeric(values, errors="coerce")) & pd.notna(values)
    if not words.any():
        return ""
    at = int(np.argmax(words))
    return f": row {at:,} has {quoted([str(values[at])[:40]])}"
