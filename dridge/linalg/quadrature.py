"""Functions of a positive definite matrix that is known only by its products, by Lanczos's method.

With the recurrence's vectors Q and its tridiagonal T, f(A) z is about ‖z‖ Q f(T) e₁.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dptsv

from dridge.core.arrays import Matrix, Vector
from dridge.linalg.conjugate_gradients import Operator

#: It stops where conjugate gradients would have this relative residual.
_TOLERANCE = 1e-7
#: That of the trapezoid rule, whose error is then exp(−2π² / step).
_STEP = 0.7
_SINGULAR = "The matrix is too nearly singular to iterate on."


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
            raise np.linalg.LinAlgError(_SINGULAR)
        fill = below**2 / pivots
        residuals *= below / pivots
        if (residuals <= _TOLERANCE).all():
            break

    # Beyond its own length, each T goes on as the identity.
    steps = np.arange(len(diagonals))
    diagonal = np.where(steps < lengths[:, None], np.transpose(diagonals), 1.0)
    below = np.where(steps < lengths[:, None] - 1, np.transpose(belows), 0.0)
    logarithms, inverse_roots = _of_tridiagonals(diagonal, below)
    squares = np.einsum("ij,ij->j", probes, probes)
    weights = inverse_roots.T * np.sqrt(squares)
    roots = np.zeros_like(probes)
    for own, (vectors, _, _) in zip(weights, _recurrence(apply, probes), strict=False):
        roots += own * vectors
    return squares * logarithms, roots


def _of_tridiagonals(diagonal: Matrix, below: Matrix) -> tuple[Vector, Matrix]:
    """e₁ᵀ log(T) e₁ and T^−½ e₁, for the T of each row. Their eigenvalues are at most about 1.

    Both are integrals of (T + s)⁻¹ e₁ over log s, which take no memory for eigenvectors.
    """
    first = np.zeros(diagonal.shape)
    first[:, 0] = 1
    logarithms = np.zeros(len(diagonal))
    inverse_roots = np.zeros(diagonal.shape)
    for shift in np.exp(np.arange(-50, 40, _STEP)):
        # They are solved as the blocks of one matrix.
        *_, solved, failed = dptsv((diagonal + shift).ravel(), below.ravel()[:-1], first.ravel())
        if failed:
            raise np.linalg.LinAlgError(_SINGULAR)
        solved = solved.reshape(diagonal.shape)
        logarithms += _STEP * shift * (1 / (1 + shift) - solved[:, 0])
        inverse_roots += _STEP / np.pi * np.sqrt(shift) * solved
    return logarithms, inverse_roots
