"""The alphas of several bands that minimise GCV or REML, by a quasi-Newton search in log α.

Its first step is that of MacKay, and of Fellner and Schall: the curvature is taken to be df/2.
BFGS then learns how the bands pull on each other, and no step may raise the criterion.
"""

from typing import NamedTuple

import numpy as np

from dridge.arrays import Mask, Vector
from dridge.spectral.bands import BandSystem, Point

#: In log α from a band's sum of squares: the least, and the largest, which stands for infinity.
_LOWEST, _HIGHEST = -37.0, 18.0
_LONGEST_STEP = 3.0
#: A band with fewer degrees of freedom than this, which is still shrinking, is tried without.
_FADING = 0.03
#: With more rounding than this in the criterion, its minimum is not known to two digits.
_BLURRED = 1e-2


class Optimum(NamedTuple):
    alphas: Vector
    is_off: Mask  #: the bands whose best alpha is infinite
    point: Point
    error: float  #: the criterion, averaged over the targets
    n_iter: int
    failure: str  #: why it has not converged, if it has not


class _Value(NamedTuple):
    logs: Vector
    objective: float  #: REML, or n/2 · log GCV, which is as sharply curved
    gradient: Vector
    rounding: float
    error: float
    point: Point


def _evaluate(system: BandSystem, criterion: str, logs: Vector) -> _Value | None:
    if (point := system.at(np.exp(logs), slopes=criterion == "gcv")) is None:
        return None
    n, count, varies = system.n_samples, system.room, system.y_squares > 0
    if not varies.any():
        return _Value(logs, 0.0, -point.df, 0.0, 0.0 if point.slopes else -np.inf, point)
    # A difference is as rounded as y's squares are large, and a sum only as it is itself.
    direct = system.rss_is_direct
    blur = system.noise * (point.rss if direct else system.y_squares)[varies]
    if point.slopes is None:
        total = np.maximum(point.total[varies], blur)
        spread = np.log(2 * np.pi * total / count).mean()
        objective = error = (count * (1 + spread) + point.log_determinant) / 2
        gradient = (count * (point.penalties[:, varies] / total).mean(axis=1) - point.df) / 2
        return _Value(logs, objective, gradient, n * (blur / total).mean(), error, point)
    df_blur = system.noise * (point.residual_df if direct else n)
    if point.residual_df <= df_blur:
        return None
    rss, (of_rss, of_df) = max(point.rss.sum(), blur.sum()), point.slopes
    error = n * rss / len(varies) / point.residual_df**2
    gradient = n * (of_rss.sum(axis=1) / rss / 2 - of_df / point.residual_df)
    rounding = n * (blur.sum() / rss + df_blur / point.residual_df)
    return _Value(logs, n / 2 * np.log(error), gradient, rounding, error, point)


def optimise(system: BandSystem, criterion: str, tol: float, max_iter: int) -> Optimum:
    """It has converged when no band's derivative exceeds `tol` times its degrees of freedom."""
    is_live = system.sizes > 0
    centre = np.log(np.where(is_live, system.sizes, 1e100))
    low, high = centre + _LOWEST, centre + _HIGHEST
    # At first the bands together are taken to explain as much as the noise.
    now = _evaluate(
        system, criterion, np.where(is_live, centre + np.log(len(centre) / system.room), high)
    )
    assert now is not None
    fading, curvature = np.full(len(centre), _FADING), None
    may_return = is_live
    failure, count = f"max_iter={max_iter} steps did not suffice. Raise it", 0
    while (count := count + 1) <= max_iter:
        logs, gradient, df = now.logs, now.gradient, now.point.df
        moves = (logs < high) & ~((logs <= low) & (gradient > 0))
        enough = np.maximum(tol * np.maximum(df, _FADING), now.rounding)
        if (abs(gradient) <= enough)[moves].all():
            # So far out the derivative is tiny, but its ratio to df still says which way is down.
            back = may_return & (logs >= high) & (gradient > 1e-3 * df) & (df > 0)
            if not back.any():
                failure = ""
                break
            now = _evaluate(system, criterion, np.where(back, centre + 3, logs)) or now
            may_return, fading, curvature = may_return & ~back, np.where(back, 1e-4, fading), None
            continue
        if curvature is None:
            curvature = np.diag(np.maximum(df / 2, abs(gradient) / _LONGEST_STEP) + 1e-12)
        if (leaves := moves & (df < fading) & (gradient < 0)).any():
            fading = np.where(leaves, df / 100, fading)
            new = _evaluate(system, criterion, np.where(leaves, high, logs))
            if new is not None and new.objective <= now.objective + now.rounding:
                now = new
                continue
        step = np.zeros(len(logs))
        step[moves] = -np.linalg.solve(curvature[np.ix_(moves, moves)], gradient[moves])
        step[moves] /= max(abs(step[moves]).max(initial=0) / _LONGEST_STEP, 1)
        if (new := _downhill(system, criterion, now, step, (low, high))) is None:
            failure = "no step lowers it any further. Give candidates to search among"
            break
        change = (new.logs - logs) * moves, (new.gradient - gradient) * moves
        now, curvature = new, _updated(curvature, *change)
    if now.rounding > _BLURRED:
        failure = "the fit is so nearly perfect that rounding hides its minimum. Give candidates"
    alphas = np.exp(now.logs)
    return Optimum(alphas, now.logs >= high, now.point, now.error, min(count, max_iter), failure)


def _downhill(
    system: BandSystem, criterion: str, now: _Value, step: Vector, bounds: tuple[Vector, Vector]
) -> _Value | None:
    """The first of ever shorter steps that does not raise the criterion beyond its rounding."""
    slack = now.rounding + 1e-14 * abs(now.objective)
    for share in 0.3 ** np.arange(12):
        new = _evaluate(system, criterion, np.clip(now.logs + share * step, *bounds))
        if new is not None and new.objective <= now.objective + slack:
            return new
    return None


def _updated(curvature: Vector, step: Vector, change: Vector) -> Vector:
    """BFGS, with Powell's damping where the criterion curves down or far less than was thought."""
    expected = curvature @ step
    if (bend := step @ expected) <= 0:
        return curvature
    if (found := step @ change) < 0.2 * bend:
        change = expected + 0.8 * bend / (bend - found) * (change - expected)
    return (
        curvature + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / bend
    )
