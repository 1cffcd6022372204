"""The statistics of many small sets of rows, in arrays that have a first axis for the sets."""

from dataclasses import replace
from typing import Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Indices, Mask, Matrix, Vector
from dridge.core.by_target import axes
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean, exact_sum, shares_of
from dridge.summaries.statistics import Statistics

#: Some members of a stack.
Members = Indices | Mask | slice


@record
class StatisticsStack:
    """`Statistics` of g members, each with p columns and t targets. `a + b` merges each pair."""

    n_samples: Indices  # (g,)
    n_dropped: Indices  # (g,)
    weight: Vector  # Σw, shape (g,)
    weight_norm: Vector  # √Σw², shape (g,)
    heaviest: Vector  # the largest weight, shape (g,)
    origin: Matrix  # as in `Mean`, of X's columns and then y's; shape (g, p + t)
    offset: Matrix
    xx: Floats  # (g, p, p)
    xy: Floats  # (g, p, t)
    yy: Matrix  # (g, t)

    by_target = axes(
        n_samples=0,
        n_dropped=0,
        weight=0,
        weight_norm=0,
        heaviest=0,
        origin=0,
        offset=0,
        xx=0,
        xy=0,
        yy=0,
    )

    @classmethod
    def of_nothing(cls, g: int, p: int, t: int) -> "StatisticsStack":
        counts = np.zeros(g, np.intp), np.zeros(g, np.intp)
        shapes: tuple[Any, ...] = g, g, g, (g, p + t), (g, p + t), (g, p, p), (g, p, t), (g, t)
        return cls(*counts, *map(np.zeros, shapes))

    @classmethod
    def of_columns(cls, columns: Floats, weights: Matrix, p: int) -> "StatisticsStack":
        """`columns`, of shape (g, p + t, n), are overwritten. `weights` have shape (g or 1, n).

        A member lacks the rows where its weight is 0, but its values there must be finite.
        """
        g = len(columns)
        weight = weights.sum(axis=1)
        origin = columns[np.arange(g), :, weights.argmax(axis=1)]
        columns -= origin[:, :, None]
        offset = columns @ shares_of(weights, weight[:, None])[:, :, None]
        columns -= offset
        if (weights != 1).any():
            columns *= np.sqrt(weights)[:, None, :]
        x = columns[:, :p]
        y = columns[:, p:]
        cross = x @ columns.transpose(0, 2, 1)
        return cls(
            n_samples=np.full(g, np.count_nonzero(weights, axis=1)),
            n_dropped=np.zeros(g, np.intp),
            weight=np.full(g, weight),
            weight_norm=np.full(g, np.sqrt(np.vecdot(weights, weights))),
            heaviest=np.full(g, weights.max(axis=1)),
            origin=origin,
            offset=offset[:, :, 0],
            xx=cross[:, :, :p],
            xy=cross[:, :, p:],
            yy=np.vecdot(y, y),
        )

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, members: Members) -> "StatisticsStack":
        return StatisticsStack(*(array[members] for array in vars(self).values()))

    def __setitem__(self, members: Members, other: "StatisticsStack") -> None:
        for array, new in zip(vars(self).values(), vars(other).values(), strict=True):
            array[members] = new

    def blank(self, g: int) -> "StatisticsStack":
        """So many members with the same columns, and no rows."""
        return self.of_nothing(g, *self.xy.shape[1:])

    @property
    def n_features(self) -> int:
        return self.xx.shape[1]

    @property
    def x_squares(self) -> Matrix:
        return np.diagonal(self.xx, axis1=1, axis2=2)

    @property
    def mean(self) -> Matrix:
        return self.origin + self.offset

    @property
    def are_finite(self) -> Mask:
        return np.all(np.isfinite(self.x_squares), axis=1) & np.all(np.isfinite(self.yy), axis=1)

    def __add__(self, other: "StatisticsStack") -> "StatisticsStack":
        """As in `Mean.merge`, the heavier of each pair keeps its origin."""
        weight = self.weight + other.weight
        own_share = shares_of(self.weight, weight)[:, None]
        other_share = shares_of(other.weight, weight)[:, None]
        is_heavier = own_share >= other_share
        with np.errstate(over="ignore", invalid="ignore"):  # reported when it is solved
            step = other.mean_less(self)
            xx, xy, yy = self.with_row(step * np.sqrt(self.weight[:, None] * other_share))
            xx += other.xx
            xy += other.xy
            yy += other.yy
            offset = np.where(
                is_heavier, self.offset + other_share * step, other.offset - own_share * step
            )
        return StatisticsStack(
            self.n_samples + other.n_samples,
            self.n_dropped + other.n_dropped,
            weight,
            np.hypot(self.weight_norm, other.weight_norm),
            np.maximum(self.heaviest, other.heaviest),
            np.where(is_heavier, self.origin, other.origin),
            offset,
            xx,
            xy,
            yy,
        )

    def scaled(self, factors: Vector) -> "StatisticsStack":
        """With each member's weights multiplied by its factor."""
        return replace(
            self,
            weight=factors * self.weight,
            weight_norm=factors * self.weight_norm,
            heaviest=factors * self.heaviest,
            xx=factors[:, None, None] * self.xx,
            xy=factors[:, None, None] * self.xy,
            yy=factors[:, None] * self.yy,
        )

    def mean_less(self, other: "StatisticsStack") -> Matrix:
        return (self.origin - other.origin) + (self.offset - other.offset)

    def with_row(self, row: Matrix) -> tuple[Floats, Floats, Matrix]:
        """XᵀX, XᵀY and the diagonal of YᵀY, with one more row for each member."""
        x = row[:, : self.n_features]
        y = row[:, self.n_features :]
        xx = np.einsum("gi,gj->gij", x, x)
        xx += self.xx
        return xx, self.xy + x[:, :, None] * y[:, None, :], self.yy + y**2

    def about(self, gap: Matrix) -> tuple[Floats, Floats, Matrix]:
        """The same three, about a point from which the mean lies at this `gap`."""
        return self.with_row(np.sqrt(self.weight)[:, None] * gap)

    def recentred(self) -> "StatisticsStack":
        """With no row as an origin."""
        with np.errstate(invalid="ignore"):  # reported when it is solved
            origin, offset = exact_sum(self.origin, self.offset)
        return replace(self, origin=origin, offset=offset)

    def means(self) -> list[tuple[Mean, Mean]]:
        """Each member's of X and of y, `recentred`."""
        p = self.n_features
        whole = map(Mean, self.weight.tolist(), *exact_sum(self.origin, self.offset))
        return [(mean.of_columns(slice(p)), mean.of_columns(slice(p, None))) for mean in whole]

    def members(self) -> list[Statistics]:
        features, targets = map(Schema, self.xy.shape[1:])
        return [
            Statistics(
                int(self.n_samples[i]),
                int(self.n_dropped[i]),
                "float64",
                *means,
                Gram(self.xx[i], self.xy[i], self.yy[i]),
                features,
                targets,
                known_norm=float(self.weight_norm[i]),
                heaviest=float(self.heaviest[i]),
            )
            for i, means in enumerate(self.means())
        ]


def member_bytes(p: int, t: int) -> int:
    return array_bytes(products=(p, p + t), vectors=(3, p + t), numbers=6)
