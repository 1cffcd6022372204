"""The solution of a fit in which each band of columns has its own alpha, from either solver."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Vector, spans
from dridge.core.by_target import axes, per_target, take
from dridge.core.collecting import Placer
from dridge.core.errors import warn
from dridge.core.records import record
from dridge.results.banded import BandFit
from dridge.results.scattering import columns_of
from dridge.results.solution import Solution
from dridge.selection.band_alphas import Optimum
from dridge.selection.choice import edge_note, is_on_edge
from dridge.selection.removed_rows import LeaveOneOutError, warn_that_rows_leak
from dridge.selection.search import Search
from dridge.solvers.direct import Chosen, Part
from dridge.solvers.factorization import Projected
from dridge.solvers.problem import Candidate

logger = logging.getLogger("dridge")

#: So many targets are worked on at a time, which keeps their arrays near the cache.
_TILE = 512
#: A band that is off gets a factor larger by this much, so that nothing of it is left.
_VAST = 1e10


@record
class BandFigures:
    """What is found of some targets, each at its own candidate and alpha."""

    coef: Matrix  #: shape (t, p); in the dual, a of shape (t, n)
    band_df: Matrix  # (t, bands)
    rss: Vector
    noise_variance: Vector
    n_unpenalised: int  #: the rank of the unpenalised columns
    error: float  #: estimated, from rounding
    rows_leak: bool = False

    by_target = axes("rss", "noise_variance", coef=0, band_df=0)


def _taken(chosen: Chosen) -> tuple[Matrix, Mask, Indices]:
    """The candidates that any target took: their factors, the bands that are off, and whose."""
    numbers, candidate_of = np.unique(chosen.candidate_of, return_inverse=True)
    factors = np.array([chosen.candidates[number].band_factors for number in numbers])
    is_off = np.zeros(factors.shape, bool)
    if chosen.optima:
        is_off = np.array([each.is_off for each in chosen.optima])
    return factors, is_off, candidate_of


def factors_to_solve(chosen: Chosen) -> tuple[Matrix, Indices]:
    """The factors of each candidate that any target took, and each target's place among them."""
    factors, is_off, candidate_of = _taken(chosen)
    return np.where(is_off, _VAST * factors, factors), candidate_of


def fit_bands(
    part: Part,
    chosen: Chosen,
    shares_of: Callable[[Any, Vector], Matrix],
    coef_of: Callable[[Any, Vector], Matrix],
) -> BandFigures:
    """Decompose for each candidate that was taken, and solve for the targets that took it.

    `shares_of` a factorization and its factors says how much of each direction lies in each band.
    `coef_of` a fit and its alphas gives the coefficients.
    """
    targets = part.whole_of_all()
    all_factors, candidate_of = factors_to_solve(chosen)
    error = chosen.choice.rounding.max()
    placer = None
    for factors, own in zip(all_factors, columns_of(candidate_of), strict=True):
        factorization = part.factorize(Candidate(band_factors=factors))
        shares = shares_of(factorization, factors)
        for run in spans(len(own), _TILE):
            fit = factorization.project(take(targets, own[run]), part.tolerance)
            alpha = chosen.choice.alpha[own[run]]
            tile = _figures(part, fit, alpha, shares, coef_of(fit, alpha))
            placer = placer or Placer(take(tile, slice(1)), len(candidate_of), part.config.scratch)
            placer.put(own[run], tile)
            error = max(error, tile.error)
        del factorization, fit
    assert placer is not None
    return replace(placer.result, error=error)


def _figures(
    part: Part, fit: Projected, alpha: Vector, shares: Matrix, coef: Matrix
) -> BandFigures:
    spectrum = fit.spectrum
    search = part.config.search
    if search.is_auto and search.criterion == "loo" and spectrum.fits_most_rows(alpha).any():
        raise LeaveOneOutError("Its choice uses over half of the rows' degrees of freedom.")
    return BandFigures(
        coef=coef,
        band_df=spectrum.filter_factors(alpha) @ shares.T,
        rss=spectrum.own_rss(alpha),
        noise_variance=spectrum.noise_variance(alpha),
        n_unpenalised=spectrum.n_unpenalised - part.config.fit_intercept,
        error=fit.accuracy.worst_at(spectrum, alpha.min()),
        rows_leak=search.criterion == "loo" and spectrum.removed is not None,
    )


def figures_at_optimum(
    part: Part, optimum: Optimum, n_samples: int, coef: Matrix, error: float
) -> BandFigures:
    """The optimiser has found all but the coefficients."""
    point = optimum.point
    rss = np.maximum(point.rss, 0)
    n_unpenalised = (
        round(n_samples - point.residual_df - point.df.sum()) - part.config.fit_intercept
    )
    band_df = np.tile(point.df, (len(coef), 1))
    return BandFigures(coef, band_df, rss, rss / point.residual_df, n_unpenalised, error)


def banded_solution(
    part: Part,
    chosen: Chosen,
    figures: BandFigures,
    *,
    x_mean: Vector,
    y_mean: Vector,
    y_squares: Vector,
    column_variances: Vector,
    **fields: Any,
) -> Solution:
    """`fields` are those of the solution that the other arguments do not give."""
    config = part.config
    search = config.search
    assert config.bands is not None
    bands = config.bands.bands
    factors, is_off, candidate_of = _taken(chosen)

    def without_those_off(tile: BandFigures, own: Indices) -> Matrix:
        return np.where(bands.of_columns(is_off[own], False), 0.0, tile.coef)

    if is_off.any():
        figures = replace(
            figures, coef=per_target(without_those_off, figures, candidate_of, axis=0)
        )
    intercept = np.zeros(len(candidate_of))
    if config.fit_intercept:
        intercept = y_mean - per_target(lambda tile: tile.coef @ x_mean, figures)
    if figures.rows_leak:
        warn_that_rows_leak()
    fit = BandFit(
        bands=bands,
        factors=factors,
        candidate_of=candidate_of,
        is_off=is_off[candidate_of],
        band_df=np.where(is_off[candidate_of], 0.0, figures.band_df),
        n_unpenalised=figures.n_unpenalised,
        rss=figures.rss,
        y_squares=y_squares,
        noise_variance=figures.noise_variance,
        column_variances=column_variances,
        criterion=str(search.criterion),
        errors=chosen.choice.errors,
        per_target=search.per_target,
        notice=_notice(search, chosen),
        scoring=search.score_name,
        variance_errors=_variance_errors(chosen),
    )
    return Solution(
        alpha=chosen.choice.alpha,
        coef=figures.coef,
        intercept=intercept,
        x_mean=x_mean,
        bands=fit,
        n_iter=max((each.n_iter for each in chosen.optima), default=1),
        **fields,
    )


def _variance_errors(chosen: Chosen) -> Matrix | None:
    errors = [each.variance_errors for each in chosen.optima if each.variance_errors is not None]
    return np.vstack(errors) if errors and len(errors) == len(chosen.optima) else None


def _notice(search: Search, chosen: Chosen) -> str:
    """Warn of a search that did not converge, or that ended on the edge of its grid."""
    failures = [each.failure for each in chosen.optima if each.failure]
    if failures:
        notice = f"The search by {str(search.criterion).upper()} has not converged: {failures[0]}."
        warn(notice, UserWarning)
        return notice
    alpha = chosen.choice.alpha
    if not chosen.optima and search.alphas is not None and is_on_edge(search, alpha):
        notice = edge_note(search.alphas, alpha, search.per_target)
        logger.warning(notice)
        return notice
    return ""
