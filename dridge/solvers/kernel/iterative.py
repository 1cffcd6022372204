"""Kernel fits by conjugate gradients, which recompute the kernel matrix for each product."""

import math
from bisect import bisect_right
from dataclasses import replace
from functools import partial

import numpy as np

from dridge.backends import Workspace
from dridge.core.arrays import Indices, Matrix, Vector, spans, to_host
from dridge.core.errors import size
from dridge.core.limits import LARGEST_ORDER
from dridge.core.memory import array_bytes
from dridge.engine import Executor
from dridge.linalg.conjugate_gradients import Operator, conjugate_gradients, shortfall
from dridge.results.solution import Solution
from dridge.scans.gather import LoadRows
from dridge.solvers.base import IterativeSolver, Solver, report_unconverged
from dridge.solvers.kernel.low_rank import pivoted_factor, preconditioner_bytes, shifted_inverse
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
        n, p = training_shape(problem)
        t = problem.data.targets.width
        held = array_bytes(rows=(3, n, p), iterates=(14, n, t), vectors=(12, n))
        self.step = step = executor.holding(held).plan(MultiplyKernel(executor, (n, p), t))
        work = f"Conjugate gradients on {n:,} rows"
        self.memory = self.loading.memory & replace(step.memory, work=work)
        if self.memory.fits:  # the preconditioner gets what is left
            used = step.plan.memory if executor.resources.client is None else held
            ranks = range(1, min(n, int(_RANK_PER_ROOT * math.sqrt(n)), LARGEST_ORDER) + 1)
            self.rank = bisect_right(
                ranks, executor.spare - used, key=partial(preconditioner_bytes, n)
            )
            memory = step.plan.memory + (preconditioner_bytes(n, self.rank) if self.rank else 0)
            self.step = replace(step, layout=replace(step.plan, memory=memory))

    def reason(self, refused: list[Solver]) -> str:
        why = "is too large to factor, so it " if refused else ""
        return f"{describe_matrix(self.problem)} {why}is recomputed in tiles for each iteration."

    def run(self) -> Solution:
        problem = self.problem
        config = problem.config
        if config.tol >= 1:  # coefficients of 0 would meet it
            raise ValueError(f"tol must be below 1 for conjugate gradients; got {config.tol:g}.")
        rows = problem.whole_rows or self.loading.run()
        assert config.kernel is not None
        training = TrainingSet(config.kernel.candidates[0], rows, problem, self.executor.backend)
        assert config.search.alphas is not None
        alpha = np.resize(config.search.alphas, rows.targets.shape[1])
        precondition = self._preconditioner(training, alpha)
        product = partial(self.step.run, training.kernel, rows.X)
        restricted = training.without_intercept
        roots = training.roots
        found, n_iter, residuals = conjugate_gradients(
            lambda u: restricted(roots * product(roots * restricted(u)) + alpha * u),
            restricted(training.weighted_y()),
            lambda residuals: restricted(precondition(residuals)),
            config.tol,
            config.max_iter,
        )
        failure = shortfall(residuals, n_iter, config.tol, config.max_iter)
        if failure:
            remedy = " A higher memory_limit allows a stronger preconditioner."
            report_unconverged(failure + remedy, config.solver)
        if config.fit_intercept:
            training.means = product(training.shares[:, None])[:, 0]
        return replace(training.solution(training.fit_of(found), alpha, "cg"), n_iter=n_iter)

    def _preconditioner(self, training: TrainingSet, alpha: Vector) -> Operator:
        """From a Nyström approximation of the weighted kernel matrix."""
        backend = self.executor.backend
        tiles = Tiles(training.kernel, backend, Workspace())

        def rows_of(pivots: Indices, out: Matrix) -> Matrix:
            for rows, columns, tile in tiles.each(points[pivots], points):
                np.multiply(to_host(tile), training.roots[columns].T, out=out[rows, columns])
            out *= training.roots[pivots]
            return out

        with backend.running():
            points = tiles.points(training.rows.X)
            diagonal = training.weights * training.diagonal
            factor, left = pivoted_factor(rows_of, diagonal, self.rank, alpha.min() / 100)
        for rows in spans(len(factor), 16):
            factor[rows] = training.without_intercept(factor[rows].T).T
        self.executor.run_log.explain(
            f"The preconditioner has rank {len(factor):,} ({size(factor.nbytes)}); the budget and "
            f"the number of rows allow {self.rank:,}."
        )
        # What the factor misses acts on average like more of the penalty.
        return shifted_inverse(factor, alpha + left.mean())
