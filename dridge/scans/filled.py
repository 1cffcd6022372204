"""Predictions with their standard deviations, where some values of X may have been filled in."""

from __future__ import annotations

import numpy as np

from dridge.core.arrays import Array, Vector
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.design.imputed import means_of, unfilled
from dridge.engine import Task
from dridge.scans.rowwise import RowFunction, TileFunction, map_rows


def means_and_stds(data: Data, function: RowFunction) -> Array | da.Array:
    """The values of a `function` whose second half is standard deviations, as `map_rows` has them.

    They are NaN for a row that was filled in or has unknown lags, since a model does not know how
    far its true values may lie from their means.
    """
    stds = slice(function.width // 2, None)
    means = means_of(data.X)
    if means is None:
        return map_rows(data, function, blank=stds)
    return map_rows(data.with_sources(X=unfilled(data.X)), _FillingIn(function, means), blank=stds)


class _FillingIn(RowFunction):
    """It fills in the `means` itself, so that it knows which rows needed them."""

    def __init__(self, function: RowFunction, means: Vector) -> None:
        self.function = function
        self.means = means
        self.width = function.width
        p = len(means)
        row = array_bytes(filled=p)
        self.line_bytes = function.line_bytes + row + array_bytes(bool, masks=(3, p))
        self.task_bytes = function.task_bytes + row + array_bytes(bool, is_unused=p)

    def start(self, task: Task) -> TileFunction:
        xp = task.backend.xp
        inner = self.function.start(task)
        # A column that training never had is 0 throughout, and no part of the model.
        is_unused = xp.asarray(np.isnan(self.means))
        means = xp.asarray(np.nan_to_num(self.means))
        is_std = xp.arange(self.width) >= self.width // 2

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            is_missing = xp.isnan(X)
            values = inner(xp.where(is_missing | is_unused, means, X), Y, weights)
            was_filled = (is_missing & ~is_unused).any(axis=1, keepdims=True)
            return xp.where(was_filled & is_std, np.nan, values)

        return apply
