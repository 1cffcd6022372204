"""Puts the results for successive tiles of targets together, in memory or on disk."""

import math
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from dridge.core.arrays import Floats, Indices, spans
from dridge.core.by_target import Lazy, arrays_of, in_memory, mapped, resized, take, tiles
from dridge.core.edges import overlaps
from dridge.core.errors import naming_full_disk
from dridge.core.memory import MB, array_bytes, count_within

T = TypeVar("T")


class Collector:
    """Given a `scratch` directory, it keeps only vectors in memory."""

    def __init__(self, t: int, scratch: str | None) -> None:
        self._t = t
        self._scratch = scratch
        self._count = 0
        self._first: Any = None

    def add(self, value: object) -> None:
        """Take the next tile's. What has no target axis is kept from the first."""
        value = spilled(value, self._scratch)
        if self._count == 0:
            self._first = mapped(self._whole, value)
        for (whole, _), (tile, axis) in zip(arrays_of(self._first), arrays_of(value), strict=True):
            stop = self._count + tile.shape[axis]
            if isinstance(whole, _Joined):
                whole.tiles.append(tile)
                whole.edges.append(stop)
            else:
                np.moveaxis(whole, axis, 0)[self._count : stop] = np.moveaxis(tile, axis, 0)
        self._count = stop

    def result(self) -> Any:
        assert self._count == self._t
        return self._first

    def _whole(self, tile: Floats | Lazy, axis: int) -> Floats | Lazy:
        shape = resized(tile.shape, axis, self._t)
        return _Joined(shape, axis) if isinstance(tile, Lazy) else np.empty(shape, tile.dtype)


class Placer(Generic[T]):
    """For results that come for any targets in any order. Their axis of targets is the first.

    Targets that get no result keep those of the one target of `blank`.
    """

    def __init__(self, blank: T, count: int, scratch: str | None) -> None:
        def filled(array: Floats, axis: int) -> Floats | Lazy:
            repeated = np.broadcast_to(array, (count, *array.shape[1:]))
            whole = _in_file(scratch, repeated, 0)
            return repeated.copy() if whole is repeated else whole

        self.result: T = mapped(filled, blank)

    def put(self, targets: Indices, value: T) -> None:
        for (whole, _), (some, _) in zip(arrays_of(self.result), arrays_of(value), strict=True):
            whole[targets] = some


def collected(function: Callable[..., T], *values: object, scratch: str | None) -> T:
    """`function(*values)`, from a tile of targets at a time. Under `scratch` it lies in files."""
    runs = tiles(values)
    if len(runs) == 1:
        return function(*in_memory(values))
    collector = Collector(runs[-1].stop, scratch)
    for targets in runs:
        collector.add(function(*take(values, targets)))
    return collector.result()


def spilled(value: T, scratch: str | None) -> T:
    """`value` with each of its matrices in a file in `scratch`, if there is one."""
    return mapped(partial(_in_file, scratch), value)


def _in_file(scratch: str | None, array: Floats | Lazy, axis: int) -> Floats | Lazy:
    if scratch is None or isinstance(array, Lazy) or array.ndim == 1 or array.size == 0:
        return array
    return _InFile(array, axis, scratch)


class _InFile(Lazy):
    """A copy of an array in a new file, in which each target's values lie together."""

    def __init__(self, array: Floats, axis: int, directory: str) -> None:
        self.path = Path(directory, uuid.uuid4().hex)
        by_target = np.moveaxis(array, axis, 0)
        of_one = by_target.shape[1:]
        with naming_full_disk(self.path), self.path.open("wb") as file:
            for some in spans(len(by_target), count_within(MB, target=of_one)):
                file.write(np.ascontiguousarray(by_target[some], np.float64).data)
        super().__init__(array.shape, axis, partial(_read, self.path, of_one, axis))

    def __setitem__(self, targets: Indices, values: Floats) -> None:
        """Only if the targets' axis is the first."""
        np.memmap(self.path, self.dtype, shape=self.shape)[targets] = values


def _read(file: Path, shape: tuple[int, ...], axis: int, run: slice) -> Floats:
    """A memory map would hold all that it had read."""
    count = math.prod(shape) * (run.stop - run.start)
    values = np.fromfile(file, count=count, offset=array_bytes(earlier=(run.start, *shape)))
    return np.moveaxis(values.reshape(-1, *shape), 0, axis)


class _Joined(Lazy):
    def __init__(self, shape: tuple[int, ...], axis: int) -> None:
        self.tiles: list[Lazy] = []
        self.edges = [0]
        super().__init__(shape, axis, partial(_read_across, self.tiles, self.edges))


def _read_across(tiles: list[Lazy], edges: list[int], run: slice) -> Floats:
    pieces = [tiles[i].read(own) for i, own, _ in overlaps(edges, run)]
    return np.concatenate(pieces, tiles[0].axis)
