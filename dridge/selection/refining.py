"""The minimum of a curve between the points of its grid, for many curves at once.

Every criterion is a smooth function of log α. So a polynomial through the points around the best
one follows it closely, and no alpha is evaluated for one target alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from dridge.core.arrays import Indices, Matrix, Vector

#: On the automatic grid, a polynomial through so many points gives alpha to about five digits.
POINTS = 13
#: The search looks at so many places across two steps of the grid, and goes on by Newton's method.
_PLACES = 17
_NEWTON_STEPS = 4


class Minima(NamedTuple):
    """One for each curve."""

    alpha: Vector
    error: Vector


def best_points(errors: Matrix) -> Indices:
    """Where each curve of shape (a,) is least. The first of equals wins, and NaN loses."""
    return np.argmin(np.where(np.isnan(errors), np.inf, errors), axis=0)


def on_grid(grid: Vector, errors: Matrix) -> Minima:
    """The best point of each curve. `errors` has shape (a, curves)."""
    best = best_points(errors)
    return Minima(grid[best], errors[best, np.arange(len(best))])


def between_points(grid: Vector, errors: Matrix, n_points: int = POINTS) -> Minima:
    """The minimum beside each curve's best point. The grid ascends evenly in log α.

    A curve keeps that point if it is an end of the grid, or if a value near it is not finite.
    """
    best = best_points(errors)
    alpha, least = on_grid(grid, errors)
    n_points = min(n_points, len(grid))
    if n_points < 3:
        return Minima(alpha, least)

    first = np.clip(best - n_points // 2, 0, len(grid) - n_points)
    near = errors[first + np.arange(n_points)[:, None], np.arange(len(best))]
    is_inside = (best > 0) & (best < len(grid) - 1)
    curves = np.flatnonzero(is_inside & np.isfinite(near).all(axis=0))

    nodes = np.linspace(-1, 1, n_points)
    step = nodes[1] - nodes[0]
    centre = nodes[(best - first)[curves]]
    coef = np.linalg.solve(np.vander(nodes, increasing=True), near[:, curves] - least[curves])
    lowest = _lowest(coef, centre, step)

    alpha[curves] *= (grid[1] / grid[0]) ** ((lowest - centre) / step)
    least[curves] += np.minimum(polynomial.polyval(lowest, coef, tensor=False), 0)
    return Minima(alpha, least)


def _lowest(coef: Matrix, centre: Vector, reach: float) -> Vector:
    """Where each column's polynomial is least, within `reach` of its `centre`."""
    places = centre + np.linspace(-reach, reach, _PLACES)[:, None]
    values = polynomial.polyval(places, coef, tensor=False)
    x = places[values.argmin(axis=0), np.arange(len(centre))]
    spacing = 2 * reach / (_PLACES - 1)
    low = x - spacing
    high = x + spacing

    powers = np.arange(len(coef))[:, None]
    slope_coef = (coef * powers)[1:]
    bend_coef = (slope_coef * powers[:-1])[1:]
    for _ in range(_NEWTON_STEPS):
        terms = np.vander(x, len(slope_coef), increasing=True).T
        slope = (slope_coef * terms).sum(axis=0)
        bend = (bend_coef * terms[:-1]).sum(axis=0)
        x = np.clip(x - slope / np.where(bend > 0, bend, np.inf), low, high)
    return x


def finer_grid(grid: Vector, best: Indices) -> Vector:
    """With half of the steps, around these `best` points. It gives alpha to about nine digits."""
    reach = POINTS // 4 + 1
    start = max(int(best.min()) - reach, 0)
    stop = min(int(best.max()) + reach, len(grid) - 1)
    return np.exp(np.linspace(np.log(grid[start]), np.log(grid[stop]), 2 * (stop - start) + 1))
