"""The coefficients at one alpha by Cholesky, which takes a fraction of a decomposition's time."""

from collections.abc import Callable

import numpy as np

from dridge.core.arrays import Matrix, Vector, to_device, to_host
from dridge.core.memory import array_bytes
from dridge.linalg.cholesky import solve_positive
from dridge.linalg.rounding import ROUNDING
from dridge.spectral.accuracy import ErrorEstimate, gram_error, judged_against, ratio
from dridge.spectral.dual import RowProducts, WeightedRows
from dridge.spectral.penalty import Penalty
from dridge.spectral.sums import column_dots
from dridge.summaries.statistics import Statistics

#: The coefficients, or None where the system is singular to rounding, and their error.
Attempt = tuple[Matrix | None, ErrorEstimate]

_SINGULAR = None, ErrorEstimate(np.inf)
#: Products whose solution needs a larger relative step are too coarse for `df_` and the report.
_LARGEST_STEP = 1e-5


def one_alpha_bytes(order: int, t: int) -> int:
    """The peak memory of either function, its input included."""
    return array_bytes(matrices=(3, order, order), targets=(6, order, t), vectors=(64, order))


def primal_at(statistics: Statistics, penalty: Penalty, alpha: float, tolerance: float) -> Attempt:
    """b, shape (t, p), from a Gram matrix."""
    x_mean = statistics.x_mean
    ridge = alpha * penalty.scale(statistics.scatter.x_squares / x_mean.weight) ** 2
    # Without an intercept the mean comes back in, as one more row. Either way this is a copy.
    root = 0.0 if penalty.fit_intercept else np.sqrt(x_mean.weight)
    gram = statistics.scatter.as_gram().with_row(
        root * x_mean.value, root * statistics.y_mean.value
    )
    references = penalty.references(x_mean.value)
    if len(references):
        gram.xy[references] = gram.xx[references] = gram.xx[:, references] = 0
    squares = gram.x_squares
    # A column of zeros keeps a coefficient of 0.
    np.fill_diagonal(gram.xx, to_device(np.where(squares > 0, squares + ridge, 1.0), gram.xx))
    solved = solve_positive(gram.xx, gram.xy, np.sqrt(squares))
    if solved is None:
        return _SINGULAR
    coef = solved.solution
    noise = ROUNDING[True, statistics.precision].noise
    norms = np.sqrt(squares @ coef**2)
    y_norms = np.sqrt(gram.yy)
    of_coef = _error(noise, tolerance, len(coef), solved.inverse, norms, y_norms)
    rss = gram.yy - column_dots(coef, to_host(gram.xy)) - ridge @ coef**2
    of_rss = ratio(noise * (norms + y_norms) ** 2, np.maximum(rss, 0))
    return np.ascontiguousarray(coef.T), ErrorEstimate(of_rss.max(initial=of_coef))


def _error(
    noise: float, tolerance: float, order: int, inverse: float, norms: Vector, y_norms: Vector
) -> float:
    """The largest relative error of coefficients that have these `norms`."""
    error = gram_error(noise, tolerance, order, inverse, norms + y_norms)
    return ratio(error, judged_against(norms, y_norms, inverse)).max()


def dual_at(
    products: RowProducts,
    rows: WeightedRows,
    y: Matrix,
    alpha: float,
    tolerance: float,
    multiply: Callable[[Matrix], Matrix] | None = None,
) -> Attempt:
    """a, shape (n, t), for the weighted targets y. The scaled coefficients are Zᵀ√w a.

    Given a way to `multiply` by √w ZZᵀ √w more accurately than the products do, a is refined once.
    """
    matrix, size = rows.rotated(products.matrix)
    m = rows.unpenalised_basis.shape[1]
    right = rows.complement.restrict(y)
    matrix[:m] = 0
    matrix[:, :m] = 0
    # Rounding is relative to the largest singular value, which this bounds.
    size = max(size, np.sqrt(np.linalg.norm(matrix)))
    is_unpenalised = np.arange(len(matrix)) < m
    np.fill_diagonal(matrix, np.where(is_unpenalised, 1.0, np.diagonal(matrix) + alpha))
    solved = solve_positive(matrix, np.pad(right, ((m, 0), (0, 0))), size * ~is_unpenalised)
    if solved is None:
        return _SINGULAR
    found = solved.solution[m:]
    # ‖Zᵀa‖² = aᵀ(y − αa), which cancels only where it is too small to matter beside y.
    norms = size * np.sqrt(np.maximum(column_dots(found, right - alpha * found), 0))
    noise = ROUNDING[True, products.precision].noise / 4
    error = _error(noise, tolerance, len(found), solved.inverse, norms, np.linalg.norm(y, axis=0))
    if multiply is not None:
        fitted = multiply(rows.complement.extend(found))
        residual = right - rows.complement.restrict(fitted) - alpha * found
        step = solved.solve(np.pad(residual, ((m, 0), (0, 0))))[m:]
        share = ratio(np.linalg.norm(step, axis=0), np.linalg.norm(found, axis=0)).max()
        if not share <= _LARGEST_STEP:
            return _SINGULAR
        found += step
        error *= share  # the step has the relative error that the first solution had
    return rows.complement.extend(found), ErrorEstimate(error + rows.unpenalised_error(y))
