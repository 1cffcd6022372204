"""Penalties that tie coefficients together: their matrices, and those as a sum of squares."""

import math
import numbers
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.sparse

from dridge.core.arrays import EPS, Matrix, Vector
from dridge.core.limits import MOST_DIFFERENCES, MOST_IN_PENALTY, check_limit
from dridge.linalg.banded import BandedMatrix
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
    if all(sizes[each] <= order for each in axes):
        raise ValueError(
            f"Differences of order {order} need an axis of at least {order + 1}, so shape {sizes} "
            "would have no penalty. Lower the order."
        )

    total = scipy.sparse.csr_array((1, 1))
    for each, size in enumerate(sizes):
        steps = scipy.sparse.eye_array(size if each in axes else 0, size, format="csr")
        for _ in range(order):
            steps = steps[1:] - steps[:-1]
        total = scipy.sparse.kronsum(steps.T @ steps, total, format="csr")
    return total


def _is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def with_unit_diagonal(matrix: Sparse, eps: float) -> tuple[Vector, Sparse]:
    """S as its diagonal D, and D^-½ S D^-½. It is checked as far as its entries alone tell.

    `eps` is the precision that S was given in. The scaling keeps a small penalty from being lost
    in the rounding of a large one.
    """
    diagonal = matrix.diagonal()
    if (diagonal < 0).any():
        j = int(np.argmax(diagonal < 0))
        raise _not_semidefinite(f"its diagonal has {diagonal[j]:.3g} at {j:,}")
    roots = np.sqrt(diagonal)
    place = _first_beyond(matrix - matrix.T, _slack(eps), roots)
    if place is not None:
        i, j = place
        raise ValueError(
            f"penalty_matrix is not symmetric: it has {matrix[i, j]:g} at ({i:,}, {j:,}) and "
            f"{matrix[j, i]:g} at ({j:,}, {i:,}). For a matrix D of differences, pass D.T @ D."
        )
    place = _first_beyond(matrix, 1 + _slack(eps), roots)
    if place is not None:
        i, j = place
        raise _not_semidefinite(f"{matrix[i, j]:g} at ({i:,}, {j:,}) is too large for its diagonal")
    unit = (matrix + matrix.T).tocoo()
    unit.data /= 2 * roots[unit.row] * roots[unit.col]
    return diagonal, unit.tocsr()


def _first_beyond(matrix: Sparse, share: float, roots: Vector) -> tuple[int, int] | None:
    """Where an entry exceeds this share of the `roots` of its row and its column, multiplied."""
    entries = matrix.tocoo()
    is_beyond = abs(entries.data) > share * roots[entries.row] * roots[entries.col]
    if not is_beyond.any():
        return None
    first = np.argmax(is_beyond)
    return int(entries.row[first]), int(entries.col[first])


def as_squares(diagonal: Vector, unit: Sparse, eps: float) -> tuple[Vector, Matrix]:
    """f and Q with QᵀSQ = diag(f), where f is 0 along the null space of S."""
    live = np.flatnonzero(diagonal)
    scaled = unit[live][:, live].toarray()
    values, vectors = scipy.linalg.eigh(scaled, overwrite_a=True, driver="evd")
    largest = values.max(initial=0)
    if values.min(initial=0) < -_slack(eps) * largest:
        raise _not_semidefinite("it has a negative eigenvalue")
    rounding = max(4 * math.sqrt(len(live)) * EPS, 2 * eps) * largest
    factors = np.zeros(len(diagonal))
    factors[live] = np.where(values > rounding, values, 0)
    rotation = np.eye(len(diagonal))
    rotation[np.ix_(live, live)] = vectors / np.sqrt(diagonal[live, None])
    return factors, rotation


@dataclass(frozen=True, eq=False)
class SparsePenalty:
    """A penalty matrix as an iteration takes it: with a unit diagonal, and never decomposed."""

    unit: BandedMatrix
    eps: float  #: the precision that it was given in
    shift: float = 0.0  #: with this added to its diagonal, it surely has a Cholesky factor
    null_space: Matrix | None = None  #: orthonormal columns. Only a criterion needs them
    least: float = 1.0  #: about the least eigenvalue beyond those

    @property
    def _largest(self) -> float:
        """A bound on the eigenvalues."""
        return float(abs(self.unit.matrix).sum(axis=1).max())

    def with_shift(self) -> "SparsePenalty":
        """About the least that serves, since a larger one slows the iteration at large alphas."""
        p = len(self.unit.order)
        for shift in self._largest * np.geomspace(2 * EPS, _slack(self.eps), 6):
            with suppress(np.linalg.LinAlgError):
                self.unit.cholesky(np.ones(p), np.full(p, shift))
                return replace(self, shift=4 * shift)
        raise _not_semidefinite("it has a negative eigenvalue")

    def with_null_space(self, count: int) -> "SparsePenalty":
        """It stays without one if the search needs more than `count` vectors.

        The last solve takes the matrix as it is, so only what that cannot tell from 0 counts as 0.
        """
        modes = self.unit.lowest_modes(count, self.shift)
        if modes is None:
            return self
        values, vectors = modes
        is_null = values <= 2 * EPS * self._largest
        return replace(self, null_space=vectors[:, is_null], least=values[~is_null].min(initial=1))


def _slack(eps: float) -> float:
    """How far from symmetric and semi-definite a matrix of this precision may be."""
    return max(1e-10, 16 * eps)


def _not_semidefinite(reason: str) -> ValueError:
    return ValueError(
        f"penalty_matrix is not positive semi-definite: {reason}. Some coefficients would then be "
        "rewarded for their size. Pass a matrix of the form D.T @ D."
    )
