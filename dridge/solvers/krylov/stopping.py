"""When a criterion is known well enough around its minimum, and from enough probes.

Curves have shape (alphas, curves), with alphas descending. They are logarithms, or on a like
scale, so that a difference of 0.001 is 0.1%.
"""

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.linalg.probes import standard_error

#: A criterion that differs by less than this is as good.
_SLIGHT = 1e-3


def best_of(curves: Matrix, converged: Mask) -> Indices:
    return np.where(converged[:, None], np.nan_to_num(curves, nan=np.inf), np.inf).argmin(axis=0)


def has_levelled_off(alphas: Vector, curves: Matrix, converged: Mask, bulk: float) -> Mask:
    """Whether each curve is flat over its lowest decade, which lies far below the `bulk` of d²."""
    last = np.flatnonzero(converged)[-1]
    above = np.flatnonzero(converged & (alphas >= 9.9 * alphas[last]))
    if alphas[last] > bulk / 100 or not len(above):
        return np.zeros(curves.shape[1], bool)
    return abs(curves[last] - curves[above[-1]]) <= _SLIGHT


def is_enclosed(
    alphas: Vector, curves: Matrix, converged: Mask, bulk: float, margin: float
) -> bool:
    """Whether every minimum has converged down to `margin` times less, and no hint lies lower."""
    if not converged.any():
        return False
    best = best_of(curves, converged)
    position = np.arange(len(alphas))[:, None]
    around = (alphas[:, None] >= alphas[best] / margin) | (position == best + 1)
    gaps = around & ~converged[:, None]
    flat = has_levelled_off(alphas, curves, converged, bulk)
    gaps &= ~(flat & (position > np.flatnonzero(converged)[-1]))
    lower = curves < curves[best, np.arange(len(best))] - _SLIGHT
    return not (gaps | lower).any()


def risk_of_choice(curves: Matrix, noise: Matrix, total: int, allowed: float) -> float:
    """How many times smaller the standard errors must be for no alpha to be better by `allowed`.

    All the alphas have converged. `noise` is what each probe alone would add to the curves.
    """
    worst = 0.0
    bests = curves.argmin(axis=0)
    for best in np.unique(bests):
        lead = (curves[:, bests == best] - curves[best, bests == best]).min(axis=1)
        errors = standard_error(noise - noise[best], total)
        worst = max(worst, float((3 * errors / (lead + allowed)).max()))
    return worst
