"""What the kernel solvers share: their options, the choice of gamma, and loading the rows."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from dridge.arrays import Vector
from dridge.engine import Runner
from dridge.errors import size
from dridge.scans.gather import LoadRows, Rows
from dridge.selection.choice import Selection
from dridge.selection.grid import shared_curve
from dridge.solvers.base import Solver
from dridge.solvers.kernel.functions import Kernel
from dridge.solvers.problem import Problem

T = TypeVar("T")


class KernelSolver(Solver):
    def __init__(self, runner: Runner, problem: Problem) -> None:
        assert problem.request.kernel is not None
        self.runner, self.problem, self.options = runner, problem, problem.request.kernel
        self.search, self.t = problem.request.search, problem.data.targets.width

    def best_kernel(
        self, attempt: Callable[[Kernel], tuple[Selection | None, T]]
    ) -> tuple[T, Vector | None]:
        """The result for the first kernel with the least error, and each kernel's least error."""
        errors: list[float] = []
        for kernel in self.options.candidates:
            selection, result = attempt(kernel)
            if selection is None:
                return result, None
            errors.append(float(shared_curve(selection.least_errors[None])[0]))
            if np.argmin(np.where(np.isnan(errors), np.inf, errors)) == len(errors) - 1:
                best = result
            del result
        return best, np.array(errors)


class AllRowsSolver(KernelSolver):
    """One that holds all the rows that count."""

    def __init__(self, runner: Runner, problem: Problem) -> None:
        super().__init__(runner, problem)
        self.loading = runner.plan(LoadRows(problem.data, groups=problem.by_group))
        self.need = self.loading.need
        n, p = problem.data.X.shape
        self.shape = (n := n if problem.rows is None else len(problem.rows.kept), p)
        self.matrix = f"The {n:,} × {n:,} kernel matrix ({size(8 * n * n)})"

    def load(self) -> Rows:
        return self.problem.rows or self.loading.run()
