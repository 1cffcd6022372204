"""Many targets in the dual: the rows' products are decomposed once for each split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dridge.arrays import Matrix, Vector, to_host, with_beside
from dridge.engine import Runner, Step
from dridge.engine.course import Course
from dridge.results.solution import LinearSolution
from dridge.scans.gather import Rows
from dridge.selection.choice import Choice, Curve
from dridge.selection.fold_errors import FoldErrors, splits_of_rows
from dridge.selection.held_out import RowTest
from dridge.selection.scored import scored_leave_one_out, scored_rows
from dridge.selection.scoring import Scoring
from dridge.solvers.base import Accept, Method, Solver
from dridge.solvers.dual.coefficients import CoefficientPlan
from dridge.solvers.dual.large_columns import LargeColumns
from dridge.solvers.dual.solver import DualSolver
from dridge.solvers.problem import Problem
from dridge.solvers.targets import base
from dridge.solvers.targets.base import Asked, Found
from dridge.solvers.targets.projections import Projections
from dridge.solvers.targets.sweep import SweepTargets, sweep_targets
from dridge.spectral.dual import DualDecomposition, DualFactor


@dataclass(frozen=True)
class FactoredRows:
    factor: DualFactor
    projector: DualFactor  #: the same, on the side where the tiles are
    tests: dict[int, RowTest]  #: by the number of the split
    n_splits: int
    rows: Rows
    scoring: Scoring | None
    tolerance: float

    def beside(self, other: object) -> "FactoredRows":
        tests = {number: test.beside(other) for number, test in self.tests.items()}
        return replace(self, projector=with_beside(self.factor, other, "left"), tests=tests)

    def prepare(self, alphas: Vector) -> None:
        for test in self.tests.values():
            test.columns.prepare(test.factor.d, alphas)

    def found(self, asked: Asked, Y: Matrix) -> Found:
        fit = None
        if asked.projections or not self.n_splits:
            fit = replace(self.projector.project(Y, self.tolerance), factor=self.factor)
        curve = None if asked.alphas is None else self._curve(fit, Y, asked.alphas)
        return self.projections(fit, Y) if asked.projections and fit is not None else None, curve

    def projections(self, fit: DualDecomposition, Y: Matrix) -> Projections:
        return Projections.of(fit)

    def _curve(self, fit: Any, Y: Matrix, alphas: Vector) -> Curve:
        is_read = self.scoring is not None or not self.n_splits
        rows = replace(self.rows, targets=to_host(Y)) if is_read else self.rows
        if not self.n_splits:
            return scored_leave_one_out(self.scoring, fit, rows, alphas)

        def parts() -> Iterator[Any]:
            for number, test in self.tests.items():
                held = test.hold_out(Y, self.tolerance)
                yield number, slice(None), scored_rows(self.scoring, held, rows, test.split)

        return FoldErrors(parts, self.n_splits, Y.shape[1], keep=False)(alphas)


def factored_bytes(problem: Problem, n: int, stable: bool) -> int:
    """U; and for each split its own, its test rows and their pairs."""
    k, folds = problem.n_splits, problem.folds
    trained, tested = float(k), k / 4  # the sums of (training rows / n)², and of their products
    if folds is not None and not folds.listed:
        trained, tested = k - 1 if problem.by_group else (k - 1) ** 2 / k, 1
    return int(8 * n * n * (1 + stable + (2 + stable) * trained + tested))


def plan_sweep(runner: Runner, problem: Problem, n: int, shared: int) -> Step:
    curves = base.curve_bytes(problem)
    work = SweepTargets(problem, 56 * n + 4 * curves, 8 * n + curves + 100, shared)
    # On threads what the tasks share is what this process holds.
    return runner.holding(shared * (runner.resources.client is not None)).plan(work)


class WideTargetSolver(DualSolver):
    """The dual for the first target, which brings the others along."""

    takes_tiles = True

    def __init__(self, runner: Runner, problem: Problem, method: Method | None = None) -> None:
        self.all_targets, first, n = problem, base.first_target(problem), problem.data.X.shape[0]
        # The criterion is only a stand-in, which keeps the plan from Cholesky.
        search = first.request.search
        search = replace(search, criterion=search.criterion or "gcv")
        first = replace(first, request=replace(first.request, search=search, store_basis=True))
        self.results = base.result_bytes(problem, 8 * n)
        self.factored = factored_bytes(problem, n, method is not None and method.stable)
        super().__init__(runner, first, method)
        self.alternative = base.alternative(problem)
        holding = self.runner.holding(self.results)
        self.coefficients = CoefficientPlan(holding, first, self.method.stable)
        self.sweeping = plan_sweep(holding, problem, n, self.factored)
        self.need &= self.sweeping.need & self.coefficients.need

    def _algebra_bytes(self, count: int) -> int:
        return super()._algebra_bytes(count) + self.factored

    @property
    def resident(self) -> int:
        return super().resident + self.factored + self.results

    def reason(self, refused: list[Solver]) -> str:
        return super().reason(refused) + " " + base.reason(self.all_targets)

    def replanned(self, runner: Runner, problem: Problem, method: Method) -> DualSolver:
        data = self.all_targets.data.with_sources(X=problem.data.X)
        return WideTargetSolver(
            runner, replace(self.all_targets, data=data, rows=problem.rows), method
        )

    def iterating(self, problem: Problem) -> None:
        return None

    def _solve(
        self, rows: Rows, large: LargeColumns, accept: Accept
    ) -> Course[Course[LinearSolution] | None]:
        problem, backend, tests = self.all_targets, self.runner.backend, {}
        whole, products = yield from self._whole_and_trainings(rows, large)
        factor = DualFactor(whole, rows.weights, backend)
        for number, split in splits_of_rows(problem.folds, rows):
            own = next(products) if problem.request.standardize else whole
            tests[number] = RowTest(own, rows.weights, split, backend)
            del own
        del whole, products
        first = factor.project(rows.targets, self.tolerance)
        scoring = problem.request.search.scoring
        factored = FactoredRows(
            factor, factor, tests, problem.n_splits, rows, scoring, self.tolerance
        )
        sweep = partial(sweep_targets, self.sweeping, rows, factored)
        found = yield from base.projected_and_chosen(
            problem, sweep, (first.spectrum, first.accuracy), accept
        )
        return None if found is None else self._finish(rows, large, first, *found)

    def _finish(
        self,
        rows: Rows,
        large: LargeColumns,
        first: DualDecomposition,
        projections: Projections,
        choice: Choice,
    ) -> Course[LinearSolution]:
        own = replace(choice, alpha=choice.alpha[:1], selection=None)
        solution = yield from self.coefficients.course(rows, large, first, own)
        return base.for_all_targets(self.all_targets, solution, projections, choice)
