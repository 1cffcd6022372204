"""X in the dual: the inner products of its rows, over each band of columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.collecting import collected
from dridge.scans.fused import Reading
from dridge.scans.gather import Rows
from dridge.selection.fold_errors import splits_of_rows
from dridge.selection.held_out import RowTest
from dridge.solvers.dual.large_columns import LargeColumns
from dridge.solvers.dual.passes import Multiplied, MultiplyColumns, Summed
from dridge.solvers.dual.targets import DualTraining, RowsPart, RowSplit
from dridge.solvers.problem import Candidate, Problem
from dridge.solvers.projections import Projections
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.bands import RowSystem
from dridge.spectral.dual import DualFactor, RowProducts

if TYPE_CHECKING:
    from dridge.solvers.dual.plan import DualPlan

#: In place of a split's number: all the rows.
_ALL_ROWS = -1


@dataclass(frozen=True)
class BandProducts:
    """The rows' products under one weighting. Without bands, all the columns are one band."""

    matrices: list[Matrix]
    first: RowProducts  #: those of the first band

    def under(self, candidate: Candidate) -> RowProducts:
        factors = candidate.band_factors
        if factors is None:
            return self.first
        total = self.matrices[0] / factors[0]
        for matrix, factor in zip(self.matrices[1:], factors[1:], strict=True):
            total += matrix / factor
        return replace(self.first, matrix=total)


class DualPart(RowsPart):
    """A training set that is standardised by itself has products of its own."""

    whole: BandProducts  #: of all its rows, once `reading` has been made
    unpenalised: Matrix  #: those columns, whole

    def __init__(self, plan: "DualPlan", problem: Problem, rows: Rows) -> None:
        """Its products have yet to be read."""
        super().__init__(problem, rows, plan.sweeping, TOLERANCE[plan.executor.options.precision])
        self.plan = plan
        self.backend = plan.executor.backend
        self.keeps_tests = plan.may_keep_tests(rows)
        self._of_splits: dict[int, BandProducts] = {}  #: those that the last pass gave
        self.penalty = problem.config.penalty(problem.data.X.shape[1])
        self.large = LargeColumns(np.arange(0), self.penalty)
        if plan.stable:
            n = len(rows.kept)
            self.large = LargeColumns.find(
                self.multiplying(np.zeros((n, 1))).alone(), n, self.penalty
            )

    def multiplying(
        self, vectors: Matrix, *, with_z: bool = False, and_back: bool = False
    ) -> Reading[Multiplied]:
        """The pass for Zᵀ√w times the `vectors`. The large columns are left out of Z."""
        n, count = vectors.shape
        if with_z:
            count += n
        work = MultiplyColumns(self.problem.data, count, with_z=with_z, and_back=and_back)
        arguments = self.rows.kept, self.large.others, self.rows.weights, vectors
        return Reading(self.plan.at_the_end.plan(work), arguments, lambda found: found, self.subset)

    def reading(self, first: int = _ALL_ROWS, *, may_round: bool = False) -> Reading[None]:
        """The pass for as many training sets as fit, from the split of this number on."""
        weightings = dict(islice(self._weightings(first), self.plan.summing.work.count))

        def finish(sums: Summed) -> None:
            matrices, self.unpenalised, precision = sums
            for number, weights in weightings.items():
                own = [matrices.pop(0) for _ in range(self.plan.n_bands)]
                products = self._products(own, weights, precision)
                if number == _ALL_ROWS:
                    self.whole = products
                else:
                    self._of_splits[number] = products

        arguments = self.rows.kept, self.large.others, list(weightings.values()), may_round
        return Reading(self.plan.summing, arguments, finish, self.subset)

    def _weightings(self, first: int) -> Iterator[tuple[int, Vector]]:
        weights = self.rows.weights
        if first == _ALL_ROWS:
            yield _ALL_ROWS, weights
        if self.config.standardize:
            for number, (train, _) in splits_of_rows(self.problem.folds, self.rows):
                if number >= first:
                    yield number, weights * train

    def _products(self, matrices: list[Matrix], weights: Vector, precision: str) -> BandProducts:
        large, covariates = self.large.split(self.unpenalised, weights)
        first = RowProducts(
            np.vstack([large.T, matrices.pop()]) if self.plan.stable else matrices[0],
            not self.plan.stable,
            covariates,
            self.penalty.fit_intercept,
            precision,
            int(np.count_nonzero(self.penalty.factors)),
            large.shape[1],
        )
        return BandProducts(matrices, first)

    def factorize(self, candidate: Candidate) -> DualFactor:
        return DualFactor(self.whole.under(candidate), self.rows.weights, self.backend)

    def factorize_split(
        self, candidate: Candidate, split: RowSplit, grid: Vector | None
    ) -> DualTraining:
        products = self.whole
        if self.config.standardize:
            if split.number not in self._of_splits:
                self._of_splits.clear()
                self.reading(split.number).alone()  # X is read again, for the next splits
            products = self._of_splits[split.number]
        test = RowTest(products.under(candidate), self.rows.weights, split.uses, self.backend)
        return DualTraining(test, self.tolerance)

    def band_system(self) -> RowSystem:
        matrices = self.whole.matrices
        sizes = np.array([np.trace(each) or 1.0 for each in matrices])
        factor = self.factorize(Candidate(band_factors=sizes))

        def projections(targets: Matrix) -> Projections:
            return Projections.of(factor.project(targets, self.tolerance))

        like = factor.project(self.rows.targets[:, :1], self.tolerance)
        found = collected(projections, self.whole_of_all(), scratch=self.config.scratch)
        return RowSystem(found.in_place_of(like), matrices)

    def release(self) -> None:
        """Drop the products, to make room for the last pass."""
        del self.whole
        self._of_splits.clear()


def read_once_for_all(parts: list[DualPart]) -> None:
    """Products that no part's own scales enter are summed once, and each part takes its rows."""
    kept, firsts = np.unique(np.concatenate([part.rows.kept for part in parts]), return_index=True)
    weights = np.concatenate([part.rows.weights for part in parts])[firsts]
    readings = [part.reading() for part in parts]
    sums = readings[0].step.run(kept, parts[0].large.others, [weights])
    for part, reading in zip(parts, readings, strict=True):
        own = np.searchsorted(kept, part.rows.kept)
        matrices = list(sums.matrices)
        if len(own) < len(kept):
            matrices = [each[np.ix_(own, own)] for each in matrices]
        reading.finish(Summed(matrices, sums.unpenalised[own], sums.precision))
