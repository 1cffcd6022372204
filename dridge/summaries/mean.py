"""Weighted column means that lose nothing when they are far from zero."""

import math
from types import ModuleType

import numpy as np

from dridge.core.arrays import Array, Floats, Matrix, Vector, to_device, to_host
from dridge.core.by_target import axes
from dridge.core.records import record


@record
class Mean:
    """A mean held as `origin + offset`, where the origin is a row, or as near to the mean as one.

    A single float64 near 1e8 is wrong by 1e-8. Differences from a row are exact or nearly so, and
    a constant column has an offset of exactly 0.
    """

    weight: float  #: Σw
    origin: Array
    offset: Array

    by_target = axes("origin", "offset")

    @classmethod
    def of_nothing(cls, width: int) -> "Mean":
        return cls(0.0, np.zeros(width), np.zeros(width))

    @classmethod
    def of_rows(cls, rows: Matrix, weights: Vector) -> "Mean":
        """It is on the side where the rows are. The weights are on the host."""
        origin = rows[int(np.argmax(weights))].copy()
        total = float(weights.sum())
        return cls(total, origin, to_device(weights, rows) @ (rows - origin) / total)

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    def recentred(self) -> "Mean":
        """Exactly this mean, with the nearest float64 to it as the origin in place of a row."""
        if (self.value == self.origin).all():
            return self
        return Mean(self.weight, *exact_sum(self.origin, self.offset))

    def minus(self, other: "Mean") -> Array:
        return (self.origin - other.origin) + (self.offset - other.offset)

    def centre(self, rows: Array) -> Array:
        """A float64 copy of `rows` less this mean."""
        centred = rows - self.origin
        centred -= self.offset
        return centred

    def merge(self, other: "Mean") -> tuple["Mean", Array]:
        """The mean of both sets of rows, and the row that moves their scatter to that mean.

        The scatter of the union about its mean is that of each part about its own, plus ggᵀ for
        the gap g = √(WₐW_b / (Wₐ + W_b)) (μₐ − μ_b) (Chan, Golub and LeVeque).
        """
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if light.weight == 0:
            return heavy, heavy.offset * 0.0
        weight = heavy.weight + light.weight
        step = light.minus(heavy)
        share = light.weight / weight
        merged = Mean(weight, heavy.origin, heavy.offset + share * step)
        # Signed by argument order, so that the gaps of X and of y agree.
        sign = 1.0 if heavy is self else -1.0
        return merged, step * (sign * math.sqrt(heavy.weight * share))

    def of_columns(self, columns: slice) -> "Mean":
        return Mean(self.weight, self.origin[columns], self.offset[columns])

    def on_host(self) -> "Mean":
        return Mean(self.weight, to_host(self.origin), to_host(self.offset))

    def on(self, xp: ModuleType) -> "Mean":
        return Mean(self.weight, xp.asarray(self.origin), xp.asarray(self.offset))


def exact_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a + b, and what that lost to rounding, by Knuth's two-sum."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def shares_of(weights: Array, totals: Array) -> Array:
    """Their ratios, without dividing by a total of 0."""
    return weights / np.where(totals > 0, totals, 1)


def joined(means: list[Mean]) -> Mean:
    """The mean of all the columns that `means` cover, side by side, over the same rows."""
    origin = np.concatenate([mean.origin for mean in means])
    return Mean(means[0].weight, origin, np.concatenate([mean.offset for mean in means]))
