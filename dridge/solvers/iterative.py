"""Iterates for one part of the targets, or one batch of them, after another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Vector, spans
from dridge.core.collecting import Collector
from dridge.core.errors import NoRowsError
from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate, largest_batch
from dridge.results.solution import Solution
from dridge.scans.fused import naming_targets
from dridge.selection.refining import Minima
from dridge.selection.search import Search
from dridge.solvers.base import IterativeSolver, Solver
from dridge.solvers.krylov.path_solver import (
    FoundPath,
    KrylovPathSolver,
    explanations,
    path_bytes,
    with_path,
)
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.krylov.table import PathTable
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
    takes_tiles = True
    width: int  #: the targets in a batch

    def reason(self, refused: list[Solver]) -> str:
        return f"The targets follow in tiles of {self.width:,}, each by conjugate gradients."


class BatchByBatch(_InBatches):
    """Conjugate gradients at given alphas, for as many targets at a time as fit."""

    def __init__(self, plan: Plan, executor: Executor, problem: Problem) -> None:
        self.executor = executor
        self.problem = problem
        self.results = result_bytes(problem, _coef_bytes(problem), 1)
        self._plan = plan
        self._holding = executor.holding(self.results)
        if problem.config.kernel is not None:  # the first batch's are kept for the model
            self._holding = self._holding.holding(array_bytes(rows=problem.data.X.shape))
        self.width, self.memory = _widest(self._solver, problem)

    def _solver(self, targets: slice) -> IterativeSolver:
        return self._plan(self._holding, self.problem.with_targets(targets))

    def run(self) -> Solution:
        targets = self.problem.data.targets
        collector = Collector(targets.width, self.problem.config.scratch)
        n_iter = 1
        for batch in spans(targets.width, self.width):
            solution = self._solver(batch).run()
            collector.add(solution)
            n_iter = max(n_iter, solution.n_iter)
        return replace(collector.result(), targets=targets, n_iter=n_iter)


class PathByBatches(_InBatches):
    """Chooses alpha from the curves of one batch of targets after another, and then solves."""

    def __init__(self, executor: Executor, problem: Problem) -> None:
        self.executor = executor
        self.problem = problem
        self._holding = executor.holding(3 * path_bytes(problem))
        self.width, searching = _widest(partial(self._solver, problem.config.search), problem)
        n_alphas = problem.data.targets.width if problem.config.search.per_target else 1
        solving = self._solving(np.arange(n_alphas, dtype=np.float64))
        self.memory = searching & solving.memory
        self.results = solving.results

    def _solver(self, search: Search, targets: slice) -> KrylovPathSolver:
        config = replace(self.problem.config, search=search)
        problem = replace(self.problem, config=config).with_targets(targets)
        return KrylovPathSolver(self._holding, problem)

    def _solving(self, alpha: Vector) -> BatchByBatch:
        config = replace(self.problem.config, search=Search(alpha))
        return BatchByBatch(KrylovSolver, self._holding, Problem(self.problem.data, config))

    def run(self) -> Solution:
        search = self.problem.config.search
        paths = self._curves(search)
        by_reml = np.concatenate([path.by_reml for path in paths])
        if not search.per_target and by_reml.any() and not by_reml.all():
            paths = self._curves(replace(search, criterion="reml", is_auto=False))
        path = _side_by_side(paths, search)
        for sentence in explanations(path):
            self.executor.run_log.explain(sentence)
        return with_path(self._solving(path.minima.alpha).run(), path, search, None)

    def _curves(self, search: Search) -> list[FoundPath]:
        """For an alpha that they share, each batch must go as far down as any other needs."""
        batches = list(spans(self.problem.data.targets.width, self.width))
        paths: list[FoundPath] = []
        down_to = np.inf
        for batch in batches:
            grid = paths[0].grid if paths else None
            paths.append(self._solver(search, batch).curves(grid, down_to))
            if not search.per_target:
                down_to = min(down_to, paths[-1].minima.alpha[0] / _MARGIN)
        for place, (batch, path) in enumerate(zip(batches[:-1], paths, strict=False)):
            if not path.table.converged[path.table.alphas >= down_to].all():
                paths[place] = self._solver(search, batch).curves(path.grid, down_to)
        return paths


def _side_by_side(paths: list[FoundPath], search: Search) -> FoundPath:
    table = PathTable.side_by_side([path.table for path in paths])
    if search.per_target:
        minima = Minima(*np.hstack([path.minima for path in paths]))
    else:
        row = table.row_at_minimum() if search.refines else None
        table = table if row is None else table.with_row(row)
        minima = table.minima(search)
    by_reml = np.concatenate([path.by_reml for path in paths])
    y_squares = np.concatenate([path.y_squares for path in paths])
    return FoundPath(paths[0].grid, table, minima, by_reml, y_squares, paths[0].estimated)


def _widest(solver: Callable[[slice], Solver], problem: Problem) -> tuple[int, MemoryEstimate]:
    """The most targets whose `solver` fits, and its memory."""

    def first_batch(width: int) -> _BatchPlan:
        return _BatchPlan(width, solver(slice(0, width)).memory)

    return largest_batch(first_batch, problem.data.targets.width, _LEAST_BATCH)


class _BatchPlan(NamedTuple):
    width: int
    memory: MemoryEstimate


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
