"""Lists and other libraries' objects as NumPy arrays, with what was missing still missing."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from dridge.core.arrays import Array, dense, is_instance
from dridge.core.errors import printable
from dridge.core.limits import MOST_IN_RANGE, check_limit, length_of
from dridge.sources.common.plain import is_narrow_tensor, plain_block
from dridge.sources.common.refusals import NotNumbersError, converting, not_an_array

_SCALARS = (numbers.Number, np.generic, str, bytes, type(None))
_OF_ARRAYS = ("shape", "__array__", "__array_interface__")
_HELD = (
    ("jax", "Array"),
    ("polars", "Series"),
    ("pyarrow", "Array", "ChunkedArray"),
    ("torch", "Tensor"),
)


def is_held(data: Any) -> bool:
    """Whether `data` is known to be in memory, and `as_array` to take it without densifying it."""
    if is_instance(data, "sparse", "SparseArray"):
        return bool(data.fill_value == 0)
    return any(is_instance(data, *kind) for kind in _HELD)


def as_array(data: object, name: str, numeric: bool) -> Array:
    """`data` as a NumPy or SciPy sparse array: a view of it where there is one."""
    if isinstance(data, range):
        check_limit(f"{name}, a range,", length_of(data), "values", MOST_IN_RANGE)
    if _is_sequence(data):
        array = _from_sequence(data, name, numeric)
    else:
        with converting(data, name):
            array = _from_object(data, numeric)
    if array.ndim == 0:  # NumPy wraps whatever it does not know
        raise not_an_array(data, name, "" if array.dtype == object else "it is a single value")
    return array


def from_objects(objects: Array, name: str, numeric: bool) -> Array:
    """An array of Python objects as floats, or else as labels with None for each absent one."""
    objects = plain_block(objects)
    markers = {type(np.ma.masked), type(getattr(sys.modules.get("pandas"), "NA", np.ma.masked))}
    if not markers.isdisjoint(map(type, objects.flat)):
        absent = np.reshape([type(each) in markers for each in objects.flat], objects.shape)
        objects = plain_block(np.ma.array(objects, mask=absent))
    if not numeric:
        return objects
    try:
        return objects.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _not_numbers(name, error) from None


def _not_numbers(name: str, error: Exception) -> Exception:
    return NotNumbersError(
        f"{name} cannot be read as an array of numbers: {printable(error).rstrip('.')}. "
        "Give it rows of equal length, with one number in each place."
    )


def _from_object(data: Any, numeric: bool) -> Array:
    if is_narrow_tensor(data):
        plain_block(data[:1])  # which fails here if it is sparse or has no values
        return data.detach()
    if is_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return _with_nulls(data.drop_null(), data.is_null())
    if is_instance(data, "polars", "Series"):
        return _with_nulls(data.drop_nulls(), data.is_null())
    if is_instance(data, "torch", "Tensor") or is_instance(data, "sparse", "SparseArray"):
        return plain_block(data, numeric)
    return np.asanyarray(data)


def _with_nulls(present: ArrayLike, is_null: ArrayLike) -> Array:
    """Left to itself Arrow rounds integers beside a null, and may fill it with a category."""
    values = np.asarray(present)
    absent = np.asarray(is_null)
    if not absent.any():
        return values
    array = np.ma.masked_all((len(absent), *values.shape[1:]), values.dtype)
    array[~absent] = values
    return array


def _is_sequence(data: object) -> TypeGuard[Sequence[object]]:
    """Whether NumPy would take it an item at a time."""
    kind = type(data)
    if isinstance(data, str | bytes | Mapping) or any(hasattr(kind, a) for a in _OF_ARRAYS):
        return False
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def _from_sequence(data: Sequence[Any], name: str, numeric: bool) -> Array:
    with converting(data, name):
        items = data if isinstance(data, list | tuple) else list(islice(data, len(data)))
    if items and getattr(items[0], "ndim", 0) >= 2:
        raise ValueError(
            f"{name} is a list of 2-D arrays. Join them first, for example with "
            "dask.array.concatenate, which reads nothing."
        )
    kinds = set(map(type, items))
    if kinds <= {list, tuple}:
        kinds = set(map(type, chain.from_iterable(items)))
    if not all(kind is np.ndarray or issubclass(kind, _SCALARS) for kind in kinds):
        with converting(data, name):
            items = [_row(item, numeric) for item in items]
    try:
        array = np.asarray(items)
    except ValueError as error:
        raise _not_numbers(name, error) from None
    # Beside text, NumPy would spell NaN as a label "nan".
    is_mixed = not all(issubclass(kind, str | bytes | np.ndarray) for kind in kinds)
    is_text = array.dtype.kind in "US"
    return np.asarray(items, object) if is_text and is_mixed and not numeric else array


def _row(item: object, numeric: bool) -> object:
    return [_value(each, numeric) for each in item] if _is_sequence(item) else _value(item, numeric)


def _value(item: object, numeric: bool) -> object:
    if item is np.ma.masked:
        return np.nan if numeric else None
    if isinstance(item, _SCALARS) or not hasattr(item, "__array__"):
        return item
    return dense(plain_block(item, numeric))[()]
