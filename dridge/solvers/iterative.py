"""Iterates for one part of the targets, or one batch of them, after another."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from dridge.core.arrays import Vector, spans
from dridge.core.collecting import Collector
from dridge.core.errors import NoRowsError
from dridge.core.memory import array_bytes
from dridge.engine import Executor
from dridge.engine.budget import shrinking
from dridge.results.solution import Solution
from dridge.scans.fused import naming_targets
from dridge.selection.search import Search
from dridge.solvers.base import IterativeSolver, Solver
from dridge.solvers.krylov.path_solver import KrylovPathSolver, planned_alphas
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.krylov.table import FoundPath
from dridge.solvers.problem import Problem
from dridge.solvers.tiles import result_bytes

#: A batch is never made narrower than this.
_LEAST_BATCH = 16
#: A shared alpha is refined from the curves down to this many times below any batch's best.
_MARGIN = 3

Plan = Callable[[Executor, Problem], IterativeSolver]


def iterative_solver(plan: Plan, executor: Executor, problem: Problem) -> IterativeSolver:
    """`plan` gives the solver of a problem that has one set of rows."""
    if problem.patterns is None:
        return plan(executor, problem)
    return _PartByPart(plan, executor, problem)


class _InBatches(IterativeSolver):
    """As many targets at a time as fit."""

    takes_tiles = True

    def __init__(self, plan: Plan, executor: Executor, problem: Problem, held: int) -> None:
        self.executor = executor
        self.problem = problem
        self._plan = plan
        self._holding = executor.holding(held)
        t = problem.data.targets.width
        for width in shrinking(t, _LEAST_BATCH):
            self.memory = self._solver(slice(0, width)).memory
            if self.memory.fits:
                break
        self.batches = list(spans(t, width))

    def _solver(self, targets: slice) -> Any:
        return self._plan(self._holding, self.problem.with_targets(targets))

    def reason(self, refused: list[Solver]) -> str:
        width = self.batches[0].stop
        return f"The targets follow in tiles of {width:,}, each by conjugate gradients."


class BatchByBatch(_InBatches):
    """Conjugate gradients at given alphas."""

    def __init__(self, plan: Plan, executor: Executor, problem: Problem) -> None:
        self.results = held = result_bytes(problem, _coef_bytes(problem), 1)
        if problem.config.kernel is not None:  # the first batch's are kept for the model
            held += array_bytes(rows=problem.data.X.shape)
        super().__init__(plan, executor, problem, held)

    def run(self) -> Solution:
        targets = self.problem.data.targets
        collector = Collector(targets.width, self.problem.config.scratch)
        n_iter = 1
        for batch in self.batches:
            solution = self._solver(batch).run()
            collector.add(solution)
            n_iter = max(n_iter, solution.n_iter)
        return replace(collector.result(), targets=targets, n_iter=n_iter)


class PathByBatches(_InBatches):
    """Chooses alpha from the curves of one batch of targets after another, and then solves."""

    def __init__(self, executor: Executor, problem: Problem) -> None:
        search = problem.config.search
        t = problem.data.targets.width
        held = array_bytes(tables=(3, 3 + problem.n_splits, planned_alphas(search), t))
        super().__init__(KrylovPathSolver, executor, problem, held)
        solving = self._solving(np.arange(t if search.per_target else 1.0))
        self.memory &= solving.memory
        self.results = solving.results

    def _solving(self, alpha: Vector) -> BatchByBatch:
        config = replace(self.problem.config, search=Search(alpha))
        return BatchByBatch(KrylovSolver, self._holding, Problem(self.problem.data, config))

    def run(self) -> Solution:
        config = self.problem.config
        path = self._curves()
        if not config.search.per_target and path.by_reml.any() and not path.by_reml.all():
            by_reml = replace(config.search, criterion="reml", is_auto=False)
            self.problem = replace(self.problem, config=replace(config, search=by_reml))
            path = self._curves()
        path = path.refined()
        path.explain(self.executor.run_log)
        return path.added_to(self._solving(path.minima.alpha).run(), None)

    def _curves(self) -> FoundPath:
        """For an alpha that they share, each batch must go as far down as any other needs."""
        paths = []
        grid = None
        down_to = np.inf
        for batch in self.batches:
            path = self._solver(batch).curves(grid, down_to)
            paths.append(path)
            grid = path.grid
            if not path.search.per_target:
                down_to = min(down_to, path.minima.alpha[0] / _MARGIN)
        for place, path in enumerate(paths[:-1]):
            if not path.table.converged[path.table.alphas >= down_to].all():
                paths[place] = self._solver(self.batches[place]).curves(grid, down_to)
        return FoundPath.side_by_side(paths)


def _coef_bytes(problem: Problem) -> int:
    """Those of one target."""
    n, p = problem.data.X.shape
    return array_bytes(coef=p if problem.config.kernel is None else n)


class _PartByPart(IterativeSolver):
    def __init__(self, plan: Plan, executor: Executor, problem: Problem) -> None:
        self.executor = executor
        self.problem = problem
        self.parts = problem.parts()
        # The coefficients that have been found, and their copy as they are joined.
        holding = executor.holding(2 * _coef_bytes(problem) * problem.data.targets.width)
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
