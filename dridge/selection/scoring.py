"""Scores of held-out predictions, as criteria in place of the squared error.

The mean squared error and R² follow from the sums of squared errors that every solver has. The
others need the residuals themselves, which a solver hands to a `ScoreAccumulator` alpha by alpha.
"""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Array, Floats, Indices, Labels, Matrix, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.summaries.agreement import agreement_of, correlation, r_squared
from dridge.summaries.stacked import StatisticsStack

NAMES = ("neg_mean_squared_error", "r2", "correlation", "accuracy")
#: A prediction whose spread is below this share of y's size is only y's rounding.
_FLAT = 1e-12


@dataclasses.dataclass(frozen=True)
class Scoring:
    name: str | None  #: one of `NAMES`, or that of the `scorer`. None is the usual squared error.
    #: From this object, y, its predictions and the weights to a score for each target.
    scorer: Callable[["Scoring", Matrix, Matrix, Vector], Vector] | None = None
    stores: bool = False  #: whether the result of each row is kept
    #: What only the data can tell.
    n_rows: int = 0
    is_weighted: bool = False
    classes: Labels | None = None
    multilabel: bool = False

    @property
    def needs(self) -> str | None:
        """What the score needs of a `ScoreAccumulator`; None if sums of squared errors suffice."""
        if self.scorer is not None:
            return "rows"
        if self.name == "accuracy":
            return "signs" if self.multilabel else "classes"
        return "correlation" if self.name == "correlation" else None

    @property
    def totals_kind(self) -> str | None:
        """The kind of `ScoreAccumulator` that serves the score and any stored results."""
        return "rows" if self.stores else self.needs

    @property
    def is_smooth(self) -> bool:
        """Whether it is a smooth function of alpha, which summaries of the rows can give."""
        return self.totals_kind in (None, "correlation")

    def is_defined(self, n_samples: int) -> bool:
        needs_two = self.scorer is None and self.name in ("r2", "correlation")
        return n_samples >= (2 if needs_two else 1)

    def of_sums(self, errors: Matrix, weight: float, y_squares: Vector) -> Matrix:
        """Minus the score, from Σ w e² of shape (a, t), Σ w, and the scatter of y."""
        return -r_squared(errors, y_squares) if self.name == "r2" else errors / weight

    def of_totals(self, totals: "ScoreTotals", t: int) -> Matrix:
        """Minus the score. Shape (a, t)."""
        if totals.rows:
            rows, y, weights, residuals = totals.gathered()
            if self.scorer is not None:
                return -np.array([self.scorer(self, y, y - each, weights) for each in residuals])
            accumulator = ScoreAccumulator(self.needs, rows, y, weights)
            for each in residuals:
                accumulator.add(each[:, None])
            totals = accumulator.result()
        found = totals.moments
        if found is None:
            return np.outer(-totals.hits / totals.weight, np.ones(t))
        yy = found.yy.ravel()
        sizes = yy + found.weight * found.mean[:, 1] ** 2
        return -agreement(found.xy.ravel(), yy, found.xx.ravel(), sizes).reshape(-1, t)

    def results(self, totals: "ScoreTotals") -> NDArray[np.float64]:
        """To be stored: each row's predictions, or its w e² without a score. Shape (n, a, t)."""
        n_alphas, _, t = totals.rows[0][-1].shape
        found = np.full((self.n_rows, n_alphas, t), np.nan if self.name else 0.0)
        for rows, y, weights, residuals in totals.rows:
            own = y - residuals if self.name else weights[:, None] * residuals**2
            found[rows] = own.swapaxes(0, 1)
        return found


def totals_bytes(kind: str | None, n_rows: int, n_alphas: int, t: int) -> int:
    """The size of the `ScoreTotals` of so many rows, from an accumulator of this `kind`."""
    if kind == "rows":
        return array_bytes(errors=(n_rows, n_alphas, t), y=(n_rows, t), of_rows=(2, n_rows))
    if kind == "correlation":
        return array_bytes(moments=(12, n_alphas, t))
    return array_bytes(sums=n_alphas)


def y_squares(y: Matrix, weights: Vector) -> Vector:
    return agreement_of(y, y, weights, "r2").yy.ravel()


def agreement(products: Matrix, squares: Vector, others: Matrix, sizes: Vector) -> Matrix:
    """The correlation, and 0 where y or its prediction is constant. `sizes` is Σ w y²."""
    varies = others > _FLAT**2 * sizes
    return np.where(varies, np.nan_to_num(correlation(products, squares, others)), 0.0)


@record
class ScoreTotals:
    """What is kept of some rows' residuals at each alpha. `a + b` is that of the rows of both."""

    #: Of y and its prediction, with a member for each pair of alpha and target.
    moments: StatisticsStack | None = None
    hits: Vector | float = 0.0  #: the weight that is classified rightly at each alpha
    weight: float = 0.0  #: of all the rows that were classified
    #: Runs of rows: their numbers, y, weights, and residuals of shape (a, rows, t).
    rows: tuple[tuple[Indices, Matrix, Vector, Floats], ...] = ()

    def __add__(self, other: "ScoreTotals") -> "ScoreTotals":
        moments = self.moments or other.moments
        if self.moments and other.moments:
            moments = self.moments + other.moments
        return ScoreTotals(
            moments, self.hits + other.hits, self.weight + other.weight, self.rows + other.rows
        )

    def gathered(self) -> tuple[Indices, Matrix, Vector, NDArray[np.float64]]:
        """The `rows` as one run, in the order of the data."""
        rows, y, weights, residuals = zip(*self.rows, strict=True)
        numbers = np.concatenate(rows)
        order = np.argsort(numbers, kind="stable")
        joined = np.concatenate(residuals, axis=1)
        for each in joined:
            each[...] = each[order]
        return numbers[order], np.concatenate(y)[order], np.concatenate(weights)[order], joined


@dataclasses.dataclass
class ScoreAccumulator:
    """Takes the residuals of some rows at successive alphas. y and those are on `xp`'s device."""

    kind: str | None  #: as `Scoring.totals_kind` gives it
    rows: Indices
    y: Array
    weights: Vector
    xp: ModuleType = np

    def __post_init__(self) -> None:
        self.y = self.y.astype(np.float64)
        self._weights_there = self.xp.asarray(self.weights)
        self._parts: list[Any] = []

    def add_weighted(self, residuals: Matrix) -> None:
        """Those at one alpha, times √w."""
        self.add(residuals[:, None] / np.sqrt(self.weights)[:, None, None])

    def add(self, residuals: Array) -> None:
        """Those at some alphas. Shape (rows, alphas, t)."""
        y = self.y[:, None]
        n, count, t = residuals.shape
        part: object
        if self.kind == "rows":
            part = to_host(residuals).swapaxes(0, 1).copy()
        elif self.kind == "correlation":
            repeated = self.xp.tile(self.y, (1, count))
            predicted = (y - residuals).reshape(n, -1)
            part = agreement_of(repeated, predicted, self._weights_there, self.kind)
        else:
            if self.kind == "signs" or t == 1:
                hits = ((y > residuals) == (y > 0)).all(axis=2)
            else:
                hits = (y - residuals).argmax(axis=2) == y.argmax(axis=2)
            part = to_host(self._weights_there.dot(hits.astype(np.float64)))
        self._parts.append(part)

    def result(self) -> ScoreTotals:
        if self.kind == "correlation":
            fields = zip(*map(dataclasses.astuple, self._parts), strict=True)
            return ScoreTotals(StatisticsStack(*map(np.concatenate, fields)))
        joined = np.concatenate(self._parts)
        if self.kind == "rows":
            return ScoreTotals(rows=((self.rows, to_host(self.y), self.weights, joined),))
        return ScoreTotals(hits=joined, weight=self.weights.sum())
