"""Kernel ridge regression, solved from the whole kernel matrix.

The prediction is b + k(x, X) a, where (K + α W⁻¹) a = y − b and, if there is an intercept b,
Σ a = 0. It is solved in the symmetric form (W½ K W½ + α) u = W½ y, with a = W½ u. For an
intercept K is first centred: it becomes the kernel matrix of the rows' features less their mean.
"""

import numpy as np
from scipy.linalg import lapack

from dridge.core.arrays import Matrix, Vector, spans
from dridge.core.collecting import collected
from dridge.linalg.columnwise import dots, quotient
from dridge.results.kernel import KernelFit, KernelPosterior
from dridge.results.solution import Solution
from dridge.solvers.kernel.training import TrainingSet
from dridge.spectral.dual import DualDecomposition

#: A matrix whose least eigenvalue is below this share of its largest is taken for singular.
_SINGULAR = 1e-14


def pseudo_inverses(values: Vector, alphas: Vector) -> Matrix:
    """1 / (value + α), shape (values, alphas), and 0 where α is too small to lift a value of 0."""
    sums = values[:, None] + alphas
    return quotient(1, sums, abs(sums) > _SINGULAR * abs(values).max(initial=0))


def _make_symmetric_form(training: TrainingSet, matrix: Matrix, lift: float = 0.0) -> None:
    """Centre and weight the lower triangle of the kernel `matrix`, in place.

    Centring leaves the intercept's direction with the eigenvalue 0. It is given the `lift` instead,
    which changes no solution.
    """
    means = training.means
    weights = training.weights
    is_weighted = (weights != 1).any()
    for rows in spans(len(matrix), 64):  # each band stays in the cache
        band = matrix[rows, : rows.stop]
        if means is not None:
            band -= means[: rows.stop]
            band -= means[rows, None] - (training.shares @ means + lift / weights.sum())
        if is_weighted:
            band *= training.roots[: rows.stop].T
            band *= training.roots[rows]


def by_cholesky(training: TrainingSet, matrix: Matrix, alpha: Vector) -> Solution | None:
    """At one alpha. The kernel `matrix` is overwritten with its factor. None if it is singular."""
    shift = alpha[0]
    size = float(training.weights @ training.sizes)
    lift = size / len(matrix) or 1.0  # it keeps the matrix invertible at α = 0
    _make_symmetric_form(training, matrix, lift)
    matrix.flat[:: len(matrix) + 1] += shift
    # Fortran sees the transpose, and so the lower triangle as the upper.
    upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=True)
    if failed or (shift < _SINGULAR * size and lapack.dpocon(upper, size)[0] < _SINGULAR):
        return None
    log_determinant = 2 * np.log(np.diagonal(upper)).sum()
    if training.fit_intercept:
        log_determinant -= np.log(lift + shift)
    u = lapack.dpotrs(upper, training.weighted_y())[0]
    posterior = KernelPosterior(training.weights, training.means, upper.T)
    return training.solution(training.fit_of(u, log_determinant), alpha, "exact", posterior)


def by_signed_eigenvalues(training: TrainingSet, matrix: Matrix, alpha: Vector) -> Solution:
    """At each target's alpha, for a kernel `matrix` that may have negative eigenvalues."""
    _make_symmetric_form(training, matrix)
    values, vectors = np.linalg.eigh(matrix)
    u = vectors @ (pseudo_inverses(values, alpha) * (vectors.T @ training.weighted_y()))
    return training.solution(training.fit_of(u), alpha, "exact")


def by_eigenvectors(training: TrainingSet, fit: DualDecomposition, alpha: Vector) -> Solution:
    """At each target's alpha, for the targets of `fit`, which need not be in memory.

    A singular system gets its least-squares solution.
    """
    vectors = fit.factor.left
    values = fit.factor.eigenvalues

    def of_tile(tile: DualDecomposition, own: Vector) -> KernelFit:
        inverses = pseudo_inverses(values, own)
        along = inverses * tile.coordinates
        return training.kernel_fit(
            vectors @ along,
            quadratic=dots(tile.coordinates, along),
            y_mean=tile.y_mean.value,
            y_norms=tile.accuracy.y_norms,
            log_determinant=-np.log(np.where(inverses > 0, inverses, np.nan)).sum(axis=0),
        )

    found = collected(of_tile, fit, alpha, scratch=training.config.scratch)
    posterior = KernelPosterior(training.weights, training.means, None, vectors, values)
    return training.solution(found, alpha, "exact", posterior)
