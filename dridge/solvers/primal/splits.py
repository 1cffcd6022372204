"""Cross-validation in the primal, where a split is the statistics of its two sets of rows."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from dridge.core.arrays import Array, Vector, to_device
from dridge.core.by_target import take
from dridge.selection.fold_errors import TestSet, refuse_empty_training
from dridge.selection.folds import SplitTable
from dridge.selection.held_out import SummaryTest
from dridge.selection.scored import CorrelatedSummary, scored_summary
from dridge.selection.scoring import Scoring
from dridge.selection.unestimable import check_summary
from dridge.solvers.primal.fold_scores import FoldScores
from dridge.spectral.primal import PrimalFactor
from dridge.summaries.gram import Gram
from dridge.summaries.statistics import Statistics

#: The statistics of each segment of one or more tables in turn; None for an empty segment.
Segments = Sequence[Statistics | None]


class SplitStatistics(NamedTuple):
    number: int
    train: Statistics
    test: Statistics


def total(segments: Segments) -> Statistics:
    """The statistics of all the rows, from the segments of one table."""
    first, *others = [segment for segment in segments if segment is not None]
    return sum(others, first)


def splits_of_segments(table: SplitTable, segments: Segments) -> Iterator[SplitStatistics]:
    """Those of the table's splits that have rows to test."""
    for number, (train, test) in enumerate(table.statistics(segments), table.first):
        if train is None:
            refuse_empty_training(number)
        if test is not None:
            yield SplitStatistics(number, train, test)


class PrimalTraining:
    """A `Training`. Under a score that needs the test rows themselves, `scores` reads them."""

    def __init__(
        self,
        factor: PrimalFactor,
        split: SplitStatistics,
        scoring: Scoring | None,
        scores: FoldScores | None,
        tolerance: float,
    ) -> None:
        self.factor = factor
        self.scoring = scoring
        self.scores = scores
        self.tolerance = tolerance
        #: The test rows along V, for squared errors; or else their XᵀX, for a correlation.
        self.test: SummaryTest | None = None
        self.test_products: Array = None

        test = _one_target(split.test)
        fit = factor.project(_one_target(split.train), tolerance)
        if scoring is None or scoring.tallies is None:
            self.test = SummaryTest(fit, test)
            return
        check_summary(fit, test)
        if scores is None:
            self.test_products = test.scatter.as_gram().xx

    def hold_out(self, split: SplitStatistics) -> TestSet:
        fit = self.factor.project(split.train, self.tolerance)
        if self.test is not None:
            return scored_summary(self.scoring, self.test.hold_out(fit, split.test), split.test)
        if self.scores is not None:
            return self.scores.hold_out(split.number, fit)
        scatter = split.test.scatter
        if isinstance(scatter, Gram):  # a tile's lacks XᵀX
            scatter = Gram(self.test_products, scatter.xy, scatter.yy)
        return CorrelatedSummary(fit, replace(split.test, scatter=scatter))

    def prepare(self, alphas: Vector) -> None:
        if self.test is not None:
            self.test.columns.prepare(self.factor.d, alphas)

    def to_device(self, other: object) -> Self:
        moved = copy.copy(self)
        moved.factor = self.factor.to_device(other)
        if self.test is not None:
            moved.test = self.test.to_device(other)
        if self.test_products is not None:
            moved.test_products = to_device(self.test_products, other)
        return moved


def _one_target(statistics: Statistics) -> Statistics:
    return statistics if statistics.n_targets == 1 else take(statistics, slice(0, 1))
