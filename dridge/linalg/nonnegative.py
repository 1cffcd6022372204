"""Ridge regression whose coefficients may not be negative, by an active-set method.

It is Lawson and Hanson's, but tries to free many coefficients at once. Every step is a ridge fit to
the free ones, by QR, and is kept only if it lowers the objective. So it ends, and at the optimum.
"""

import numpy as np
import scipy.linalg
from scipy.optimize import nnls

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector
from dridge.core.memory import array_bytes
from dridge.linalg.columnwise import quotient


def nonnegative_bytes(rank: int, p: int) -> int:
    """The peak memory for a factor of this shape, itself included."""
    return array_bytes(factors=(7, rank, p))


def nonnegative_ridge(rows: Matrix, y: Vector, ridge: Vector) -> Vector:
    """The b ≥ 0 with the least ‖y − rows · b‖² + ‖ridge ∘ b‖²."""
    norms = np.linalg.norm(rows, axis=0)
    coef = np.zeros(rows.shape[1])
    live = norms > 0
    if not live.any():
        return coef
    if not ridge[live].any():  # free sets may then be singular, which single steps avoid
        coef[live] = nnls(rows[:, live] / norms[live], y, maxiter=30 * len(coef))[0] / norms[live]
        return coef

    def objective(b: Vector) -> float:
        return np.square(y - rows @ b).sum() + np.square(ridge * b).sum()

    seen = {np.packbits(coef > 0).tobytes()}
    least = objective(coef)
    most = len(coef)
    barred = ~live
    while True:
        slopes = quotient((y - rows @ coef) @ rows, norms)
        slopes[barred | (coef > 0)] = 0
        wanted = np.flatnonzero(slopes > 4 * EPS * np.linalg.norm(y))
        if not len(wanted):
            return coef
        wanted = wanted[np.argsort(-slopes[wanted])[:most]]
        found = _with_freed(rows, y, ridge, coef, wanted)
        key = np.packbits(found > 0).tobytes()
        value = objective(found)
        # The last steps gain less than the objective's rounding, and still move the coefficients.
        if key not in seen and value <= least * (1 + 100 * EPS):
            seen.add(key)
            coef = found
            least = value
            most = 2 * len(wanted)
            barred = ~live
        elif len(wanted) > 1:
            most = len(wanted) // 2
        else:  # its slope was only rounding
            barred[wanted] = True


def _with_freed(rows: Matrix, y: Vector, ridge: Vector, coef: Vector, wanted: Indices) -> Vector:
    """The fit with these columns freed too, and then with as few bound again as it takes."""
    free = coef > 0
    free[wanted] = True
    while True:
        found = _fit(rows, y, ridge, free)
        bad = free & (found <= 0)
        if not bad.any():
            return found
        if len(wanted) > 1:
            free &= ~bad
            continue
        # Go toward the fit only until a coefficient reaches 0, which is sure to be downhill.
        shares = coef[bad] / np.maximum(coef[bad] - found[bad], np.finfo(float).tiny)
        coef = np.maximum(coef + shares.min() * (found - coef), 0)
        free[np.flatnonzero(bad)[np.argmin(shares)]] = False


def _fit(rows: Matrix, y: Vector, ridge: Vector, free: Mask) -> Vector:
    """The unconstrained fit to the `free` columns, with 0 for the others."""
    coef = np.zeros(len(free))
    penalised = free & (ridge > 0)
    plain = free & (ridge == 0)
    scaled = rows[:, penalised] / ridge[penalised]
    norms = np.linalg.norm(rows[:, plain], axis=0)
    unit = rows[:, plain] / norms
    span = scipy.linalg.orth(unit)
    scaled -= span @ (span.T @ scaled)
    coef[penalised] = _unit_ridge(scaled, y - span @ (span.T @ y)) / ridge[penalised]
    coef[plain] = np.linalg.lstsq(unit, y - rows @ coef)[0] / norms
    return coef


def _unit_ridge(rows: Matrix, y: Vector) -> Vector:
    """Ridge regression at alpha 1, from a QR of the narrower side with the identity under it."""
    count, p = rows.shape
    if p <= count:
        stack = np.block([[rows, y[:, None]], [np.eye(p, p + 1)]])
        r = scipy.linalg.qr(stack, mode="r", overwrite_a=True, check_finite=False)[0]
        return scipy.linalg.solve_triangular(r[:p, :p], r[:p, p], check_finite=False)
    stack = np.vstack([rows.T, np.eye(count)])
    q, r = scipy.linalg.qr(stack, mode="economic", overwrite_a=True, check_finite=False)
    return q[:p] @ scipy.linalg.solve_triangular(r, y, trans="T", check_finite=False)
