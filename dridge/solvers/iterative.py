"""Iterates for one part of the targets after another."""

from collections.abc import Callable
from functools import reduce
from operator import and_

from dridge.core.errors import NoRowsError
from dridge.engine import Executor
from dridge.results.solution import Solution
from dridge.scans.fused import naming_targets
from dridge.solvers.base import IterativeSolver, Solver
from dridge.solvers.problem import Problem

Plan = Callable[[Executor, Problem], IterativeSolver]


def iterative_solver(plan: Plan, executor: Executor, problem: Problem) -> IterativeSolver:
    """`plan` gives the solver of a problem that has one set of rows."""
    if problem.patterns is None:
        return plan(executor, problem)
    return _PartByPart(plan, executor, problem)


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

    def reason(self, refused: list[Solver]) -> str:
        return self.solvers[0].reason(refused)

    def run(self) -> Solution:
        subsets = []
        solutions = []
        for part, solver in zip(self.parts, self.solvers, strict=True):
            with naming_targets(part.subset):
                try:
                    solutions.append(solver.run())
                except NoRowsError:
                    if part is self.parts[-1] and not solutions:
                        raise
                else:
                    subsets.append(part.subset)
        return self.problem.joined(subsets, solutions)
