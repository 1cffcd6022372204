"""Choosing alpha where directions were removed, so that some rows follow from the others."""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.errors import advice, warn
from dridge.selection.grid import shared_curve
from dridge.selection.refining import best_points
from dridge.spectral.spectrum import Removed, Spectrum

_CAUSE = (
    "some rows follow from the others in both X and y, as after removing a trend or seasonal "
    "means, or where rows repeat. "
)
#: Leave-one-out has collapsed if its least error is below this share of GCV's, which counts them.
_COLLAPSED = 0.7
#: It has too if its alpha is so much less likely than REML's, in units of log-likelihood, and the
#: residual variance of least squares is below this share of REML's noise variance.
_IMPLAUSIBLE = 5
_TOO_SMALL = 0.5
#: A residual below this share of y's squares is what float32 leaves of none.
_PERFECT = 1e-8


class LeaveOneOutError(ValueError):
    """Leave-one-out cannot choose alpha for this data."""


def refuse_collapse(spectrum: Spectrum, alphas: Vector, errors: Matrix) -> None:
    """`errors` are the mean squared leave-one-out residuals at `alphas`. Shape (a, t)."""
    if len(alphas) == 1:
        return
    if spectrum.removed is not None:
        honest = np.asarray(spectrum.gcv(alphas)).min(axis=0)
        has_collapsed = (errors.min(axis=0) < _COLLAPSED * honest)[spectrum.removed.targets].any()
    else:
        has_collapsed = _trusts_a_false_residual(spectrum, alphas, errors)
    if has_collapsed:
        raise LeaveOneOutError(
            "Leave-one-out would choose an alpha near 0, because the residuals of least squares "
            f"are far smaller than the noise. That happens where {_CAUSE}"
            + advice("Use {cv}, without scoring or store_cv_results.", cv="auto")
        )


def _trusts_a_false_residual(spectrum: Spectrum, alphas: Vector, errors: Matrix) -> bool:
    """With fewer columns than the rows that remain, no direction is seen to be removed.

    The removed ones then hide among those of the residual, and make it look small. REML also sees
    the noise along the columns' own directions, and so tells.
    """
    if not spectrum.has_few_spare_rows:
        return False
    chosen = best_points(shared_curve(errors))
    reml = shared_curve(spectrum.reml(alphas))
    likeliest = best_points(reml)
    if alphas[chosen] >= alphas[likeliest] or reml[chosen] < reml[likeliest] + _IMPLAUSIBLE:
        return False
    noise = spectrum.noise_variance(np.full(len(spectrum.residual), alphas[likeliest]))
    return spectrum.residual.sum() / spectrum.least_squares_residual_df < _TOO_SMALL * noise.sum()


def without_false_perfection(spectrum: Spectrum, alphas: Vector) -> Spectrum:
    """`spectrum`, with its residual directions as removed where a perfect fit is an illusion.

    That is so where the columns are exactly as many as the rows that remain. It shows as noise
    along the columns' own directions, which a fit that is truly perfect does not have.
    """
    if spectrum.removed is not None or not spectrum.has_few_spare_rows:
        return spectrum
    residual_df = spectrum.least_squares_residual_df
    squares = np.asarray(spectrum.rss(alphas.max(keepdims=True)))[0]
    is_perfect = spectrum.residual < _PERFECT * squares
    if not is_perfect.any():
        return spectrum
    suspected = replace(spectrum, removed=Removed(residual_df, is_perfect))
    reml = np.asarray(suspected.reml(np.append(0.0, alphas)))
    is_noisy = is_perfect & (reml.min(axis=0) + _IMPLAUSIBLE < reml[0])
    return replace(spectrum, removed=Removed(residual_df, is_noisy)) if is_noisy.any() else spectrum


def warn_if_rows_leak(spectrum: Spectrum) -> None:
    if spectrum.removed is not None:
        warn_that_rows_leak()


def warn_that_rows_leak() -> None:
    warn(
        f"Leave-one-out is too hopeful here: {_CAUSE}"
        + advice("GCV allows for that, as does {cv}.", cv="auto"),
        UserWarning,
    )
