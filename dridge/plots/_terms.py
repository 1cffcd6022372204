"""The plot of the smooths of a formula."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from dridge.core.errors import counted
from dridge.estimators.base import Estimator
from dridge.estimators.coef_table import check_level
from dridge.estimators.inspection import shortened, solution_of
from dridge.plots._common import AS_TEXT, band, checked_target, new_axes
from dridge.results.smooths import smooth_columns, smooth_covariances

_POINTS = 300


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
    coef = solution.coef[target]
    smooths = [term for term in formula.terms if term.is_smooth]
    for term, covariance, own in zip(smooths, covariances, axes, strict=True):
        spline: Any = term.variables[0].basis
        x = np.linspace(spline.low, spline.high, _POINTS)
        basis = spline(x)
        variances = np.einsum("ij,ij->i", basis @ covariance[target], basis)
        own.axhline(0, color="0.75", linewidth=0.8)
        (line,) = own.plot(x, basis @ coef[columns[term.name]])
        band(line, ndtri((1 + level) / 2) * np.sqrt(variances.clip(0)))
        argument = re.sub(r"^s\(|(,[\s=k\d]*)?\)$", "", term.name)
        own.set_xlabel(shortened(argument, 40), **AS_TEXT)
        own.set_ylabel(shortened(term.name, 40), **AS_TEXT)
    return axes[0] if len(axes) == 1 else axes
