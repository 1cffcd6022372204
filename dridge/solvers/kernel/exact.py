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
from dridge.scans.gather import LoadRows, Rows
from dridge.solvers import tiles
from dridge.solvers.base import Review, Solver, order_limit
from dridge.solvers.direct import Chosen, DirectSolver
from dridge.solvers.dual.targets import factored_bytes, plan_sweep
from dridge.solvers.kernel.part import KernelPart
from dridge.solvers.kernel.system import by_cholesky, by_signed_eigenvalues
from dridge.solvers.kernel.tiles import BuildKernelMatrix
from dridge.solvers.kernel.training import (
    TrainingSet,
    describe_matrix,
    training_shape,
    with_gamma_errors,
)
from dridge.solvers.problem import Problem
from dridge.solvers.tilings import Tiling
from dridge.spectral.dual import WeightedRows, dual_bytes


class _KernelPlan:
    """A `PartPlan`. The matrix is factored in this process, so its tiles are made there too."""

    batch_size = 1
    decomposing = MemoryEstimate()

    def __init__(self, executor: Executor, problem: Problem, *, is_tiled: bool) -> None:
        config = problem.config
        assert config.kernel is not None
        n, p = training_shape(problem)
        self.executor = executor
        self.here = executor.here()
        self.is_tiled = is_tiled
        held_problem = self.held_problem(problem)
        t = held_problem.data.targets.width
        self.matrix_bytes = array_bytes(
            matrix=(n, n), rows=(2, n, p), targets=(8, n, t), vectors=(16, n)
        )
        holding = self.here.holding(self.matrix_bytes)
        width = 1 if config.kernel.candidates[0].name == "precomputed" else p
        self.building = holding.plan(BuildKernelMatrix(holding, (n, width)))
        self.memory = self._loading(problem).memory & order_limit(n)
        self.memory &= replace(self.building.memory, work=f"The kernel matrix of {n:,} rows")

        self._decomposing = partial(_decomposing_memory, self.here, n, t)
        # The eigenvectors of the best kernel so far wait while the next is tried.
        n_kept = 1 if len(config.kernel.candidates) == 1 else 2
        beside = held_problem.curve_bytes + array_bytes(best_fit=(n_kept - 1, n, n + t))
        if problem.folds is not None:  # the decomposition of a training set, and the test sets
            beside += array_bytes(matrices=(3, n, n))
        self.results = 0
        self.sweeping: Step | None = None
        self.resident = self.matrix_bytes + array_bytes(eigenvectors=(n, n)) + beside
        if is_tiled:
            self.results = tiles.result_bytes(problem, array_bytes(vectors=(n_kept + 1, n)), 1)
            held = self.results + array_bytes(rows=(n, p), matrices=(1 + 2 * n_kept, n, n))
            factored = factored_bytes(problem, n, stable=False)
            self.sweeping = plan_sweep(executor.holding(held), problem, n, factored, 1)
            self.memory &= self.sweeping.memory & self._decomposing(factored + held * (n_kept - 1))
            self.resident = held + factored
        if config.search.one_alpha is None:
            self.memory &= self._decomposing(beside)

    def held_problem(self, problem: Problem) -> Problem:
        return problem.with_targets(slice(0, 1)) if self.is_tiled else problem

    def _loading(self, problem: Problem) -> Step:
        return self.executor.plan(
            LoadRows(self.held_problem(problem).data, groups=problem.by_group)
        )

    def part(self, problem: Problem, rows: Rows) -> KernelPart:
        return KernelPart(problem, rows, self.building, self.sweeping, self._decomposing(0))

    def read(self, problem: Problem) -> Reading[KernelPart]:
        return Reading(self._loading(problem), (), partial(self.part, problem), problem.subset)


def _decomposing_memory(executor: Executor, n: int, t: int, beside: int) -> MemoryEstimate:
    needed = dual_bytes(n, t, stable=False) + beside
    return executor.estimate(f"Decomposing the kernel matrix of {n:,} rows", needed)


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
        problem, plan = self.plans[0]
        rows = plan.held_problem(problem).whole_rows
        if rows is not None:
            return [plan.part(problem, rows)]
        return read_fused([plan.read(problem) for problem, plan in self.plans], self.waiting)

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
                solution = _by_signed_eigenvalues(part, training, alpha)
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
        candidate = chosen.candidates[chosen.candidate_of[0]]
        training = part.training(candidate)
        solution = None
        if choice.selection is not None and part.tiles is None:
            solution = self._by_cholesky(part, training, choice.alpha)
        if solution is None:
            solution = training.from_eigenvectors(chosen.fit, choice.alpha, part.means[candidate])
        if choice.selection is None:
            return solution
        path = KernelPath(choice.grid, chosen.fit.spectrum, part.targets.ndim)
        solution = replace(solution, path=path, selection=choice.selection)
        return with_gamma_errors(solution, chosen.candidate_errors)

    def _by_cholesky(
        self, part: KernelPart, training: TrainingSet, alpha: Vector
    ) -> Solution | None:
        """None if the targets differ in their alphas, or if the matrix is singular."""
        if np.ptp(alpha) > 0:
            return None
        matrix, means = part.matrix(training)
        solved = by_cholesky(matrix, training.y, part.rows.weights, float(alpha[0]), means)
        if solved is not None:
            return training.finish(solved, alpha, means, "exact")
        reason = "The kernel matrix is singular at this alpha, so it is decomposed instead."
        self.executor.run_log.explain(reason)
        part.decomposing.require(f"{reason} A larger alpha would spare that.")
        return None


def _by_signed_eigenvalues(part: KernelPart, training: TrainingSet, alpha: Vector) -> Solution:
    matrix, means = part.matrix(training)
    rows = WeightedRows(training.products(matrix), part.rows.weights)
    with np.errstate(invalid="ignore"):  # the root of a negative diagonal, which is unused
        solved = by_signed_eigenvalues(matrix, training.y, rows, alpha)
    return training.finish(solved, alpha, means, "exact")
