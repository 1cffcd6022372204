"""Test sets under a `Scoring`.

Each poses as a single row whose error is minus its score. So the mean that `cross_validate` takes
over rows is the mean over folds, which is what scikit-learn takes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix, Vector, to_device
from dridge.scans.gather import Rows
from dridge.selection.fold_errors import TestSet
from dridge.selection.scoring import ScoreAccumulator, Scoring, agreement, y_squares
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.sums import column_dots
from dridge.summaries.statistics import Statistics


class RowSet(TestSet, Protocol):
    def residuals(self, alpha: float) -> Matrix:
        """√w e of each test row. Shape (rows, t)."""


class Scored(NamedTuple):
    """A `TestSet`. It counts as no row if it has too few for a score."""

    n_samples: int
    squared_errors: Callable[[Vector], Matrix]
    rounding: Callable[[Vector], Vector]


def scored_rows(scoring: Scoring, test: RowSet, rows: Rows, tested: Indices) -> TestSet:
    """The `tested` ones among `rows` that are in memory."""

    def losses(alphas: Vector) -> Matrix:
        y = rows.targets[tested]
        weights = rows.weights[tested]
        if scoring.totals_kind is None:
            errors = test.squared_errors(alphas)
            return scoring.of_sums(errors, weights.sum(), y_squares(y, weights))
        accumulator = ScoreAccumulator(scoring.totals_kind, rows.kept[tested], y, weights)
        for alpha in alphas:
            accumulator.add_weighted(test.residuals(alpha))
        return scoring.of_totals(accumulator.result(), y.shape[1])

    return Scored(scoring.is_defined(len(tested)), losses, test.rounding)


def scored_summary(scoring: Scoring | None, held: TestSet, test: Statistics) -> TestSet:
    """Rows that are known by their statistics, under a score of their squared errors."""
    if scoring is None:
        return held
    weight = test.y_mean.weight
    squares = test.scatter.y_squares

    def losses(alphas: Vector) -> Matrix:
        return scoring.of_sums(held.squared_errors(alphas), weight, squares)

    return Scored(scoring.is_defined(test.n_samples), losses, held.rounding)


def correlated_summary(train: Decomposition, test: Statistics, xx: Array) -> TestSet:
    """The same under the correlation. `xx` is their XᵀX, which a tile's statistics lack."""
    gram = test.scatter.as_gram()
    xy = gram.xy
    yy = gram.yy
    sizes = yy + test.y_mean.weight * test.y_mean.value**2

    def losses(alphas: Vector) -> Matrix:
        found = []
        for alpha in alphas:
            coef = to_device(train.coef(alpha).T, xx)
            spread = np.maximum(column_dots(coef, xx @ coef), 0)
            found.append(-agreement(column_dots(coef, xy), yy, spread, sizes))
        return np.array(found)

    return Scored(test.n_samples > 1, losses, partial(train.accuracy.worst, train.spectrum))
