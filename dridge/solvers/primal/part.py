"""X and its targets in the primal: the statistics of the rows."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from dridge.backends import Backend
from dridge.core.arrays import Vector
from dridge.core.by_target import take
from dridge.engine.threads import blas_limit
from dridge.selection.choice import Curve
from dridge.selection.held_out import SummaryTest
from dridge.selection.search import FORMULAS
from dridge.selection.unestimable import check_summary
from dridge.solvers.direct import Part
from dridge.solvers.factorization import Projected
from dridge.solvers.primal.fold_scores import FoldScores
from dridge.solvers.primal.leave_one_out import LeftOutRows, leave_one_out_curves
from dridge.solvers.primal.splits import PrimalTraining, SplitStatistics
from dridge.solvers.problem import Candidate
from dridge.spectral.bands import ColumnSystem
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.primal import PrimalFactor
from dridge.spectral.tridiagonal import decompose_for_path
from dridge.summaries.statistics import Statistics

#: Fewer columns are factorized faster by one thread. NumPy and SciPy each have a BLAS, whose
#: threads go on spinning while the other works.
_FEW_COLUMNS = 640


def _threads_for(statistics: Statistics) -> AbstractContextManager[None]:
    return blas_limit(1) if statistics.n_features < _FEW_COLUMNS else nullcontext()


@dataclass(frozen=True)
class TargetStatistics:
    """The `Targets` of the primal."""

    whole: Statistics
    splits: Callable[[], Iterable[SplitStatistics]] = tuple
    rows: LeftOutRows | None = None  #: for leave-one-out

    @property
    def width(self) -> int:
        return self.whole.n_targets

    def leave_one_out(self, fits: Sequence[Decomposition], grids: list[Vector]) -> list[Curve]:
        assert self.rows is not None
        return leave_one_out_curves([self.rows], [fits], grids, self.rows.plan.executor.held)[0]


@dataclass(eq=False)
class PrimalPart(Part):
    """Its `held_targets` are `TargetStatistics`."""

    backend: Backend
    scores: FoldScores | None = None  #: for folds under a score that needs the rows

    def factorize(self, candidate: Candidate) -> PrimalFactor:
        statistics = self.whole_of_some()
        with _threads_for(statistics):
            return self.factor_of(statistics, candidate)

    def fit(self, candidate: Candidate) -> Projected:
        config = self.config
        is_plain = config.kernel is None and not config.has_bands and config.store_basis == "auto"
        if not (is_plain and config.search.criterion in FORMULAS):
            return super().fit(candidate)
        statistics = self.whole_of_some()
        penalty = config.penalty(statistics.n_features)
        with _threads_for(statistics):
            return decompose_for_path(statistics, penalty, self.backend, self.tolerance)

    def factorize_split(
        self, candidate: Candidate, split: SplitStatistics, grid: Vector | None
    ) -> PrimalTraining:
        search = self.config.search
        with _threads_for(split.train):
            factor = self.factor_of(split.train, candidate)
            # What is kept of the test rows is the same for any targets.
            fit = factor.project(take(split.train, slice(1)), self.tolerance)
            test = take(split.test, slice(1))
            check_summary(fit, test)
            kept = test.scatter.as_gram().xx if search.totals_kind else SummaryTest(fit, test)
        return PrimalTraining(factor, kept, search.scoring, self.scores, self.tolerance)

    def factor_of(self, statistics: Statistics, candidate: Candidate) -> PrimalFactor:
        """A GPU keeps it, unless tiles are to take it elsewhere."""
        if self.tiles is None:
            statistics = statistics.to_solve(self.backend)
        penalty = self.config.penalty(statistics.n_features, candidate)
        return PrimalFactor(statistics, penalty, self.backend)

    def band_system(self) -> ColumnSystem:
        config = self.config
        assert config.bands is not None
        statistics = self.whole_of_all().on_host()
        penalty = config.penalty(statistics.n_features)
        return ColumnSystem(statistics, penalty, config.bands.bands.band_of, config.scratch)


class ValidatedPart(PrimalPart):
    """Its one split trains on all its rows, so that the last factor often serves again."""

    _last: tuple[Candidate, PrimalFactor] | None = None

    def factor_of(self, statistics: Statistics, candidate: Candidate) -> PrimalFactor:
        if self._last is None or self._last[0] is not candidate:
            self._last = None
            self._last = candidate, super().factor_of(statistics, candidate)
        return self._last[1]
