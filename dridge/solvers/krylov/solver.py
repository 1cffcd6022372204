"""The plan and the course of a fit by conjugate gradients at given alphas."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Matrix, Vector, level_mask
from dridge.core.errors import advice
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate, Step, first_that_fits, largest_batch
from dridge.engine.progress import pass_counter
from dridge.linalg.columnwise import quotient
from dridge.linalg.conjugate_gradients import conjugate_gradients, shortfall
from dridge.results.solution import Solution
from dridge.selection.fold_errors import refuse_empty_training
from dridge.solvers.base import IterativeSolver, Solver, report_unconverged
from dridge.solvers.krylov.absorbed import absorbed_columns
from dridge.solvers.krylov.grams import Grams
from dridge.solvers.krylov.moments import MeasureColumns
from dridge.solvers.krylov.preconditioner import (
    TiedSystem,
    dominant_directions,
    levelled,
    rest_of_diagonal,
    sketching_vectors,
    tied_bytes,
    under_diagonal_penalty,
)
from dridge.solvers.krylov.products import Multiply
from dridge.solvers.problem import Problem
from dridge.spectral.accuracy import describe
from dridge.spectral.fixed_effects import FixedEffects
from dridge.summaries.ranges import check_range

#: The most directions that the preconditioner gets. Finding them costs a few iterations' time.
_MOST_RANK = 64
#: The least share of the diagonal that is left beside them, so that Woodbury's formula is stable.
_LEAST_REST = 1e-6
#: The error of the coefficients is meant to stay within this many times `tol`.
_MAGNIFICATION = 1e4
_LEAST_RESIDUAL = 1e-14
_IN_MIXED_UNITS = advice(
    " If the columns are in mixed units, {standardize} converges faster.", standardize=True
)


class _SketchPlan(NamedTuple):
    """The passes that go with a preconditioner of this rank."""

    rank: int
    iterating: Step
    sketching: Step

    @property
    def steps(self) -> list[Step]:
        return [self.iterating, self.sketching]

    @property
    def memory(self) -> MemoryEstimate:
        return self.sketching.memory & self.iterating.memory


def without_y(data: Data) -> Data:
    """After the first passes y matters only for the rows that its NaNs drop."""
    return data if data.drop_missing else data.only("X", "sample_weight", "groups")


class KrylovSolver(IterativeSolver):
    grams: Grams  #: once it is `_reading`

    def __init__(self, executor: Executor, problem: Problem) -> None:
        # The passes wait for memory, not arithmetic, and float32 products would stall them.
        self.executor = executor.with_precision("float64")
        self.problem = problem
        self.config = problem.config
        self.measuring = self.executor.plan(MeasureColumns(problem.data, problem.folds))
        self.plan = largest_batch(self._plan, min(_MOST_RANK, problem.data.features.width), 0)
        self.memory = self.measuring.memory & self.plan.memory

    def _plan(self, rank: int) -> _SketchPlan:
        data = self.problem.data
        p = data.features.width
        t = data.targets.width
        search = self.config.search
        n_alphas = t if search.per_target else 1
        if search.criterion is None and search.alphas is not None:
            n_alphas = len(np.unique(search.alphas))
        sketching = array_bytes(moments=(12, p), sketch=(3, p, rank))
        iterating = array_bytes(moments=(12, p), factor=(2, p, rank), iterates=(12, p, t + 1))
        iterating += tied_bytes(self.config.sparse_penalty, rank, n_alphas)
        return _SketchPlan(
            rank,
            self.executor.holding(iterating).plan(Multiply(without_y(data), "cg iteration", t + 1)),
            self.executor.holding(sketching).plan(Multiply(data, "cg sketch", rank + t + 1)),
        )

    def reason(self, refused: list[Solver]) -> str:
        if not refused:
            return ""
        direct = first_that_fits(refused).memory.refusal
        return f"Conjugate gradients are used, since no direct solver fits. {direct}"

    def run(self) -> Solution:
        alphas = self.config.search.alphas
        assert alphas is not None
        with self._reading():
            self.grams.reader.keep(self.plan.steps)
            return self._solution(np.resize(alphas, self.problem.data.targets.width))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Measure the columns, and count the later passes on one progress bar."""
        moments, self.n_dropped = self.measuring.run()
        data = self.problem.data
        whole, *training_sets = moments.sets
        check_range("X", data.features, whole.x.squares, whole.x.mean)
        check_range("y", data.targets, whole.y.squares, whole.y.mean)
        for number, training in enumerate(training_sets):
            if training.n_samples == 0:
                refuse_empty_training(number)
        with pass_counter("cg", self.executor.options.progress) as bar:
            self.grams = Grams(self.executor, self.problem, moments, bar)
            yield

    def _multiply(self, vectors: Matrix) -> Matrix:
        return self.grams.multiply(self.plan.iterating, vectors)[0]

    def _solution(self, alpha: Vector) -> Solution:
        grams = self.grams
        x_mean = grams.whole.x.mean.value
        squares = grams.squares[:, 0]
        fixed_effects = None
        if grams.penalty.unpenalised_spans:
            is_absorbed = absorbed_columns(self._multiply, grams, self.config.max_iter)
            fixed_effects = FixedEffects.of(grams.penalty, x_mean, squares, is_absorbed)
            squares = np.where(is_absorbed, 0.0, squares)
        coef, n_iter = self._solve(alpha, squares)
        return Solution(
            alpha=alpha,
            coef=coef,
            intercept=grams.intercept(coef),
            solver="cg",
            n_samples=grams.whole.n_samples,
            n_dropped=self.n_dropped,
            features=self.problem.data.features,
            targets=self.problem.data.targets,
            penalty=grams.penalty,
            n_iter=max(n_iter, 1),
            x_mean=x_mean,
            fixed_effects=fixed_effects,
        )

    def _sketch(self, diagonal: Vector, made_up: Vector) -> tuple[Matrix, float, Matrix]:
        """The `dominant_directions`, and XᵀW times X · `made_up` and y, all from one pass."""
        rank = min(self.plan.rank, self.grams.whole.n_samples)
        vectors = np.column_stack([sketching_vectors(diagonal, rank), made_up])
        products, _ = self.grams.multiply(self.plan.sketching, vectors, y_sets=[0])
        factor, largest = dominant_directions(vectors[:, :rank], products[:, :rank], diagonal)
        return factor, largest, products[:, rank:].copy()

    def _solve(self, alphas: Vector, squares: Vector) -> tuple[Matrix, int]:
        """The coefficients, shape (t, p), and the iterations. A column of no `squares` gets 0."""
        config = self.config
        tol = config.tol
        tied = config.sparse_penalty
        least = alphas.min()
        is_live = squares > 0
        sizes = self.grams.scales[:, 0]
        penalties = np.where(is_live, sizes**2, 0)
        diagonal = squares + least * penalties

        # The first right-hand side is the one that made-up coefficients solve at the least alpha.
        known = np.random.default_rng(0).standard_normal(len(squares))
        made_up = quotient(known, np.sqrt(diagonal))
        factor, largest, rhs = self._sketch(diagonal, made_up)
        pull = sizes * made_up if tied is None else tied.unit.matrix @ (sizes * made_up)
        rhs[:, 0] += least * sizes * pull
        self.executor.run_log.explain(
            f"The preconditioner holds {factor.shape[1]} dominant directions."
        )
        rest = rest_of_diagonal(factor, squares, _LEAST_REST)
        if tied is not None:  # it may have a null space, and no diagonal is a multiple of it
            penalties[:] = 0
        rest, in_row_space = levelled(rest, penalties, self.grams.whole.n_samples, least)

        # A residual can hide an error that is larger by the condition number, which alpha bounds.
        # Where that bound is weak, the residual is pushed further, and the made-up coefficients
        # are solved for alongside, to see how well known ones come back.
        smallest = (least * penalties[is_live] / diagonal[is_live]).min(initial=1)
        margin = _MAGNIFICATION * smallest / max(largest, 1)
        aim = _residual_to_aim_for(tol, margin, in_row_space=in_row_space)
        is_checked = margin < 1 and not in_row_space
        real = slice(-len(alphas), None)
        if is_checked:
            alphas = np.append(least, alphas)
        else:
            rhs = rhs[:, real]

        if tied is None:
            ridge = np.outer(penalties, alphas)
            coef, n_iter, residuals = conjugate_gradients(
                lambda vectors: self._multiply(vectors) + ridge * vectors,
                rhs,
                under_diagonal_penalty(factor, rest, penalties, alphas),
                aim,
                config.max_iter,
                weights=quotient(1, squares[:, None] + ridge),  # so that units do not matter
            )
        else:
            system = TiedSystem(tied, sizes, factor, rest)
            coef, n_iter, residuals = system.solve(
                self._multiply, rhs, alphas, aim, config.max_iter
            )

        problem = shortfall(residuals[real], n_iter, tol, config.max_iter)
        if problem and not config.standardize:
            problem += _IN_MIXED_UNITS
        # The levels of nested factors are dependent exactly, which harms no other coefficient.
        judged = is_live & ~level_mask(self.grams.penalty.fixed_effects, len(squares))
        if is_checked and judged.any() and not problem:
            found = np.sqrt(diagonal) * coef[:, 0]
            problem = _poor_recovery(found[judged], known[judged], tol, n_iter == config.max_iter)
        if problem:
            report_unconverged(problem, config.solver)
        return np.ascontiguousarray(coef[:, real].T), n_iter


def _residual_to_aim_for(tol: float, margin: float, *, in_row_space: bool) -> float:
    """`margin` times `tol` would surely give accurate coefficients."""
    aim = tol * np.clip(margin, 1e-2 if in_row_space else 1e-4, 1)
    if in_row_space and margin < 1e-4:
        # Below this the residual is rounding outside that span, which alpha would magnify.
        return max(aim, 100 * _LEAST_RESIDUAL)
    return min(tol, max(aim, _LEAST_RESIDUAL))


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
