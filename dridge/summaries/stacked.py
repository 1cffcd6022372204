"""The statistics of many small sets of rows, in arrays that have a first axis for the sets."""

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Indices, Mask, Matrix, Vector
from dridge.core.records import record
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean, exact_sum
from dridge.summaries.statistics import Statistics


@record
class StatisticsStack:
    """`Statistics` of g members, each with p columns and t targets. `a + b` merges each pair."""

    n_samples: Indices  # (g,)
    weight: Vector  # Σw, shape (g,)
    origin: Matrix  # as in `Mean`, of X's columns and then y's; shape (g, p + t)
    offset: Matrix
    xx: Floats  # (g, p, p)
    xy: Floats  # (g, p, t)
    yy: Matrix  # (g, t)

    @classmethod
    def of_columns(cls, columns: Floats, weights: Matrix, p: int) -> "StatisticsStack":
        """`columns`, of shape (g, p + t, n), are overwritten. `weights` have shape (g, n).

        A member lacks the rows where its weight is 0, but its values there must be finite.
        """
        weight = weights.sum(axis=1)
        origin = columns[np.arange(len(columns)), :, weights.argmax(axis=1)]
        columns -= origin[:, :, None]
        offset = columns @ _shares(weights, weight[:, None])[:, :, None]
        columns -= offset
        columns *= np.sqrt(weights)[:, None, :]
        x = columns[:, :p]
        y = columns[:, p:]
        cross = x @ columns.transpose(0, 2, 1)
        squares = np.einsum("gtn,gtn->gt", y, y)
        n_samples = np.count_nonzero(weights, axis=1)
        return cls(
            n_samples, weight, origin, offset[:, :, 0], cross[:, :, :p], cross[:, :, p:], squares
        )

    @property
    def n_features(self) -> int:
        return self.xx.shape[1]

    @property
    def x_squares(self) -> Matrix:
        return np.diagonal(self.xx, axis1=1, axis2=2)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.x_squares).all() and np.isfinite(self.yy).all())

    def __add__(self, other: "StatisticsStack") -> "StatisticsStack":
        """As in `Mean.merge`, the heavier of each pair keeps its origin."""
        weight = self.weight + other.weight
        own_share = _shares(self.weight, weight)[:, None]
        other_share = _shares(other.weight, weight)[:, None]
        is_heavier = own_share >= other_share
        with np.errstate(over="ignore", invalid="ignore"):  # reported when it is solved
            step = (other.origin - self.origin) + (other.offset - self.offset)
            gap = step * np.sqrt(self.weight[:, None] * other_share)
            x_gap, y_gap = np.split(gap, [self.n_features], axis=1)
            return StatisticsStack(
                self.n_samples + other.n_samples,
                weight,
                np.where(is_heavier, self.origin, other.origin),
                np.where(
                    is_heavier, self.offset + other_share * step, other.offset - own_share * step
                ),
                self.xx + other.xx + x_gap[:, :, None] * x_gap[:, None, :],
                self.xy + other.xy + x_gap[:, :, None] * y_gap[:, None, :],
                self.yy + other.yy + y_gap**2,
            )

    def take(self, members: Mask) -> "StatisticsStack":
        return StatisticsStack(*(array[members] for array in vars(self).values()))

    def about_zero(self) -> tuple[Floats, Floats, Matrix]:
        """XᵀX, XᵀY and the diagonal of YᵀY, of rows that are not centred."""
        row = np.sqrt(self.weight)[:, None] * (self.origin + self.offset)
        x, y = np.split(row, [self.n_features], axis=1)
        xx = self.xx + x[:, :, None] * x[:, None, :]
        xy = self.xy + x[:, :, None] * y[:, None, :]
        return xx, xy, self.yy + y**2

    def means(self) -> list[tuple[Mean, Mean]]:
        """Each member's of X and of y, `recentred`."""
        p = self.n_features
        origins, offsets = exact_sum(self.origin, self.offset)
        return [
            (Mean(weight, origin[:p], offset[:p]), Mean(weight, origin[p:], offset[p:]))
            for weight, origin, offset in zip(self.weight.tolist(), origins, offsets, strict=True)
        ]

    def members(self) -> list[Statistics]:
        features, targets = map(Schema, self.xy.shape[1:])
        grams = map(Gram, self.xx, self.xy, self.yy)
        return [
            Statistics(n_samples, 0, "float64", *means, gram, features, targets)
            for n_samples, means, gram in zip(
                self.n_samples.tolist(), self.means(), grams, strict=True
            )
        ]


def _shares(weights: Floats, totals: Floats) -> Floats:
    return weights / np.where(totals > 0, totals, 1)
