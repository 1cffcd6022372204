"""Penalties that tie coefficients together: their matrices, and those as a sum of squares."""

import math
import numbers
from functools import reduce

import numpy as np
import scipy.linalg
import scipy.sparse

from dridge.core.arrays import EPS, Matrix, Vector
from dridge.core.limits import MOST_DIFFERENCES, MOST_IN_PENALTY, check_limit
from dridge.summaries.sparse import Sparse


def difference_penalty(shape: object, *, order: int = 2, axis: int | None = None) -> Sparse:
    """The `penalty_matrix` DᵀD that keeps neighbouring coefficients alike.

    Parameters
    ----------
    shape : int or tuple of int
        How the coefficients are laid out, in C order. Those of `lagged` are (lags, columns).
    order : int
        Of the differences D. 1 leaves a constant unpenalised, and 2 a straight line.
    axis : int, optional
        The one axis to take differences along. By default, the sum over them all.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_features, n_features)
    """
    sizes = tuple(shape) if np.iterable(shape) else (shape,)
    if not (sizes and all(_is_whole(size) and size > 0 for size in sizes)):
        raise ValueError(f"shape must be one or more whole numbers above 0; got {shape!r}.")
    check_limit("shape", math.prod(map(int, sizes)), "coefficients", MOST_IN_PENALTY)
    if not (_is_whole(order) and order >= 0):
        raise ValueError(f"order must be a whole number of at least 0; got {order!r}.")
    check_limit("order", order, "differences", MOST_DIFFERENCES)
    if not (axis is None or (_is_whole(axis) and -len(sizes) <= axis < len(sizes))):
        raise ValueError(f"axis must be None or one of the {len(sizes)} of shape; got {axis!r}.")
    axes = range(len(sizes)) if axis is None else [axis % len(sizes)]
    axes = [each for each in axes if sizes[each] > order]
    if not axes:
        raise ValueError(
            f"Differences of order {order} need an axis of at least {order + 1}, so shape {sizes} "
            "would have no penalty. Lower the order."
        )

    def along(axis: int) -> Sparse:
        steps = scipy.sparse.eye_array(sizes[axis], format="csr")
        for _ in range(order):
            steps = steps[1:] - steps[:-1]
        before, after = (
            scipy.sparse.eye_array(math.prod(s)) for s in (sizes[:axis], sizes[axis + 1 :])
        )
        return reduce(scipy.sparse.kron, [before, steps.T @ steps, after]).tocsr()

    return scipy.sparse.csr_array(sum(map(along, axes)))


def _is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def as_squares(matrix: Matrix, eps: float = EPS) -> tuple[Vector, Matrix]:
    """f and Q with QᵀSQ = diag(f), where f is 0 along the null space of S.

    `eps` is the precision that S was given in. It is first scaled to a diagonal of 1, so that a
    small penalty is not lost in the rounding of a large one.
    """
    diagonal = np.diagonal(matrix)
    slack = max(1e-10, 16 * eps)
    if (diagonal < 0).any():
        j = np.argmax(diagonal < 0)
        raise _not_semidefinite(f"its diagonal has {diagonal[j]:.3g} at {j:,}")
    roots = np.sqrt(diagonal)
    bounds = np.outer(roots, roots)
    is_asymmetric = abs(matrix - matrix.T) > slack * bounds
    if is_asymmetric.any():
        i, j = np.argwhere(is_asymmetric)[0]
        raise ValueError(
            f"penalty_matrix is not symmetric: it has {matrix[i, j]:g} at ({i:,}, {j:,}) and "
            f"{matrix[j, i]:g} at ({j:,}, {i:,}). For a matrix D of differences, pass D.T @ D."
        )
    is_too_large = abs(matrix) > (1 + slack) * bounds
    if is_too_large.any():
        i, j = np.argwhere(is_too_large)[0]
        raise _not_semidefinite(f"{matrix[i, j]:g} at ({i:,}, {j:,}) is too large for its diagonal")
    live = np.ix_(*[np.flatnonzero(diagonal)] * 2)
    scaled = (matrix[live] + matrix[live].T) / (2 * bounds[live])
    values, vectors = scipy.linalg.eigh(scaled, overwrite_a=True, driver="evd")
    if values.min(initial=0) < -slack * (largest := values.max(initial=0)):
        raise _not_semidefinite("it has a negative eigenvalue")
    factors = np.zeros(len(matrix))
    rotation = np.eye(len(matrix))
    rounding = max(4 * math.sqrt(len(values)) * EPS, 2 * eps) * largest
    factors[diagonal > 0] = np.where(values > rounding, values, 0)
    rotation[live] = vectors / roots[diagonal > 0, None]
    return factors, rotation


def _not_semidefinite(reason: str) -> ValueError:
    return ValueError(
        f"penalty_matrix is not positive semi-definite: {reason}. Some coefficients would then be "
        "rewarded for their size. Pass a matrix of the form D.T @ D."
    )
