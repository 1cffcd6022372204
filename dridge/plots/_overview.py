"""The figure that `dridge show --plot` draws."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dridge.estimators import inspection
from dridge.estimators.base import Estimator
from dridge.plots import bands, cv_curve, filter_factors, lcurve, trace
from dridge.plots._bands import LABELS, MOST_BANDS
from dridge.plots._common import new_axes, solution_of
from dridge.plots._terms import terms
from dridge.results.smooths import smooth_columns


def overview(model: Estimator) -> Figure:
    """One figure of the plots that need nothing but this model."""
    figure = Figure()
    n_smooths = len(smooth_columns(inspection.solution_of(model, "A plot")))
    if n_smooths:
        terms(model, ax=new_axes(figure, n_smooths))
        return figure
    solution = solution_of(model, "A plot")
    if solution.bands is not None:
        height = 2 + 0.2 * min(len(model.band_names_), MOST_BANDS)
        for show, ax in zip(LABELS, new_axes(figure, 3, height), strict=True):
            bands(model, show=show, ax=ax)
        return figure
    first = int(np.argmax(solution.sample_counts > 0))
    plots: list[Callable[..., Axes]] = [
        partial(trace, target=first),
        cv_curve,
        partial(filter_factors, target=first),
        partial(lcurve, target=first),
    ]
    possible = []
    refusals = []
    for draw in plots:
        try:
            draw(model, ax=Figure().subplots())
        except ValueError as refusal:
            refusals.append(refusal)
        else:
            possible.append(draw)
    if not possible:
        raise ValueError(f"This {type(model).__name__} has nothing to plot. {refusals[2]}")
    for draw, ax in zip(possible, new_axes(figure, len(possible)), strict=True):
        draw(model, ax=ax)
    t = solution.targets.width
    if t > 1:
        figure.suptitle(f"Target {first:,} of {t:,}; a criterion is the mean over them all")
    return figure
