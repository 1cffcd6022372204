"""A model's predicted means, and the pass that sums its deviance and that of a constant."""

from __future__ import annotations

from dataclasses import astuple
from functools import partial

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Vector, to_host
from dridge.core.families import Family
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Task
from dridge.engine.layouts import tile_lines
from dridge.linalg.columnwise import dots, quotient
from dridge.scans.rowwise import Composite, RowFunction


class Means(Composite):
    """The mean of each row, from a `linear` function of X and any offset that is given as Y."""

    n_arrays = 4

    def __init__(self, linear: RowFunction, family: Family) -> None:
        super().__init__(linear)
        self.family = family

    def derive(self, offset: Array | None, weights: Array | None, eta: Array) -> Array:
        if offset is not None:
            eta = eta + offset
        return np.where(np.isinf(eta), np.nan, self.family.mean(eta))


@record
class Deviances:
    """Each is a sum over the rows that a target has."""

    weight: Vector
    y: Vector
    linear: Vector  #: of η
    of_mean: Vector  #: the deviance of y's own mean
    of_model: Vector
    n_not_zero: Vector  #: rows, whatever their weights
    n_not_one: Vector

    @property
    def mean(self) -> Vector:
        return quotient(self.y, self.weight)

    @property
    def has_lone_row(self) -> bool:
        return 1 in self.n_not_zero or 1 in self.n_not_one

    @property
    def explained(self) -> Vector:
        return explained(self.of_model, self.of_mean)


def explained(deviance: Vector, of_mean: Vector) -> Vector:
    """D², which is to the deviance what R² is to the squared error. NaN for a constant y."""
    return 1 - deviance / np.where(of_mean > 1e-290, of_mean, np.nan)


def merged(family: Family, a: Deviances, b: Deviances) -> Deviances:
    """As with a sum of squares, the deviance about the common mean gains that of the two means."""
    both = Deviances(*np.add(astuple(a), astuple(b)))
    eta = family.link(both.mean)
    for each in (a, b):
        both.of_mean[...] += each.weight * family.deviance(each.mean, eta)
    return both


class SumDeviances(RowPass[Deviances, Deviances]):
    """η is the offset, plus any `function` of X. It refuses a y that the family cannot take."""

    name = "deviance"

    def __init__(self, data: Data, family: Family, function: RowFunction | None = None) -> None:
        super().__init__(data)
        self.family = family
        self.function = function
        self.targets = data.targets.for_tasks()
        self.uploads = function is not None
        self.takes_sparse = "X" in data.sources
        self.rule.keeps_gaps = data.per_target
        self.merge = partial(merged, family)  # type: ignore[method-assign]

    def cost(self, backend: Backend) -> Cost:
        t = self.targets.width
        width = sum(source.shape[1] for source in self.sources.values())
        line = array_bytes(values=(12, t))
        task = 0
        if self.function is not None:
            line += self.function.line_bytes
            task = self.function.task_bytes
        return Cost(line, tile_lines(backend, width + 4 * t), array_bytes(sums=(7, t)), task)

    def start(self, task: Task) -> None:
        self.predict = None if self.function is None else self.function.start(task)
        self.total = Deviances(*np.zeros((7, self.targets.width)))

    def add(self, tile: Tile) -> None:
        family = self.family
        y = to_host(tile.Y).astype(np.float64)
        self._check_range(y, tile)
        eta = np.broadcast_to(tile.offset_beside(y)[:, None], y.shape)
        if self.predict is not None:
            eta = eta + to_host(self.predict(tile.X, None, None))
        weights = np.broadcast_to(tile.weights_or_ones[:, None], y.shape)
        if self.rule.keeps_gaps:
            weights = np.where(np.isnan(y), 0.0, weights)
            y = np.where(np.isnan(y), 1.0, y)

        summed = partial(dots, weights)
        weight = weights.sum(axis=0)
        mean = quotient(summed(y), weight)
        of_mean = summed(family.deviance(y, family.link(mean)))
        of_model = summed(family.deviance(y, eta))
        counts = (((y != value) & (weights > 0)).sum(axis=0) for value in (0, 1))
        own = Deviances(weight, summed(y), summed(eta), of_mean, of_model, *counts)
        self.total = merged(family, self.total, own)

    def _check_range(self, y: Array, tile: Tile) -> None:
        is_outside = self.family.is_outside(y)
        if not is_outside.any():
            return
        i, j = np.argwhere(is_outside)[0]
        place = self.task.windows["y"].row(tile.place_in_task(i))
        if self.targets.width > 1:
            place += f", {self.targets.column(j)}"
        raise ValueError(
            f'y has {y[i, j]:g} at {place}, but under family="{self.family.name}" it must be '
            f"{self.family.allowed}. Mend that value, give its row a weight of 0, or use another "
            "family."
        )

    def is_finite(self, result: Deviances) -> bool:
        return bool(np.isfinite(result.y + result.linear).all())
