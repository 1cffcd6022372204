"""Scores of held-out predictions, as criteria in place of the squared error.

The mean squared error and R² follow from the sums of squared errors that every solver has. The
others need the residuals themselves, which a solver hands to a `ScoreAccumulator` alpha by alpha.
"""

import dataclasses
from collections.abc import Callable
from operator import add
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Array, Floats, Indices, Labels, Matrix, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.summaries.agreement import Agreement, correlation, r_squared

T = TypeVar("T")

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
    def tallies(self) -> str | None:
        """What a `ScoreAccumulator` keeps for it; None if sums of squared errors suffice."""
        if self.stores or self.scorer is not None:
            return "rows"
        if self.name == "accuracy":
            return "signs" if self.multilabel else "classes"
        return "correlation" if self.name == "correlation" else None

    @property
    def is_smooth(self) -> bool:
        """Whether it is a smooth function of alpha, which summaries of the rows can give."""
        return self.tallies in (None, "correlation")

    def is_defined(self, n_samples: int) -> bool:
        return n_samples > (self.scorer is None and self.name in ("r2", "correlation"))

    def tally_bytes(self, n_rows: int, n_alphas: int, t: int) -> int:
        """The size of a `ScoreTotals` of so many rows."""
        if self.tallies == "rows":
            return array_bytes(errors=(n_rows, n_alphas, t), y=(n_rows, t), of_rows=(2, n_rows))
        if self.tallies == "correlation":
            return array_bytes(moments=(10, n_alphas, t))
        return array_bytes(sums=n_alphas)

    def of_sums(self, errors: Matrix, weight: float, y_squares: Vector) -> Matrix:
        """Minus the score, from Σ w e² of shape (a, t), Σ w, and the scatter of y."""
        return -r_squared(errors, y_squares) if self.name == "r2" else errors / weight

    def of_tally(self, tally: "ScoreTotals", t: int) -> Matrix:
        """Minus the score. Shape (a, t)."""
        if tally.hits is not None:
            return np.repeat(-tally.hits[:-1, None] / tally.hits[-1], t, axis=1)
        found = tally.agreement
        if found is not None:
            sizes = found.squares[0] + found.weights * (found.origins[0] + found.offsets[0]) ** 2
            return -agreement(found.products, found.squares[0], found.squares[1], sizes).reshape(
                -1, t
            )
        rows, y, weights, residuals = tally.gathered()
        if self.scorer is not None:
            return -np.array([self.scorer(self, y, y - each, weights) for each in residuals])
        kind = dataclasses.replace(self, stores=False).tallies
        if kind is not None:
            accumulator = ScoreAccumulator(kind, rows, y, weights)
            for each in residuals:
                accumulator.add(each[:, None])
            return self.of_tally(accumulator.result(), t)
        errors = np.array([weights @ each**2 for each in residuals])
        if self.name is None:
            return errors / len(y)
        return self.of_sums(errors, weights.sum(), y_squares(y, weights))

    def results(self, tally: "ScoreTotals") -> NDArray[np.float64] | None:
        """If they are stored: each row's predictions, or its w e² without a score. (n, a, t)."""
        if not self.stores:
            return None
        _, y, _, residuals = tally.rows[0]
        shape = (self.n_rows, len(residuals), y.shape[1])
        found = np.full(shape, 0.0 if self.name is None else np.nan)
        for rows, y, weights, residuals in tally.rows:
            own = weights[:, None] * residuals**2 if self.name is None else y - residuals
            found[rows] = own.transpose(1, 0, 2)
        return found


def y_squares(y: Matrix, weights: Vector) -> Vector:
    return Agreement.of_rows(y, y, weights, "r2", np).squares[0]


def agreement(products: Matrix, squares: Vector, others: Matrix, sizes: Vector) -> Matrix:
    """The correlation, and 0 where y or its prediction is constant. `sizes` is Σ w y²."""
    varies = others > _FLAT**2 * sizes
    return np.where(varies, np.nan_to_num(correlation(products, squares, others)), 0.0)


@record
class ScoreTotals:
    """What is kept of some rows' residuals at each alpha. `a + b` is that of the rows of both."""

    agreement: Agreement | None = None  #: with a target for each pair of alpha and target
    #: The weight that is classified rightly at each alpha, and all of it.
    hits: Vector | None = None
    #: Runs of rows: their numbers, y, weights, and residuals of shape (a, rows, t).
    rows: tuple[tuple[Indices, Matrix, Vector, Floats], ...] = ()

    def __add__(self, other: "ScoreTotals") -> "ScoreTotals":
        agreement = _added(self.agreement, other.agreement)
        return ScoreTotals(agreement, _added(self.hits, other.hits), self.rows + other.rows)

    def gathered(self) -> tuple[Indices, Matrix, Vector, NDArray[np.float64]]:
        """The `rows` as one run, in the order of the data."""
        rows, y, weights, residuals = zip(*self.rows, strict=True)
        numbers = np.concatenate(rows)
        order = np.argsort(numbers, kind="stable")
        joined = np.concatenate(residuals, axis=1)
        for each in joined:
            each[...] = each[order]
        return numbers[order], np.concatenate(y)[order], np.concatenate(weights)[order], joined


def _added(a: T | None, b: T | None) -> T | None:
    if a is None or b is None:
        return b if a is None else a
    return add(a, b)


class ScoreAccumulator:
    """Takes the residuals of some rows at successive alphas. y and those are on `xp`'s device."""

    def __init__(
        self, kind: str, rows: Indices, y: Array, weights: Vector, xp: ModuleType = np
    ) -> None:
        self.kind = kind
        self.rows = rows
        self.weights = weights
        self.xp = xp
        self.y = y.astype(np.float64)
        self._sent = xp.asarray(weights)
        self._parts: list[Any] = []

    def add_weighted(self, residuals: Matrix) -> None:
        """Those at one alpha, times √w."""
        self.add((residuals / np.sqrt(self.weights)[:, None])[:, None])

    def add(self, residuals: Array) -> None:
        """Those at some alphas. Shape (rows, alphas, t)."""
        xp = self.xp
        y = self.y[:, None]
        n, count, t = residuals.shape
        if self.kind == "rows":
            self._parts.append(to_host(residuals).transpose(1, 0, 2).copy())
        elif self.kind == "correlation":
            given = xp.tile(self.y, (1, count)), (y - residuals).reshape(n, count * t)
            self._parts.append(Agreement.of_rows(*given, self._sent, self.kind, xp))
        else:
            if self.kind == "signs" or t == 1:
                hits = ((y > residuals) == (y > 0)).all(axis=2)
            else:
                hits = (y - residuals).argmax(axis=2) == y.argmax(axis=2)
            self._parts.append(to_host(xp.dot(self._sent, hits.astype(np.float64))))

    def result(self) -> ScoreTotals:
        if self.kind == "rows":
            residuals = np.concatenate(self._parts)
            return ScoreTotals(rows=((self.rows, to_host(self.y), self.weights, residuals),))
        if self.kind == "correlation":
            fields = zip(*(vars(each).values() for each in self._parts), strict=True)
            return ScoreTotals(Agreement(*(np.concatenate(each, axis=-1) for each in fields)))
        return ScoreTotals(hits=np.append(np.concatenate(self._parts), self.weights.sum()))
