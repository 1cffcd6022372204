"""The plan and the course of a fit from the statistics of the rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dridge.arrays import beside
from dridge.engine import Runner
from dridge.engine.course import Course, complete
from dridge.errors import advice
from dridge.results.deferred import DeferredPrimal
from dridge.results.solution import LinearSolution
from dridge.scans.summarize import SummaryPlan, leave_on_gpu
from dridge.selection.choice import Choice, Criterion, choosing
from dridge.selection.fold_errors import FoldErrors, Part, refuse_empty_training
from dridge.selection.scored import scored_summary
from dridge.selection.unestimable import check_summary
from dridge.solvers.base import Accept, Method, Solver, order_need
from dridge.solvers.linear import (
    DirectSolver,
    alternative,
    canonical_coef,
    deferred_solution,
    linear_solution,
)
from dridge.solvers.primal.fold_scores import FoldScores
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.leave_one_out import LeaveOneOutPlan
from dridge.solvers.problem import Problem, Request
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.one_alpha import one_alpha_bytes, primal_at
from dridge.spectral.primal import decompose, decomposition_bytes, rotation_bytes
from dridge.summaries.statistics import Statistics, statistics_bytes


class _FromStatistics(DirectSolver):
    request: Request
    leave_one_out: LeaveOneOutPlan | None = None

    def _solving_bytes(self, p: int, t: int, *, by_qr: bool) -> int:
        """The memory of the algebra. It settles whether Cholesky is tried."""
        if self.request.rotation is not None:
            self.one_alpha = None
            return decomposition_bytes(p, t) + rotation_bytes(p)
        # A fit to landmark features needs its decomposition for the likelihood.
        self.one_alpha = None if by_qr or self.request.kernel else self.request.search.one_alpha
        if self.one_alpha is None:
            return decomposition_bytes(p, t)
        self.decomposing = self.runner.need(f"Decomposing {p:,} columns", decomposition_bytes(p, t))
        return one_alpha_bytes(p, t)

    def _decompose(self, statistics: Statistics) -> Decomposition:
        penalty = self.request.penalty(statistics.n_features)
        backend = self.runner.backend
        return decompose(statistics.to_solve(backend), penalty, backend, self.tolerance)

    def _solve(self, statistics: Statistics, accept: Accept) -> Course[LinearSolution | None]:
        if self.one_alpha is not None:
            penalty = self.request.penalty(statistics.n_features)
            backend = self.runner.backend
            attempt = primal_at(
                statistics.to_solve(backend), penalty, self.one_alpha, self.tolerance
            )
            if (settled := self.settles(attempt, accept)) is None:
                return None
            if settled and attempt[0] is not None:
                coef = np.ascontiguousarray(attempt[0].T)
                intercept = statistics.y_mean.value - coef @ statistics.x_mean.value
                keeps_basis = self.request.store_basis is not False
                return deferred_solution(
                    DeferredPrimal(statistics.on_host(), penalty, self.tolerance, keeps_basis),
                    *(self.one_alpha, coef),
                    intercept=intercept if penalty.fit_intercept else np.zeros(len(coef)),
                    n_samples=statistics.n_samples,
                    **self._fields(statistics),
                )
        fit, search, plan = self._decompose(statistics), self.request.search, self.leave_one_out
        if not accept(search.early_doubt(fit.spectrum, fit.accuracy)):
            return None
        if plan is not None:  # each task of a pass is sent what it needs of them
            statistics, fit = statistics.on_host(), fit.on_host()
        criterion = None if plan is None else partial(plan.course, statistics, fit)
        choice = yield from choosing(search, fit.spectrum, criterion)
        return self._finish(statistics, fit, choice, accept)

    def _finish(
        self, statistics: Statistics, fit: Decomposition, choice: Choice, accept: Accept
    ) -> LinearSolution | None:
        if not accept(choice.doubt(fit.spectrum, fit.accuracy)):
            return None
        search, basis, stored = self.request.search, fit.basis, None
        vectors = basis.require_vectors("A fit")
        coef = basis.coef(vectors @ beside(canonical_coef(search, fit.spectrum, choice), vectors))
        if self.request.store_basis is False:
            room = self.runner.spare - decomposition_bytes(*coef.T.shape)
            if choice.selection is not None and 2 * len(choice.grid) * coef.nbytes <= room:
                stored = np.stack([fit.coef(alpha) for alpha in choice.grid])
        fit = fit.on_host(keeps_basis=self.request.store_basis is not False)
        statistics = statistics.on_host()
        fields = self._fields(statistics)
        return linear_solution(search, fit, choice, coef, stored, statistics=statistics, **fields)

    def _fields(self, statistics: Statistics) -> dict[str, Any]:
        names = ("solver", "n_dropped", "features", "targets", "notes")
        penalty = self.request.penalty(statistics.n_features)
        return {"penalty": penalty, **{name: getattr(statistics, name) for name in names}}


class PrimalSolver(_FromStatistics):
    def __init__(self, runner: Runner, problem: Problem, method: Method | None = None) -> None:
        data, request = problem.data, problem.request
        self.method = method or Method(request.solver == "tsqr", runner.options.precision)
        self.runner = runner = runner.with_precision(self.method.precision)
        self.problem, self.request = problem, request
        self.alternative = alternative(request.search) * (request.rotation is None)
        if request.solver == "gram":
            self.remedy = advice(
                "{solver} would solve it again by a more stable method.", solver="auto"
            )
        elif self.method == (True, "float32"):
            self.remedy = advice("{precision} is more accurate.", precision="float64")

        p, t = data.features.width, data.targets.width
        name = ("gram", "tsqr")[self.method.stable]
        finish = self._solving_bytes(p, t, by_qr=self.method.stable) + problem.curve_bytes
        self.rows: SummaryPlan | FoldPlan
        scoring, self.scores = request.search.scoring, None
        if problem.folds is None:
            self.rows = SummaryPlan(runner, data, name, finish)
        else:
            needs_rows = scoring is not None and not scoring.is_smooth
            self.rows = FoldPlan(runner, data, problem.folds, name, finish, whole=needs_rows)
            if needs_rows:  # the cells and their unions wait meanwhile
                self.scores = FoldScores(runner.holding(self.rows.finish), problem)
        if runner.backend.device == "cuda" and getattr(self.rows.step.work, "t", 0) == t:
            # A split keeps its sides, and the test rows along V by pairs of eigenvalues.
            leave_on_gpu(self.rows.step, 0 if problem.folds is None else 6)
        self.need = order_need(p) & self.rows.need
        if self.scores is not None:
            self.need &= self.scores.need
        if request.search.criterion == "loo":
            self.leave_one_out = LeaveOneOutPlan(runner, data, request.search.grid_length, scoring)
            self.need &= self.leave_one_out.need

    @property
    def resident(self) -> int:
        data, folds = self.problem.data, self.problem.folds
        copies = 3 + (0 if folds is None else folds.cell_range[1])
        one = statistics_bytes(data.features.width, data.targets.width)
        return copies * one + self.problem.curve_bytes

    def reason(self, refused: list[Solver]) -> str:
        if any(isinstance(each, DirectSolver) for each in refused):
            return "The dual's passes exceed the budget, so the rows are summarised."
        p = self.problem.data.features.width
        reason = f"A Gram matrix of the {p:,} columns comes first, since it is the fastest."
        return reason * (self.request.solver == "auto")

    def more_accurate(self) -> Solver | None:
        method = self.method.more_accurate() if self.request.solver == "auto" else None
        return self.iterating(self.problem) or (
            method and PrimalSolver(self.runner, self.problem, method)
        )

    def run(self, accept: Accept) -> LinearSolution | None:
        return complete(self.course(accept))

    def course(self, accept: Accept) -> Course[LinearSolution | None]:
        if isinstance(self.rows, SummaryPlan):
            return (yield from self._solve((yield from self.rows.course()), accept))
        reading, search, data = (
            (yield from self.rows.start()),
            self.request.search,
            self.problem.data,
        )
        fit = self._decompose(first := reading.whole)
        if not accept(search.early_doubt(fit.spectrum, fit.accuracy)):
            return None

        def splits() -> Iterator[tuple[int, slice, Decomposition, Statistics]]:
            for number, targets, train, test in reading.splits():
                if train is None:
                    refuse_empty_training(number)
                if test is not None:
                    yield number, targets, self._decompose(train), test

        def held_out() -> Iterator[Part]:
            for number, targets, train, test in splits():
                part = scored_summary(search.scoring, train, test)
                del train, test
                yield number, targets, part

        def trainings() -> Iterator[tuple[int, Decomposition]]:
            for number, _, train, test in splits():
                check_summary(train, test)
                yield number, train.on_host()

        p, t, k = data.features.width, data.targets.width, self.problem.n_splits
        copies = 2 if search.scoring is None else 3
        keep = self.rows.finish + copies * k * statistics_bytes(p, t) <= self.runner.spare
        criterion: Criterion = FoldErrors(held_out, k, t, keep=keep)
        if self.scores is not None:
            criterion = partial(self.scores, trainings())
        choice = yield from choosing(search, fit.spectrum, criterion)
        if first.n_targets < t:
            fit = self._decompose(reading.whole)
        return self._finish(reading.whole, fit, choice, accept)


class StatisticsSolver(_FromStatistics):
    """Fits from statistics alone, which no pass can make more accurate."""

    def __init__(self, runner: Runner, statistics: Statistics, request: Request) -> None:
        self.runner, self.statistics, self.request = runner, statistics, request
        p, t = statistics.n_features, statistics.n_targets
        needed = self._solving_bytes(p, t, by_qr=statistics.solver == "tsqr")
        needed += request.search.curve_bytes(t)
        self.need = order_need(p) & runner.need(f"Solving for {p:,} columns", needed)
        remedy = "Summaries made with {%s} are more accurate."
        if statistics.precision == "float32":
            self.remedy = advice(remedy % "precision", precision="float64")
        elif statistics.solver == "gram":
            self.remedy = advice(remedy % "solver", solver="tsqr")

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.statistics.precision]

    def run(self, accept: Accept) -> LinearSolution | None:
        self.statistics.check_range()
        return complete(self._solve(self.statistics, accept))
