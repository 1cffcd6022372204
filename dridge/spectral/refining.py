"""Makes statistics whose products were rounded to float32 as good as float64's, for every alpha.

The coefficients at all alphas lie near a few directions V. Given XᵀX V in float64, the Gram matrix
is corrected along those, which is a step of iterative refinement for the whole path at once.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Matrix, Vector, to_host
from dridge.linalg.cholesky import solve_positive
from dridge.linalg.roots import scaled
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.penalty import Penalty
from dridge.spectral.primal import decompose
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.rounded import Rounded
from dridge.summaries.statistics import Statistics

#: The most that rounding may move coefficients before the correction. It bounds the error of
#: `df_` and of the uncertainty, which are not corrected.
LARGEST_ERROR = 1e-6
#: The path lies within this relative distance of the directions, and the fit's own alpha within
#: its square.
_NEAR = 1e-3
_ALPHAS_PER_DECADE = 3
#: The error is measured along the directions, and may be larger along others.
_MARGIN = 2
#: A column that lies among the directions has its diagonal from them alone.
_DAMPING = 1e-7
#: The rounding error of the product of two columns of norm 1 is about this over √n, times their
#: correlation or `_LEAST_CORRELATION`.
_NOISE = 5e-6
_LEAST_CORRELATION = 0.07
#: The float64 pass does not centre X, and loses the digits of a mean of so many deviations.
_LARGEST_MEAN = 100


class ExactSums(NamedTuple):
    """Weighted products in float64, of X and of the values U = [XV, Y, 1] less their origin.

    V has the directions, with their entries divided by the norms. Y's origin is its rough mean.
    """

    values_by_x: Matrix
    values_by_values: Matrix
    x_squares: Vector


def has_modest_means(means: Vector, norms: Vector, weight: float) -> bool:
    """Whether every column varies, and by enough. The `norms` are those about the means."""
    return bool((abs(means) * np.sqrt(weight) < _LARGEST_MEAN * norms).all())


def expected_error(sample: Matrix, n: int) -> float:
    """What float32 would do to least squares on n rows, judged from a `sample` of them."""
    means = sample.mean(axis=0)
    centred = sample - means
    products = centred.T @ centred
    norms = np.sqrt(np.diagonal(products))
    if not has_modest_means(means, norms, len(sample)):
        return np.inf
    correlations = scaled(products, norms)
    typical = np.sqrt(np.mean(correlations**2) + _LEAST_CORRELATION**2)
    p = len(norms)
    solved = solve_positive(correlations, np.zeros((p, 0)), np.ones(p))
    return np.inf if solved is None else _NOISE / np.sqrt(n) * typical * solved.inverse


def path_directions(rough: Statistics, penalty: Penalty, alpha: float, backend: Backend) -> Matrix:
    """Orthonormal directions, for columns of norm 1, that the path lies near. Shape (p, k)."""
    fit = decompose(rough.to_solve(backend), penalty, backend, TOLERANCE["float32"])
    squares = fit.spectrum.singular_values**2
    alphas = [alpha]
    if len(squares):
        least, most = np.log10([squares.min() / 100, squares.max() * 100])
        alphas.extend(10 ** np.arange(least, most, 1 / _ALPHAS_PER_DECADE))
    path = np.vstack([fit.coef(each) for each in alphas]) * _norms(rough)
    sizes = np.linalg.norm(path, axis=1, keepdims=True)
    path /= np.where(sizes > 0, sizes, 1)
    path[: rough.n_targets] /= _NEAR  # the fit's own alpha is to lie that much nearer
    _, extents, directions = np.linalg.svd(path, full_matrices=False)
    return directions[: max((extents > _NEAR).sum(), 1)].T


def corrected(rough: Statistics, directions: Matrix, exact: ExactSums) -> Statistics | None:
    """None if the rounding was too large."""
    # The products about the exact means.
    k = directions.shape[1]
    weight = float(exact.values_by_values[-1, -1])
    x_mean = exact.values_by_x[-1] / weight
    offsets = exact.values_by_values[-1] / weight
    products = exact.values_by_x.T - weight * np.outer(x_mean, offsets)
    squares = exact.values_by_values.diagonal() - weight * offsets**2

    norms = _norms(rough)
    correlations = scaled(to_host(rough.scatter.as_gram().xx), norms)
    np.fill_diagonal(correlations, (exact.x_squares - weight * x_mean**2) / norms**2)
    residual = products[:, :k] / norms[:, None] - correlations @ directions
    correlations += _least_change(directions, residual)
    gram = Gram(correlations * np.outer(norms, norms), products[:, k:-1].copy(), squares[k:-1])
    solved = solve_positive(correlations, residual, np.ones(len(norms)))
    if solved is None:
        return None
    error = float(np.linalg.norm(solved.solution, axis=0).max())
    if not error <= LARGEST_ERROR:
        return None
    return replace(
        rough,
        precision="float64",
        x_mean=Mean(weight, x_mean, np.zeros_like(x_mean)),
        y_mean=Mean(weight, rough.y_mean.value, offsets[k:-1]),
        scatter=gram,
        rounded=Rounded(norms, directions, _MARGIN * error),
    )


def _least_change(directions: Matrix, products: Matrix) -> Matrix:
    """The least symmetric matrix with these products with the directions, and a diagonal of 0.

    The diagonal must stay right, since `standardize` takes its scales from there.
    """
    half = (products - directions @ (directions.T @ products) / 2) @ directions.T
    change = half + half.T
    # With P the projection off the directions, P diag(δ) P has no product with them, and has the
    # diagonal (P ∘ P) δ.
    identity = np.eye(len(change))
    projection = identity - directions @ directions.T
    delta = np.linalg.solve(projection**2 + _DAMPING * identity, -np.diagonal(change))
    weighted = projection * delta
    return change + weighted - (weighted @ directions) @ directions.T


def _norms(statistics: Statistics) -> Vector:
    return np.sqrt(statistics.scatter.x_squares)
