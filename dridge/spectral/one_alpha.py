"""The coefficients at one alpha by Cholesky, which takes a fraction of a decomposition's time."""

from collections.abc import Callable

import numpy as np

from dridge.core.arrays import Matrix, to_device, to_host
from dridge.core.memory import array_bytes
from dridge.linalg.cholesky import solve_positive
from dridge.linalg.rounding import ROUNDING
from dridge.spectral.accuracy import ErrorEstimate, gram_error, judged_against, ratio
from dridge.spectral.dual import RowProducts, WeightedRows
from dridge.spectral.penalty import Penalty
from dridge.summaries.gram import Gram
from dridge.summaries.statistics import Statistics

#: The coefficients, or None where the system is singular to rounding, and their error.
Attempt = tuple[Matrix | None, ErrorEstimate]
#: Products whose solution needs a larger relative step are too coarse for `df_` and the report.
_LARGEST_STEP = 1e-5


def one_alpha_bytes(order: int, t: int) -> int:
    """The peak memory of either function, its input included."""
    return array_bytes(matrices=(3, order, order), targets=(6, order, t), vectors=(64, order))


def primal_at(statistics: Statistics, penalty: Penalty, alpha: float, tolerance: float) -> Attempt:
    """b, shape (p, t), from a Gram matrix."""
    gram = statistics.scatter
    x_mean = statistics.x_mean
    p = statistics.n_features
    assert isinstance(gram, Gram)
    ridge = alpha * penalty.scale(gram.x_squares / x_mean.weight) ** 2
    if penalty.fit_intercept:
        matrix = gram.xx.copy()
    else:
        root = np.sqrt(x_mean.weight)
        gram = gram.with_row(root * x_mean.value, root * statistics.y_mean.value)
        matrix = gram.xx
    squares = gram.x_squares.copy()
    cross = gram.xy
    references = penalty.references(x_mean.value)
    if len(references):
        cross = cross.copy()
        squares[references] = cross[references] = matrix[references] = matrix[:, references] = 0
    # A column of zeros keeps a coefficient of 0.
    np.fill_diagonal(matrix, to_device(np.where(squares > 0, squares + ridge, 1.0), matrix))
    solved = solve_positive(matrix, cross, np.sqrt(squares))
    if solved is None:
        return None, ErrorEstimate(np.inf)
    coef, inverse, _ = solved
    noise = ROUNDING[True, statistics.precision].noise
    norms = np.sqrt(squares @ coef**2)
    y_norms = np.sqrt(gram.yy)
    error = gram_error(noise, tolerance, p, inverse, norms + y_norms)
    rss = gram.yy - np.einsum("ij,ij->j", coef, to_host(gram.xy)) - ridge @ coef**2
    errors = ratio(
        np.array([error, noise * (norms + y_norms) ** 2]),
        np.array([judged_against(norms, y_norms, inverse), np.maximum(rss, 0)]),
    )
    return coef, ErrorEstimate(errors.max())


def dual_at(
    products: RowProducts,
    rows: WeightedRows,
    y: Matrix,
    alpha: float,
    tolerance: float,
    multiply: Callable[[Matrix], Matrix] | None = None,
) -> Attempt:
    """a, shape (n, t), for the weighted targets y. The scaled coefficients are Zᵀ√w a.

    Given a way to `multiply` by ZZᵀ that is more accurate than the products, a is refined once.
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
        return None, ErrorEstimate(np.inf)
    found = solved.solution[m:]
    inverse = solved.inverse
    y_norms = np.linalg.norm(y, axis=0)
    # ‖Zᵀa‖² = aᵀ(y − αa), which cancels only where it is too small to matter beside y.
    norms = size * np.sqrt(np.maximum(np.einsum("ij,ij->j", found, right - alpha * found), 0))
    noise = ROUNDING[True, products.precision].noise / 4
    error = gram_error(noise, tolerance, len(found), inverse, norms + y_norms)
    error = ratio(error, judged_against(norms, y_norms, inverse)).max()
    if multiply is not None:
        roots = rows.root_weights[:, None]
        fitted = roots * multiply(roots * rows.complement.extend(found))
        residual = right - rows.complement.restrict(fitted) - alpha * found
        step = solved.solve(np.pad(residual, ((m, 0), (0, 0))))[m:]
        share = ratio(np.linalg.norm(step, axis=0), np.linalg.norm(found, axis=0)).max()
        if not share <= _LARGEST_STEP:
            return None, ErrorEstimate(np.inf)
        found += step
        error *= share  # the step has the relative error that the first solution had
    return rows.complement.extend(found), ErrorEstimate(error + rows.unpenalised_error(y))
