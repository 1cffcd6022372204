"""The plot of the smooths of a formula."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from dridge.core.errors import counted, printable
from dridge.estimators.base import Estimator
from dridge.estimators.coef_table import check_level
from dridge.estimators.inspection import shortened, solution_of
from dridge.formulas.bases import Spline
from dridge.plots._common import checked_target
from dridge.results.smooths import smooth_columns, smooth_covariances

_POINTS = 300
_MOST_ACROSS = 3


def terms(
    model: Estimator,
    *,
    level: float = 0.95,
    target: int = 0,
    ax: Axes | Sequence[Axes] | None = None,
) -> Any:
    """Each smooth of a formula over its training range, with its posterior interval.

    The curves are those of `predict_bands`, so a GLM's are on the scale of its link. The intervals
    hold for each point by itself, and take the alphas as known. For several smooths it takes and
    returns an array of axes.

    Parameters
    ----------
    level : float
        The coverage of the intervals.
    target : int
        The position of one column of y.
    """
    check_level(level)
    solution = solution_of(model, "terms")
    target = checked_target(solution, target)
    columns = smooth_columns(solution)
    formula = solution.features.formula
    if formula is None or not columns:
        raise ValueError("terms draws smooths, and this model has none. Give its formula an s(x).")
    covariances = smooth_covariances(solution)
    if ax is None:
        from matplotlib import pyplot  # only now, since it looks for a display

        ax = new_axes(pyplot.figure(), len(columns))
    axes = np.ravel(np.array(ax, object))
    if len(axes) != len(columns):
        raise ValueError(f"The model has {counted(len(columns), 'smooth')}. Give ax one for each.")
    coef = np.asarray(solution.coef[target])
    smooths = [term for term in formula.terms if term.is_smooth]
    for term, covariance, own in zip(smooths, covariances, axes, strict=True):
        (variable,) = term.variables
        spline = variable.basis
        assert isinstance(spline, Spline)
        x = np.linspace(spline.low, spline.high, _POINTS)
        basis = spline(x)
        curve = basis @ coef[columns[term.name]]
        variances = np.einsum("ij,ij->i", basis @ covariance[target], basis)
        reach = ndtri((1 + level) / 2) * np.sqrt(variances.clip(0))
        own.axhline(0, color="0.75", linewidth=0.8)
        (line,) = own.plot(x, curve)
        own.fill_between(x, curve - reach, curve + reach, color=line.get_color(), alpha=0.25, lw=0)
        argument = re.sub(r"^s\(|(,[\s=k\d]*)?\)$", "", term.name)
        own.set_xlabel(_label(argument), parse_math=False, usetex=False)
        own.set_ylabel(_label(term.name), parse_math=False, usetex=False)
    return axes[0] if len(axes) == 1 else axes


def _label(text: str) -> str:
    return shortened(printable(text), 40)


def new_axes(figure: Any, count: int) -> list[Axes]:
    """So many in an empty figure, which is sized to suit."""
    across = min(count, _MOST_ACROSS)
    down = math.ceil(count / across)
    figure.set_size_inches(1 + 4 * across, 3.5 * down)
    figure.set_layout_engine("constrained")
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]
