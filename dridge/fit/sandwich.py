"""Robust (HC1) and clustered (CR1) standard errors of a fit, from one more pass over its rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dridge.core.arrays import Indices, Matrix, Spans, Vector, spans
from dridge.core.errors import warn
from dridge.core.memory import array_bytes
from dridge.design.clusters import Clusters
from dridge.design.data import Data
from dridge.engine import Step, largest_batch
from dridge.results.solution import Solution
from dridge.results.uncertainty import Uncertainty, uncertainty_of
from dridge.scans.fused import only_columns
from dridge.scans.predict import predictor
from dridge.scans.rowwise import executor_for
from dridge.scans.sandwich import Scores, SumScores, level_numbers
from dridge.spectral.sums import column_squares

#: Rows whose RSS differs from the fit's by more than this share are not the fitted ones.
_OTHER_ROWS = 1e-2


class Errors(NamedTuple):
    std: Matrix  # (t, columns)
    df: Vector  #: of the t distribution, for each target


def sandwich_errors(
    data: Data, solution: Solution, columns: Indices, clusters: Clusters | None
) -> Errors:
    """Targets that share their rows and their penalty share a pass."""
    t = solution.targets.width
    found = Errors(np.full((t, len(columns)), np.nan), np.full(t, np.nan))
    data = replace(data, per_target=False)
    executor_for(data).release_memory()
    for plain, targets in solution.plain_fits:
        uncertainty = uncertainty_of(plain, "coef_table")
        for alpha in np.unique(plain.alpha):
            own = np.flatnonzero(plain.alpha == alpha)
            rows = data
            picked = targets[own]
            if solution.parts:  # the other targets' gaps must not take its rows
                rows = data.with_sources(y=only_columns(data.sources["y"], picked))
                picked = np.arange(len(own))
            sandwich = _Sandwich(rows, picked, uncertainty, own, clusters)
            found.std[targets[own]], found.df[targets[own]] = sandwich.errors(columns)
    return found


@dataclass
class _Sandwich:
    """For the `targets` of a plain fit that have one alpha. They are `picked` from the data's y."""

    data: Data
    picked: Indices
    uncertainty: Uncertainty
    targets: Indices
    clusters: Clusters | None

    def __post_init__(self) -> None:
        self.solution = self.uncertainty.solution
        self.factors: Spans = () if self.clusters is None else self.solution.penalty.fixed_effects
        self.residual_df = self.uncertainty.residual_df()[self.targets]

    def _pass(self, influences: Matrix, intercepts: Vector) -> SumScores:
        solution = self.solution
        numbers = level_numbers(self.factors, solution.features.width)
        coef = np.vstack([solution.coef[self.targets], influences, numbers])
        intercept = np.concatenate(
            [solution.intercept[self.targets], intercepts, np.zeros(len(numbers))]
        )
        data, function = predictor(self.data, coef, intercept)
        family = None if solution.glm is None else solution.family
        return SumScores(data, self.picked, function, self.clusters, self.factors, family)

    def _blank(self, count: int) -> SumScores:
        """A pass of the size that so many coefficients take."""
        return self._pass(np.zeros((count, self.solution.features.width)), np.zeros(count))

    def _plan(self, count: int) -> Step[SumScores]:
        p = self.solution.features.width
        executor = executor_for(self.data)
        held = array_bytes(influences_and_copies=(6, count + len(self.targets), p))
        memory = executor.estimate(f"Robust errors of {p:,} columns", held)
        if not memory.fits:
            return Step(executor, self._blank(0), None, memory)
        return executor.holding(held).plan(self._blank(count))

    def errors(self, columns: Indices) -> Errors:
        step: Step[Any] = largest_batch(self._plan, max(len(columns), 1))
        step.memory.require()
        batches = spans(len(columns), step.work.c)
        step = replace(step, work=None)  # its pass held coefficients for every level
        alpha = self.solution.alpha[self.targets[0]]
        variances = np.empty((len(self.targets), len(columns)))
        df = self.residual_df
        for some in batches:
            step.executor.release_memory()
            scores = step.of(self._pass(*self.uncertainty.influences(alpha, columns[some]))).run()
            self._check_rows(scores)
            variances[:, some], df = self._variances(scores)
        if (variances < 0).any():
            warn(
                "With two clusterings, the variance of some coefficients comes out negative, as it "
                "may where clusters are few. Their standard errors are NaN.",
                UserWarning,
            )
        return Errors(np.sqrt(np.where(variances < 0, np.nan, variances)), df)

    def _check_rows(self, scores: Scores) -> None:
        n = self.solution.n_samples
        rss = self.uncertainty.noise_variance()[self.targets] * self.residual_df
        if scores.n_samples != n:
            difference = f"has {scores.n_samples:,} rows that count, and the fit had {n:,}"
        elif (abs(scores.rss - rss) > _OTHER_ROWS * rss + 1e-12 * scores.y_squares).any():
            difference = "leaves other residuals than the fit's"
        else:
            return
        raise ValueError(
            f"The data given to coef_table {difference}. Pass the X and y that the model was "
            "fitted to, with the same sample_weight and offset if it had any."
        )

    def _variances(self, scores: Scores) -> tuple[Matrix, Vector]:
        n = scores.n_samples
        t = len(self.targets)
        left = np.where(self.residual_df > 1e-6, self.residual_df, np.nan)
        if self.clusters is None:
            return (n / left)[:, None] * scores.squares.reshape(t, -1), left

        sums = [_summed(scores.by_cell, of_cells) for of_cells in self.clusters.of_cells]
        n_clusters = min(map(len, sums))
        if n_clusters < 2:
            raise ValueError(
                "cluster puts all of the fitted rows in one cluster. It needs two or more."
            )
        total = sum(map(_corrected_squares, sums))
        if len(sums) == 2:  # rows that share both clusters have been counted twice
            total = total - _corrected_squares(scores.by_cell[scores.by_cell[:, -1] > 0])
        left = left + self._nested_parameters(scores)
        return ((n - 1) / left)[:, None] * np.reshape(total, (t, -1)), np.full(t, n_clusters - 1.0)

    def _nested_parameters(self, scores: Scores) -> Vector | float:
        """How many parameters go uncounted, since their factors are nested in the clusters."""
        least, negated = np.moveaxis(scores.extremes, 1, 0)
        has_rows = negated[0] <= 0
        counted = self.solution.features.width + 1
        largest = 1
        first = 0
        for start, stop in self.factors:
            own = slice(first, first + stop - start)
            first = own.stop
            n_levels = int(has_rows[own].sum())
            counted -= stop - start
            if (least == -negated)[:, own][:, has_rows[own]].all(axis=1).any():
                largest = max(largest, n_levels)
            else:
                counted += n_levels - 1
        if largest == 1:
            return 0.0
        # Several nested factors overlap by an unknown number, but the rest are at most `counted`.
        return np.maximum(largest - 1, scores.n_samples - self.residual_df - counted)


def _summed(by_cell: Matrix, of_cells: Indices) -> Matrix:
    """The sums of each cluster that has rows."""
    sums: Matrix = np.column_stack([np.bincount(of_cells, column) for column in by_cell.T])
    return sums[sums[:, -1] > 0]


def _corrected_squares(sums: Matrix) -> Vector:
    count = len(sums)
    return count / (count - 1) * column_squares(sums[:, :-1])
