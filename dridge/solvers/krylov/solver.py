"""The plan and the course of a fit by conjugate gradients."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Matrix, Vector, level_mask
from dridge.core.errors import advice
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate, Step, first_that_fits
from dridge.linalg.conjugate_gradients import conjugate_gradients, shortfall
from dridge.results.solution import Solution
from dridge.solvers.base import IterativeSolver, Solver, report_unconverged
from dridge.solvers.krylov.absorbed import absorbed_columns
from dridge.solvers.krylov.moments import Centre, ColumnMoments, MeasureColumns
from dridge.solvers.krylov.preconditioner import (
    Preconditioner,
    diagonal_beside,
    dominant_directions,
)
from dridge.solvers.krylov.products import NO_SPLITS, MultiplyGram
from dridge.solvers.krylov.reading import reader
from dridge.solvers.krylov.tied import TiedSystem, tied_bytes
from dridge.solvers.problem import Problem
from dridge.spectral.accuracy import describe
from dridge.spectral.fixed_effects import FixedEffects
from dridge.summaries.mean import Mean
from dridge.summaries.ranges import check_range

#: The most directions that the preconditioner gets. Finding them costs a few iterations' time.
_MOST_RANK = 64
#: The error of the coefficients is meant to stay within this many times `tol`.
_MAGNIFICATION = 1e4
_LEAST_RESIDUAL = 1e-14
_IN_MIXED_UNITS = advice(
    " If the columns are in mixed units, {standardize} converges faster.", standardize=True
)


class _Products(NamedTuple):
    """The passes that go with a preconditioner of this rank."""

    rank: int
    sketching: Step
    iterating: Step

    @property
    def memory(self) -> MemoryEstimate:
        return self.sketching.memory & self.iterating.memory


def without_y(data: Data) -> Data:
    """After the first passes y matters only for the rows that its NaNs drop."""
    return data if data.drop_missing else data.only("X", "sample_weight", "groups")


class KrylovSolver(IterativeSolver):
    def __init__(self, executor: Executor, problem: Problem) -> None:
        # The passes wait for memory, not arithmetic, and float32 products would stall them.
        self.executor = executor.with_precision("float64")
        self.data = problem.data
        self.config = problem.config
        self.measuring = self.executor.plan(MeasureColumns(self.data, problem.folds))
        self.products = first_that_fits(self._products())
        self.memory = self.measuring.memory & self.products.memory

    def _products(self) -> Iterator[_Products]:
        data = self.data
        p = data.features.width
        count = self.data.targets.width + 1
        most = min(_MOST_RANK, data.features.width)
        search = self.config.search
        n_alphas = count - 1 if search.per_target else 1
        if search.criterion is None and search.alphas is not None:
            n_alphas = len(np.unique(search.alphas))
        for rank in (most >> halvings for halvings in range(most.bit_length() + 1)):
            sketch = self.executor.holding(array_bytes(moments=(12, p), sketch=(3, p, rank)))
            tied = tied_bytes(self.config.sparse_penalty, rank, n_alphas)
            vectors = array_bytes(moments=(12, p), factor=(2, p, rank), iterates=(12, p, count))
            step = self.executor.holding(vectors + tied)
            yield _Products(
                rank,
                sketch.plan(MultiplyGram(data, "cg sketch", rank + count)),
                step.plan(MultiplyGram(without_y(data), "cg iteration", count)),
            )

    def reason(self, refused: list[Solver]) -> str:
        if not refused:
            return ""
        direct = first_that_fits(refused).memory.refusal
        return f"Conjugate gradients are used, since no direct solver fits. {direct}"

    def run(self) -> Solution:
        column_moments = self._measure()
        alphas = self.config.search.alphas
        t = self.data.targets.width
        assert alphas is not None
        with reader(self.executor) as self.reader:
            steps = [self.products.iterating, self.products.sketching]
            self.reader.keep(self.data, None, column_moments, self.centre.origin, steps)
            return self._solution(np.broadcast_to(alphas, t).copy())

    def _measure(self) -> ColumnMoments:
        column_moments, self.n_dropped = self.measuring.run()
        data = self.data
        whole = column_moments.sets[0]
        x = whole.x
        y = whole.y
        self.n_samples = whole.n_samples
        check_range("X", data.features, x.squares, x.mean)
        check_range("y", data.targets, y.squares, y.mean)
        self.penalty = penalty = self.config.penalty(data.features.width)
        self.centre = Centre.of(x, penalty.fit_intercept)
        self.x_mean = x.mean.value
        self.y_mean = y.mean if penalty.fit_intercept else Mean.of_nothing(data.targets.width)
        self.penalties = penalty.scale(x.squares / x.mean.weight) ** 2
        self.squares = x.squares if penalty.fit_intercept else x.about_zero
        self.about_zero = x.about_zero
        return column_moments

    def _solution(self, alpha: Vector) -> Solution:
        fixed_effects = self._hold_fixed_effects()
        coef, n_iter = self._solve(alpha)
        return Solution(
            alpha=alpha,
            coef=coef,
            intercept=self._intercept(coef),
            solver="cg",
            n_samples=self.n_samples,
            n_dropped=self.n_dropped,
            features=self.data.features,
            targets=self.data.targets,
            penalty=self.penalty,
            n_iter=max(n_iter, 1),
            x_mean=self.x_mean,
            fixed_effects=fixed_effects,
        )

    def _hold_fixed_effects(self) -> FixedEffects | None:
        """Reference levels and absorbed columns become columns of zeros, which stay at 0."""
        if not self.penalty.unpenalised_spans:
            return None
        multiply = partial(self._multiply, self.products.iterating)
        is_absorbed = absorbed_columns(
            multiply, self.penalty, self.squares, self.about_zero, self.config.max_iter
        )
        found = FixedEffects.of(self.penalty, self.x_mean, self.squares, is_absorbed)
        self.squares = np.where(is_absorbed, 0.0, self.squares)
        self.squares[found.references] = 0
        return found

    def _intercept(self, coef: Matrix) -> Vector:
        if not self.penalty.fit_intercept:
            return np.zeros(coef.shape[:-1])
        return self.y_mean.value - coef @ self.x_mean

    def _multiply(self, step: Step, vectors: Matrix, y_mean: Mean | None = None) -> Matrix:
        """XᵀWX · vectors, with X centred. Given y's mean, XᵀWy follows in further columns."""
        origin = self.centre.origin
        offset = self.centre.offset
        total, sums = self.reader.run(step, origin, vectors, offset @ vectors, NO_SPLITS, y_mean)
        total -= np.outer(offset, sums)
        return total

    def _norms(self, alphas: Vector) -> Matrix:
        """The root of the system's diagonal at each alpha; 0 for a column that says nothing."""
        diagonal = self.squares[:, None] + self.penalties[:, None] * alphas
        return np.sqrt(diagonal) * (self.squares > 0)[:, None]

    def _sketch(self, least: float) -> tuple[Matrix, float, Matrix, Matrix]:
        """F and the largest scaled eigenvalue; made-up coefficients; and the right-hand sides.

        The first of those is the one that the made-up coefficients solve at the `least` alpha.
        """
        norms = self._norms(np.array([least]))
        rank = min(self.products.rank, self.n_samples)
        random = np.random.default_rng(0)
        inverse = _reciprocal(norms)
        made_up = inverse * random.standard_normal(norms.shape)
        probes = np.linalg.qr(random.standard_normal((len(norms), rank)))[0]
        vectors = np.hstack([inverse * probes, made_up])
        products = self._multiply(self.products.sketching, vectors, self.y_mean)
        del vectors
        products[:, :rank] *= inverse
        factor, largest = dominant_directions(probes, products[:, :rank])
        factor *= norms
        rhs = products[:, rank:].copy()
        sizes = np.sqrt(self.penalties)[:, None]
        tied = sizes * made_up
        if self.config.sparse_penalty is not None:
            tied = self.config.sparse_penalty.unit.matrix @ tied
        rhs[:, :1] += least * sizes * tied
        return factor, largest, made_up, rhs

    def _solve(self, alphas: Vector) -> tuple[Matrix, int]:
        """The coefficients, shape (t, p), and the number of iterations."""
        least = float(alphas.min())
        tol = self.config.tol
        max_iter = self.config.max_iter
        factor, largest, made_up, rhs = self._sketch(least)
        # Under a penalty matrix, no diagonal keeps the iteration within the span of the rows.
        levelled = self.penalties if self.config.sparse_penalty is None else 0 * self.penalties
        rest, in_row_space = diagonal_beside(
            factor, self.squares, levelled, self.n_samples, unpenalised=least == 0
        )
        self.executor.run_log.explain(
            f"The preconditioner holds {factor.shape[1]} dominant directions."
        )

        # A residual can hide an error that is larger by the condition number, which alpha bounds.
        # Where that bound is weak, the residual is pushed further, and made-up coefficients are
        # solved for alongside, to see how well known ones come back.
        ridge = least * self.penalties
        live = self.squares > 0
        smallest = (ridge[live] / (self.squares + ridge)[live]).min(initial=1)
        if self.config.sparse_penalty is not None:  # which may have a null space
            smallest = 0.0
        margin = _MAGNIFICATION * smallest / max(largest, 1)
        target = tol * float(np.clip(margin, 1e-2 if in_row_space else 1e-4, 1))
        target = min(tol, max(target, _LEAST_RESIDUAL))
        if in_row_space and margin < 1e-4:
            # Below this the residual is rounding outside that span, which alpha would magnify.
            target = max(target, 100 * _LEAST_RESIDUAL)
        checks = int(margin < 1 and not in_row_space)
        alphas = np.append([least] * checks, alphas)
        coef, n_iter, residuals = self._iterate(factor, rest, rhs[:, 1 - checks :], alphas, target)

        problem = shortfall(residuals[checks:], n_iter, tol, max_iter)
        if problem and not self.config.standardize:
            problem += _IN_MIXED_UNITS
        # The levels of nested factors are dependent exactly, which harms no other coefficient.
        judged = live & ~level_mask(self.penalty.fixed_effects, len(live))
        if checks and judged.any() and not problem:
            norms = self._norms(alphas[:1])[judged, 0]
            found = norms * coef[judged, 0]
            problem = _poor_recovery(found, norms * made_up[judged, 0], tol, n_iter == max_iter)
        if problem:
            report_unconverged(problem, self.config.solver)
        return np.ascontiguousarray(coef[:, checks:].T), n_iter

    def _iterate(
        self, factor: Matrix, rest: Vector, rhs: Matrix, alphas: Vector, target: float
    ) -> tuple[Matrix, int, Vector]:
        """As `conjugate_gradients`. XᵀWX is about F Fᵀ + diag(`rest`), for this `factor` F."""
        multiply = partial(self._multiply, self.products.iterating)
        max_iter = self.config.max_iter
        if self.config.sparse_penalty is not None:
            sizes = np.sqrt(self.penalties)
            system = TiedSystem(self.config.sparse_penalty, sizes, factor, rest)
            return system.solve(multiply, rhs, alphas, target, max_iter)

        # The system is scaled to a unit diagonal, so that residuals do not depend on units.
        norms = self._norms(alphas)
        inverse = _reciprocal(norms)
        precondition = Preconditioner(factor, rest, self.penalties, alphas)

        def apply(scaled: Matrix) -> Matrix:
            vectors = inverse * scaled
            return inverse * (multiply(vectors) + self.penalties[:, None] * alphas * vectors)

        scaled, n_iter, residuals = conjugate_gradients(
            apply, inverse * rhs, lambda r: norms * precondition(norms * r), target, max_iter
        )
        return inverse * scaled, n_iter, residuals


def _poor_recovery(found: Vector, known: Vector, tol: float, cut_short: bool) -> str:
    """Sentences on how badly made-up coefficients came back, or none if they did well."""
    # The real coefficients may lie less favourably than random ones.
    error = 10 * float(np.linalg.norm(found - known) / np.linalg.norm(known))
    if error <= _MAGNIFICATION * max(tol, _LEAST_RESIDUAL):
        return ""
    what = "max_iter or alpha" if cut_short else "alpha"
    return (
        f"Conjugate gradients met tol, but the coefficients may be {describe(error)}: the "
        "columns are nearly dependent, and alpha is too small to decide among them. Raise "
        f"{what}, or use a direct solver. Of unpenalised columns that are dependent, leave one out."
    )


def _reciprocal(norms: Matrix) -> Matrix:
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
