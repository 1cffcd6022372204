"""Plots of the coefficients along the ridge path."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import take
from dridge.core.errors import check_choice
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import column_name, shortened
from dridge.plots._common import AS_TEXT, axes, finished, mark, solution_of, spectrum_of, target_of
from dridge.results.iterated import SummedPath
from dridge.results.path import RidgePath
from dridge.results.solution import Solution
from dridge.selection.grid import automatic_grid
from dridge.spectral import rules
from dridge.spectral.decomposition import Decomposition

#: A trace names its largest coefficients, and draws the next largest in grey.
_NAMED = 10
_DRAWN = 500
#: A legend with a longer name would cover the lines, so it stands beside the axes.
_LONGEST_INSIDE = 10


def trace(
    model: Estimator, *, against: str = "alpha", target: int = 0, ax: Axes | None = None
) -> Axes:
    """The ridge trace: each coefficient times its column's standard deviation, along the path.

    The 10 largest at the model's alpha are named, and at most 500 are drawn.

    Parameters
    ----------
    model : Ridge, RidgeCV or RidgeClassifierCV
    against : {"alpha", "df"}
    target : int
        The position of the column of y.
    """
    check_choice("against", against, ("alpha", "df"))
    solution, own = target_of(model, "trace", target)
    path = solution.whole_path
    alphas = path.alphas_to_trace() if isinstance(path, SummedPath) else None
    if alphas is None:
        _, alphas = _ridge_path(solution, own, "trace")
    df, effects, drawn = solution.trace(alphas, own, _DRAWN)
    ax = axes(ax)
    if against == "df":
        x = df
        chosen = model.df_[target] if np.ndim(model.df_) else model.df_
        ax.set(xlabel="degrees of freedom")
    else:
        x = alphas[alphas > 0]
        effects = effects[alphas > 0]
        chosen = solution.alpha[own]
        ax.set(xlabel="alpha", xscale="log")
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    others = [np.column_stack([x, each]) for each in effects.T[_NAMED:]]
    if others:
        ax.add_collection(LineCollection(others, colors="0.75", linewidths=0.6, zorder=1))
    names = solution.features.labels
    labels = [shortened(column_name(names, j, "x"), 24) for j in drawn[:_NAMED]]
    _legend(ax, ax.plot(x, effects[:, :_NAMED]), labels)
    if chosen > 0:
        mark(ax, chosen)
    p = solution.features.width
    if len(drawn) < p:
        ax.set_title(f"The {len(drawn)} largest of {p:,} coefficients", fontsize="medium")
    return finished(ax, ylabel="coefficient × std of column")


def lcurve(model: Estimator, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The norm of the scaled coefficients against that of the residuals, as alpha varies.

    It marks the model's alpha, and the corner if the curve has one.

    Parameters
    ----------
    model : Ridge, RidgeCV or RidgeClassifierCV
    target : int
        The position of the column of y.
    """
    solution, target = target_of(model, "lcurve", target)
    fit, _ = _ridge_path(solution, target, "lcurve")
    alpha = solution.alpha[target]
    spectrum = rules.one_target(fit.spectrum, target)
    if not spectrum.projections.any():
        raise ValueError("The coefficients are 0 at every alpha, so there is no L-curve.")

    def point(alphas: ArrayLike) -> tuple[Matrix, Matrix]:
        at = np.ravel(alphas)
        return np.sqrt(spectrum.rss(at)), np.sqrt(rules.penalty_sum(spectrum, at))

    squares = spectrum.singular_values**2
    ax = axes(ax)
    least = min(squares[-1] / 10, alpha or np.inf)
    most = max(squares[0] * 10, alpha)
    ax.loglog(*point(np.geomspace(least, most, 200)))
    ax.plot(*point(alpha), "o", color="0.2", label=f"alpha = {alpha:.3g}")
    (corner,), (is_corner,) = rules.lcurve_corners(spectrum)
    if is_corner:
        ax.plot(*point(corner), "s", fillstyle="none", markersize=10, label=f"corner, {corner:.3g}")
    ax.legend(frameon=False)
    return finished(ax, xlabel="norm of the residuals", ylabel="norm of the scaled coefficients")


def risk(
    model: Estimator,
    coef: ArrayLike,
    noise_variance: ArrayLike,
    *,
    target: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Squared bias, variance and their sum along the path, beside the error of least squares.

    Parameters
    ----------
    model : Ridge or RidgeCV
    coef, noise_variance
        The supposed truth, as for `RidgePath.risk`.
    target : int
        The position of the column of y.
    """
    solution, own = target_of(model, "risk", target)
    fit, grid = _ridge_path(solution, own, "risk")
    t, p = solution_of(model, "risk").coef.shape
    if np.shape(coef) == (t, p):
        coef = np.asarray(coef)[target]
    if np.shape(noise_variance) == (t,):
        noise_variance = np.asarray(noise_variance)[target]
    alphas = np.union1d(grid, 0.0)
    path = RidgePath(alphas, take(fit, slice(own, own + 1)), 1)
    squared_bias, variance, mse = path.risk(coef, noise_variance)
    bound = float(path.hoerl_kennard_bound(coef, noise_variance))
    ax = axes(ax)
    ax.plot(alphas[1:], squared_bias[1:], label="squared bias")
    ax.plot(alphas[1:], variance[1:], label="variance")
    ax.plot(alphas[1:], mse[1:], label="mean squared error", linewidth=4, alpha=0.5, zorder=1)
    ax.axhline(mse[0], color="0.35", linestyle=":", linewidth=1, label="least squares")
    if 0 < bound < np.inf:
        mark(ax, bound, "Hoerl–Kennard bound")
    if mse[0] > 0:  # the bias can grow so large that the dip would be lost
        ax.set_ylim(0, 1.7 * mse[0])
    ax.legend(frameon=False, fontsize="small")
    ylabel = "expected squared error of the coefficients"
    return finished(ax, xscale="log", xlabel="alpha", ylabel=ylabel)


def _legend(ax: Axes, lines: list[Line2D], labels: list[str]) -> None:
    place: dict[str, Any] = {"loc": "best", "ncols": 2 if len(lines) > 5 else 1}
    if max(map(len, labels)) > _LONGEST_INSIDE:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1}
    legend = ax.legend(lines, ["x"] * len(lines), fontsize="small", frameon=False, **place)
    for label, line, text in zip(labels, lines, legend.get_texts(), strict=True):
        # Set afterwards, or a name with a leading _ is dropped and one with $ is parsed.
        line.set_label(label)
        text.set(text=label, **AS_TEXT)


def _ridge_path(solution: Solution, target: int, purpose: str) -> tuple[Decomposition, Vector]:
    """The decomposition, and sorted alphas to draw it at."""
    if solution.components or solution.kernel:
        kind = "PCR" if solution.components else "a kernel model"
        raise ValueError(f"{purpose} draws a linear ridge model, not {kind}.")
    spectrum = spectrum_of(solution, purpose)
    grid = solution.grid
    if solution.selection is None or (grid > 0).sum() < 2:
        grid = np.append(automatic_grid(spectrum), solution.alpha[target])
    return solution.decomposition(purpose), np.unique(grid)
