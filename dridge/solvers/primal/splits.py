"""Cross-validation in the primal, where a split is the statistics of its two sets of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dridge.core.arrays import Array, Vector
from dridge.selection.fold_errors import TestSet, refuse_empty_training
from dridge.selection.folds import SplitTable
from dridge.selection.held_out import SummaryTest
from dridge.selection.scored import correlated_summary, scored_summary
from dridge.selection.scoring import Scoring
from dridge.solvers.primal.fold_scores import FoldScores
from dridge.spectral.primal import PrimalFactor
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


@dataclass
class PrimalTraining:
    """A `Training`. Under a score that needs the test rows themselves, `scores` reads them."""

    factor: PrimalFactor
    #: The test rows along V, for squared errors; or else their XᵀX, for a correlation.
    test: SummaryTest | Array
    scoring: Scoring | None
    scores: FoldScores | None
    tolerance: float

    on_device = ("factor", "test")

    def hold_out(self, split: SplitStatistics) -> TestSet:
        fit = self.factor.project(split.train, self.tolerance)
        if isinstance(self.test, SummaryTest):
            return scored_summary(self.scoring, self.test.hold_out(fit, split.test), split.test)
        if self.scores is not None:
            return self.scores.hold_out(split.number, fit)
        return correlated_summary(fit, split.test, self.test)

    def prepare(self, alphas: Vector) -> None:
        if isinstance(self.test, SummaryTest):
            self.test.columns.prepare(alphas)
