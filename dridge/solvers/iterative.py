"""Iterates for one part of the targets, or one batch of them, after another."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import and_

from dridge.core.arrays import spans
from dridge.core.by_target import transposed
from dridge.core.collecting import Collector
from dridge.core.errors import NoRowsError
from dridge.engine import Executor, largest_batch
from dridge.results.solution import Solution
from dridge.scans.fused import naming_targets
from dridge.solvers.base import IterativeSolver, Solver
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.problem import Problem
from dridge.solvers.tiles import result_bytes

#: A batch is never made narrower than this.
_LEAST_BATCH = 16

Plan = Callable[[Executor, Problem], IterativeSolver]


def iterative_solver(plan: Plan, executor: Executor, problem: Problem) -> IterativeSolver:
    """`plan` gives the solver of a problem that has one set of rows."""
    if problem.patterns is None:
        return plan(executor, problem)
    return _PartByPart(plan, executor, problem)


class BatchByBatch(IterativeSolver):
    """Conjugate gradients at given alphas, for as many targets at a time as fit."""

    takes_tiles = True

    def __init__(self, executor: Executor, problem: Problem) -> None:
        self.executor = executor
        self.problem = problem
        self.results = result_bytes(problem, 8 * problem.data.features.width, 1)
        self._holding = executor.holding(self.results)
        t = problem.data.targets.width
        first = largest_batch(lambda width: self._solver(slice(0, width)), t, _LEAST_BATCH)
        self.width = first.data.targets.width
        self.memory = first.memory

    def _solver(self, targets: slice) -> KrylovSolver:
        return KrylovSolver(self._holding, self.problem.with_targets(targets))

    def reason(self, refused: list[Solver]) -> str:
        return f"The targets follow in tiles of {self.width:,}, each by conjugate gradients."

    def run(self) -> Solution:
        targets = self.problem.data.targets
        collector = Collector(targets.width, self.problem.config.scratch)
        n_iter = 1
        for batch in spans(targets.width, self.width):
            solution = self._solver(batch).run()
            collector.add((solution.coef.T, solution.intercept, solution.alpha))
            n_iter = max(n_iter, solution.n_iter)
        coef, intercept, alpha = collector.result()
        return replace(
            solution,
            coef=transposed(coef),
            intercept=intercept,
            alpha=alpha,
            targets=targets,
            n_iter=n_iter,
        )


class _PartByPart(IterativeSolver):
    def __init__(self, plan: Plan, executor: Executor, problem: Problem) -> None:
        self.executor = executor
        self.problem = problem
        self.parts = problem.parts()
        n, p = problem.data.X.shape
        n_terms = p if problem.config.kernel is None else n
        # The coefficients that have been found, and their copy as they are joined.
        holding = executor.holding(16 * n_terms * problem.data.targets.width)
        self.solvers = [plan(holding, each) for each in self.parts]
        self.memory = reduce(and_, (solver.memory for solver in self.solvers))
        self.alternative = self.solvers[0].alternative
        self.results = sum(solver.results for solver in self.solvers)

    def reason(self, refused: list[Solver]) -> str:
        return self.solvers[0].reason(refused)

    def run(self) -> Solution:
        columns = []
        solutions = []
        for part, solver in zip(self.parts, self.solvers, strict=True):
            with naming_targets(part.subset):
                try:
                    solutions.append(solver.run())
                except NoRowsError:
                    if part is self.parts[-1] and not solutions:
                        raise
                else:
                    assert part.subset is not None
                    columns.append(part.subset.columns)
        return self.problem.joined(columns, solutions)
