"""The labels of an input's rows, as `Source.row_ids` holds them. Nothing here needs pandas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.base import tokenize

from dridge.core.arrays import is_instance

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class UnreadIndex:
    """A pandas index that is still on disk or in Dask. It is read only to be compared."""

    origin: object  #: equal for inputs that are the same rows of one table
    read: Callable[[], "pd.Index"]

    def __getitem__(self, rows: object) -> "UnreadIndex":
        return UnreadIndex((self.origin, tokenize(rows)), lambda: self.read()[rows])


def loaded(labels: Any) -> Any:
    """Labels in memory, those of xarray as a pandas index."""
    if isinstance(labels, UnreadIndex):
        return labels.read()
    if is_instance(labels, "xarray", "Variable"):
        return labels.to_index()
    return labels


def counts_from_zero(labels: "pd.Index | pd.Series") -> bool:
    """Whether they are 0, 1, 2 and so on, as pandas numbers rows that have no labels."""
    if is_instance(labels, "pandas", "RangeIndex"):
        return bool(labels.start == 0 and labels.step == 1)
    if labels.dtype.kind not in "iu":
        return False
    return np.array_equal(labels, np.arange(len(labels)))


def may_be_row_numbers(labels: "pd.Index") -> bool:
    """Whether they are whole numbers without a name, as is left of a count after `dropna`."""
    return labels.dtype.kind in "iu" and labels.name in (None, "dim_0")
