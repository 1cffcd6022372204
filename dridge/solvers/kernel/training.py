"""A kernel on rows that are in memory: what the solvers start from, and how they finish."""

import dataclasses

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Matrix, Vector, spans, to_host
from dridge.core.by_target import axes
from dridge.core.collecting import collected
from dridge.core.errors import size, warn
from dridge.core.memory import array_bytes
from dridge.results.kernel import Expansion, KernelFit, KernelPosterior
from dridge.results.solution import Solution
from dridge.scans.gather import Rows
from dridge.solvers.kernel.system import (
    DualCoefficients,
    by_eigenvectors,
    centred_targets,
    evidence,
    refuse_indefinite,
    rounding_error,
)
from dridge.solvers.problem import Problem
from dridge.spectral.accuracy import TOLERANCE, describe
from dridge.spectral.dual import DualDecomposition, RowProducts
from dridge.spectral.kernels import INDEFINITE, STATIONARY, Kernel, Tiles, on_blocks

_LARGEST = 1e140  #: of a kernel's values and of y, whose squares are summed


def placed(
    kernel: Kernel, X: Matrix, fit_intercept: bool, backend: Backend
) -> tuple[Kernel, Vector]:
    """The kernel with its origin among the rows X and checked on them, and its diagonal."""
    if kernel.name in STATIONARY or (kernel.name == "linear" and fit_intercept):
        kernel = dataclasses.replace(kernel, origin=np.median(X, axis=0))
    if kernel.name == "precomputed":
        diagonal = np.diagonal(X).copy()
        corner = X
        largest = max(X.max(), -X.min())
    else:
        with backend.running():
            if kernel.function is not None:
                function = on_blocks(kernel.function, X, backend.xp)
                kernel = dataclasses.replace(kernel, function=function)
            tiles = Tiles(kernel, backend, Workspace())
            points = tiles.points(X)
            diagonal = to_host(tiles.diagonal(points))
            corner = to_host(tiles.tile(points[: tiles.side], points[: tiles.side]))
            largest = max(np.abs(diagonal).max(), float(abs(points).max()))
    if largest > _LARGEST:
        raise ValueError(
            f'The values of the "{kernel.name}" kernel overflow. Divide X by a large constant, '
            "or lower gamma or the degree."
        )
    if np.isnan(corner).any() or not (diagonal.min() >= 0 or kernel.may_be_indefinite):
        refuse_indefinite()
    bands = (abs(corner[rows] - corner[:, rows].T).max() for rows in spans(len(corner), 256))
    if max(bands) > 1e-6 * max(corner.max(), -corner.min()):
        raise ValueError("kernel is not symmetric: kernel(A, B) must be kernel(B, A) transposed.")
    return kernel, diagonal


def training_shape(problem: Problem) -> tuple[int, int]:
    """That of the rows that count, or of all rows if those are not yet known."""
    n, p = problem.data.X.shape
    return n if problem.rows is None else len(problem.rows.kept), p


def describe_matrix(problem: Problem) -> str:
    n, _ = training_shape(problem)
    return f"The {n:,} × {n:,} kernel matrix ({size(array_bytes(matrix=(n, n)))})"


def with_gamma_errors(solution: Solution, errors: Vector | None) -> Solution:
    assert solution.kernel is not None
    return dataclasses.replace(
        solution, kernel=dataclasses.replace(solution.kernel, gamma_errors=errors)
    )


@dataclasses.dataclass(frozen=True)
class _SolvedTargets:
    """What a fit has found of each target."""

    coef: Matrix
    intercept: Vector
    signal_variance: Vector
    log_likelihood: Vector | None
    errors: Vector  #: of the predictions, from rounding

    by_target = axes("coef", "intercept", "signal_variance", "log_likelihood", "errors")


class TrainingSet:
    def __init__(self, kernel: Kernel, rows: Rows, problem: Problem, backend: Backend) -> None:
        if max(np.abs(rows.targets).max(), rows.weights.max()) > _LARGEST:
            raise ValueError(
                "The weighted squares of y overflow. Divide it, or the weights, by a large "
                "constant."
            )
        self.rows = rows
        self.problem = problem
        self.fit_intercept = problem.config.fit_intercept
        #: What the expansion's coefficients go with.
        self.centres = rows.X
        self.is_precomputed = kernel.name == "precomputed"
        X = rows.X
        if self.is_precomputed:
            shape = problem.data.X.shape
            if shape[0] != shape[1]:
                raise ValueError(
                    f'Under kernel="precomputed" X must be square, but it has shape {shape}. '
                    "Pass the kernel of each pair of training rows."
                )
            self.centres = rows.kept[:, None].astype(np.float64)
            X = self.precomputed()
        self.kernel, self.diagonal = placed(kernel, X, self.fit_intercept, backend)
        self.y, self.y_mean = centred_targets(rows.targets, rows.weights, self.fit_intercept)
        self.shares = rows.weights / rows.weights.sum()

    def precomputed(self) -> Matrix:
        """A copy of the kernel matrix of the rows that count, where X is that of all."""
        return self.rows.X.take(self.rows.kept, axis=1)

    def products(self, matrix: Matrix) -> RowProducts:
        return RowProducts(matrix, True, matrix[:, :0], self.fit_intercept)

    def finish(
        self, solved: DualCoefficients, alpha: Vector, means: Vector | None, solver: str
    ) -> Solution:
        """The fit, given the weighted `means` of the kernel's columns if there is an intercept."""
        quadratic = np.einsum("ij,ij->j", self.y, solved.values)
        y_squares = self.rows.weights @ self.y**2
        terms = self._terms(solved, quadratic, self.y_mean, y_squares, means)
        return self._solution(terms, alpha, solver, solved.posterior)

    def from_eigenvectors(
        self, fit: DualDecomposition, alpha: Vector, means: Vector | None
    ) -> Solution:
        """The same for the targets of `fit`, which need not be in memory."""

        def of_tile(tile: DualDecomposition, own: Vector) -> _SolvedTargets:
            y_mean = tile.y_mean.value if self.fit_intercept else np.zeros(len(own))
            return self._terms(*by_eigenvectors(tile, own), y_mean, tile.accuracy.y_norms**2, means)

        terms = collected(of_tile, fit, alpha, scratch=self.problem.config.scratch)
        factor = fit.factor
        posterior = KernelPosterior(factor.weights, means, None, factor.left, factor.eigenvalues)
        return self._solution(terms, alpha, "exact", posterior)

    def _terms(
        self,
        solved: DualCoefficients,
        quadratic: Vector,
        y_mean: Vector,
        y_squares: Vector,
        means: Vector | None,
    ) -> _SolvedTargets:
        weights = self.rows.weights
        coef = solved.values
        if not np.isfinite(coef).all():
            refuse_indefinite()
        errors = rounding_error(self.diagonal, weights, y_squares, np.sqrt((1 / weights) @ coef**2))
        log_determinant = None if self.kernel.name in INDEFINITE else solved.log_determinant
        if log_determinant is not None:
            log_determinant = log_determinant - np.log(weights).sum()
            log_determinant += 0 if means is None else np.log(weights.sum())
        options = self.problem.config.kernel
        assert options is not None
        count = len(coef) if means is None else len(coef) - 1
        variance, likelihood = evidence(quadratic, log_determinant, count, options.signal_variance)
        intercept = y_mean if means is None else y_mean - means @ coef
        return _SolvedTargets(coef, intercept, variance, likelihood, errors)

    def _solution(
        self, terms: _SolvedTargets, alpha: Vector, solver: str, posterior: KernelPosterior | None
    ) -> Solution:
        error = float(terms.errors.max())
        if error > TOLERANCE["float64"]:
            warn(
                f"The predictions may be {describe(error)}: the kernel matrix is nearly singular "
                "at this alpha. A larger alpha makes it more stable."
            )
        data = self.problem.data
        positions = None if self.problem.subset is None else self.rows.kept
        fit = KernelFit(
            Expansion(self.kernel, self.centres, terms.coef, terms.intercept, positions),
            terms.signal_variance,
            terms.log_likelihood,
            None if self.kernel.may_be_indefinite else posterior,
        )
        return Solution(
            alpha=alpha,
            solver=solver,
            n_samples=len(self.rows.kept),
            n_dropped=self.rows.n_dropped,
            x_mean=self.shares @ self.rows.X,
            features=data.features,
            targets=data.targets,
            penalty=self.problem.config.penalty(0),
            kernel=fit,
        )
