"""The plot of a model that has an alpha for each band of columns."""

import numpy as np
from matplotlib.axes import Axes

from dridge.core.errors import check_choice
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import shortened
from dridge.plots._common import AS_TEXT, axes, checked_target, finished, solution_of

MOST_BANDS = 40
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
    which = np.flatnonzero(solution.sample_counts)
    if target is not None:
        which = np.array([checked_target(solution, target)])
    names = fit.bands.names
    drawn = np.sort(np.argsort(-fit.band_df[which].mean(axis=0), kind="stable")[:MOST_BANDS])
    values = {
        "variance": fit.variances(solution.alpha),
        "df": fit.band_df,
        "alpha": fit.alphas(solution.alpha),
    }
    shown = values[show][which][:, drawn]
    low, middle, high = np.quantile(shown, [0.1, 0.5, 0.9], 0, method="nearest")
    ax = axes(ax)
    has_place = np.isfinite(middle) & ((middle > 0) | (show == "df"))
    places = np.flatnonzero(has_place)
    (points,) = ax.plot(middle[places], places, "o")
    ax.hlines(places, low[places], high[places], color=points.get_color())
    for place in np.flatnonzero(~has_place).tolist():  # a logarithmic axis cannot show these
        text = f"{middle[place]:g}".replace("inf", "∞")
        ax.text(0.02, place, text, transform=ax.get_yaxis_transform())
    ax.set_yticks(range(len(drawn)), [shortened(names[g], 24) for g in drawn], **AS_TEXT)
    if show == "df":
        ax.set_xlim(left=0)
    elif len(places):
        ax.set_xscale("log")
    if len(drawn) < len(names):
        ax.set_title(f"{len(drawn)} of {len(names):,} bands", fontsize="medium")
    return finished(ax, xlabel=LABELS[show], ylim=(len(drawn) - 0.5, -0.5))
