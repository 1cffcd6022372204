"""The alphas that Lanczos's method cannot reach where columns differ widely in size.

It takes no preconditioner, so those are solved for one by one, a few alphas in each pass.
"""

import numpy as np

from dridge.core.arrays import EPS, Mask, Matrix, Vector
from dridge.linalg.conjugate_gradients import conjugate_gradients
from dridge.linalg.lanczos import SolutionSums
from dridge.solvers.krylov.preconditioner import diagonal_beside
from dridge.solvers.krylov.systems import RightSides, Systems

#: Columns whose squared norms are within this factor have nothing to gain from being scaled.
_EVEN = 10
#: Beyond so many steps it is faster to solve for each alpha.
_MOST_STEPS = 800


def likely_spectrum(diagonal: Vector, n: int) -> Vector:
    """About the non-zero eigenvalues of A, if its columns of `n` rows are unrelated. Descending."""
    sizes = -np.sort(-diagonal[diagonal > 0])
    return sizes[:n] + sizes[n:].sum() / n if len(sizes) else np.ones(1)


def is_uneven(spectrum: Vector) -> bool:
    return bool(spectrum[0] > _EVEN * spectrum[-1])


def within_reach(spectrum: Vector, alphas: Vector) -> Mask:
    """The alphas at which Lanczos's method is likely to converge soon, and to keep its digits."""
    if not is_uneven(spectrum):
        return np.ones(len(alphas), bool)
    # It takes the largest few eigenvalues one by one, and the rest by their condition number.
    few = np.unique(np.geomspace(1, len(spectrum), 30).astype(int)) - 1
    conditions = (spectrum[few, None] + alphas) / (spectrum[-1] + alphas)
    steps = (2 * few[:, None] + 8 * np.sqrt(conditions)).min(axis=0)
    return (steps <= _MOST_STEPS) & (EPS * conditions[0] <= 1e-9)


def solve_each(
    systems: Systems, columns: RightSides, alphas: Vector, tols: Vector, max_iter: int
) -> tuple[SolutionSums, Matrix]:
    """Their sums, and the solutions, of shape (columns, alphas, p). Each column has its `tols`."""
    count = len(columns.sets)
    p = len(columns.rhs)
    sets = np.repeat(columns.sets, len(alphas))
    shifts = np.tile(alphas, count)
    tols = np.repeat(tols, len(alphas))
    inverse = np.empty((p, len(sets)))
    for s in np.unique(sets).tolist():
        diagonal = systems.diagonals[:, s]
        live = systems.diagonals[:, s] > 0
        n = systems.n_samples[s]
        unpenalised = bool(alphas.min() == 0)
        level, _ = diagonal_beside(
            np.zeros((p, 0)), diagonal, 1.0 * live, n, unpenalised=unpenalised
        )
        norms = np.sqrt(level[:, None] + shifts[sets == s])
        inverse[:, sets == s] = np.divide(1, norms, out=np.zeros_like(norms), where=live[:, None])

    def apply(scaled: Matrix) -> Matrix:
        vectors = inverse * scaled
        moving = np.flatnonzero(scaled.any(axis=0))
        products = shifts * vectors
        products[:, moving] += systems.apply(vectors.take(moving, axis=1), sets[moving])
        products *= inverse
        return products

    rhs = inverse * np.repeat(columns.rhs, len(alphas), axis=1)
    aims = np.maximum(tols / 100, 1e-14)
    solutions, _, residuals = conjugate_gradients(apply, rhs, lambda r: r, aims, max_iter)
    fit = np.einsum("ij,ij->j", rhs, solutions)
    rounding = 8 * EPS * (fit + np.einsum("ij,ij->j", solutions, solutions))
    solutions *= inverse
    norm = np.einsum("ij,ij->j", solutions, solutions)
    parts = (fit, norm, np.where(residuals <= np.maximum(tols, 1e-13), 0, np.inf), rounding)
    sums = SolutionSums(*(each.reshape(count, -1).T for each in parts))
    return sums, solutions.T.reshape(count, len(alphas), p)
