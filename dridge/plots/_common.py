"""What the plots share: their axes, and what they ask of a model."""

import math
import numbers
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator, ScalarFormatter

from dridge.core.arrays import Vector
from dridge.estimators import inspection
from dridge.estimators.base import Estimator
from dridge.results.solution import Solution
from dridge.spectral.spectrum import Spectrum

#: The properties of a text that shows a user's name, so that a $ in it starts no formula.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def solution_of(model: Estimator, purpose: str) -> Solution:
    solution = inspection.solution_of(model, purpose)
    if solution.glm is not None:
        raise ValueError(
            f"{purpose} follows a path of alphas, and a {type(model).__name__} is solved at only "
            "one. dridge.report and coef_table describe it."
        )
    return solution


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # only now, since it looks for a display

    return pyplot.subplots(layout="constrained")[1]


def new_axes(figure: Figure, count: int, height: float = 4) -> list[Axes]:
    """So many in an empty figure, which is sized to suit."""
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure.set_size_inches(5 * across, height * down)
    figure.set_layout_engine("constrained")
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def mark(ax: Axes, chosen: float, label: str | None = None) -> None:
    ax.axvline(chosen, color="0.35", linestyle="--", linewidth=1, label=label)


def band(line: Any, reach: Vector, label: str | None = None) -> None:
    """Shade so far above and below a line."""
    x, y = line.get_data()
    color = line.get_color()
    line.axes.fill_between(x, y - reach, y + reach, label=label, color=color, alpha=0.2, lw=0)


def finished(ax: Axes, **properties: object) -> Axes:
    """`ax` with these labels and scales, and with ticks that suit them."""
    ax.set(**properties)
    _thin_ticks(ax.xaxis)
    _thin_ticks(ax.yaxis)
    return ax


def _thin_ticks(axis: Axis) -> None:
    """Give a short logarithmic axis a few short labels, where the default ones run together."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() != "log" or high >= 100 * low:
        return
    if high < 5 * low:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(ScalarFormatter())
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def checked_target(solution: Solution, target: int) -> int:
    """Its position from the start."""
    t = solution.targets.width
    if not (isinstance(target, numbers.Integral) and -t <= target < t):
        raise ValueError(
            f"target must be the position of one of the {t:,} targets; got {target!r}."
        )
    return int(target) % t


def target_of(model: Estimator, purpose: str, target: int) -> tuple[Solution, int]:
    """The solution that has this target's rows, and its place there."""
    solution = solution_of(model, purpose)
    return solution.of_target(checked_target(solution, target))


def spectrum_of(solution: Solution, purpose: str) -> Spectrum:
    is_linear = solution.kernel is None
    spectrum = solution.decomposition(purpose).spectrum if is_linear else solution.spectrum
    if spectrum is None:
        raise ValueError(f"{purpose} needs the kernel's spectrum, which KernelRidgeCV keeps.")
    if spectrum.rank == 0:
        raise ValueError(f"{purpose} has nothing to draw, since no penalised column varies.")
    return spectrum
