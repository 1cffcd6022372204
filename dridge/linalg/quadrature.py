"""Functions of a positive definite matrix that is known only by its products, by Lanczos's method.

With the recurrence's vectors Q and its tridiagonal T, f(A) z is about ‖z‖ Q f(T) e₁.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import eigh_tridiagonal

from dridge.core.arrays import Matrix, Vector
from dridge.linalg.conjugate_gradients import Operator

#: It stops where conjugate gradients would have this relative residual.
_TOLERANCE = 1e-7


def _recurrence(apply: Operator, start: Matrix) -> Iterator[tuple[Matrix, Vector, Vector]]:
    """For each column of `start`: its next vector, T's diagonal entry, and the entry below that."""
    vectors = start / np.linalg.norm(start, axis=0)
    earlier = np.zeros_like(vectors)
    below = np.zeros(start.shape[1])
    while True:
        product = apply(vectors) - below * earlier
        diagonal = np.einsum("ij,ij->j", vectors, product)
        product -= diagonal * vectors
        below = np.linalg.norm(product, axis=0)
        yield vectors, diagonal, below
        earlier = vectors
        vectors = product / np.where(below > 0, below, 1.0)


def logarithm_and_inverse_root(apply: Operator, probes: Matrix, most: int) -> tuple[Vector, Matrix]:
    """zᵀ log(A) z and A^−½ z for each column z of `probes`, in at `most` so many steps.

    The recurrence is run twice, so that its vectors need not be kept.
    """
    count = probes.shape[1]
    diagonals = []
    belows = []
    lengths = np.zeros(count, np.intp)
    residuals = np.ones(count)
    fill = np.zeros(count)
    for _, diagonal, below in _recurrence(apply, probes):
        diagonals.append(diagonal)
        belows.append(below)
        is_active = residuals > _TOLERANCE
        lengths += is_active
        pivots = np.where(is_active, diagonal - fill, np.inf)  # of T = LDLᵀ
        if not (pivots > 0).all() or len(diagonals) > most:
            raise np.linalg.LinAlgError("The matrix is too nearly singular to iterate on.")
        fill = below**2 / pivots
        residuals *= below / pivots
        if (residuals <= _TOLERANCE).all():
            break

    squares = np.einsum("ij,ij->j", probes, probes)
    logarithms = np.empty(count)
    weights = np.zeros((len(diagonals), count))
    for j, (diagonal, below) in enumerate(
        zip(np.transpose(diagonals), np.transpose(belows), strict=True)
    ):
        length = lengths[j]
        values, vectors = eigh_tridiagonal(diagonal[:length], below[: length - 1])
        logarithms[j] = squares[j] * vectors[0] ** 2 @ np.log(values)
        weights[:length, j] = vectors @ (vectors[0] * np.sqrt(squares[j] / values))
    roots = np.zeros_like(probes)
    for own, (vectors, _, _) in zip(weights, _recurrence(apply, probes), strict=False):
        roots += own * vectors
    return logarithms, roots
