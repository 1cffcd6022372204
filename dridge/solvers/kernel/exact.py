"""The dual solver with a kernel for its inner product, which it makes from rows in memory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate, Step
from dridge.results.path import KernelPath
from dridge.results.solution import Solution
from dridge.scans.fused import Reading, read_fused
from dridge.scans.gather import LoadRows
from dridge.solvers import tiles
from dridge.solvers.base import Review, Solver, order_limit
from dridge.solvers.direct import Chosen, DirectSolver, PartPlan
from dridge.solvers.dual.targets import factored_bytes, plan_sweep
from dridge.solvers.kernel.part import KernelPart
from dridge.solvers.kernel.system import by_cholesky, by_eigenvectors, by_signed_eigenvalues
from dridge.solvers.kernel.tiles import BuildKernelMatrix
from dridge.solvers.kernel.training import (
    TrainingSet,
    describe_matrix,
    training_shape,
    with_gamma_errors,
)
from dridge.solvers.problem import Problem
from dridge.solvers.tilings import Tiling
from dridge.spectral.dual import dual_bytes


class _KernelPlan(PartPlan):
    """The matrix is factored in this process, so its tiles are made there too."""

    sweeping: Step | None = None

    def __init__(self, executor: Executor, problem: Problem, *, is_tiled: bool) -> None:
        config = problem.config
        assert config.kernel is not None
        n, p = training_shape(problem)
        t = 1 if is_tiled else problem.data.targets.width
        self.executor = executor
        self.held_targets = slice(0, t)
        here = executor.here()
        resident = array_bytes(matrix=(n, n), rows=(2, n, p), targets=(8, n, t), vectors=(16, n))
        width = 1 if config.kernel.candidates[0].name == "precomputed" else p
        self.building = here.holding(resident).plan(BuildKernelMatrix(here, (n, width)))
        self.memory = self.loading(problem).memory & order_limit(n)
        self.memory &= replace(self.building.memory, work=f"The kernel matrix of {n:,} rows")

        def decomposing(beside: int) -> MemoryEstimate:
            needed = dual_bytes(n, t, stable=False) + beside
            return here.estimate(f"Decomposing the kernel matrix of {n:,} rows", needed)

        self.if_singular = decomposing(0)
        # The eigenvectors of the best kernel so far wait while the next is tried.
        n_waiting = 0 if len(config.kernel.candidates) == 1 else 1
        beside = problem.with_targets(self.held_targets).curve_bytes
        beside += array_bytes(best_fit=(n_waiting, n, n + t))
        if problem.folds is not None:  # the decomposition of a training set, and the test sets
            beside += array_bytes(matrices=(3, n, n))
        self.resident = resident + array_bytes(eigenvectors=(n, n)) + beside
        if is_tiled:
            self.results = tiles.result_bytes(problem, array_bytes(vectors=(2 + n_waiting, n)), 1)
            held = self.results + array_bytes(rows=(n, p), matrices=(3 + 2 * n_waiting, n, n))
            factored = factored_bytes(problem, n, stable=False)
            self.sweeping = plan_sweep(executor.holding(held), problem, n, factored, 1)
            self.memory &= self.sweeping.memory & decomposing(factored + held * n_waiting)
            self.resident = held + factored
        if config.search.one_alpha is None:
            self.memory &= decomposing(beside)

    def loading(self, problem: Problem) -> Step:
        data = problem.data.with_targets(self.held_targets)
        return self.executor.plan(LoadRows(data, groups=problem.by_group))

    def read(self, problem: Problem) -> Reading[KernelPart]:
        part = partial(KernelPart, problem, self.building, self.sweeping, self.if_singular)
        return Reading(self.loading(problem), (), part, problem.subset)


class ExactKernelSolver(DirectSolver[KernelPart, _KernelPlan]):
    alternative = (
        'Or use KernelRidge(solver="cg"), which is exact at a given alpha, or solver="nystrom", '
        "which approximates."
    )

    def __init__(self, executor: Executor, problem: Problem, tiling: Tiling | None = None) -> None:
        self.tiling = tiling
        self.plan_parts(executor, problem)

    def plan_part(self, executor: Executor, problem: Problem) -> _KernelPlan:
        return _KernelPlan(executor, problem, is_tiled=self.is_tiled(problem))

    def reason(self, refused: list[Solver]) -> str:
        built = f"{describe_matrix(self.problem)} is built and factored in this process."
        return " ".join([built, *self.layout_reasons()])

    def read(self) -> list[KernelPart]:
        readings = [plan.read(problem) for problem, plan in self.plans]
        problem, plan = self.plans[0]
        rows = problem.with_targets(plan.held_targets).whole_rows
        return read_fused(readings, self.waiting) if rows is None else [readings[0].finish(rows)]

    def solve_by_cholesky(
        self, parts: Sequence[KernelPart], review: Review
    ) -> list[Solution] | None:
        config = self.config
        if config.search.criterion is not None or any(part.tiles for part in parts):
            return None
        solutions = []
        for part in parts:
            assert part.config.search.alphas is not None
            alpha = np.resize(part.config.search.alphas, part.targets.width)
            training = part.training(config.candidates[0])
            solution = self._by_cholesky(part, training, alpha)
            if solution is None and training.kernel.may_be_indefinite:
                solution = by_signed_eigenvalues(training, training.matrix(part.building), alpha)
            if solution is None:
                return None
            solutions.append(solution)
        return solutions

    def solve(
        self, parts: Sequence[KernelPart], chosen: list[Chosen], review: Review
    ) -> list[Solution]:
        return [self._solved(part, own, review) for part, own in zip(parts, chosen, strict=True)]

    def _solved(self, part: KernelPart, chosen: Chosen, review: Review) -> Solution:
        choice = chosen.choice
        if self.config.search.criterion == "loo":  # the rest is judged from the coefficients
            review.check(choice.criterion_error)
        part.release()
        training = part.training(chosen.candidates[chosen.candidate_of[0]])
        if choice.selection is None:
            return by_eigenvectors(training, chosen.fit, choice.alpha)
        solution = None if part.tiles else self._by_cholesky(part, training, choice.alpha)
        solution = solution or by_eigenvectors(training, chosen.fit, choice.alpha)
        path = KernelPath(choice.grid, chosen.fit.spectrum, part.targets.ndim)
        solution = replace(solution, path=path, selection=choice.selection)
        return with_gamma_errors(solution, chosen.candidate_errors)

    def _by_cholesky(
        self, part: KernelPart, training: TrainingSet, alpha: Vector
    ) -> Solution | None:
        """None if the targets differ in their alphas, or if the matrix is singular."""
        if np.ptp(alpha) > 0:
            return None
        solution = by_cholesky(training, training.matrix(part.building), alpha)
        if solution is None:
            reason = "The kernel matrix is singular at this alpha, so it is decomposed instead."
            self.executor.run_log.explain(reason)
            part.if_singular.require(f"{reason} A larger alpha would spare that.")
        return solution
