"""The alphas that Lanczos's method cannot reach where columns differ widely in size.

It takes no preconditioner, so those are solved for one by one, a few alphas in each pass. So are
all alphas under a penalty matrix.
"""

from functools import cached_property

import numpy as np

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector, spans
from dridge.linalg.conjugate_gradients import conjugate_gradients
from dridge.linalg.lanczos import SolutionSums
from dridge.solvers.krylov.preconditioner import diagonal_beside, dominant_directions
from dridge.solvers.krylov.systems import RightSides, Systems
from dridge.solvers.krylov.tied import TiedSystem

#: Columns whose squared norms are within this factor have nothing to gain from being scaled.
_EVEN = 10
#: Beyond so many steps it is faster to solve for each alpha.
_MOST_STEPS = 800
#: The alphas that are solved for together, between two looks at the criterion.
MOST_TOGETHER = 8
#: The dominant directions that the preconditioner has under a penalty matrix.
TIED_RANK = 32
#: The least share of A's diagonal that is left beside them, since a split has other directions.
_LEAST_REST = 1e-2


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


class OneByOne:
    """Solves the `systems` at given alphas."""

    def __init__(self, systems: Systems, max_iter: int) -> None:
        self.systems = systems
        self.max_iter = max_iter

    def solve(
        self, columns: RightSides, alphas: Vector, tols: Vector
    ) -> tuple[SolutionSums, Matrix]:
        """The sums, and the solutions, of shape (columns, alphas, p). Each column has its tol."""
        count = len(columns.sets)
        rhs = np.repeat(columns.rhs, len(alphas), axis=1)
        sets = np.repeat(columns.sets, len(alphas))
        tols = np.repeat(tols, len(alphas))
        aims = np.maximum(tols / 100, 1e-14)
        penalty = self.systems.sparse_penalty
        solve = self._scaled if penalty is None else self._tied
        solutions, residuals, sizes = solve(rhs, sets, np.tile(alphas, count), aims)
        fit = np.einsum("ij,ij->j", rhs, solutions)
        penalised = solutions if penalty is None else penalty.unit.matrix @ solutions
        norm = np.einsum("ij,ij->j", solutions, penalised)
        error = np.where(residuals <= np.maximum(tols, 1e-13), 0, np.inf)
        parts = (fit, norm, error, 8 * EPS * (fit + sizes))
        sums = SolutionSums(*(each.reshape(count, -1).T for each in parts))
        return sums, solutions.T.reshape(count, len(alphas), -1)

    def _apply(self, vectors: Matrix, sets: Indices) -> Matrix:
        """A column that has converged is 0, and is left out of the pass."""
        moving = np.flatnonzero(vectors.any(axis=0))
        products = np.zeros_like(vectors)
        products[:, moving] = self.systems.apply(vectors.take(moving, axis=1), sets[moving])
        return products

    def _scaled(
        self, rhs: Matrix, sets: Indices, alphas: Vector, aims: Vector
    ) -> tuple[Matrix, Vector, Vector]:
        """The solutions, their residuals, and their squared norms in the system's diagonal."""
        systems = self.systems
        inverse = np.empty(rhs.shape)
        for s in np.unique(sets).tolist():
            diagonal = systems.diagonals[:, s]
            live = diagonal > 0
            level, _ = diagonal_beside(
                np.zeros((len(rhs), 0)),
                diagonal,
                1.0 * live,
                systems.n_samples[s],
                unpenalised=bool(alphas.min() == 0),
            )
            norms = np.sqrt(level[:, None] + alphas[sets == s])
            inverse[:, sets == s] = np.divide(
                1, norms, out=np.zeros_like(norms), where=live[:, None]
            )

        def apply(scaled: Matrix) -> Matrix:
            vectors = inverse * scaled
            products = self._apply(vectors, sets)
            products += alphas * vectors
            products *= inverse
            return products

        scaled, _, residuals = conjugate_gradients(
            apply, inverse * rhs, lambda r: r, aims, self.max_iter
        )
        return inverse * scaled, residuals, np.einsum("ij,ij->j", scaled, scaled)

    def _tied(
        self, rhs: Matrix, sets: Indices, alphas: Vector, aims: Vector
    ) -> tuple[Matrix, Vector, Vector]:
        """The same under a penalty matrix."""
        system = self._tied_system
        null_space = self.systems.null_space
        # Both A and the penalty are 0 along the null space, but for the penalty's rounding. A term
        # that outweighs that holds the solution to 0 there.
        weights = np.maximum(system.rest.mean(), system.penalty.shift * alphas)

        def multiply(vectors: Matrix) -> Matrix:
            return self._apply(vectors, sets) + null_space @ (weights * (null_space.T @ vectors))

        solutions, _, residuals = system.solve(multiply, rhs, alphas, aims, self.max_iter)
        squares = np.einsum("ij,ij->j", solutions, solutions)
        return solutions, residuals, self.systems.diagonals[:, 0] @ solutions**2 + alphas * squares

    @cached_property
    def _tied_system(self) -> TiedSystem:
        """The dominant directions of all the rows' A serve every set."""
        systems = self.systems
        assert systems.sparse_penalty is not None
        diagonal = systems.diagonals[:, 0]
        norms = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))[:, None]
        rank = min(TIED_RANK, len(diagonal))
        probes = np.linalg.qr(np.random.default_rng(0).standard_normal((len(diagonal), rank)))[0]
        products = probes / norms
        for some in spans(rank, systems.passes.width):
            sets = np.zeros(some.stop - some.start, np.intp)
            products[:, some] = systems.apply(products[:, some], sets) / norms
        factor = dominant_directions(probes, products)[0] * np.sqrt(diagonal)[:, None]
        rest = np.maximum(diagonal - (factor**2).sum(axis=1), _LEAST_REST * diagonal)
        is_penalised = systems.inverse_scales[:, 0] > 0
        return TiedSystem(systems.sparse_penalty, is_penalised.astype(float), factor, rest)
