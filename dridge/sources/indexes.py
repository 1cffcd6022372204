"""Warns of pandas indexes that say that rows belong together other than by position."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import pandas as pd
from pandas.util import hash_pandas_object

from dridge.errors import printable, warn
from dridge.sources.dask_internals import held_index

#: Labels are compared this many at a time, so that no index is copied whole.
_STRIP = 2**16


def warn_of_reordered_indexes(inputs: Mapping[str, Any]) -> None:
    """`inputs` are pandas or Dask frames and series. Nothing is computed."""
    found = {
        name: data.index if isinstance(data, pd.DataFrame | pd.Series) else held_index(data)
        for name, data in inputs.items()
    }
    indexes = [(name, index) for name, index in found.items() if index is not None]
    for (name, ours), (other, theirs) in combinations(indexes, 2):
        if (row := _first_reordered(ours, theirs)) is not None:
            lazy = not all(isinstance(inputs[n], pd.DataFrame | pd.Series) for n in (name, other))
            remedy = (
                "sort both with sort_index(), as dask.dataframe.from_pandas does by itself"
                if lazy
                else f"pass {other}.loc[{name}.index]"
            )
            warn(
                f"The index of {other} has the labels of that of {name} in another order: row "
                f"{row:,} is {printable(ours[row])} in {name} but {printable(theirs[row])} in "
                f"{other}. Rows are paired by position. To pair them by label, {remedy}; if the "
                "order is meant, use reset_index(drop=True).",
                UserWarning,
            )
            return


def _first_reordered(ours: Any, theirs: Any) -> int | None:
    """The first row whose labels differ, if the indexes have the same labels."""
    if ours.is_(theirs) or len(ours) != len(theirs) or ours.nlevels != theirs.nlevels:
        return None
    if isinstance(ours, pd.RangeIndex) and isinstance(theirs, pd.RangeIndex):
        return 0 if not ours.equals(theirs) and ours.equals(theirs[::-1]) else None
    if all(a.equals(b) for _, a, b in _strips(ours, theirs)):
        return None
    first, balance = None, 0
    with suppress(TypeError, ValueError):  # labels that cannot be hashed, or be of one dtype
        dtype = ours[:1].append(theirs[:1]).dtype
        for start, *pair in _strips(ours, theirs):
            a, b = (
                hash_pandas_object(each if each.dtype == dtype else each.astype(dtype)).to_numpy()
                for each in pair
            )
            # A sum of hashes is the same in any order.
            balance += int((a - b).sum())
            if first is None and (a != b).any():
                first = start + int((a != b).argmax())
        return None if balance % 2**64 else first
    return None


def _strips(ours: Any, theirs: Any) -> Iterator[tuple[int, Any, Any]]:
    for start in range(0, len(ours), _STRIP):
        yield start, ours[start : start + _STRIP], theirs[start : start + _STRIP]
