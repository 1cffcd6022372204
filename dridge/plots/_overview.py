"""The figure that `dridge show --plot` draws."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dridge.estimators import inspection
from dridge.estimators.base import Estimator
from dridge.plots import bands, cv_curve, filter_factors, lcurve, trace
from dridge.plots._common import solution_of
from dridge.plots._terms import new_axes, terms
from dridge.results.smooths import smooth_columns


def overview(model: Estimator) -> Figure:
    """One figure of the plots that need nothing but this model."""
    n_smooths = len(smooth_columns(inspection.solution_of(model, "A plot")))
    if n_smooths:
        figure = Figure()
        terms(model, ax=new_axes(figure, n_smooths))
        return figure
    solution = solution_of(model, "A plot")
    drawings = []
    refusals = []
    if hasattr(model, "band_names_"):
        figure = Figure((13, 2 + 0.2 * min(len(model.band_names_), 40)), layout="constrained")
        for show, ax in zip(("alpha", "df", "variance"), figure.subplots(1, 3), strict=True):
            bands(model, show=show, ax=ax)
        return figure
    first = int(np.argmax(solution.sample_counts > 0))
    plots: list[Callable[..., Axes]] = [
        partial(trace, target=first),
        cv_curve,
        partial(filter_factors, target=first),
        partial(lcurve, target=first),
    ]
    for draw in plots:
        try:
            draw(model, ax=Figure().subplots())
        except ValueError as refusal:
            refusals.append(refusal)
        else:
            drawings.append(draw)
    if not drawings:
        raise ValueError(f"This {type(model).__name__} has nothing to plot. {refusals[2]}")
    rows, columns = (2, 2) if len(drawings) == 4 else (1, len(drawings))
    figure = Figure((5.5 * columns, 4 * rows), layout="constrained")
    for draw, ax in zip(drawings, figure.subplots(rows, columns, squeeze=False).flat, strict=True):
        draw(model, ax=ax)
    t = solution.targets.width
    if t > 1:
        which = f"Target {first:,}" if first else "The first"
        figure.suptitle(f"{which} of {t:,} targets; a criterion is the mean over them all")
    return figure
