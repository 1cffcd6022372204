"""The columns of a pandas frame that hold categories or lists."""

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dridge.columns.fields import LevelIndex, as_levels, occurring, renumbered
from dridge.core.arrays import Indices, Labels, Matrix, Vector
from dridge.core.errors import printable
from dridge.sources.common.refusals import other_length
from dridge.sources.common.tabular import Factorized

_LISTS = (list, tuple, np.ndarray)
#: What pandas calls Python objects that are all numbers or missing.
NUMBERS = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float")


def _factorize(column: pd.Series | Labels) -> tuple[Indices, Labels]:
    """Each row's place among the values that occur, or −1 if it is missing, and those values."""
    categories = getattr(column.dtype, "categories", None)
    if categories is not None and len(categories) <= 16 * len(column):  # quicker than hashing
        indices = pd.Categorical(column).codes
        used = occurring(indices, categories.isna())
        codes = renumbered(indices, used, len(categories))
        values = categories[used]
    else:
        codes, values = pd.factorize(column)
    plain = np.asarray(values)
    if plain.dtype.kind == "i":
        return codes, plain.astype(np.int64)
    if plain.dtype == np.float32:  # as a float64, 0.1 would be misspelled
        return codes, plain
    objects = np.asarray(values, object)
    if infer_dtype(objects) in ("datetime", "datetime64"):
        return codes, pd.to_datetime(objects, utc=True).tz_localize(None).to_numpy()
    return codes, objects


def factorized(block: pd.DataFrame | Labels) -> list[Factorized]:
    columns = block.T if isinstance(block, np.ndarray) else (each for _, each in block.items())
    return [(codes, as_levels(values)) for codes, values in map(_factorize, columns)]


def category_codes(column: pd.Series, index: LevelIndex) -> Vector:
    return index.codes(*_factorize(column))


def _is_arrow_list(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and dtype.type is list


def may_be_lists(dtype: object) -> bool:
    return dtype == np.dtype(object) or _is_arrow_list(dtype)


def list_length(column: pd.Series) -> int | None:
    """That of the column's first value, if that is a list of numbers."""
    if not may_be_lists(column.dtype):
        return None
    first = next((each for each in column if not _is_null(each)), None)
    if not isinstance(first, _LISTS):
        return None
    kind = infer_dtype(first) if np.ndim(first[:1]) == 1 else "nested"
    return len(first) if kind in NUMBERS else 0


def _is_null(value: object) -> bool:
    return not isinstance(value, _LISTS) and pd.isna(value) is True


def list_values(column: pd.Series, length: int, whose: str, first_row: int) -> Matrix:
    """The lists as rows, with NaN for a null."""
    if _is_arrow_list(column.dtype):
        from dridge.sources.tables.columns import lists

        return lists(column.array.__arrow_array__().combine_chunks(), length, whose, first_row)
    values = np.full((len(column), length), np.nan)
    for i, row in enumerate(column.to_numpy()):
        if _is_null(row):
            continue
        found = len(row) if isinstance(row, _LISTS) else 1
        if found != length:
            raise other_length(whose, first_row + i, found, length)
        try:
            values[i] = row
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{whose} has a list at row {first_row + i:,} that is not of numbers: "
                f"{printable(error)}. Convert it, or make it a null."
            ) from None
    return values
