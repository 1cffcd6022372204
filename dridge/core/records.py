"""Immutable values that can be written down as JSON plus arrays, and read back without pickle.

Saved files name records by a table that `storage` owns. A checkpoint, which only the version that
wrote it reads, uses the names in the code.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

from dridge.core.by_target import Lazy

T = TypeVar("T")

#: What the json module can write.
Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"


class Entry(NamedTuple):
    """How a record is written down."""

    cls: type
    attributes: Mapping[str, str]  #: by the names under which they are written


#: Records by the names under which they are written.
Table = Mapping[str, Entry]

_RECORDS: dict[str, Entry] = {}
_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]{0,40}")


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that `flatten` accepts and `unflatten` may build."""
    if cls.__name__ in _RECORDS and _RECORDS[cls.__name__].cls.__module__ != cls.__module__:
        raise TypeError(f"There is already a record named {cls.__name__}.")
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    made.__sizeof__ = _size
    _RECORDS[cls.__name__] = Entry(made, {field.name: field.name for field in fields(made)})
    return made


def _size(item: Any) -> int:
    """The bytes that a record holds, by which a cluster places, moves and spills it."""
    if isinstance(item, tuple | list):
        return sum(map(_size, item))
    if type(item).__sizeof__ is _size:
        return sum(_size(getattr(item, field.name)) for field in fields(item))
    return getattr(item, "nbytes", 8)


def flatten(
    value: object, name: str = "value", table: Table = _RECORDS, *, most_listed: int = -1
) -> tuple[Json, dict[str, NDArray[Any]]]:
    """Split `value` into a tree of strict JSON and the arrays of numbers that it refers to.

    An array of up to `most_listed` numbers is listed in the tree itself.
    """
    arrays: dict[str, NDArray[Any]] = {}
    names = {entry.cls: written for written, entry in table.items()}

    def node(item: object, path: str) -> Json:
        if isinstance(item, np.ndarray | Lazy):
            return array_node(item, path)
        if isinstance(item, np.datetime64 | np.timedelta64):
            return {"scalar": array_node(np.array([item]), path)}
        if isinstance(item, np.generic):
            item = item.item()
        if isinstance(item, float) and not math.isfinite(item):
            return {"float": repr(item)}
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, bytes):
            return {"bytes": item.hex()}
        if isinstance(item, dict):
            # Other keys would not survive JSON, or would not do in the name of an array.
            plain = {key.lower() for key in item if isinstance(key, str) and _NAME.fullmatch(key)}
            if len(plain) < len(item):
                return {"pairs": node(tuple(item.items()), path)}
            return {"dict": {key: node(item[key], f"{path}.{key}") for key in item}}
        if isinstance(item, tuple | list):
            items = [node(each, f"{path}.{i}") for i, each in enumerate(item)]
            return items if isinstance(item, tuple) else {"list": items}
        if type(item) not in names:
            raise TypeError(f"{path} holds a {type(item).__name__}, which is not plain data")
        parts = {
            field: node(getattr(item, attribute), f"{path}.{field}")
            for field, attribute in table[names[type(item)]].attributes.items()
        }
        return {"record": names[type(item)], "fields": parts}

    def array_node(array: Any, path: str) -> Json:
        dtype = array.dtype
        is_listed = isinstance(array, np.ndarray) and array.size <= most_listed
        if is_listed and array.flags.fnc:  # BLAS rounds by the order in memory
            return {"transposed": array_node(array.T, path)}
        if dtype.kind in "biuf" and not is_listed:
            arrays[path] = array
            return {"array": path}
        if dtype.kind in "mM":
            return {"times": array_node(array.astype(np.int64), path), "dtype": dtype.str}
        items = tuple(array.ravel().tolist())
        code = "T" if dtype.kind == "T" else dtype.str
        return {"items": node(items, path), "dtype": code, "shape": array.shape}

    tree = node(value, name)
    found = dict(arrays)
    arrays.clear()  # the two functions refer to each other, and would keep them until a collection
    return tree, found


def unflatten(tree: object, arrays: Mapping[str, object], table: Table = _RECORDS) -> Any:
    """The inverse of `flatten`, except that NumPy's numbers come back as Python's."""
    value = partial(unflatten, arrays=arrays, table=table)
    match tree:
        case list():
            return tuple(map(value, tree))
        case {"array": name}:
            return arrays[name]
        case {"record": name, "fields": parts}:
            cls, attributes = table[name]
            return cls(**{attributes[key]: value(each) for key, each in parts.items()})
        case {"list": items}:
            return list(value(items))
        case {"dict": parts}:
            return {key: value(each) for key, each in parts.items()}
        case {"pairs": pairs}:
            return dict(value(pairs))
        case {"float": text}:
            return float(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"scalar": array}:
            return value(array)[0]
        case {"transposed": array}:
            return value(array).T
        case {"times": counts, "dtype": dtype}:
            return value(counts).astype(dtype)
        case {"items": items, "dtype": dtype, "shape": shape}:
            # By way of objects, so that items which are tuples do not become an axis.
            return np.fromiter(value(items), object).astype(dtype).reshape(shape)
        case dict():
            raise ValueError(f"No value is written with the keys {sorted(tree)}")
    return tree
