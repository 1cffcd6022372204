"""A kernel on rows that are in memory: what the solvers start from, and how they finish."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.core.arrays import EPS, Matrix, Vector, spans, to_host
from dridge.core.errors import size, warn
from dridge.core.memory import array_bytes
from dridge.engine import Step
from dridge.linalg.columnwise import dots, quotient
from dridge.results.kernel import Expansion, KernelFit, KernelPosterior
from dridge.results.solution import Solution
from dridge.scans.gather import Rows
from dridge.solvers.problem import FitConfig, Problem
from dridge.spectral.accuracy import TOLERANCE, describe
from dridge.spectral.kernels import INDEFINITE, STATIONARY, Kernel, Tiles, on_blocks
from dridge.summaries.mean import Mean

_LARGEST = 1e140  #: of a kernel's values and of y, whose squares are summed


def refuse_indefinite() -> NoReturn:
    raise ValueError(
        "The kernel is not positive semi-definite on these rows, so it is no covariance. Use one "
        'that is: for "poly", a whole degree and a coef0 of 0 or more. "sigmoid" and '
        '"additive_chi2" are for KernelRidge with solver="exact" alone.'
    )


def placed(
    kernel: Kernel, X: Matrix, fit_intercept: bool, backend: Backend
) -> tuple[Kernel, Vector]:
    """The kernel with its origin among the rows X and checked on them, and its diagonal."""
    if kernel.name in STATIONARY or (kernel.name == "linear" and fit_intercept):
        kernel = replace(kernel, origin=np.median(X, axis=0))
    if kernel.name == "precomputed":
        diagonal = np.diagonal(X).copy()
        corner = X
        largest = max(X.max(), -X.min())
    else:
        with backend.running():
            if kernel.function is not None:
                function = on_blocks(kernel.function, X, backend.xp)
                kernel = replace(kernel, function=function)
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
    return replace(solution, kernel=replace(solution.kernel, gamma_errors=errors))


@np.errstate(divide="ignore", invalid="ignore")
def evidence(
    config: FitConfig, quadratic: Vector, log_determinant: Vector | None, count: int
) -> tuple[Vector, Vector | None]:
    """The signal variance σ² of each target, and its log marginal likelihood.

    `count` values have the covariance σ²A. `quadratic` is yᵀA⁻¹y, and `log_determinant` is A's.
    """
    assert config.kernel is not None
    given = config.kernel.signal_variance
    variance = np.maximum(quadratic, 0) / count if given is None else np.full(len(quadratic), given)
    if log_determinant is None:
        return variance, None
    misfit = count if given is None else quadratic / given
    return variance, -(misfit + log_determinant + count * np.log(2 * np.pi * variance)) / 2


class TrainingSet:
    """A kernel and the rows that count. Below, u solves the symmetric form of `system.py`."""

    #: With an intercept, the weighted means of the kernel matrix's columns, once they are known.
    means: Vector | None = None
    _error = 0.0  #: the most that rounding may have changed the predictions of a fit by

    def __init__(self, kernel: Kernel, rows: Rows, problem: Problem, backend: Backend) -> None:
        if max(np.abs(rows.targets).max(), rows.weights.max()) > _LARGEST:
            raise ValueError(
                "The weighted squares of y overflow. Divide it, or the weights, by a large "
                "constant."
            )
        self.rows = rows
        self.problem = problem
        self.config = problem.config
        self.fit_intercept = problem.config.fit_intercept
        self.weights = rows.weights
        self.roots = np.sqrt(rows.weights)[:, None]
        self.shares = rows.weights / rows.weights.sum()
        self.y_mean = Mean.of_rows(rows.targets, rows.weights)
        #: What the expansion's coefficients go with.
        self.centres = X = rows.X
        if kernel.name == "precomputed":
            shape = problem.data.X.shape
            if shape[0] != shape[1]:
                raise ValueError(
                    f'Under kernel="precomputed" X must be square, but it has shape {shape}. '
                    "Pass the kernel of each pair of training rows."
                )
            self.centres = rows.kept[:, None].astype(np.float64)
            X = X.take(rows.kept, axis=1)
        self.kernel, self.diagonal = placed(kernel, X, self.fit_intercept, backend)
        #: How large the entries in each row of the kernel matrix are.
        self.sizes = abs(self.diagonal)

    def matrix(self, building: Step) -> Matrix:
        """The kernel matrix, made anew by a `BuildKernelMatrix`."""
        X = self.rows.X
        if self.kernel.name == "precomputed":
            matrix = X.take(self.rows.kept, axis=1)
        else:
            matrix = np.empty((len(X), len(X)))
            building.run(self.kernel, X, matrix)
        if self.kernel.may_be_indefinite:  # then the diagonal bounds nothing, and may even be 0
            self.sizes = np.maximum(self.sizes, np.sqrt(dots(matrix, matrix) / len(matrix)))
        if self.fit_intercept:
            self.means = matrix @ self.shares
        return matrix

    def weighted_y(self) -> Matrix:
        y = self.rows.targets
        return self.roots * (self.y_mean.centre(y) if self.fit_intercept else y)

    def without_intercept(self, weighted: Matrix) -> Matrix:
        """Columns less their part along √w, which is the direction of any intercept."""
        if not self.fit_intercept:
            return weighted
        return weighted - self.roots * (self.roots.T @ weighted / self.weights.sum())

    def rounding_error(self, y_norms: Vector, u_norms: Matrix) -> Matrix:
        """The relative error of the predictions. The norms of y are weighted and centred.

        A prediction sums terms that cancel, each rounded at the scale of the kernel's entries.
        """
        return EPS * np.linalg.norm(self.weights * self.sizes) * quotient(u_norms, y_norms)

    def fit_of(self, u: Matrix, log_determinant: Vector | None = None) -> KernelFit:
        """The `kernel_fit` of its own targets."""
        u = self.without_intercept(u)
        y = self.weighted_y()
        y_norms = np.linalg.norm(y, axis=0)
        return self.kernel_fit(u, dots(y, u), self.y_mean.value, y_norms, log_determinant)

    def kernel_fit(
        self,
        u: Matrix,
        quadratic: Vector,
        y_mean: Vector,
        y_norms: Vector,
        log_determinant: Vector | None,
    ) -> KernelFit:
        """`quadratic` is yᵀa. The determinant is the symmetric form's, but for any intercept."""
        if not np.isfinite(u).all():
            refuse_indefinite()
        errors = self.rounding_error(y_norms, np.linalg.norm(u, axis=0))
        self._error = max(self._error, errors.max())
        coef = self.roots * u
        intercept = np.zeros_like(y_mean)
        log_weights = np.log(self.weights).sum()
        count = len(u)
        if self.means is not None:
            intercept = y_mean - self.means @ coef
            log_weights -= np.log(self.weights.sum())
            count -= 1
        if log_determinant is None or self.kernel.name in INDEFINITE:
            log_determinant = None
        else:
            log_determinant = log_determinant - log_weights
        positions = None if self.problem.subset is None else self.rows.kept
        expansion = Expansion(self.kernel, self.centres, coef, intercept, positions)
        return KernelFit(expansion, *evidence(self.config, quadratic, log_determinant, count), None)

    def solution(
        self, fit: KernelFit, alpha: Vector, solver: str, posterior: KernelPosterior | None = None
    ) -> Solution:
        if self._error > TOLERANCE["float64"]:
            warn(
                f"The predictions may be {describe(self._error)}: the kernel matrix is nearly "
                "singular at this alpha. A larger alpha makes it more stable."
            )
        return Solution(
            alpha=alpha,
            solver=solver,
            n_samples=len(self.weights),
            n_dropped=self.rows.n_dropped,
            x_mean=self.shares @ self.rows.X,
            features=self.problem.data.features,
            targets=self.problem.data.targets,
            penalty=self.config.penalty(0),
            kernel=fit if self.kernel.may_be_indefinite else replace(fit, posterior=posterior),
        )
