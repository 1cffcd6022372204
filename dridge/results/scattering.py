"""Puts the values of some parts of the targets together, each in its target's place."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from dridge.core.arrays import Floats, Indices
from dridge.core.by_target import Lazy, is_lazy, resized


def columns_of(part_of: Indices) -> list[Indices]:
    """The targets of each part."""
    order = np.argsort(part_of, kind="stable")
    edges = np.cumsum(np.bincount(part_of + 1))  # those of −1 come first
    return [order[start:stop] for start, stop in pairwise(edges.tolist())]


def scattered(
    values: Sequence[Any], part_of: Indices, axis: int = -1, count: int | None = None
) -> Any:
    """One array from each part's, with NaN for the targets that are in none. It is lazy if any is.

    It has only the first `count` targets, if that is given.
    """
    axis = axis % values[0].ndim
    count = count or len(part_of)
    shape = resized(values[0].shape, axis, count)
    read = partial(_scattered, values, columns_of(part_of), shape, axis)
    if not is_lazy(tuple(values)):
        return read(slice(0, count))
    return Lazy(shape, axis, read, max(getattr(each, "step", 1) for each in values))


def _scattered(
    values: Sequence[Any], columns: list[Indices], shape: tuple[int, ...], axis: int, run: slice
) -> Floats:
    found = np.full(resized(shape, axis, run.stop - run.start), np.nan)
    before = [slice(None)] * axis
    for value, own in zip(values, columns, strict=True):
        within = slice(bisect_left(own, run.start), bisect_left(own, run.stop))
        if within.start < within.stop:
            found[*before, own[within] - run.start] = value[*before, within]
    return found
