"""Kernel fits from the whole kernel matrix: by Cholesky at one alpha, or for the whole path."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dridge.arrays import Mask, Matrix, Vector
from dridge.engine import Need, Runner
from dridge.errors import warn
from dridge.results.path import KernelPath
from dridge.selection.choice import Choice, Criterion, Selection, choose
from dridge.selection.fold_errors import FoldErrors, Part, splits_of_rows
from dridge.selection.grid import automatic_grid
from dridge.selection.held_out import hold_out_rows
from dridge.selection.scored import RowSet, scored_leave_one_out, scored_rows
from dridge.solvers.base import Accept, Solver, order_need
from dridge.solvers.kernel.base import AllRowsSolver
from dridge.solvers.kernel.folds import LeftOut, suits
from dridge.solvers.kernel.functions import Kernel
from dridge.solvers.kernel.solution import KernelSolution
from dridge.solvers.kernel.system import (
    by_cholesky,
    by_eigenvectors,
    by_signed_eigenvalues,
    check_semidefinite,
    pseudo_inverses,
)
from dridge.solvers.kernel.tiles import BuildKernelMatrix
from dridge.solvers.kernel.training import TrainingSet
from dridge.solvers.problem import Problem
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.dual import (
    DualDecomposition,
    DualFactor,
    RowProducts,
    WeightedRows,
    dual_bytes,
)

_TOLERANCE = TOLERANCE["float64"]
#: The automatic grid stays above this share of the largest eigenvalue, which is a hundred times
#: what the decomposition can tell from 0.
_LEAST_SHARE = 1e-11


class ExactKernelSolver(AllRowsSolver):
    alternative = (
        'Or use KernelRidge(solver="cg"), which is exact at a given alpha, or solver="nystrom", '
        "which approximates."
    )

    def __init__(self, runner: Runner, problem: Problem) -> None:
        super().__init__(runner, problem)
        # The matrix is factored in this process, so that is where its tiles are made.
        self.here, (n, p), search = runner.here(), self.shape, self.search
        held = self.here.holding(8 * n * (n + 2 * p + 8 * self.t + 16))
        is_given = self.options.candidates[0].name == "precomputed"
        self.building = held.plan(BuildKernelMatrix(held, (n, 1 if is_given else p)))
        matrix = dataclasses.replace(self.building.need, work=f"The kernel matrix of {n:,} rows")
        self.need &= order_need(n) & matrix
        if search.criterion is not None or (search.alphas is not None and np.ptp(search.alphas)):
            # With folds there is the decomposition of a training set too, and the test sets.
            self.need &= self._decomposing(
                24 * n * n * (problem.n_splits > 0) + problem.curve_bytes
            )

    def _decomposing(self, beside: int = 0) -> Need:
        n = self.shape[0]
        needed = dual_bytes(n, self.t, stable=False) + beside
        return self.here.need(f"Decomposing the kernel matrix of {n:,} rows", needed)

    def reason(self, refused: list[Solver]) -> str:
        return f"{self.matrix} is built and factored in this process."

    def run(self, accept: Accept) -> KernelSolution:
        train = partial(
            TrainingSet, rows=self.load(), problem=self.problem, backend=self.here.backend
        )
        if self.search.criterion is None:
            assert self.search.alphas is not None
            alpha = np.resize(self.search.alphas, self.t)
            return self._solve(train(self.options.candidates[0]), alpha)

        def attempt(kernel: Kernel) -> tuple[Selection | None, tuple[Kernel, Choice, KernelPath]]:
            choice, path = self._search(train(kernel))
            return choice.selection, (kernel, choice, path)

        (kernel, choice, path), errors = self.best_kernel(attempt)
        if self.search.criterion == "loo":
            accept(choice.criterion_doubt)
        solution = self._solve(train(kernel), choice.alpha)
        return dataclasses.replace(
            solution, path=path, selection=choice.selection, gamma_errors=errors
        )

    def _matrix(self, training: TrainingSet) -> tuple[Matrix, Vector | None]:
        """The kernel matrix, and the weighted means of its columns if there is an intercept."""
        X = training.rows.X
        if training.is_precomputed:
            matrix = training.precomputed()
        else:
            self.building.run(training.kernel, X, matrix := np.empty((len(X), len(X))))
        return matrix, matrix @ training.shares if training.fit_intercept else None

    def _decomposed(
        self, training: TrainingSet
    ) -> tuple[RowProducts, DualDecomposition, Vector | None]:
        (matrix, means), rows = self._matrix(training), training.rows
        products = RowProducts(matrix, True, matrix[:, :0], training.fit_intercept)
        factor = DualFactor(products, rows.weights, self.here.backend)
        check_semidefinite(matrix, factor, means)
        return products, factor.project(rows.targets, _TOLERANCE), means

    def _solve(self, training: TrainingSet, alpha: Vector) -> KernelSolution:
        """Fit at each target's alpha."""
        if np.ptp(alpha) == 0:
            matrix, means = self._matrix(training)
            solved = by_cholesky(matrix, training.y, training.rows.weights, float(alpha[0]), means)
            if solved is not None:
                return training.finish(solved, alpha, means, "exact")
            del matrix
            reason = "The kernel matrix is singular at this alpha, so it is decomposed instead."
            self.runner.journal.explain(reason)
            self._decomposing().require(f"{reason} A larger alpha would spare that.")
        if training.kernel.may_be_indefinite:
            matrix, means = self._matrix(training)
            products = RowProducts(matrix, True, matrix[:, :0], training.fit_intercept)
            rows = WeightedRows(products, training.rows.weights)
            with np.errstate(invalid="ignore"):  # the root of a negative diagonal, which is unused
                solved = by_signed_eigenvalues(matrix, training.y, rows, alpha)
            return training.finish(solved, alpha, means, "exact")
        _, fit, means = self._decomposed(training)
        return training.finish(by_eigenvectors(fit, alpha, means), alpha, means, "exact")

    def _search(self, training: TrainingSet) -> tuple[Choice, KernelPath]:
        """Choose alpha from one decomposition."""
        (products, fit, _), rows = self._decomposed(training), training.rows
        least, grid = least_alpha(training.error, fit), self.search.alphas
        if grid is None:
            grid = np.unique(np.maximum(automatic_grid(fit.spectrum), least))
        else:
            warn_if_blurred(training.kernel, fit, grid)
        splits = partial(splits_of_rows, self.problem.folds, rows)

        def held_out() -> Iterator[Part]:
            for number, split in splits():
                part: RowSet = LeftOut(fit, np.flatnonzero(split[1]))
                if not suits(fit, *split, grid):
                    given = (products, rows.targets, rows.weights, split)
                    part = hold_out_rows(*given, self.here.backend, _TOLERANCE)
                yield number, slice(None), scored_rows(self.search.scoring, part, rows, split)

        criterion: Criterion = partial(scored_leave_one_out, self.search.scoring, fit, rows)
        if self.problem.folds is not None:
            # The parts are kept, for refining alpha, if they fit in the matrix planned for them.
            keep = sum(int(test.sum()) for _, (_, test) in splits()) <= len(rows.kept)
            criterion = FoldErrors(held_out, self.problem.n_splits, self.t, keep=keep)
        choice = choose(self.search, fit.spectrum, criterion, least)
        return choice, KernelPath(choice.grid, fit.spectrum, self.problem.data.targets.ndim)


def warn_if_blurred(kernel: Kernel, fit: DualDecomposition, alphas: Vector) -> None:
    # A linear kernel's eigenvalues of 0 are true ones. Others' only fade below rounding.
    if (blurred := ~_resolved(fit, alphas)).any() and kernel.name != "linear":
        warn(
            f"The criterion at alpha ≤ {alphas[blurred].max():.3g} may be inaccurate: the kernel "
            "matrix is nearly singular there. Use larger alphas, or alphas=None."
        )


def least_alpha(error: Callable[[Matrix], Matrix], fit: DualDecomposition) -> float:
    """The least alpha of the automatic grid at which rounding spoils no result."""
    grid = automatic_grid(fit.spectrum)
    norms = np.sqrt(pseudo_inverses(fit.factor.eigenvalues, grid).T ** 2 @ fit.coordinates**2)
    accurate = error(norms).max(axis=1) <= _TOLERANCE / 2
    return float(grid[accurate & _resolved(fit, grid)].min(initial=grid[-1]))


def _resolved(fit: DualDecomposition, alphas: Vector) -> Mask:
    values = fit.factor.eigenvalues
    return values.min(initial=np.inf) + alphas >= _LEAST_SHARE * values.max(initial=0)
