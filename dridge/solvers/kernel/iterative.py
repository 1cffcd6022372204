"""Kernel fits by conjugate gradients, which recompute the kernel matrix for each product."""

import dataclasses
import math
from bisect import bisect_right
from functools import partial

import numpy as np

from dridge.arrays import Indices, Matrix, Vector, spans, to_host
from dridge.backends import Workspace
from dridge.engine import Runner
from dridge.errors import size
from dridge.linalg.conjugate_gradients import conjugate_gradients, shortfall
from dridge.results.solution import Solution
from dridge.scans.gather import LoadRows
from dridge.solvers.base import LARGEST_ORDER, IterativeSolver, Solver, report_unconverged
from dridge.solvers.kernel.low_rank import Preconditioner, pivoted_factor, preconditioner_bytes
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

    def __init__(self, runner: Runner, problem: Problem) -> None:
        self.runner = runner
        self.problem = problem
        self.loading = runner.plan(LoadRows(problem.data))
        self.need = self.loading.need
        n, p = training_shape(problem)
        t = problem.data.targets.width
        held = 8 * n * (3 * p + 14 * t + 12)  # the rows, and the vectors of the iteration
        self.step = step = runner.holding(held).plan(MultiplyKernel(runner, (n, p), t))
        self.need &= dataclasses.replace(step.need, work=f"Conjugate gradients on {n:,} rows")
        if self.need.is_met:  # the preconditioner gets what is left
            room = runner.spare - (step.plan.memory if runner.resources.client is None else held)
            ranks = range(min(n, int(_RANK_PER_ROOT * math.sqrt(n)), LARGEST_ORDER) + 1)
            self.rank = max(bisect_right(ranks, room, key=partial(preconditioner_bytes, n)) - 1, 0)
            memory = step.plan.memory + (preconditioner_bytes(n, self.rank) if self.rank else 0)
            self.step = dataclasses.replace(
                step, layout=dataclasses.replace(step.plan, memory=memory)
            )

    def reason(self, refused: list[Solver]) -> str:
        why = "is too large to factor, so it " if refused else ""
        return f"{describe_matrix(self.problem)} {why}is recomputed in tiles for each iteration."

    def run(self) -> Solution:
        request = self.problem.request
        rows = self.problem.rows or self.loading.run()
        assert request.kernel is not None
        training = TrainingSet(
            request.kernel.candidates[0], rows, self.problem, self.runner.backend
        )
        assert request.search.alphas is not None
        alpha = np.resize(request.search.alphas, rows.targets.shape[1])
        roots = np.sqrt(rows.weights)
        precondition = _preconditioner(self.runner, training, alpha, self.rank)
        product = partial(self.step.run, training.kernel, rows.X)

        def restricted(matrix: Matrix) -> Matrix:
            return without_constant(matrix, roots) if request.fit_intercept else matrix

        def apply(matrix: Matrix) -> Matrix:
            weighted = restricted(matrix) * roots[:, None]
            return restricted(product(weighted) * roots[:, None] + alpha * matrix)

        found, n_iter, residuals = conjugate_gradients(
            apply,
            restricted(training.y * roots[:, None]),
            lambda matrix: restricted(precondition(matrix)),
            request.tol,
            request.max_iter,
        )
        problem = shortfall(residuals, n_iter, request.tol, request.max_iter)
        if problem:
            remedy = " A higher memory_limit allows a stronger preconditioner."
            report_unconverged(problem + remedy, request.solver)
        means = product(training.shares[:, None])[:, 0] if request.fit_intercept else None
        solved = DualCoefficients(restricted(found) * roots[:, None])
        return dataclasses.replace(training.finish(solved, alpha, means, "cg"), n_iter=n_iter)


def _preconditioner(
    runner: Runner, training: TrainingSet, alpha: Vector, rank: int
) -> Preconditioner:
    """From a Nyström approximation of the weighted kernel matrix."""
    weights = training.rows.weights
    tiles = Tiles(training.kernel, runner.backend, Workspace())
    roots = np.sqrt(weights)

    def rows_of(pivots: Indices, out: Matrix) -> Matrix:
        chosen = points[pivots]
        for columns in spans(len(points), tiles.side):
            tile = to_host(tiles.tile(chosen, points[columns]))
            np.multiply(tile, roots[columns], out=out[:, columns])
        out *= roots[pivots, None]
        return out

    with runner.backend.running():
        points = tiles.points(training.rows.X)
        factor, left = pivoted_factor(rows_of, weights * training.diagonal, rank, alpha.min() / 100)
    if training.fit_intercept:
        for rows in spans(len(factor), 16):
            factor[rows] = without_constant(factor[rows].T, roots).T
    runner.journal.explain(
        f"The preconditioner has rank {len(factor):,} ({size(factor.nbytes)}); the budget and the "
        f"number of rows allow {rank:,}."
    )
    # What the factor misses acts on average like more of the penalty.
    return Preconditioner(factor, alpha + left.mean())
