"""Kernel ridge regression, solved from the whole kernel matrix.

The prediction is b + k(x, X) a, where (K + α W⁻¹) a = y − b and, if there is an intercept b,
Σ a = 0. It is solved in the symmetric form (W½ K W½ + α) W⁻½ a = W½ y. With an intercept, K is
first centred: it becomes the kernel matrix of the rows' features less their weighted mean.
"""

from typing import NamedTuple, NoReturn

import numpy as np
from scipy.linalg import lapack

from dridge.core.arrays import EPS, Matrix, Vector
from dridge.results.kernel import KernelPosterior
from dridge.spectral.dual import DualDecomposition, DualFactor, WeightedRows
from dridge.summaries.mean import Mean

_BAND = 64
#: A matrix whose least eigenvalue is below this share of its largest is taken for singular.
_SINGULAR = 1e-14


class DualCoefficients(NamedTuple):
    values: Matrix  # a, (n, t)
    #: Of the weighted system, on what the intercept leaves; None where it is not known. (t,)
    log_determinant: Vector | None = None
    posterior: KernelPosterior | None = None


def centred_targets(targets: Matrix, weights: Vector, fit_intercept: bool) -> tuple[Matrix, Vector]:
    """y less its weighted mean, and that mean. Without an intercept the mean is taken as 0."""
    if not fit_intercept:
        return targets, np.zeros(targets.shape[1])
    mean = Mean.of_rows(targets, weights)
    return mean.centre(targets), mean.value


def without_constant(matrix: Matrix, roots: Vector) -> Matrix:
    """Weighted columns less their part along √w, which is the intercept's direction."""
    return matrix - np.outer(roots, roots @ matrix / (roots @ roots))


def by_cholesky(
    kernel: Matrix, y: Matrix, weights: Vector, alpha: float, means: Vector | None
) -> DualCoefficients | None:
    """Solve for centred y, overwriting `kernel` with its factor. None if it is singular."""
    n = len(kernel)
    roots = np.sqrt(weights)
    total = weights.sum()
    size = float(weights @ np.abs(np.diagonal(kernel)))
    # Centring leaves the intercept's direction with the eigenvalue 0. It is given this one, which
    # changes no solution but keeps the matrix invertible at α = 0.
    lift = 0.0 if means is None else size / n or 1.0
    shift = None if means is None else means - (weights @ means + lift) / total
    is_weighted = (weights != 1).any()
    for start in range(0, n, _BAND):
        rows = slice(start, start + _BAND)
        band = kernel[rows, : rows.stop]
        if means is not None and shift is not None:
            band -= means[: rows.stop]
            band -= shift[rows, None]
        if is_weighted:
            band *= roots[: rows.stop]
            band *= roots[rows, None]
    kernel.flat[:: n + 1] += alpha

    # Fortran sees the transpose, and so the lower triangle as the upper.
    upper, failed = lapack.dpotrf(kernel.T, overwrite_a=True, clean=True)
    if failed or (alpha < _SINGULAR * size and lapack.dpocon(upper, size)[0] < _SINGULAR):
        return None
    solution = lapack.dpotrs(upper, y * roots[:, None])[0]
    log_determinant = 2 * np.log(np.diagonal(upper)).sum()
    if means is not None:
        solution = without_constant(solution, roots)
        log_determinant -= np.log(lift + alpha)
    return DualCoefficients(
        solution * roots[:, None],
        np.full(y.shape[1], log_determinant),
        KernelPosterior(weights, means, upper.T),
    )


def pseudo_inverses(values: Vector, alphas: Vector) -> Matrix:
    """1 / (value + α), shape (values, alphas), and 0 where α is too small to lift a value of 0."""
    sums = values[:, None] + alphas
    resolved = sums > _SINGULAR * values.max(initial=0)
    return np.divide(1, sums, out=np.zeros_like(sums), where=resolved)


def by_eigenvectors(fit: DualDecomposition, alpha: Vector) -> tuple[DualCoefficients, Vector]:
    """Solve at each target's alpha, and give yᵀa too.

    A singular system gets its least-squares solution.
    """
    factor = fit.factor
    inverses = pseudo_inverses(factor.eigenvalues, alpha)
    along = fit.coordinates * inverses
    dual_coef = factor.root_weights[:, None] * (factor.left @ along)
    log_determinant = -np.log(inverses, out=np.full_like(inverses, np.nan), where=inverses > 0)
    quadratic = np.einsum("ij,ij->j", fit.coordinates, along)
    return DualCoefficients(dual_coef, log_determinant.sum(axis=0)), quadratic


def by_signed_eigenvalues(
    kernel: Matrix, y: Matrix, rows: WeightedRows, alpha: Vector
) -> DualCoefficients:
    """Solve at each target's alpha, for a matrix that may have negative eigenvalues."""
    m = rows.unpenalised_basis.shape[1]
    roots = rows.root_weights[:, None]
    values, vectors = np.linalg.eigh(rows.rotated(kernel)[0][m:, m:])
    sums = values[:, None] + alpha
    resolved = abs(sums) > _SINGULAR * abs(values).max(initial=0)
    along = vectors.T @ rows.complement.restrict(y * roots)
    along = np.divide(along, sums, out=np.zeros_like(sums), where=resolved)
    return DualCoefficients(roots * rows.complement.extend(vectors @ along))


def check_semidefinite(kernel: Matrix, factor: DualFactor, means: Vector | None) -> None:
    """Refuse a matrix with negative eigenvalues, which its decomposition has taken for 0."""
    weights = factor.weights
    trace = weights @ (np.diagonal(kernel) - (0 if means is None else means))
    if factor.eigenvalues.sum() - trace > 1e-9 * (weights @ np.abs(np.diagonal(kernel))):
        refuse_indefinite()


def refuse_indefinite() -> NoReturn:
    raise ValueError(
        "The kernel is not positive semi-definite on these rows, so it is no covariance. Use one "
        'that is: for "poly", a whole degree and a coef0 of 0 or more. "sigmoid" and '
        '"additive_chi2" are for KernelRidge with solver="exact" alone.'
    )


def rounding_error(
    diagonal: Vector, weights: Vector, y_squares: Vector, coef_norms: Matrix
) -> Matrix:
    """The relative error of predictions whose weighted coefficients, W⁻½ a, have these norms.

    A prediction sums terms that cancel, each rounded at the scale of the kernel's entries.
    """
    scale = np.sqrt(np.mean((weights * diagonal) ** 2)) * EPS
    sizes = np.sqrt(y_squares / len(weights))
    return scale * coef_norms / np.where(sizes > 0, sizes, np.inf)


def evidence(
    quadratic: Vector, log_determinant: Vector | None, count: int, signal_variance: float | None
) -> tuple[Vector, Vector | None]:
    """The signal variance σ² of each target, and its log marginal likelihood.

    `count` values have the covariance σ²A. `quadratic` is yᵀA⁻¹y, and `log_determinant` is A's.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        if signal_variance is None:
            variance = np.maximum(quadratic, 0) / count
            misfit = np.full(len(quadratic), count)
        else:
            variance = np.full(len(quadratic), signal_variance)
            misfit = quadratic / signal_variance
        if log_determinant is None:
            return variance, None
        return variance, -(misfit + log_determinant + count * np.log(2 * np.pi * variance)) / 2
