"""The plot of a model that has an alpha for each band of columns."""

import numpy as np
from matplotlib.axes import Axes

from dridge.core.errors import check_choice, printable
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import shortened
from dridge.plots._common import axes, checked_target, solution_of, thin_ticks

_MOST_BANDS = 40
LABELS = {"variance": "prior variance", "df": "degrees of freedom", "alpha": "alpha"}


def bands(
    model: Estimator, *, show: str = "variance", target: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each band's prior variance, degrees of freedom or alpha.

    Of more than 40 bands it draws those with the most degrees of freedom.

    Parameters
    ----------
    model : BandedRidgeCV
    show : {"variance", "df", "alpha"}
    target : int, optional
        The position of one column of y. By default, the median over them all, with a line from
        their first to their last decile.
    """
    check_choice("show", show, tuple(LABELS))
    solution = solution_of(model, "bands")
    fit = solution.bands
    if fit is None:
        raise ValueError(f"bands draws a BandedRidgeCV, not {type(model).__name__}.")
    which = (
        np.flatnonzero(solution.sample_counts)
        if target is None
        else [checked_target(solution, target)]
    )
    names = fit.bands.names
    df = fit.band_df[which]
    drawn = np.sort(np.argsort(-df.mean(axis=0), kind="stable")[:_MOST_BANDS])
    values = {
        "variance": fit.variances(solution.alpha),
        "df": fit.band_df,
        "alpha": fit.alphas(solution.alpha),
    }
    low, middle, high = np.quantile(
        values[show][which][:, drawn], [0.1, 0.5, 0.9], 0, method="nearest"
    )
    ax = axes(ax)
    places = np.arange(len(drawn))
    is_shown = np.isfinite(middle) & ((middle > 0) | (show == "df"))
    (points,) = ax.plot(middle[is_shown], places[is_shown], "o")
    if len(df) > 1:
        ax.hlines(places[is_shown], low[is_shown], high[is_shown], color=points.get_color())
    for place, value in zip(places[~is_shown], middle[~is_shown], strict=True):
        # A logarithmic axis has no place for these.
        ax.text(0.02, place, f"{value:g}".replace("inf", "∞"), transform=ax.get_yaxis_transform())
    labels = [shortened(printable(names[g]), 24) for g in drawn]
    ax.set_yticks(places, labels, parse_math=False, usetex=False)
    ax.set(xlabel=LABELS[show], ylim=(len(drawn) - 0.5, -0.5))
    if show == "df":
        ax.set_xlim(left=0)
    elif is_shown.any():
        ax.set_xscale("log")
        thin_ticks(ax.xaxis)
    if len(drawn) < len(names):
        ax.set_title(f"{len(drawn)} of {len(names):,} bands", fontsize="medium")
    return ax
