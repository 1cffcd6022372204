"""Plots of the coefficients along the ridge path."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.errors import check_choice, printable
from dridge.estimators.base import Estimator
from dridge.estimators.inspection import shortened
from dridge.estimators.pcr import PCR
from dridge.plots._common import axes, mark, solution_of, spectrum_of, target_of, thin_ticks
from dridge.results.eliminated import EliminatedPath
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
    solution, target = target_of(model, "trace", target)
    if solution.iterated is not None:
        alphas, df, coef, spread = solution.iterated_trace(target)
        drawn = _largest(solution.coef[target] * spread)
        alpha = solution.alpha[target]
        shown = (alphas > 0) | (against == "df")
        coef = coef[shown][:, drawn]
        x = (alphas if against == "alpha" else df)[shown]
        chosen = alpha if against == "alpha" else solution.iterated_at_alpha()["df"][target]
    elif isinstance(solution.path, EliminatedPath) and (solution.grid > 0).sum() > 1:
        statistics = solution.path.elimination.statistics
        variances = statistics.scatter.x_squares / statistics.x_mean.weight
        spread = np.sqrt(np.where(variances > 0, variances, statistics.x_mean.value**2))
        drawn = _largest(solution.coef[target] * spread)
        alphas = np.unique(solution.grid[solution.grid > 0])
        df, coef = solution.path.trace(alphas, target, drawn)
        x = alphas if against == "alpha" else df
        chosen = (solution.alpha if against == "alpha" else solution.figures().df)[target]
    else:
        fit, grid, alpha = _ridge_path(model, solution, target, "trace")
        # A constant column stands for an intercept, whose effect is its value's.
        basis = fit.basis
        spread = np.sqrt(np.where(basis.variances > 0, basis.variances, basis.x_mean.value**2))
        drawn = _largest(solution.coef[target] * spread)
        alphas = np.unique(grid if against == "df" else grid[grid > 0])
        coef = solution.path_coef(alphas, target, drawn, "trace")
        chosen = alpha if against == "alpha" else fit.df(np.array([alpha]))[0]
        x = alphas if against == "alpha" else fit.df(alphas)
    effects = coef * spread[drawn]
    names = solution.features.labels

    ax = axes(ax)
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    others = [np.column_stack([x, each]) for each in effects.T[_NAMED:]]
    if others:
        ax.add_collection(LineCollection(others, colors="0.75", linewidths=0.6, zorder=1))
    _legend(ax, ax.plot(x, effects[:, :_NAMED]), drawn[:_NAMED], names)
    if chosen > 0:
        mark(ax, chosen)
    ax.set(xlabel="alpha" if against == "alpha" else "degrees of freedom")
    ax.set(xscale="log" if against == "alpha" else "linear", ylabel="coefficient × std of column")
    thin_ticks(ax.xaxis)
    if len(drawn) < len(spread):
        ax.set_title(f"The {len(drawn)} largest of {len(spread):,} coefficients", fontsize="medium")
    return ax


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
    fit, _, alpha = _ridge_path(model, solution, target, "lcurve")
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
    ax.set(xlabel="norm of the residuals", ylabel="norm of the scaled coefficients")
    thin_ticks(ax.xaxis)
    thin_ticks(ax.yaxis)
    ax.legend(frameon=False)
    return ax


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
    fit, grid, _ = _ridge_path(model, solution, own, "risk")
    if solution is not solution_of(model, "risk"):  # the truth covers the other parts too
        t = solution.targets.width
        noise = np.ravel(noise_variance)
        coef = np.tile(np.asarray(coef)[target] if np.ndim(coef) == 2 else coef, (t, 1))
        noise_variance = noise[target % len(noise)]
        target = own
    alphas = np.unique(np.append(grid, 0.0))
    path = RidgePath(alphas, fit, 2)
    squared_bias, variance, mse = path.risk(coef, noise_variance)
    bound = np.ravel(path.hoerl_kennard_bound(coef, noise_variance))[target]
    ax = axes(ax)
    ax.semilogx(alphas[1:], squared_bias[1:, target], label="squared bias")
    ax.semilogx(alphas[1:], variance[1:, target], label="variance")
    ax.semilogx(
        alphas[1:], mse[1:, target], label="mean squared error", linewidth=4, alpha=0.5, zorder=1
    )
    least_squares = mse[0, target]
    ax.axhline(least_squares, color="0.35", linestyle=":", linewidth=1, label="least squares")
    if 0 < bound < np.inf:
        mark(ax, bound, "Hoerl–Kennard bound")
    if least_squares > 0:  # the bias can grow so large that the dip would be lost
        ax.set_ylim(0, 1.7 * least_squares)
    ax.set(xlabel="alpha", ylabel="expected squared error of the coefficients")
    thin_ticks(ax.xaxis)
    ax.legend(frameon=False, fontsize="small")
    return ax


def _legend(ax: Axes, lines: list[Line2D], columns: Indices, names: tuple[str, ...] | None) -> None:
    labels = [f"x{j}" if names is None else shortened(printable(names[j]), 24) for j in columns]
    place: dict[str, Any] = {"loc": "best", "ncols": 2 if len(lines) > 5 else 1}
    if any(len(each) > _LONGEST_INSIDE for each in labels):
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1}
    legend = ax.legend(lines, ["x"] * len(lines), fontsize="small", frameon=False, **place)
    for label, line, text in zip(labels, lines, legend.get_texts(), strict=True):
        # Set afterwards, or a name with a leading _ is dropped and one with $ is parsed.
        line.set_label(label)
        text.set(text=label, parse_math=False, usetex=False)


def _largest(effects: Vector) -> Indices:
    return np.argsort(-abs(effects), kind="stable")[:_DRAWN]


def _ridge_path(
    model: Estimator, solution: Solution, target: int, purpose: str
) -> tuple[Decomposition, Vector, float]:
    """The decomposition, the grid and the target's alpha, from what `target_of` gives."""
    if isinstance(model, PCR) or solution.kernel is not None:
        raise ValueError(f"{purpose} draws a linear ridge model, not {type(model).__name__}.")
    spectrum = spectrum_of(solution, purpose)
    grid = solution.grid
    alpha = float(solution.alpha[target])
    if solution.selection is None or (grid > 0).sum() < 2:
        grid = np.append(automatic_grid(spectrum), alpha)
    return solution.decomposition(purpose), grid, alpha
