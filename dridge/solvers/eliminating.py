"""The primal solver for a table with a large factor, which it eliminates from a sparse summary."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Matrix, Vector
from dridge.core.errors import quoted, warn
from dridge.elimination.criteria import AlphaByAlpha, EliminatedBands, HeldOutCounts
from dridge.elimination.system import Elimination, elimination_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.engine.heap import release_freed_memory
from dridge.results.eliminated import (
    DeferredLevels,
    Eliminated,
    EliminatedPath,
    estimation_note,
    unlisted_factors,
)
from dridge.results.scattering import columns_of
from dridge.results.solution import Solution
from dridge.scans.fused import Reading, read_fused
from dridge.scans.pairs import PairLimit, TooManyPairsError, summary_bytes, with_most_pairs
from dridge.scans.summarize import SummaryPlan
from dridge.selection.fold_errors import TestSet
from dridge.selection.scored import scored_summary
from dridge.solvers.banded import BandFigures, banded_solution, factors_to_solve
from dridge.solvers.base import IterativeSolver, Restart, Review, Solver
from dridge.solvers.direct import Chosen, DirectSolver, Part
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.part import TargetStatistics
from dridge.solvers.primal.solver import fields_of, targets_of_summary
from dridge.solvers.primal.splits import SplitStatistics
from dridge.solvers.problem import Candidate, FitConfig, Problem
from dridge.spectral.accuracy import TOLERANCE, ErrorEstimate
from dridge.summaries.disclosure import recentred
from dridge.summaries.statistics import Statistics

#: The cost of one of elimination's operations, in those of dense algebra. Moving a value of a
#: target costs as many as the second number, and starting a factorization as many as the third.
_COST = 1.0
_FOR_EACH_VALUE = 500
_FOR_EACH_ALPHA = 5e7
#: About how many factorizations the automatic grid takes.
_GRID = 80
#: Where the optimiser fails, each candidate would take a factorization for each of its alphas.
_NO_CANDIDATES = MemoryEstimate.impossible("")


def obstacle(config: FitConfig, features: Schema) -> str:
    """What a fit asks for that keeps its largest factor from being eliminated, if anything."""
    search = config.search
    factors = np.broadcast_to(1.0, features.width) if config.factors is None else config.factors
    own = [factors[slice(*span)] for span in features.spans]
    largest = slice(*max(features.spans, key=lambda span: span[1] - span[0]))
    has_zero = search.alphas is not None and not search.alphas.all()
    obstacles = {
        "a kernel, PCR or a penalty_matrix": config.kernel
        or search.truncation
        or config.has_penalty_matrix,
        f'solver="{config.solver}"': config.solver not in ("auto", "gram"),
        "positive=True": search.positive,
        "leave-one-out": search.criterion == "loo",
        "this scoring": search.scoring is not None and search.scoring.tallies is not None,
        "a penalty_factor of 0 for only some levels": any(f.any() and not f.all() for f in own),
        "an alpha of 0 among others": has_zero and config.penalises_levels,
        "bands that split it": config.bands is not None
        and np.ptp(config.bands.bands.band_of[largest]),
    }
    return next((name for name, is_there in obstacles.items() if is_there), "")


def is_faster_than_dense(config: FitConfig, features: Schema, t: int, n_rows: float) -> bool:
    """By a count of operations. A dense path is one decomposition, whatever its length."""
    p = features.width
    if config.solver != "auto" or n_rows <= p:
        return False
    search = config.search
    sizes = [stop - start for start, stop in features.spans]
    k = p - sum(sizes)
    each = k**3 + p * t * (2 * k + _FOR_EACH_VALUE) + _FOR_EACH_ALPHA
    if config.penalises_levels:
        each += (sum(sizes) - max(sizes)) ** 3 + 4 * p * k**2
    if search.one_alpha is not None or config.optimises_bands:  # dense algebra is repeated too
        return _COST * each <= p**3 + p * t * (2 * p + _FOR_EACH_VALUE)
    count = _GRID if search.alphas is None else len(np.unique(search.alphas))
    own_alphas = t * search.per_target * (each - p * (t - 1) * (2 * k + _FOR_EACH_VALUE))
    return _COST * (count * each + own_alphas) <= 8 * p**3 + 4 * p**2 * t


class _Fit(NamedTuple):
    spectrum: AlphaByAlpha


class EliminatedPart(Part):
    held_targets: TargetStatistics
    spare_bytes = 0

    @cached_property
    def elimination(self) -> Elimination:
        elimination = self.eliminated(recentred(self.held_targets.whole))
        release_freed_memory()
        return elimination

    def eliminated(self, statistics: Statistics) -> Elimination:
        return Elimination(statistics, self.config.penalty(statistics.n_features), self.spare_bytes)

    def unit(self, elimination: Elimination, candidate: Candidate) -> Vector:
        """The ridge at an alpha of 1."""
        bands = self.config.bands
        if bands is None:
            return elimination.unit
        return elimination.unit * np.append(bands.bands.of_columns(candidate.band_factors), 1)

    def factorize(self, candidate: Candidate) -> Any:
        raise NotImplementedError  # each alpha has its own

    def fit(self, candidate: Candidate) -> Any:
        curves = AlphaByAlpha.of(self.elimination, self.unit(self.elimination, candidate))
        if not self.config.search.reads_rows:
            curves.system.prepare_search()
        return _Fit(curves)

    def automatic_grid(self, fit: _Fit) -> Vector:
        return fit.spectrum.automatic_grid()

    def check_early(self, fit: Any, review: Review) -> None:
        """No error is known before an alpha is tried."""

    def factorize_split(self, candidate: Candidate, split: Any, grid: Vector | None) -> Any:
        return _EliminatedSplit(self, candidate)

    def band_system(self) -> EliminatedBands:
        assert self.config.bands is not None
        system = EliminatedBands(
            self.elimination, self.config.bands.bands.band_of, self.elimination.unit
        )
        system.prepare_search()
        return system


class _EliminatedSplit(NamedTuple):
    part: EliminatedPart
    candidate: Candidate

    def hold_out(self, split: SplitStatistics) -> TestSet:
        train = self.part.eliminated(split.train)
        unit = self.part.unit(train, self.candidate)
        EliminatedBands.of_one_alpha(train, unit).prepare_search()
        held_out = HeldOutCounts(train, unit, split.test)
        return scored_summary(self.part.config.search.scoring, held_out, split.test)


class _Eliminating(DirectSolver):
    """How the parts become solutions. `dense` plans the solver that does without elimination."""

    way = "by elimination"
    decomposing = _NO_CANDIDATES
    dense: Callable[[], Solver]
    remedy = "Use a larger alpha, or leave out the columns that the factors nearly absorb."

    def more_accurate(self) -> Solver | None:
        if self.config.solver != "auto":
            return None
        dense = self.dense()
        return dense if dense.memory.fits and not isinstance(dense, IterativeSolver) else None

    def solve_by_cholesky(
        self, parts: Sequence[EliminatedPart], review: Review
    ) -> list[Solution] | None:
        if self.config.search.criterion is not None:
            return None
        solutions = []
        for part in parts:
            given = part.config.search.alphas
            assert given is not None
            alpha = np.broadcast_to(given, part.targets.width).copy()
            solutions.append(self._along_path(part, alpha, np.unique(alpha), review))
            part.elimination.forget()
        return solutions

    def solve(
        self, parts: Sequence[EliminatedPart], chosen: list[Chosen], review: Review
    ) -> list[Solution]:
        solutions = []
        for part, own in zip(parts, chosen, strict=True):
            choice = own.choice
            review.check(choice.criterion_error)
            if self.config.has_bands:
                solution = self._with_bands(part, own, review)
            else:
                solution = self._along_path(part, choice.alpha, choice.grid, review)
                solution = replace(solution, selection=choice.selection)
                vars(solution.path)["curves"] = own.fit.spectrum
            part.elimination.forget()
            if note := estimation_note(part.elimination):
                self.executor.run_log.explain(note)
                warn(note, UserWarning)
            solutions.append(solution)
        return solutions

    def _coefficients(
        self, part: EliminatedPart, ridge: Vector, targets: Any, review: Review
    ) -> tuple[Matrix, Vector]:
        try:
            factorized = part.elimination.at(ridge)
            fit = factorized.fit(targets)
        except np.linalg.LinAlgError:
            review.check(ErrorEstimate(np.inf))
            raise ValueError(
                "The columns are so nearly dependent that the fit cannot be solved with its "
                f"largest factor eliminated, and it is too large to solve densely. {self.remedy}"
            ) from None
        review.check(factorized.error_estimate(fit, targets))
        return factorized.coefficients(fit, targets)

    def _along_path(
        self, part: EliminatedPart, alpha: Vector, grid: Vector, review: Review
    ) -> Solution:
        elimination = part.elimination
        coef = np.empty((len(alpha), elimination.statistics.n_features))
        intercept = np.empty(len(alpha))
        for each in np.unique(alpha):
            own = np.flatnonzero(alpha == each)
            coef[own], intercept[own] = self._coefficients(
                part, each * elimination.unit, own, review
            )
        later = DeferredLevels.of(elimination, self.config.store_basis is not False)
        path = EliminatedPath(grid, later, part.targets.ndim)
        return Solution(alpha=alpha, coef=coef, intercept=intercept, path=path, **_fields(part))

    def _with_bands(self, part: EliminatedPart, chosen: Chosen, review: Review) -> Solution:
        assert self.config.bands is not None
        elimination = part.elimination
        statistics = elimination.statistics
        system = EliminatedBands(elimination, self.config.bands.bands.band_of, elimination.unit)
        factors, candidate_of = factors_to_solve(chosen)
        alphas = factors[candidate_of] * chosen.choice.alpha[:, None]
        distinct, which = np.unique(alphas, axis=0, return_inverse=True)
        t = len(alphas)
        coef = np.empty((t, statistics.n_features))
        band_df = np.empty(alphas.shape)
        rss, residual_df = np.empty((2, t))
        for each, own in zip(distinct, columns_of(which.ravel()), strict=True):
            system.targets = own
            point = system.at(each, slopes=False)
            coef[own] = self._coefficients(part, system.ridge(each), own, review)[0]
            assert point is not None
            band_df[own] = point.df
            rss[own] = np.maximum(point.rss, 0)
            residual_df[own] = point.residual_df
        n_unpenalised = elimination.n_unpenalised - self.config.fit_intercept
        return banded_solution(
            part,
            chosen,
            BandFigures(coef, band_df, rss, rss / residual_df, n_unpenalised, 0.0),
            x_mean=statistics.x_mean.value,
            y_mean=statistics.y_mean.value,
            statistics=None if self.config.store_basis is False else statistics,
            y_squares=statistics.scatter.y_squares,
            column_variances=statistics.scatter.x_squares / statistics.x_mean.weight,
            **_fields(part),
        )


def _fields(part: EliminatedPart) -> dict[str, Any]:
    elimination = part.elimination
    statistics = elimination.statistics
    estimated = "" if part.config.search.criterion is None else estimation_note(elimination)
    return {
        **fields_of(part, statistics),
        "n_samples": statistics.n_samples,
        "fixed_effects": elimination.fixed_effects(),
        "eliminated": Eliminated(unlisted_factors(statistics.features.spans), estimated),
    }


def _solving_bytes(config: FitConfig, features: Schema, t: int, n_pairs: int) -> int:
    sizes = [stop - start for start, stop in features.spans]
    p = features.width
    n_bytes = elimination_bytes(p, p - sum(sizes), t, n_pairs, sum(sizes) - max(sizes))
    return n_bytes if config.bands is None else n_bytes + config.bands.result_bytes(p, t)


class _EliminationPlan:
    """A `PartPlan`."""

    results = 0
    batch_size = 1
    decomposing = _NO_CANDIDATES

    def __init__(self, executor: Executor, problem: Problem, pairs: PairLimit) -> None:
        data = problem.data
        one = summary_bytes(data, pairs)
        solving = _solving_bytes(problem.config, data.features, data.targets.width, pairs.most)
        finish = one + solving + problem.curve_bytes
        self.summaries: SummaryPlan | FoldPlan
        if problem.folds is None:
            self.summaries = SummaryPlan(executor, data, "gram", finish, pairs)
        else:
            self.summaries = FoldPlan(
                executor, data, problem.folds, "gram", finish + solving, pairs
            )
            finish = self.summaries.finish
        self.memory = self.summaries.memory
        self.resident = finish
        self.spare_bytes = executor.spare - finish

    def reading(self, problem: Problem) -> Reading[EliminatedPart]:
        def finish(found: Any) -> EliminatedPart:
            targets = problem.data.targets
            part = EliminatedPart(
                problem.config, targets, problem.n_splits, problem.subset, TOLERANCE["float64"]
            )
            part.held_targets = (
                TargetStatistics(found) if problem.folds is None else TargetStatistics(*found)
            )
            part.spare_bytes = self.spare_bytes
            return part

        return replace(self.summaries.reading(problem.data).then(finish), subset=problem.subset)


class EliminatingSolver(_Eliminating):
    def __init__(self, executor: Executor, problem: Problem, dense: Callable[[], Solver]) -> None:
        self.dense = dense
        self.plan_parts(executor.with_precision("float64"), problem)

    def plan_part(self, executor: Executor, problem: Problem) -> _EliminationPlan:
        return with_most_pairs(
            problem.data, lambda pairs: _EliminationPlan(executor, problem, pairs)
        )

    def read(self) -> Sequence[Part]:
        try:
            parts = read_fused([plan.reading(part) for part, plan in self.plans], self.waiting)
        except TooManyPairsError as refusal:
            other = self.dense()
            if not other.memory.fits:
                raise
            self.executor.run_log.explain("The pairs of levels exceed the budget after all.")
            if isinstance(other, IterativeSolver):
                warn(f"The fit iterates over the rows, which is far slower. {refusal}", UserWarning)
            raise Restart(other) from None
        self.executor.release_memory()
        return parts

    def reason(self, refused: list[Solver]) -> str:
        name, start, stop = max(self.problem.data.features.level_spans, key=lambda s: s[2] - s[1])
        eliminated = f"The {stop - start:,} levels of {quoted([name])} are eliminated."
        return " ".join([eliminated, *self.layout_reasons()])


class EliminatingSummarySolver(_Eliminating):
    """As `SummarySolver`, for sparse statistics."""

    def __init__(
        self,
        executor: Executor,
        statistics: Statistics,
        config: FitConfig,
        validation: Statistics | None,
        dense: Callable[[], Solver],
    ) -> None:
        self.executor = executor
        self.statistics = statistics
        self.config = config
        self.validation = validation
        self.dense = dense
        t = statistics.n_targets
        needed = _solving_bytes(config, statistics.features, t, statistics.sparse_gram.n_pairs)
        self._needed = (1 if validation is None else 3) * needed + config.curve_bytes(t, 0)
        self.memory = executor.estimate(
            f"Solving for {statistics.n_features:,} columns", self._needed
        )

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.statistics.precision]

    def read(self) -> list[EliminatedPart]:
        targets = targets_of_summary(self.statistics, self.config, self.validation)
        n_splits = int(self.validation is not None)
        part = EliminatedPart(self.config, self.statistics.targets, n_splits, None, self.tolerance)
        part.held_targets = targets
        part.spare_bytes = self.executor.spare - self._needed
        return [part]
