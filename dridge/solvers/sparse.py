"""Iterates on sparse rows in memory, where that is faster than a direct solver's Cholesky."""

import numpy as np
import scipy.sparse

from dridge.core.sparse import SavedSparse
from dridge.results.deferred import DeferredSparse
from dridge.results.solution import Solution
from dridge.scans.gather import LoadRows, plan_gathering
from dridge.solvers.base import IterativeSolver, Restart, Solver
from dridge.solvers.dual.coefficients import keeps_basis_unasked
from dridge.solvers.linear import deferred_solution
from dridge.solvers.problem import Problem
from dridge.sources.arrays.sparse import SparseSource
from dridge.spectral.sparse_rows import SparseSystem, affordable_steps, sparse_system_bytes
from dridge.summaries.ranges import check_range

#: Well-conditioned data takes up to about so many steps.
_USUAL_STEPS = 60


def iterating_if_faster(direct: Solver, problem: Problem) -> Solver:
    """The solver to try first, of a problem that the `direct` one has room for."""
    config = problem.config
    X = problem.data.X
    is_direct = not isinstance(direct, IterativeSolver)
    if not (is_direct and isinstance(X, SparseSource) and direct.executor.backend.device == "cpu"):
        return direct
    is_default = config.solver == "auto" and config.store_basis is not True
    is_plain = config.kernel is None and not (config.has_bands or config.has_penalty_matrix)
    if not (is_default and is_plain and config.search.one_alpha) or problem.patterns is not None:
        return direct
    n, p = X.shape
    steps = affordable_steps(n, p, X.matrix.nnz, problem.data.targets.width)
    if steps < _USUAL_STEPS or config.count_unpenalised(p):
        return direct
    iterating = SparseRowsSolver(direct, problem, X)
    return iterating if iterating.memory.fits else direct


class SparseRowsSolver(IterativeSolver):
    """It hands over to the direct solver unless its result is as accurate as that one's."""

    def __init__(self, direct: Solver, problem: Problem, X: SparseSource) -> None:
        self.executor = direct.executor
        self._direct = direct
        self._problem = problem
        self._matrix = X.matrix
        rows = LoadRows(problem.data.only("y", "sample_weight"), allow_empty=True)
        self._loading = plan_gathering(self.executor, rows)
        n_bytes = sparse_system_bytes(*X.shape, X.matrix.nnz, problem.data.targets.width)
        self.memory = self._loading.memory & self.executor.estimate("Iterating", n_bytes)

    def reason(self, refused: list[Solver]) -> str:
        return "X is sparse, so conjugate gradients should be faster than a factorization."

    def run(self) -> Solution:
        data = self._problem.data
        config = self._problem.config
        alpha = config.search.one_alpha
        assert alpha is not None
        rows = self._loading.run()
        X = scipy.sparse.csr_array(self._matrix, dtype=np.float64)[rows.kept]  # a copy
        X.sum_duplicates()
        if not (len(rows.kept) and np.isfinite(X.data).all()):
            self.executor.run_log.explain("X has gaps, so it is factored after all.")
            raise Restart(self._direct)  # which drops those rows, or says what is wrong

        penalty = config.penalty(X.shape[1])
        with np.errstate(all="ignore"):
            system = SparseSystem(X, rows.weights, rows.targets, penalty)
            x_mean = system.basis.x_mean
            check_range("X", data.features, system.basis.variances * x_mean.weight, x_mean)
            found = system.solve(alpha, self.tolerance)
        if found is None:
            self.executor.run_log.explain("They converged too slowly, so it is factored after all.")
            raise Restart(self._direct)

        coef, n_iter = found
        n, p = X.shape
        later = DeferredSparse(
            SavedSparse.of(X),
            rows.weights,
            rows.targets,
            penalty,
            self.tolerance,
            config.store_basis == "auto" and (n >= p or keeps_basis_unasked(p, n)),
        )
        return deferred_solution(
            later,
            alpha,
            coef,
            intercept=system.basis.intercept(coef),
            solver="cg",
            n_iter=n_iter,
            n_samples=n,
            n_dropped=rows.n_dropped,
            features=data.features,
            targets=data.targets,
            penalty=penalty,
            x_mean=x_mean.value,
        )
