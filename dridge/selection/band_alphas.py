"""The alphas of several bands that minimise GCV or REML, by a quasi-Newton search in log α.

Its first step is that of MacKay, and of Fellner and Schall: the curvature is taken to be df/2.
BFGS then learns how the bands pull on each other, and no step may raise the criterion.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.selection.search import Search
from dridge.selection.variance_errors import variance_errors
from dridge.spectral.bands import BandSystem, Point
from dridge.spectral.spectrum import reml_of

#: In log α from a band's sum of squares: the least, and the largest, which stands for infinity.
_LOWEST = -37.0
_HIGHEST = 18.0
_LONGEST_STEP = 3.0
#: A band with fewer degrees of freedom than this, which is still shrinking, is tried without.
_FADING = 0.03
#: With more rounding than this in the criterion, its minimum is not known to two digits.
_BLURRED = 1e-2
#: The least `tol` where the degrees of freedom are estimated.
_ESTIMATED_TOL = 1e-4


@dataclass(frozen=True)
class Optimum:
    """For one part."""

    alphas: Vector
    is_off: Mask  #: the bands whose best alpha is infinite
    point: Point
    error: float  #: the criterion, averaged over the targets of all parts
    n_iter: int
    failure: str  #: why it has not converged, if it has not
    #: Under REML, the standard error of each band's variance, as a share of that. (t, bands)
    variance_errors: Matrix | None


class _PartCriterion(NamedTuple):
    """The criterion of one part."""

    error: float
    gradient: Vector  #: of REML, or of the logarithm of GCV
    rounding: float  #: relative, of the sums behind it, times their rows
    n_targets: int  #: those that it is the mean over


class _Value(NamedTuple):
    logs: Vector
    objective: float  #: REML, or n/2 · log GCV, which is as sharply curved
    gradient: Vector
    rounding: float
    error: float
    df: Vector  #: of each band, averaged over the parts
    points: list[Point]

    @property
    def df_error(self) -> Vector:
        return np.full_like(self.df, sum(point.df_error for point in self.points))


def _evaluate(systems: list[BandSystem], search: Search, logs: Vector) -> _Value | None:
    """None where rounding leaves no value."""
    criterion = search.criterion
    points = []
    terms = []
    for system in systems:
        point = system.at(np.exp(logs), slopes=criterion == "gcv")
        if point is None:
            return None
        points.append(point)
        if (system.y_squares > 0).any():
            own = _gcv(system, point) if criterion == "gcv" else _reml(system, point, search)
            if own is None:
                return None
            terms.append(own)
    df = np.mean([point.df for point in points], axis=0)
    if not terms:
        return _Value(logs, 0.0, -df, 0.0, 0.0 if criterion == "gcv" else -np.inf, df, points)

    errors, gradients, roundings, counts = map(np.array, zip(*terms, strict=True))
    shares = counts / counts.sum()
    error = float(shares @ errors)
    if criterion != "gcv":
        return _Value(logs, error, shares @ gradients, shares @ roundings, error, df, points)
    shares = shares * errors / error
    half = np.mean([system.n_samples for system in systems]) / 2
    gradient = half * shares @ gradients
    return _Value(logs, half * np.log(error), gradient, shares @ roundings, error, df, points)


def _blur(system: BandSystem, point: Point) -> Vector:
    """The rounding of the RSS of each target that varies.

    A difference is as rounded as y's squares are large, and a sum only as it is itself.
    """
    sizes = point.rss if system.rss_is_direct else system.y_squares
    return system.noise * sizes[system.y_squares > 0]


def _reml(system: BandSystem, point: Point, search: Search) -> _PartCriterion:
    varies = system.y_squares > 0
    blur = _blur(system, point)
    total = np.maximum(point.total[varies], blur)
    error = reml_of(total, point.log_determinant, system.n_contrasts, search.dispersion).mean()
    noise = total / system.n_contrasts if search.dispersion is None else search.dispersion
    gradient = ((point.penalties[:, varies] / noise).mean(axis=1) - point.df) / 2
    rounding = system.n_samples / system.n_contrasts * (blur / noise).mean()
    return _PartCriterion(error, gradient, rounding, len(total))


def _gcv(system: BandSystem, point: Point) -> _PartCriterion | None:
    n = system.n_samples
    df_blur = system.noise * (point.residual_df if system.rss_is_direct else n)
    if point.residual_df <= df_blur:
        return None
    assert point.slopes is not None
    of_rss, of_df = point.slopes
    blur = _blur(system, point).sum()
    rss = max(point.rss.sum(), blur)
    t = len(point.rss)
    gradient = of_rss.sum(axis=1) / rss - 2 * of_df / point.residual_df
    rounding = n * (blur / rss + df_blur / point.residual_df)
    return _PartCriterion(n * rss / t / point.residual_df**2, gradient, rounding, t)


def optimise(systems: list[BandSystem], search: Search, tol: float, max_iter: int) -> list[Optimum]:
    """The alphas that all these parts share, as the optimum of each.

    It has converged when no band's derivative exceeds `tol` times its degrees of freedom.
    """
    evaluate = partial(_evaluate, systems, search)
    sizes = np.max([system.sizes for system in systems], axis=0)
    n_contrasts = max(system.n_contrasts for system in systems)
    is_live = sizes > 0
    centre = np.log(np.where(is_live, sizes, 1e100))
    low = centre + _LOWEST
    high = centre + _HIGHEST
    # At first the bands together are taken to explain as much as the noise.
    now = evaluate(np.where(is_live, centre + np.log(len(centre) / n_contrasts), high))
    assert now is not None
    fading = np.full(len(centre), _FADING)
    curvature = None
    may_return = is_live
    failure = f"max_iter={max_iter} steps did not suffice. Raise it"
    n_iter = 0
    while n_iter < max_iter:
        n_iter += 1
        logs = now.logs
        gradient = now.gradient
        df = now.df
        moves = (logs < high) & ~((logs <= low) & (gradient > 0))
        enough = np.maximum(tol * np.maximum(df, _FADING), now.rounding)
        if now.df_error.any():
            enough = np.maximum.reduce([enough, now.df_error / 2, _ESTIMATED_TOL * df])
        if (abs(gradient) <= enough)[moves].all():
            # So far out the derivative is tiny, but its ratio to df still says which way is down.
            back = may_return & (logs >= high) & (gradient > 1e-3 * df) & (df > 0)
            if not back.any():
                failure = ""
                break
            now = evaluate(np.where(back, centre + 3, logs)) or now
            may_return = may_return & ~back
            fading = np.where(back, 1e-4, fading)
            curvature = None
            continue
        if curvature is None:
            curvature = np.diag(np.maximum(df / 2, abs(gradient) / _LONGEST_STEP) + 1e-12)
        leaves = moves & (df < fading) & (gradient < 0)
        if leaves.any():
            fading = np.where(leaves, df / 100, fading)
            new = evaluate(np.where(leaves, high, logs))
            if new is not None and new.objective <= now.objective + now.rounding:
                now = new
                continue
        step = np.zeros(len(logs))
        step[moves] = -np.linalg.solve(curvature[np.ix_(moves, moves)], gradient[moves])
        step[moves] /= max(abs(step[moves]).max(initial=0) / _LONGEST_STEP, 1)
        new = _downhill(evaluate, now, step, low, high)
        if new is None:
            failure = "no step lowers it any further. Give candidates to search among"
            break
        curvature = _updated(
            curvature, (new.logs - logs) * moves, (new.gradient - gradient) * moves
        )
        now = new
    if now.rounding > _BLURRED:
        failure = "the fit is so nearly perfect that rounding hides its minimum. Give candidates"
    alphas = np.exp(now.logs)
    is_off = now.logs >= high
    errors = []
    if search.criterion == "reml" and search.dispersion is None and not failure:
        errors = variance_errors(systems, now.points, alphas, ~is_off)
    return [
        Optimum(alphas, is_off, point, now.error, n_iter, failure, own)
        for point, own in zip_longest(now.points, errors)
    ]


def _downhill(
    evaluate: Callable[[Vector], _Value | None],
    now: _Value,
    step: Vector,
    low: Vector,
    high: Vector,
) -> _Value | None:
    """The first of ever shorter steps that does not raise the criterion beyond its rounding."""
    slack = now.rounding + 1e-14 * abs(now.objective)
    for share in 0.3 ** np.arange(12):
        new = evaluate(np.clip(now.logs + share * step, low, high))
        # An estimated criterion and its estimated gradient agree only to within their errors.
        disagreement = 4 * share * now.df_error @ abs(step)
        if new is not None and new.objective <= now.objective + slack + disagreement:
            return new
    return None


def _updated(curvature: Vector, step: Vector, change: Vector) -> Vector:
    """BFGS, with Powell's damping where the criterion curves down or far less than was thought."""
    expected = curvature @ step
    bend = step @ expected
    if bend <= 0:
        return curvature
    found = step @ change
    if found < 0.2 * bend:
        change = expected + 0.8 * bend / (bend - found) * (change - expected)
    return (
        curvature + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / bend
    )
