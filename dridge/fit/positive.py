"""The fit whose coefficients may not be negative, from the factor of the ordinary one."""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import take, transposed
from dridge.core.collecting import collected
from dridge.core.memory import array_bytes
from dridge.engine import Executor
from dridge.linalg.nonnegative import nonnegative_bytes, nonnegative_ridge
from dridge.results.solution import Solution
from dridge.solvers.problem import FitConfig
from dridge.spectral.decomposition import Decomposition


def require_memory_for_positive(executor: Executor, config: FitConfig, n: int, p: int) -> None:
    """Refuse beforehand a constrained fit that would not fit beside its factor."""
    if config.search.positive:
        work = f"Keeping {p:,} coefficients from being negative"
        rank = min(n, p)
        needed = nonnegative_bytes(rank, p) + array_bytes(basis=(p, rank))
        executor.estimate(work, needed).require()


def kept_positive(solution: Solution, config: FitConfig) -> Solution:
    """`solution`, or under `positive` the best fit with no negative coefficient."""
    if not config.search.positive:
        return solution
    if solution.parts:
        parts = [kept_positive(part, config) for part in solution.parts]
        return replace(solution.with_parts(parts, solution.alpha), positive=True)
    fit = solution.decomposition("positive=True")
    rows, _ = take(fit, slice(0, 1)).factor()

    def of_tile(tile: Decomposition, coef: Matrix, alpha: Vector) -> tuple[Matrix, Vector]:
        coef = np.array(coef.T, order="C")
        for j in np.flatnonzero((coef < 0).any(axis=1)):
            y = np.append(tile.basis.unpenalised_projections[:, j], tile.spectrum.projections[:, j])
            coef[j] = nonnegative_ridge(rows, y, np.sqrt(alpha[j]) * tile.basis.scale)
        return coef.T, tile.basis.intercept(coef)

    unconstrained = transposed(solution.coef)
    coef, intercept = collected(of_tile, fit, unconstrained, solution.alpha, scratch=config.scratch)
    return replace(solution, coef=transposed(coef), intercept=intercept, path=None, positive=True)
