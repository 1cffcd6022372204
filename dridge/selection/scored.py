"""Test sets under a `Scoring`.

Each poses as a single row whose error is minus its score. So the mean that `FoldErrors` takes over
rows is the mean over folds, which is what scikit-learn takes.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector, to_device, to_host
from dridge.scans.gather import Rows
from dridge.selection.choice import Curve
from dridge.selection.fold_errors import TestSet
from dridge.selection.folds import Split
from dridge.selection.leave_one_out import dual_leave_one_out
from dridge.selection.scoring import ScoreAccumulator, Scoring, agreement, y_squares
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition
from dridge.summaries.statistics import Statistics


class RowSet(TestSet, Protocol):
    def residuals(self, alpha: float) -> Matrix:
        """√w e of each test row. Shape (rows, t)."""


@dataclass(frozen=True)
class _Scored:
    scoring: Scoring
    test: TestSet

    @property
    def n_samples(self) -> int:
        return int(self.scoring.is_defined(self.test.n_samples))

    def rounding(self, alphas: Vector) -> Vector:
        return self.test.rounding(alphas)

    def squared_errors(self, alphas: Vector) -> Matrix:
        return self._losses(alphas) if self.n_samples else np.zeros((len(alphas), 1))

    def _losses(self, alphas: Vector) -> Matrix:
        raise NotImplementedError


@dataclass(frozen=True)
class _ScoredRows(_Scored):
    test: RowSet
    rows: Rows
    tested: Indices

    def _losses(self, alphas: Vector) -> Matrix:
        scoring = self.scoring
        rows = self.rows
        tested = self.tested
        y = rows.targets[tested]
        weights = rows.weights[tested]
        if scoring.tallies is None:
            errors = self.test.squared_errors(alphas)
            return scoring.of_sums(errors, weights.sum(), y_squares(y, weights))
        accumulator = ScoreAccumulator(scoring.tallies, rows.kept[tested], y, weights)
        for alpha in alphas:
            accumulator.add_weighted(self.test.residuals(alpha))
        return scoring.of_tally(accumulator.result(), y.shape[1])


@dataclass(frozen=True)
class _ScoredSummary(_Scored):
    weight: float
    y_squares: Vector

    def _losses(self, alphas: Vector) -> Matrix:
        return self.scoring.of_sums(self.test.squared_errors(alphas), self.weight, self.y_squares)


@dataclass(frozen=True)
class CorrelatedSummary:
    """Test rows that are known by their statistics, under the correlation with `train`'s fit."""

    train: Decomposition
    test: Statistics

    @property
    def n_samples(self) -> int:
        return int(self.test.n_samples > 1)

    def rounding(self, alphas: Vector) -> Vector:
        return self.train.accuracy.worst(self.train.spectrum, alphas)

    def squared_errors(self, alphas: Vector) -> Matrix:
        gram = self.test.scatter.as_gram()
        mean = self.test.y_mean
        sizes = gram.yy + mean.weight * mean.value**2
        losses = []
        for alpha in alphas:
            coef = to_device(self.train.coef(alpha).T, gram.xx)
            spread = np.maximum(to_host(np.einsum("ij,ij->j", coef, gram.xx @ coef)), 0)
            along = to_host(np.einsum("ij,ij->j", coef, gram.xy))
            losses.append(-agreement(along, gram.yy, spread, sizes))
        return np.array(losses)


def scored_rows(scoring: Scoring | None, test: RowSet, rows: Rows, split: Split) -> TestSet:
    """The test set of a split of rows that are in memory."""
    if scoring is None:
        return test
    return _ScoredRows(scoring, test, rows, np.repeat(np.arange(len(split[1])), split[1]))


def scored_summary(scoring: Scoring | None, held: TestSet, test: Statistics) -> TestSet:
    """The test set of rows that are known by their statistics, for a score of squared errors."""
    if scoring is None:
        return held
    return _ScoredSummary(scoring, held, test.y_mean.weight, test.scatter.y_squares)


def scored_leave_one_out(
    scoring: Scoring | None, fit: DualDecomposition, rows: Rows, alphas: Vector
) -> Curve:
    """The score of all the rows together, each predicted from the others."""
    n, t = rows.targets.shape
    if scoring is None or scoring.tallies is None:
        curve = dual_leave_one_out(fit, rows.kept, alphas)
        if scoring is None:
            return curve
        sums = curve.errors * n, rows.weights.sum(), y_squares(rows.targets, rows.weights)
        return Curve(scoring.of_sums(*sums), curve.rounding)
    accumulator = ScoreAccumulator(scoring.tallies, rows.kept, rows.targets, rows.weights)
    curve = dual_leave_one_out(fit, rows.kept, alphas, accumulator.add_weighted)
    tally = accumulator.result()
    return Curve(scoring.of_tally(tally, t), curve.rounding, scoring.results(tally))
