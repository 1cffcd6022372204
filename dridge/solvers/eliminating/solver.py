"""Plans a fit that eliminates a factor, and makes its solution."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.errors import quoted, warn
from dridge.elimination.criteria import EliminatedBands, targets_by_alphas
from dridge.elimination.system import Elimination, elimination_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.results.eliminated import (
    Eliminated,
    EliminatedPath,
    estimation_note,
    path_sums,
    unlisted_factors,
)
from dridge.results.iterated import PathSums
from dridge.results.solution import Solution
from dridge.scans.fused import Reading, read_fused
from dridge.scans.pairs import PairLimit, TooManyPairsError, summary_bytes, with_most_pairs
from dridge.scans.summarize import SummaryPlan
from dridge.solvers.banded import BandFigures, banded_solution, factors_to_solve
from dridge.solvers.base import IterativeSolver, Restart, Review, Solver
from dridge.solvers.direct import Chosen, DirectSolver, Part
from dridge.solvers.eliminating.part import EliminatedPart
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.part import TargetStatistics
from dridge.solvers.primal.plans import SummarisingPlan
from dridge.solvers.primal.solver import SummarySolver, fields_of, targets_of_summary
from dridge.solvers.problem import FitConfig, Problem
from dridge.spectral.accuracy import TOLERANCE, ErrorEstimate

#: Where the optimiser fails, each candidate would take a factorization for each of its alphas.
_NO_CANDIDATES = MemoryEstimate.impossible("")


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
                has_sums = not self.config.search.reads_rows
                sums = path_sums(own.fit.spectrum, choice.grid) if has_sums else None
                solution = self._along_path(part, choice.alpha, choice.grid, review, sums)
                solution = replace(solution, selection=choice.selection)
            part.elimination.forget()
            note = estimation_note(part.elimination)
            if note:
                self.executor.run_log.explain(note)
                warn(note, UserWarning)
            solutions.append(solution)
        return solutions

    def _coefficients(
        self, elimination: Elimination, ridge: Vector, targets: Indices, review: Review
    ) -> tuple[Matrix, Vector]:
        """The coefficients and the intercepts."""
        solved = elimination.solve(ridge, targets)
        if solved is None or (solved.has_lost_digits and self.config.solver == "auto"):
            review.check(ErrorEstimate(np.inf))  # which starts again densely if it can
            raise ValueError(
                "The columns are so nearly dependent that the fit cannot be solved with its "
                f"largest factor eliminated, and it is too large to solve densely. {self.remedy}"
            )
        review.check(ErrorEstimate(solved.error))
        return solved.coef, solved.intercept

    def _along_path(
        self,
        part: EliminatedPart,
        alpha: Vector,
        grid: Vector,
        review: Review,
        sums: PathSums | None = None,
    ) -> Solution:
        elimination = part.elimination
        coef = np.empty((len(alpha), elimination.statistics.n_features))
        intercept = np.empty(len(alpha))
        for each, own in targets_by_alphas(alpha[:, None]):
            ridge = each * elimination.unit
            coef[own], intercept[own] = self._coefficients(elimination, ridge, own, review)
        keeps_basis = self.config.store_basis is not False
        path = EliminatedPath.of(elimination, grid, sums, keeps_basis=keeps_basis)
        return Solution(alpha=alpha, coef=coef, intercept=intercept, path=path, **_fields(part))

    def _with_bands(self, part: EliminatedPart, chosen: Chosen, review: Review) -> Solution:
        assert self.config.bands is not None
        elimination = part.elimination
        statistics = elimination.statistics
        system = EliminatedBands(elimination, self.config.bands.bands.band_of, elimination.unit)
        factors, candidate_of = factors_to_solve(chosen)
        alphas = factors[candidate_of] * chosen.choice.alpha[:, None]
        coef = np.empty((len(alphas), statistics.n_features))
        band_df = np.empty(alphas.shape)
        rss = np.empty(len(alphas))
        for each, own in targets_by_alphas(alphas):
            point = system.point(each, own)  # the coefficients then reuse its factorization
            band_df[own] = point.df
            rss[own] = point.rss
            coef[own], _ = self._coefficients(elimination, system.ridge(each), own, review)
        noise = rss / (system.n_contrasts - band_df.sum(axis=1))
        return banded_solution(
            part,
            chosen,
            BandFigures(coef, band_df, rss, noise, elimination.fixed_df, 0.0),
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
        "fixed_effects": elimination.fixed_effects(),
        "eliminated": Eliminated(unlisted_factors(statistics.features.spans), estimated),
    }


def _solving_bytes(config: FitConfig, features: Schema, t: int, n_pairs: int) -> int:
    p = features.width
    n_bytes = elimination_bytes(p, features.spans, t, n_pairs)
    return n_bytes if config.bands is None else n_bytes + config.bands.result_bytes(p, t)


class _EliminationPlan(SummarisingPlan):
    decomposing = _NO_CANDIDATES

    def __init__(self, executor: Executor, problem: Problem, pairs: PairLimit) -> None:
        data = problem.data
        one = summary_bytes(data, pairs)
        solving = _solving_bytes(problem.config, data.features, data.targets.width, pairs.most)
        finish = one + solving + problem.curve_bytes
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
        def finish(targets: TargetStatistics) -> EliminatedPart:
            return EliminatedPart(
                problem.config,
                problem.data.targets,
                problem.n_splits,
                problem.subset,
                TOLERANCE["float64"],
                self.spare_bytes,
                held_targets=targets,
            )

        return self.targets(problem).then(finish)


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
    """Does the work of a `SummarySolver` whose statistics are sparse."""

    def __init__(self, executor: Executor, given: SummarySolver) -> None:
        self.executor = executor
        self.given = given
        self.config = config = given.config
        self.dense = lambda: given
        statistics = given.statistics
        t = statistics.n_targets
        needed = _solving_bytes(config, statistics.features, t, statistics.sparse_gram.n_pairs)
        needed = (1 if given.validation is None else 3) * needed + config.curve_bytes(t, 0)
        self.memory = executor.estimate(f"Solving for {statistics.n_features:,} columns", needed)
        self._spare_bytes = executor.spare - needed

    @property
    def tolerance(self) -> float:
        return self.given.tolerance

    def read(self) -> list[EliminatedPart]:
        statistics = self.given.statistics
        validation = self.given.validation
        n_splits = 0 if validation is None else 1
        part = EliminatedPart(
            self.config, statistics.targets, n_splits, None, self.tolerance, self._spare_bytes
        )
        part.held_targets = targets_of_summary(statistics, self.config, validation)
        return [part]
