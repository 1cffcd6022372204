"""Puts the results for successive tiles of targets together, in memory or on disk."""

import math
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dridge.by_target import Lazy, arrays_of, mapped


class Collector:
    """Given a `scratch` directory, it keeps only vectors in memory."""

    def __init__(self, t: int, scratch: str | None) -> None:
        self._t, self._scratch, self._count = t, scratch, 0
        self._first: Any = None

    def add(self, value: Any) -> None:
        """Take the next tile's. What has no target axis is kept from the first."""
        if self._count == 0:
            self._first = mapped(self._whole, value)
        for (whole, _), (tile, axis) in zip(arrays_of(self._first), arrays_of(value), strict=True):
            tile = np.moveaxis(tile, axis, 0)
            if isinstance(whole, _Spilled):
                with open(whole.file, "ab") as file:
                    file.write(np.ascontiguousarray(tile, np.float64).data)
            else:
                np.moveaxis(whole, axis, 0)[self._count : self._count + len(tile)] = tile
        self._count += len(tile)

    def result(self) -> Any:
        assert self._count == self._t
        return self._first

    def _whole(self, tile: Any, axis: int) -> Any:
        shape = (*tile.shape[:axis], self._t, *tile.shape[axis + 1 :])
        if self._scratch is None or tile.ndim == 1 or tile.size == 0:
            return np.empty(shape, tile.dtype)
        return _Spilled(shape, axis, Path(self._scratch, uuid.uuid4().hex))


class _Spilled(Lazy):
    """One target's values after another's. A memory map would hold all that it had read."""

    def __init__(self, shape: tuple[int, ...], axis: int, file: Path) -> None:
        super().__init__(shape, axis, partial(_read, file, shape[:axis] + shape[axis + 1 :], axis))
        self.file = file


def _read(file: Path, shape: tuple[int, ...], axis: int, run: slice) -> Any:
    each = math.prod(shape)
    values = np.fromfile(file, count=each * (run.stop - run.start), offset=8 * each * run.start)
    return np.moveaxis(values.reshape(-1, *shape), 0, axis)
