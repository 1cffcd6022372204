"""The two ways to solve some `Systems` at several alphas.

Lanczos's method serves all alphas at once, but takes no preconditioner. Where columns differ widely
in size, and under a penalty matrix, alphas are solved for one by one, a few in each pass.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector, spans
from dridge.linalg.columnwise import dots, quotient
from dridge.linalg.conjugate_gradients import conjugate_gradients
from dridge.linalg.lanczos import ShiftedLanczos, SolutionSums
from dridge.solvers.krylov.preconditioner import (
    TiedSystem,
    dominant_directions,
    levelled,
    rest_of_diagonal,
    sketching_vectors,
)
from dridge.solvers.krylov.systems import Systems

#: Beyond so many steps of Lanczos's method it is faster to solve for each alpha.
_MOST_STEPS = 800
#: The alphas that are solved for together, between two looks at the criterion.
MOST_TOGETHER = 8
#: The dominant directions that the preconditioner has under a penalty matrix.
TIED_RANK = 32
#: The least share of A's diagonal that is left beside them, since a split has other directions.
_LEAST_REST = 1e-2
#: The tolerance of a probe, whose sum has an error of the second order.
_PROBE_TOL = 1e-4


class Batch(NamedTuple):
    """Right-hand sides that share their passes: any targets, and then some of the probes."""

    rhs: Matrix  # (p, c)
    sets: Indices  # (c,)
    squares: Vector  #: of the target or the probe behind each
    n_targets: int
    probes: slice  #: which of all the probes it has


def likely_spectrum(diagonal: Vector, n: int) -> Vector:
    """About the non-zero eigenvalues of A, if its columns of `n` rows are unrelated. Descending."""
    sizes = -np.sort(-diagonal[diagonal > 0])
    return sizes[:n] + sizes[n:].sum() / n if len(sizes) else np.ones(1)


def within_reach(spectrum: Vector, alphas: Vector) -> Mask:
    """The alphas at which Lanczos's method is likely to converge soon, and to keep its digits."""
    # It takes the largest few eigenvalues one by one, and the rest by their condition number.
    few = np.geomspace(1, len(spectrum), 30).astype(int)[:, None] - 1
    conditions = (spectrum[few] + alphas) / (spectrum[-1] + alphas)
    steps = (2 * few + 8 * np.sqrt(conditions)).min(axis=0)
    return (steps <= _MOST_STEPS) & (EPS * conditions[0] <= 1e-9)


class LanczosRun:
    """The probes converge sooner than the targets, and may then rest."""

    def __init__(
        self, systems: Systems, batch: Batch, alphas: Vector, tracked: int, floor: float
    ) -> None:
        self._systems = systems
        self._batch = batch
        of_targets, of_probes = np.hsplit(batch.rhs, [batch.n_targets])
        self.targets = ShiftedLanczos(of_targets, alphas, tracked, floor)
        self.probes = ShiftedLanczos(of_probes, alphas, 0, floor)
        self.steps = 0

    def advance(self, most: int, *, with_probes: bool) -> None:
        """Take the steps up to the next look at the criterion, which has its own cost."""
        targets = self.targets
        probes = self.probes
        sets = self._batch.sets
        count = self._batch.n_targets
        for _ in range(min(8 if self.steps < 128 else 16, most - self.steps)):
            if (with_probes or not targets.active.any()) and probes.active.any():
                products = self._systems.apply(np.hstack([targets.vectors, probes.vectors]), sets)
                targets.step(np.ascontiguousarray(products[:, :count]))
                probes.step(np.ascontiguousarray(products[:, count:]))
            elif targets.active.any():
                targets.step(self._systems.apply(targets.vectors, sets[:count]))
            self.steps += 1

    @property
    def sums(self) -> SolutionSums:
        return SolutionSums(*np.concatenate([self.targets.sums(), self.probes.sums()], axis=2))

    @property
    def solutions(self) -> Matrix:
        return self.targets.solutions()


class SolvedAlphas(NamedTuple):
    sums: SolutionSums
    solutions: Matrix  # (columns, alphas, p)


class OneByOne:
    """Conjugate gradients for each alpha."""

    def __init__(self, systems: Systems) -> None:
        self.systems = systems

    def solve(self, batch: Batch, alphas: Vector) -> SolvedAlphas:
        systems = self.systems
        config = systems.config
        count = len(batch.sets)
        column, row = np.divmod(np.arange(count * len(alphas)), len(alphas))
        rhs = batch.rhs.take(column, axis=1)
        sets = batch.sets[column]
        shifts = alphas[row]
        tols = np.where(column < batch.n_targets, config.tol, _PROBE_TOL)
        aims = np.maximum(tols / 100, 1e-14)

        def multiply(vectors: Matrix) -> Matrix:
            """A column that has converged is 0, and is left out of the pass."""
            moving = np.flatnonzero(vectors.any(axis=0))
            products = np.zeros_like(vectors)
            products[:, moving] = systems.apply(vectors.take(moving, axis=1), sets[moving])
            return products

        if systems.tied is None:
            diagonals = [
                levelled(diagonal, np.sign(diagonal), each.n_samples, alphas.min())[0]
                for diagonal, each in zip(
                    systems.diagonals.T, systems.grams.moments.sets, strict=True
                )
            ]
            diagonal = np.column_stack(diagonals).take(sets, axis=1) + shifts
            inverse = quotient(1, diagonal)
            solutions, _, residuals = conjugate_gradients(
                lambda vectors: multiply(vectors) + shifts * vectors,
                rhs,
                lambda residuals: inverse * residuals,
                aims,
                config.max_iter,
                weights=inverse,
            )
            penalised = solutions
        else:
            # Both A and the penalty are 0 along the null space, but for the penalty's rounding. A
            # term that outweighs that holds the solution to 0 there.
            null = systems.null_space
            weights = np.maximum(self._tied_system.rest.mean(), systems.tied.shift * shifts)
            solutions, _, residuals = self._tied_system.solve(
                lambda vectors: multiply(vectors) + null @ (weights * (null.T @ vectors)),
                rhs,
                shifts,
                aims,
                config.max_iter,
            )
            diagonal = systems.diagonals[:, :1] + shifts
            penalised = systems.tied.unit.matrix @ solutions

        fit = dots(rhs, solutions)
        error = np.where(residuals <= np.maximum(tols, 1e-13), 0, np.inf)
        rounding = 8 * EPS * (fit + dots(solutions, diagonal * solutions))
        sums = np.reshape([fit, dots(solutions, penalised), error, rounding], (4, count, -1))
        return SolvedAlphas(SolutionSums(*sums.mT), solutions.T.reshape(count, len(alphas), -1))

    @cached_property
    def _tied_system(self) -> TiedSystem:
        """The dominant directions of all the rows' A serve every set."""
        systems = self.systems
        assert systems.tied is not None
        diagonal = systems.diagonals[:, 0]
        rank = min(TIED_RANK, systems.p)
        vectors = sketching_vectors(diagonal, rank)
        sets = np.zeros(rank, np.intp)
        products = np.empty_like(vectors)
        for some in spans(rank, systems.plan.width):
            products[:, some] = systems.apply(vectors[:, some], sets[some])
        factor, _ = dominant_directions(vectors, products, diagonal)
        rest = rest_of_diagonal(factor, diagonal, _LEAST_REST)
        return TiedSystem(systems.tied, np.sign(systems.inverse_scales[:, 0]), factor, rest)
