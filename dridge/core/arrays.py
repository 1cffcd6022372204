"""Names for the kinds of array that the package passes around."""

import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]  #: with any number of axes
Labels: TypeAlias = NDArray[Any]  #: of classes, groups or rows: numbers, text or dates
#: For each of some categorical columns, where its levels start and stop in the matrix.
Spans: TypeAlias = tuple[tuple[int, int], ...]

#: An input as the user gives it: an array, a table, a path, or anything else that can be opened.
Input: TypeAlias = object
Location: TypeAlias = str | os.PathLike[str]  #: a path or a URL

#: A NumPy or a CuPy array, whichever the backend works on.
Array: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)


def spans(length: int, step: int) -> Iterator[slice]:
    """Successive slices of at most `step` that cover `length`."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def shifted(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)


def is_instance(data: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: nothing is of a class that has not been loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(data, getattr(loaded, c, ())) for c in classes)


def is_on_gpu(array: object) -> bool:
    """Whether it is CuPy's. Those of torch and JAX have the CUDA interface even on the CPU."""
    return type(array) is not np.ndarray and is_instance(array, "cupy", "ndarray")


def lies_by_columns(tile: Array) -> bool:
    """Whether it is on the host with each column's values together, as tables and genotypes are."""
    return not is_on_gpu(tile) and abs(tile.strides[0]) < abs(tile.strides[1])


def module_of(*arrays: object) -> ModuleType:
    """CuPy if any of them is on the GPU, and else NumPy."""
    return sys.modules["cupy"] if any(map(is_on_gpu, arrays)) else np


def to_host(array: Array) -> NDArray[Any]:
    """`array` as a NumPy array, copied from the GPU if it lives there."""
    return array.get() if is_on_gpu(array) else np.asarray(array)


def to_device(array: Array, other: object) -> Array:
    """`array` on the side where `other` is: the GPU or the host."""
    return module_of(other).asarray(array) if is_on_gpu(other) else to_host(array)


def dense(array: Array) -> NDArray[Any]:
    """`array`, which may be sparse or on the GPU, as a NumPy array."""
    return array.toarray() if hasattr(array, "toarray") else to_host(array)


def without(spans: Spans, others: Spans) -> Spans:
    return tuple(span for span in spans if span not in others)


def sizes_of(spans: Spans) -> list[int]:
    return [stop - start for start, stop in spans]


def level_mask(spans: Spans, p: int) -> Mask:
    """Which of p columns lie in the `spans`."""
    mask = np.zeros(p, bool)
    for start, stop in spans:
        mask[start:stop] = True
    return mask


def are_close_integers(values: Labels) -> bool:
    """Whether marking each number in their range is faster than sorting them."""
    if values.dtype.kind != "i" or not len(values):
        return False
    return int(values.max()) - int(values.min()) < 16 * len(values)
