"""Standard errors of the variance components, from REML's average information.

With T the RSS plus the penalty, the noise variance is T / n, and a band's variance is that over its
alpha. The information on the log α has the noise variances profiled out, and is summed over the
targets that share those alphas, as if they were independent.
"""

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.spectral.bands import BandSystem, Point

#: An eigenvalue of the information below this share of its diagonal is taken for 0.
_SINGULAR = 1e-10


def variance_errors(
    systems: list[BandSystem], points: list[Point], alphas: Vector, is_on: Mask
) -> list[Matrix]:
    """For each part, as shares of the variances. Shape (t, bands); NaN for a band that is off."""
    information = np.zeros((len(alphas),) * 2)
    slopes = []  # of log T by log α
    for system, point in zip(systems, points, strict=True):
        weights = 1 / np.where((system.y_squares > 0) & (point.total > 0), point.total, np.inf)
        own = point.penalties * weights
        information += system.n_contrasts / 2 * (system.information(alphas, weights) - own @ own.T)
        slopes.append(own[is_on])

    sizes = np.sqrt(np.maximum(np.diagonal(information)[is_on], np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(information[np.ix_(is_on, is_on)] / sizes / sizes[:, None])
    is_null = values < _SINGULAR
    is_unknown = (vectors[:, is_null] ** 2).sum(axis=1) > _SINGULAR
    root = vectors[:, ~is_null] / np.sqrt(values[~is_null]) / sizes[:, None]

    found = []
    for system, own in zip(systems, slopes, strict=True):
        of_noise = own.T @ root
        squares = (of_noise**2).sum(axis=1)[:, None] - 2 * of_noise @ root.T + (root**2).sum(axis=1)
        errors = np.full((len(of_noise), len(alphas)), np.nan)
        errors[:, is_on] = np.where(is_unknown, np.inf, np.sqrt(squares + 2 / system.n_contrasts))
        found.append(errors)
    return found
