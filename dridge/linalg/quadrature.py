"""Functions of a positive definite matrix that is known only by its products, by Lanczos's method.

With the recurrence's vectors Q and its tridiagonal T, f(A) z is about ‖z‖ Q f(T) e₁.
"""

import numpy as np
from scipy.linalg.lapack import dptsv

from dridge.core.arrays import Matrix, Vector
from dridge.linalg.conjugate_gradients import Operator
from dridge.linalg.lanczos import Recurrence

#: It stops where conjugate gradients would have this relative residual.
_TOLERANCE = 1e-7
#: That of the trapezoid rule, whose error is then exp(−2π² / step).
_STEP = 0.7
_SINGULAR = "The matrix is too nearly singular to iterate on."


def logarithm_and_inverse_root(apply: Operator, probes: Matrix, most: int) -> tuple[Vector, Matrix]:
    """zᵀ log(A) z and A^−½ z for each column z of `probes`, in at `most` so many steps.

    The recurrence is run twice, so that its vectors need not be kept.
    """
    run = Recurrence(probes)
    diagonals: list[Vector] = []
    belows = []
    is_active = run.sizes > 0
    residuals = np.ones_like(run.sizes)
    fill = np.zeros_like(run.sizes)
    while is_active.any():
        diagonal = run.step(apply(run.vectors))
        pivots = np.where(is_active, diagonal - fill, np.inf)  # of T = LDLᵀ
        if not (pivots > 0).all() or len(diagonals) == most:
            raise np.linalg.LinAlgError(_SINGULAR)
        fill = run.below**2 / pivots
        residuals *= run.below / pivots
        # Once a column has converged, its T goes on as the identity.
        diagonals.append(np.where(is_active, diagonal, 1.0))
        is_active = residuals > _TOLERANCE
        belows.append(np.where(is_active, run.below, 0.0))

    logarithms, inverse_roots = _of_tridiagonals(np.transpose(diagonals), np.transpose(belows))
    run = Recurrence(probes)
    roots = np.zeros_like(probes)
    for weights in inverse_roots.T * run.sizes:
        roots += weights * run.vectors
        run.step(apply(run.vectors))
    return run.sizes**2 * logarithms, roots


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
