"""The plan of a fit in which each pattern of gaps in y has a solver, and a solution, of its own."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import reduce
from operator import and_

import numpy as np

from dridge.arrays import Indices
from dridge.design.selected import Selected, selected_columns
from dridge.engine import Runner
from dridge.results.parted import PartedSolution, columns_of, joined
from dridge.solvers.base import Accept, Solver
from dridge.solvers.gaps.together import Together
from dridge.solvers.problem import Problem


class GapSolver(Solver):
    """`plan` gives the solver of an ordinary problem."""

    def __init__(
        self, runner: Runner, problem: Problem, plan: Callable[[Runner, Problem], Solver]
    ) -> None:
        assert problem.patterns is not None
        self.runner, self.problem, self.columns = runner, problem, columns_of(problem.patterns)
        problems = [_of_targets(problem, columns) for columns in self.columns]
        solvers = [plan(runner, each) for each in problems]
        self.waiting = 0
        if (count := len(solvers)) > 1:
            # All wait with what they hold while one works. Half of what is then to spare is for
            # the shared passes, and each may keep more with its part of the other half.
            residents = [each.resident for each in solvers]
            working = max(each.need.least - each.resident for each in solvers)
            spare = int(max(runner.resources.local_budget - sum(residents) - working, 0))
            self.waiting = sum(residents) + spare // 2
            others = (sum(residents) - own + spare - spare // (2 * count) for own in residents)
            solvers = list(map(plan, map(runner.holding, others), problems))
        self._adopt(solvers)

    def _adopt(self, solvers: list[Solver]) -> None:
        self.solvers, first = solvers, solvers[0]
        self.need = reduce(and_, (each.need for each in solvers))
        self.method, self.remedy, self.alternative = first.method, first.remedy, first.alternative

    def reason(self, refused: list[Solver]) -> str:
        count = len(self.solvers)
        return f"The targets have {count:,} patterns of gaps, each with its own factor." * (
            count > 1
        )

    def more_accurate(self) -> Solver | None:
        better = [each.more_accurate() for each in self.solvers]
        if not any(better):
            return None
        solver = copy(self)
        solver._adopt([new or old for new, old in zip(better, self.solvers, strict=True)])
        return solver

    def run(self, accept: Accept) -> PartedSolution | None:
        data, search, patterns = (
            self.problem.data,
            self.problem.request.search,
            self.problem.patterns,
        )
        together = Together(self.runner.holding(self.waiting), data.sources["y"], self.columns)
        found = together.complete(dict(enumerate(each.course(accept) for each in self.solvers)))
        if None in found.values():
            return None
        assert patterns is not None
        # A pattern has no solution if X is missing in all of its rows.
        numbers = sorted(found)
        part_of = np.where(np.isin(patterns, numbers), np.searchsorted(numbers, patterns), -1)
        given = search.alphas if search.criterion is None else None
        return joined([found[number] for number in numbers], part_of, data.targets, given)


def _of_targets(problem: Problem, columns: Indices) -> Problem:
    y, search = problem.data.sources["y"], problem.request.search
    picked = Selected(y, range(y.shape[0]), columns, selected_columns(y.schema, columns))
    if search.criterion is None and search.alphas is not None and len(search.alphas) > 1:
        search = replace(search, alphas=search.alphas[columns])
    request = replace(problem.request, search=search)
    return replace(
        problem, data=problem.data.with_sources(y=picked), request=request, patterns=None
    )
