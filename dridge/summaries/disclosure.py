"""When sums over rows give the rows away, and how a mean is kept from doing so."""

import dataclasses
import functools
from typing import Any, TypeVar

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Indices
from dridge.summaries.mean import Mean

T = TypeVar("T")

#: A weight below this many times the mean weight is taken for one row's. Two rows may round down.
_ONE_ROW = 1.99
#: Most fields of a record are of these types, which hold no mean.
_PLAIN = frozenset({np.ndarray, Schema, type(None), bool, int, float, str})


def are_few(n_rows: int | Indices, n_columns: int) -> Any:
    """Whether the cross-products of so many rows show which rows they were.

    Up to p centred rows span a subspace that no other row lies in, and each of p + 1 rows has a
    leverage of exactly 1.
    """
    return (n_rows > 0) & (n_rows <= n_columns + 1)


def has_group_of_one(shares: Floats, n_rows: int | Indices, heaviest: float | Floats) -> Any:
    """Whether a group with one of these `shares` of the weight, or all the rest, may be one row.

    `heaviest` is the largest share of any row. It and the next answer for each member of a stack,
    if that and `n_rows` are columns.
    """
    counts = n_rows * np.minimum(shares, 1 - shares)
    one_row = np.maximum(_ONE_ROW, (1 + 1e-6) * n_rows * heaviest)
    return ((counts > 1e-6) & (counts < one_row)).any(axis=-1)


def has_column_of_one_row(
    means: Floats, variances: Floats, n_rows: int | Indices, heaviest: float | Floats
) -> Any:
    """Whether a column is 0 in all rows but one. Its products with the others are then that row."""
    is_indicator = np.isclose(variances, means * (1 - means), rtol=1e-4, atol=0)
    # With one value and equal weights, (Σx)² = Σx². Columns of ±1 often have that by chance.
    squares = variances + means**2
    is_one_value = np.isclose(n_rows * means**2, squares, rtol=1e-8, atol=0)
    has_one_value = (is_one_value & (variances > 0) & ~np.isclose(squares, 1)).any(axis=-1)
    return has_group_of_one(np.where(is_indicator, means, 0), n_rows, heaviest) | has_one_value


def recentred(value: T) -> T:
    """A record in which no mean has a row as its origin. What needs no change is not copied."""
    if isinstance(value, Mean):
        return value.recentred()  # type: ignore[return-value]
    if isinstance(value, tuple):
        items: Any = tuple(map(recentred, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    changed = {}
    kind: type = type(value)
    for name in _fields_to_search(kind):
        old = getattr(value, name)
        new = old if type(old) in _PLAIN else recentred(old)
        if new is not old:
            changed[name] = new
    return dataclasses.replace(value, **changed) if changed else value  # type: ignore[type-var]


@functools.cache
def _fields_to_search(kind: type) -> tuple[str, ...]:
    """Every fit's result is searched, and asking each time would slow a small fit."""
    if not dataclasses.is_dataclass(kind):
        return ()
    return tuple(field.name for field in dataclasses.fields(kind))
