"""Plots of how much a model shrinks, and of why it chose that."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dridge.core.arrays import Floats, Matrix, Vector
from dridge.core.by_target import in_tiles, take
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import criterion_label
from dridge.estimators.pcr import PCR
from dridge.plots._common import (
    axes,
    band,
    checked_target,
    finished,
    mark,
    solution_of,
    spectrum_of,
    target_of,
)
from dridge.selection.choice import Selection
from dridge.selection.grid import shared_curve
from dridge.spectral import rules

#: Of many targets' alphas, about so many are marked.
_MOST_MARKS = 100


def cv_curve(model: Estimator, *, target: int | None = None, ax: Axes | None = None) -> Axes:
    """The criterion against alpha, or against the number of components for `PCR`.

    With folds, a band shows one standard error of their mean.

    Parameters
    ----------
    model : RidgeCV, RidgeClassifierCV, KernelRidgeCV or PCR
    target : int, optional
        The position of one column of y. By default, the mean over them all.
    """
    solution = solution_of(model, "cv_curve")
    if solution.bands is not None:
        raise ValueError("cv_curve follows one alpha. Draw a BandedRidgeCV with plots.bands.")
    if not hasattr(model, "cv_errors_"):
        raise ValueError(
            f"{type(model).__name__} chose nothing, so it has no criterion. Use RidgeCV."
        )
    which = slice(None)
    if target is not None:
        first = checked_target(solution, target)
        which = slice(first, first + 1)
    ax = axes(ax)
    if solution.selection is None:
        curve = shared_curve(model.cv_errors_.reshape(len(model.cv_errors_), -1)[:, which])
        ax.plot(curve, marker="." if len(curve) < 50 else "")
        mark(ax, model.n_components_, f"{model.n_components_:,} components")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="components", ylabel="GCV")
    else:
        own = solution.selection if target is None else take(solution.selection, which)
        curve = _against_alpha(ax, solution.grid, solution.alpha[which], own)
    finite = curve[np.isfinite(curve)]
    if len(finite) and 0 < 30 * finite.min() < finite.max() and ax.get_ylabel() != "REML":
        ax.set_yscale("log")
    ax.legend(frameon=False)
    return finished(ax)


def _against_alpha(ax: Axes, grid: Vector, alpha: Vector, selection: Selection) -> Vector:
    """Draws the mean curve of the targets that `selection` has, and returns it."""
    alphas, order = np.unique(grid, return_index=True)
    curve = shared_curve(selection.errors)[order]
    (line,) = ax.plot(alphas, curve, marker="." if len(alphas) < 20 else "")
    if selection.fold_errors is not None and selection.criterion != "loo":
        folds = _mean_over_targets(selection.fold_errors)[:, order]
        folds = folds[np.isfinite(folds[:, np.isfinite(curve)]).all(axis=1)]
        if len(folds) > 1:
            error = folds.std(axis=0, ddof=1) / np.sqrt(len(folds))
            band(line, error, label="± 1 standard error")
    chosen = np.unique(alpha[~np.isnan(alpha)])
    label = f"alpha = {chosen[0]:.3g}" if len(chosen) == 1 else "each target's alpha"
    for i, each in enumerate(chosen[:: max(len(chosen) // _MOST_MARKS, 1)]):
        mark(ax, each, None if i else label)
    if alphas[0] > 0:
        ax.set_xscale("log")
    elif len(alphas) > 1:
        ax.set_xscale("symlog", linthresh=alphas[1])
    criteria = " or ".join(np.unique(selection.criteria))
    ax.set(xlabel="alpha", ylabel=criterion_label(criteria, selection.scoring))
    return curve


def _mean_over_targets(fold_errors: Floats) -> Matrix:
    """Each fold's is over the targets that it tests. Shape (folds, alphas)."""
    sums, counts = np.zeros((2, *fold_errors.shape[:2]))
    for (tile,) in in_tiles(fold_errors):
        sums += np.nansum(tile, axis=2)
        counts += (~np.isnan(tile)).sum(axis=2)
    return sums / np.where(counts > 0, counts, np.nan)


def filter_factors(
    model: Estimator, *, n_components: int | None = None, target: int = 0, ax: Axes | None = None
) -> Axes:
    """The share of each principal component that ridge keeps, beside the 1 or 0 of PCR.

    Parameters
    ----------
    model : Ridge, RidgeCV, RidgeClassifierCV, KernelRidgeCV or PCR
        Whichever it is, the other is drawn with the same degrees of freedom.
    n_components : int, optional
        Another number of components for PCR.
    target : int
        Whose alpha to show, where each target has its own.
    """
    solution, target = target_of(model, "filter_factors", target)
    spectrum = spectrum_of(solution, "filter_factors")
    alpha = solution.alpha[target]
    if isinstance(model, PCR):
        alpha = rules.alpha_for_df(spectrum, model.n_components_)
    factors = spectrum.filter_factors(np.array([alpha]))[0]
    count = round(factors.sum()) if n_components is None else n_components
    if not (isinstance(count, int | np.integer) and 0 <= count <= spectrum.rank):
        raise ValueError(f"n_components must be from 0 to {spectrum.rank:,}; got {count!r}.")
    ax = axes(ax)
    position = np.arange(1, spectrum.rank + 1)
    marker = "o" if spectrum.rank <= 40 else ""
    ax.plot(position, factors, marker=marker, markersize=4, label=f"ridge, alpha = {alpha:.3g}")
    ax.step(position, position <= count, where="mid", label=f"PCR, {count:,} components")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="principal component", ylabel="filter factor", ylim=(-0.04, 1.04))
    ax.legend(frameon=False)
    return ax
