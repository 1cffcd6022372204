"""Records and arrays with an axis of targets, worked on a tile of targets at a time.

A record lists in `by_target` the fields that have such an axis, by means of `axes`. A field that
is a record itself is followed. The other fields are the same for all targets.
"""

import dataclasses
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from dridge.core.arrays import Array, Floats, Indices, is_on_gpu, shifted, spans
from dridge.core.memory import count_within

#: The size of a tile's arrays. What is worked out from them takes a few times as much.
_TILE_BYTES = 2**21
#: Fewer targets than this would not multiply at full speed.
_LEAST_TILE = 64


def axes(*last: str, **others: int) -> Mapping[str, int]:
    """The fields whose last axis is the targets', and those where it is another."""
    return MappingProxyType({**dict.fromkeys(last, -1), **others})


class Lazy(NDArrayOperatorsMixin):
    """A float64 array that is read, or worked out, for a run of targets when those are asked for.

    Arithmetic on it forms it whole.
    """

    dtype = np.dtype(np.float64)

    def __init__(
        self,
        shape: tuple[int, ...],
        axis: int,
        read: Callable[[slice], NDArray[Any]],
        step: int = 1,
        *,
        stored: bool = False,
    ) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.axis = axis % len(shape)
        self.read = read
        self.step = step  #: so many targets are read together
        self.stored = stored  #: whether it lies in a file that the user has chosen not to load
        self.name = f"dridge-{uuid.uuid4().hex}"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: Any = None) -> NDArray[Any]:
        whole = np.empty(self.shape, dtype or self.dtype)
        for targets in tiles(self):
            whole[_along(self.axis, targets)] = self.read(targets)
        return whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        formed = (np.asarray(each) if isinstance(each, Lazy) else each for each in inputs)
        return getattr(ufunc, method)(*formed, **options)

    def __getitem__(self, key: Any) -> Any:
        keys = list(np.index_exp[key])
        keys += [slice(None)] * (self.ndim - len(keys))
        targets = keys[self.axis]
        keys[self.axis] = slice(None)
        if not isinstance(targets, slice):
            chosen = np.arange(self.shape[self.axis])[targets]
            targets = chosen.ravel()
            keys[self.axis] = np.arange(chosen.size).reshape(chosen.shape)
        return self.take(targets)[tuple(keys)]

    def part(self, targets: slice) -> "Lazy":
        """A run of its targets, still unread."""
        shape = resized(self.shape, self.axis, targets.stop - targets.start)
        return Lazy(shape, self.axis, partial(_shifted, self.read, targets.start), self.step)

    def take(self, targets: slice | Indices) -> NDArray[Any]:
        if isinstance(targets, slice):
            run = range(self.shape[self.axis])[targets]
            if run and run.step == 1:
                return self.read(slice(run.start, run.stop))
            targets = np.array(run, np.intp)
        found = np.empty(resized(self.shape, self.axis, len(targets)))
        tile_of = targets // tile_width(self)
        for tile in np.unique(tile_of):
            places = np.flatnonzero(tile_of == tile)
            own = targets[places]
            read = self.read(slice(int(own.min()), int(own.max()) + 1))
            found[_along(self.axis, places)] = read.take(own - own.min(), self.axis)
        return found


def resized(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _shifted(read: Callable[[slice], NDArray[Any]], first: int, run: slice) -> NDArray[Any]:
    return read(shifted(run, first))


def _along(axis: int, targets: slice | Indices) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, targets)


def mapped(function: Callable[[Any, int], Any], value: Any, axis: int = -1) -> Any:
    """`value` with `function(array, axis)` in place of each array that has a target axis."""
    if isinstance(value, np.ndarray | Lazy) or is_on_gpu(value):
        return function(value, getattr(value, "axis", axis % value.ndim))
    if type(value) is tuple:
        return tuple(mapped(function, each) for each in value)
    fields = getattr(value, "by_target", {})
    own = {name: mapped(function, getattr(value, name), axis) for name, axis in fields.items()}
    return dataclasses.replace(value, **own) if own else value


def arrays_of(value: object, axis: int = -1) -> Iterator[tuple[Any, int]]:
    """Each array that has a target axis, with that axis, in the order that `mapped` takes them."""
    if isinstance(value, np.ndarray | Lazy):
        yield value, getattr(value, "axis", axis % value.ndim)
    elif type(value) is tuple:
        for each in value:
            yield from arrays_of(each)
    else:
        for name, axis in getattr(value, "by_target", {}).items():
            yield from arrays_of(getattr(value, name), axis)


def take(value: object, targets: slice | Indices) -> Any:
    """`value` for some of its targets, in memory."""

    def taken(array: Any, axis: int) -> Any:
        return array.take(targets) if isinstance(array, Lazy) else array[_along(axis, targets)]

    return mapped(taken, value)


def in_memory(value: object) -> Any:
    return mapped(lambda array, _: np.asarray(array), value) if is_lazy(value) else value


def is_lazy(value: object) -> bool:
    return any(isinstance(array, Lazy) for array, _ in arrays_of(value))


def tile_width(value: object, gives: int = 0) -> int:
    """The targets in a tile, where the work on it `gives` so many more values for each."""
    arrays = list(arrays_of(value))
    of_target = sum(math.prod(array.shape) // max(array.shape[axis], 1) for array, axis in arrays)
    step = max(getattr(array, "step", 1) for array, _ in arrays)
    width = max(count_within(_TILE_BYTES, values=of_target, results=gives), _LEAST_TILE)
    if gives and width < step:  # the results of a whole step would be too large
        return width
    return max(width // step, 1) * step


def tiles(value: object, gives: int = 0) -> list[slice]:
    array, axis = next(arrays_of(value))
    count = array.shape[axis]
    if count <= _LEAST_TILE:
        return [slice(0, count)]
    return list(spans(count, tile_width(value, gives)))


def in_tiles(*values: object, gives: int = 0) -> Iterator[tuple[Any, ...]]:
    """The `values` for each tile of their targets."""
    runs = tiles(values, gives)
    if len(runs) == 1 and not is_lazy(values):
        return iter([values])
    return (take(values, targets) for targets in runs)


def per_target(
    function: Callable[..., Any], *values: object, axis: int = -1, gives: int = 0
) -> Any:
    """`function(*values)`, an array with the targets along `axis`, from a tile of them at a time.

    It is lazy if any of `values` is, unless it is a vector. `gives` is as for `tile_width`.
    """
    pieces = (function(*each) for each in in_tiles(*values, gives=gives))
    first = next(pieces)
    runs = tiles(values, gives)
    if len(runs) == 1:
        return first
    axis %= first.ndim
    shape = resized(first.shape, axis, runs[-1].stop)
    if first.ndim > 1 and is_lazy(values):
        return Lazy(shape, axis, partial(_applied, function, values), runs[0].stop)
    whole = np.empty(shape, first.dtype)
    for targets in runs:
        whole[_along(axis, targets)] = next(pieces) if targets.start else first
    return whole


def transposed(matrix: "Floats | Lazy") -> "Floats | Lazy":
    """With the targets along its other axis, with no copy and no reading."""
    if not isinstance(matrix, Lazy):
        return matrix.T
    return Lazy(matrix.shape[::-1], 1 - matrix.axis, partial(_turned, matrix.read), matrix.step)


def _turned(read: Callable[[slice], NDArray[Any]], run: slice) -> NDArray[Any]:
    return read(run).T


def first_rows(matrix: "Floats | Lazy", count: int) -> Any:
    """Those of a matrix whose columns are targets, with no copy and no reading."""
    if count == len(matrix):
        return matrix
    if isinstance(matrix, Lazy):
        return per_target(itemgetter(slice(count)), matrix)
    return matrix[:count]


def _applied(function: Callable[..., Any], values: tuple[Any, ...], targets: slice) -> Array:
    return function(*take(values, targets))
