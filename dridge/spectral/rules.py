"""Rules that give an alpha from the spectrum, without a criterion of prediction."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, minimize_scalar

from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import take
from dridge.spectral.spectrum import Spectrum

#: This far in log α beyond the extreme d², the filter factors are 0 or 1 to rounding.
_MARGIN = 45.0


def _root(spectrum: Spectrum, rising: Callable[[Vector], float]) -> float:
    """The alpha at which a function that rises with it, and ends above 0, reaches 0."""
    high, low = 2 * np.log(spectrum.singular_values[[0, -1]]) + [_MARGIN, -_MARGIN]
    if rising(np.exp([low])) >= 0:
        return 0.0
    if rising(np.exp([high])) <= 0:
        return float(np.exp(high))
    return float(np.exp(brentq(lambda u: rising(np.exp([u])), low, high, xtol=1e-14)))


def alpha_for_df(spectrum: Spectrum, df: float) -> float:
    """The alpha at which Σ d²/(d² + α) is `df`, which is above 0 and at most the rank."""
    return _root(spectrum, lambda alpha: df - spectrum.filter_factors(alpha).sum())


def alpha_for_rss(spectrum: Spectrum, target: int, rss: float) -> float:
    """The alpha at which one target's RSS is `rss`, which lies within the path's."""
    one = one_target(spectrum, target)
    return _root(spectrum, lambda alpha: one.rss(alpha).item() - rss)


def one_target(spectrum: Spectrum, target: int) -> Spectrum:
    return take(spectrum, np.array([target]))


def penalty_sum(spectrum: Spectrum, alphas: Vector) -> Matrix:
    """Σ f (s b)², the squared norm of the scaled coefficients. Shape (a, t)."""
    return (spectrum.singular_values * spectrum.inverses(alphas)) ** 2 @ spectrum.projections**2


def curvature(spectrum: Spectrum, alphas: Vector) -> Matrix:
    """The curvature of (log √RSS, log √penalty sum): positive where it bends like an L. (a, t).

    With η the penalty sum, dRSS/dη = −α, so the curve's slope is −1/m for m = αη/RSS, and
    g = d log η / d log α is the only derivative that is needed.
    """
    terms = (spectrum.singular_values * spectrum.inverses(alphas)) ** 2
    eta = spectrum.weighted_squares(terms)
    with np.errstate(divide="ignore", invalid="ignore"):
        g = -2 * spectrum.weighted_squares(terms * spectrum.shrinkage(alphas)) / eta
        m = alphas[:, None] * eta / spectrum.rss(alphas)
        return 2 * m * (1 + g * (1 + m)) / (-g * (1 + m**2) ** 1.5)


def lcurve_corners(spectrum: Spectrum) -> tuple[Vector, Vector]:
    """For each target, the alpha between the extreme d² where the curvature is largest.

    Also returns whether each is a corner: a bend that an L has, and inside that range.
    """
    high, low = 2 * np.log(spectrum.singular_values[[0, -1]])
    logs = np.linspace(low, high, max(int(8 * (high - low)), 32))
    values = np.nan_to_num(curvature(spectrum, np.exp(logs)), nan=-np.inf)
    best = values.argmax(axis=0)
    is_corner = (values.max(axis=0) > 0) & (best > 0) & (best < len(logs) - 1)
    found = logs[best]
    for j in np.flatnonzero(is_corner).tolist():
        found[j] = minimize_scalar(
            lambda u, one: -curvature(one, np.exp([u])).item(),
            args=(one_target(spectrum, j),),
            bounds=(logs[best[j] - 1], logs[best[j] + 1]),
            method="bounded",
            options={"xatol": 1e-8},
        ).x
    return np.exp(found), is_corner
