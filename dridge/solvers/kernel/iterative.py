"""Kernel fits by conjugate gradients, which recompute the kernel matrix for each product."""

import dataclasses
import math
from bisect import bisect_right
from functools import partial

import numpy as np

from dridge.backends import Workspace
from dridge.core.arrays import Indices, Matrix, Vector, spans, to_host
from dridge.core.errors import size
from dridge.core.limits import LARGEST_ORDER
from dridge.core.memory import array_bytes
from dridge.engine import Executor
from dridge.linalg.conjugate_gradients import conjugate_gradients, shortfall
from dridge.results.solution import Solution
from dridge.scans.gather import LoadRows
from dridge.solvers.base import IterativeSolver, Solver, report_unconverged
from dridge.solvers.kernel.low_rank import (
    WoodburyPreconditioner,
    pivoted_factor,
    preconditioner_bytes,
)
from dridge.solvers.kernel.system import DualCoefficients, without_constant
from dridge.solvers.kernel.tiles import MultiplyKernel
from dridge.solvers.kernel.training import TrainingSet, describe_matrix, training_shape
from dridge.solvers.problem import Problem
from dridge.spectral.kernels import Tiles

#: Making a preconditioner of rank r takes 2nr² operations. At this many times √n, that is as long
#: as a few iterations, and a higher rank would seldom repay it.
_RANK_PER_ROOT = 12


class IterativeKernelSolver(IterativeSolver):
    alternative = 'Or use solver="nystrom", which approximates.'

    def __init__(self, executor: Executor, problem: Problem) -> None:
        self.executor = executor
        self.problem = problem
        self.loading = executor.plan(LoadRows(problem.data))
        self.memory = self.loading.memory
        n, p = training_shape(problem)
        t = problem.data.targets.width
        held = array_bytes(rows=(3, n, p), iterates=(14, n, t), vectors=(12, n))
        self.step = step = executor.holding(held).plan(MultiplyKernel(executor, (n, p), t))
        self.memory &= dataclasses.replace(step.memory, work=f"Conjugate gradients on {n:,} rows")
        if self.memory.fits:  # the preconditioner gets what is left
            spare_bytes = executor.spare - (
                step.plan.memory if executor.resources.client is None else held
            )
            ranks = range(min(n, int(_RANK_PER_ROOT * math.sqrt(n)), LARGEST_ORDER) + 1)
            self.rank = max(
                bisect_right(ranks, spare_bytes, key=partial(preconditioner_bytes, n)) - 1, 0
            )
            memory = step.plan.memory + (preconditioner_bytes(n, self.rank) if self.rank else 0)
            self.step = dataclasses.replace(
                step, layout=dataclasses.replace(step.plan, memory=memory)
            )

    def reason(self, refused: list[Solver]) -> str:
        why = "is too large to factor, so it " if refused else ""
        return f"{describe_matrix(self.problem)} {why}is recomputed in tiles for each iteration."

    def run(self) -> Solution:
        config = self.problem.config
        rows = self.problem.whole_rows or self.loading.run()
        assert config.kernel is not None
        training = TrainingSet(
            config.kernel.candidates[0], rows, self.problem, self.executor.backend
        )
        assert config.search.alphas is not None
        alpha = np.resize(config.search.alphas, rows.targets.shape[1])
        roots = np.sqrt(rows.weights)
        precondition = _preconditioner(self.executor, training, alpha, self.rank)
        product = partial(self.step.run, training.kernel, rows.X)

        def restricted(matrix: Matrix) -> Matrix:
            return without_constant(matrix, roots) if config.fit_intercept else matrix

        def apply(matrix: Matrix) -> Matrix:
            weighted = restricted(matrix) * roots[:, None]
            return restricted(product(weighted) * roots[:, None] + alpha * matrix)

        found, n_iter, residuals = conjugate_gradients(
            apply,
            restricted(training.y * roots[:, None]),
            lambda matrix: restricted(precondition(matrix)),
            config.tol,
            config.max_iter,
        )
        problem = shortfall(residuals, n_iter, config.tol, config.max_iter)
        if problem:
            remedy = " A higher memory_limit allows a stronger preconditioner."
            report_unconverged(problem + remedy, config.solver)
        means = product(training.shares[:, None])[:, 0] if config.fit_intercept else None
        solved = DualCoefficients(restricted(found) * roots[:, None])
        return dataclasses.replace(training.finish(solved, alpha, means, "cg"), n_iter=n_iter)


def _preconditioner(
    executor: Executor, training: TrainingSet, alpha: Vector, rank: int
) -> WoodburyPreconditioner:
    """From a Nyström approximation of the weighted kernel matrix."""
    weights = training.rows.weights
    tiles = Tiles(training.kernel, executor.backend, Workspace())
    roots = np.sqrt(weights)

    def rows_of(pivots: Indices, out: Matrix) -> Matrix:
        chosen = points[pivots]
        for columns in spans(len(points), tiles.side):
            tile = to_host(tiles.tile(chosen, points[columns]))
            np.multiply(tile, roots[columns], out=out[:, columns])
        out *= roots[pivots, None]
        return out

    with executor.backend.running():
        points = tiles.points(training.rows.X)
        factor, left = pivoted_factor(rows_of, weights * training.diagonal, rank, alpha.min() / 100)
    if training.fit_intercept:
        for rows in spans(len(factor), 16):
            factor[rows] = without_constant(factor[rows].T, roots).T
    executor.run_log.explain(
        f"The preconditioner has rank {len(factor):,} ({size(factor.nbytes)}); the budget and the "
        f"number of rows allow {rank:,}."
    )
    # What the factor misses acts on average like more of the penalty.
    return WoodburyPreconditioner(factor, alpha + left.mean())
