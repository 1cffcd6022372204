"""Iterates for one part of the targets after another."""

from collections.abc import Callable
from functools import reduce
from operator import and_

from dridge.engine import Runner
from dridge.errors import NoRowsError
from dridge.results.solution import Solution
from dridge.scans.together import naming_targets
from dridge.solvers.base import IterativeSolver, Solver
from dridge.solvers.problem import Problem

Plan = Callable[[Runner, Problem], IterativeSolver]


def iterative_solver(plan: Plan, runner: Runner, problem: Problem) -> IterativeSolver:
    """`plan` gives the solver of a problem that has one set of rows."""
    if problem.patterns is None:
        return plan(runner, problem)
    return _PartByPart(plan, runner, problem)


class _PartByPart(IterativeSolver):
    def __init__(self, plan: Plan, runner: Runner, problem: Problem) -> None:
        self.runner = runner
        self.problem = problem
        self.parts = problem.parts()
        n, p = problem.data.X.shape
        n_terms = p if problem.request.kernel is None else n
        # The coefficients that have been found, and their copy as they are joined.
        holding = runner.holding(16 * n_terms * problem.data.targets.width)
        self.solvers = [plan(holding, each) for each in self.parts]
        self.need = reduce(and_, (solver.need for solver in self.solvers))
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
