"""The plan and the course of a fit from the n × n matrix of the rows' inner products."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from dridge.arrays import Vector
from dridge.engine import Runner, Step, first_that_fits
from dridge.engine.course import Course, complete, reading
from dridge.results.solution import LinearSolution
from dridge.scans.gather import Rows
from dridge.selection.choice import Criterion, choosing
from dridge.selection.fold_errors import FoldErrors, Part, splits_of_rows
from dridge.selection.held_out import hold_out_rows
from dridge.selection.scored import scored_leave_one_out, scored_rows
from dridge.solvers.base import Accept, Method, Solver, order_need
from dridge.solvers.dual.coefficients import CoefficientPlan
from dridge.solvers.dual.holding import held
from dridge.solvers.dual.large_columns import LargeColumns
from dridge.solvers.dual.passes import MultiplyColumns, SumRowProducts
from dridge.solvers.dual.rows import RowsPlan
from dridge.solvers.linear import DirectSolver, alternative
from dridge.solvers.problem import Problem
from dridge.spectral.dual import (
    DualFactor,
    RowProducts,
    WeightedRows,
    dual_bytes,
)
from dridge.spectral.one_alpha import dual_at, one_alpha_bytes

T = TypeVar("T")


class DualSolver(DirectSolver):
    _is_held = False

    def __init__(self, runner: Runner, problem: Problem, method: Method | None = None) -> None:
        self.method = method or Method(False, runner.options.precision)
        self.runner = runner = runner.with_precision(self.method.precision)
        self.problem, self.alternative = problem, alternative(problem.request.search)
        data, self.rows = problem.data, problem.rows
        self.one_alpha = None if self.method.stable else problem.request.search.one_alpha
        if self.one_alpha is not None:
            needed = dual_bytes(n := data.X.shape[0], data.targets.width, stable=False)
            self.decomposing = runner.need(f"Decomposing the products of {n:,} rows", needed)
        self.summing = first_that_fits(self._sums())
        self.coefficients = CoefficientPlan(runner, problem, self.method.stable)
        self.need = order_need(data.X.shape[0]) & self.summing.need & self.coefficients.need
        self.loading = RowsPlan(runner, problem)
        self.need &= self.loading.need

    def _algebra_bytes(self, count: int) -> int:
        """The memory of the algebra, while so many n × n matrices of products are held."""
        problem, stable = self.problem, self.method.stable
        n, t = problem.data.X.shape[0], problem.data.targets.width
        if self.one_alpha is not None:
            return one_alpha_bytes(n, t)
        others = 8 * n * n * (count - 1 + (5 if stable else 3) * (problem.n_splits > 0))
        return dual_bytes(n, t, stable=stable) + others + problem.curve_bytes

    def _sums(self) -> Iterator[Step]:
        """Each training set that is standardised has products of its own. Fewer may fit at once."""
        data = self.problem.data
        count = wanted = 1 + self.problem.n_splits * self.problem.request.standardize
        n, t = data.X.shape[0], data.targets.width
        while count:
            kept = 8 * (data.X.shape[1] + n * (t + (count < wanted) * (3 * n + t)))
            work = SumRowProducts(data, count, self.method.stable)
            yield self.runner.holding(kept).plan(work, self._algebra_bytes(count) - kept)
            count = count * 2 // 3

    def reason(self, refused: list[Solver]) -> str:
        n, p = self.problem.data.X.shape
        reason = f"The dual is used, since {p:,} columns outnumber {n:,} rows."
        return reason * (self.problem.request.solver == "auto")

    def replanned(self, runner: Runner, problem: Problem, method: Method) -> "DualSolver":
        return DualSolver(runner, problem, method)

    def prepared(self) -> Solver:
        data, runner = self.problem.data, self.runner
        if self._is_held or not (data.X.computed or self.summing.plan.decodes > 1):
            return self
        # What is left beside the fit at its fastest, with room to spare for the basis.
        beside = 2 * int(max(self.need.least, self.decomposing.least, self._fastest_bytes()))
        if (X := held(runner, data.X, runner.resources.budget - beside)) is None:
            return self
        kept = X.nbytes if runner.resources.client is None else 0
        problem = replace(self.problem, data=data.with_sources(X=X), rows=self.rows)
        solver = self.replanned(runner.holding(kept), problem, self.method)
        solver._is_held = True
        return solver if solver.need.is_met else self

    def _fastest_bytes(self) -> int:
        """The memory of the first pass on every thread, were X in memory."""
        cost, threads = self.summing.work.cost(self.runner.backend), self.runner.resources.threads
        return threads * (2 * cost.tile * cost.line + cost.task + 2 * cost.result)

    def more_accurate(self) -> Solver | None:
        method, problem = self.method.more_accurate(), replace(self.problem, rows=self.rows)
        if (solver := self.iterating(self.problem)) is not None or method is None:
            return solver
        better = self.replanned(self.runner, problem, method)
        better._is_held = self._is_held
        return better

    @property
    def resident(self) -> int:
        (n, p), t = self.problem.data.X.shape, self.problem.data.targets.width
        matrices = (
            2 + 3 * self.method.stable + self.problem.n_splits * self.problem.request.standardize
        )
        return 8 * (n * (matrices * n + 4 * t) + p * (t + 8)) + self.problem.curve_bytes

    def run(self, accept: Accept) -> LinearSolution | None:
        return complete(self.course(accept))

    def course(self, accept: Accept) -> Course[LinearSolution | None]:
        data = self.problem.data
        if self.rows is None:
            self.rows = yield from self.loading.course()
        rows, large = (
            self.rows,
            LargeColumns(np.arange(0), self.problem.request.penalty(data.X.shape[1])),
        )
        if self.method.stable:
            large = LargeColumns.find(
                self.runner.plan(MultiplyColumns(data, 1)), rows, large.penalty
            )
        finish = yield from self._solve(rows, large, accept)
        return None if finish is None else (yield from finish)

    def _products(
        self, rows: Rows, large: LargeColumns, weightings: Iterable[Vector]
    ) -> Iterator[RowProducts]:
        """The rows as each weighting would centre and scale them, from as few passes as fit."""
        weightings = iter(weightings)
        while found := complete(self._next_products(rows, large, weightings)):
            yield from _emptied(found)

    def _next_products(
        self, rows: Rows, large: LargeColumns, weightings: Iterator[Vector]
    ) -> Course[list[RowProducts]]:
        """Those for as many of the `weightings` as one pass takes."""
        work, penalty, found = self.summing.work, large.penalty, []
        assert isinstance(work, SumRowProducts)
        if not (some := list(islice(weightings, work.count))):
            return []
        kind = penalty.fit_intercept, self.method.precision, int(np.count_nonzero(penalty.factors))
        matrices, whole = yield from reading(self.summing, rows.kept, large.others, some)
        for matrix, weights in zip(_emptied(matrices), some, strict=True):
            own, free = large.split(whole, weights)
            matrix = np.vstack([own.T, matrix]) if work.stable else matrix
            found.append(RowProducts(matrix, not work.stable, free, *kind, own.shape[1]))
        return found

    def _trainings(self, rows: Rows) -> Iterator[Vector]:
        """The weighting of each training set, if it is standardised by itself."""
        folds = self.problem.folds if self.problem.request.standardize else None
        return (rows.weights * train for _, (train, _) in splits_of_rows(folds, rows))

    def _whole_and_trainings(
        self, rows: Rows, large: LargeColumns
    ) -> Course[tuple[RowProducts, Iterator[RowProducts]]]:
        weightings = chain([rows.weights], self._trainings(rows))
        first = yield from self._next_products(rows, large, weightings)
        return first.pop(0), chain(_emptied(first), self._products(rows, large, weightings))

    def _solve(
        self, rows: Rows, large: LargeColumns, accept: Accept
    ) -> Course[Course[LinearSolution] | None]:
        """All but the last pass, which is returned, to run once these matrices are freed."""
        problem, backend, search = self.problem, self.runner.backend, self.problem.request.search
        splits = partial(splits_of_rows, problem.folds, rows)
        rescales = problem.folds is not None and problem.request.standardize

        whole, products = yield from self._whole_and_trainings(rows, large)
        if self.one_alpha is not None:
            weighted = WeightedRows(whole, rows.weights)
            y, _ = weighted.weighted(rows.targets)
            attempt = dual_at(whole, weighted, y, self.one_alpha, self.tolerance)
            if (settled := self.settles(attempt, accept)) is None:
                return None
            if settled and attempt[0] is not None:
                given = (rows, whole, weighted, attempt[0], self.tolerance)
                return self.coefficients.at_one_alpha(*given)
        fit = DualFactor(whole, rows.weights, backend).project(rows.targets, self.tolerance)
        if not accept(search.early_doubt(fit.spectrum, fit.accuracy)):
            return None

        def held_out() -> Iterator[Part]:
            nonlocal products
            for number, split in splits():
                given = (next(products) if rescales else whole, rows.targets, rows.weights, split)
                test = hold_out_rows(*given, backend, self.tolerance)
                yield number, slice(None), scored_rows(search.scoring, test, rows, split)
                del test
            # In case they are wanted again.
            products = self._products(rows, large, self._trainings(rows))

        criterion: Criterion = partial(scored_leave_one_out, search.scoring, fit, rows)
        if problem.folds is not None:
            (n, t), work = rows.targets.shape, self.summing.work
            assert isinstance(work, SumRowProducts)
            kept = 8 * sum(int(test.sum()) * (n + t) + n * (t + 2) for _, (_, test) in splits())
            keep = self._algebra_bytes(work.count) + kept <= self.runner.spare
            criterion = FoldErrors(held_out, problem.n_splits, t, keep=keep)
        choice = yield from choosing(search, fit.spectrum, criterion)
        if not accept(choice.doubt(fit.spectrum, fit.accuracy)):
            return None
        return self.coefficients.course(rows, large, fit, choice)


def _emptied(items: list[T]) -> Iterator[T]:
    """The items in turn, none of which the list then keeps alive."""
    while items:
        yield items.pop(0)
