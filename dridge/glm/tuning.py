"""Chooses the alpha of a generalised linear model while Newton's method converges."""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import Indices, Vector
from dridge.core.errors import warn
from dridge.core.families import Family
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate
from dridge.glm.newton import Newton, given_config
from dridge.glm.weighted_fit import memory_of_fit
from dridge.glm.working import Working
from dridge.results.glm import Tuning
from dridge.selection.folds import Folds
from dridge.selection.search import Search
from dridge.selection.split_rows import SplitRows, rows_of_splits
from dridge.solvers.problem import FitConfig

#: Alpha and the weights may chase each other for long. After so many steps, alpha is held.
_MOST_CHOICES = 25
#: The automatic grid of folds has so many alphas for each factor of 10, and spans so many of those
#: on each side of REML's choice.
_DENSITY = 8
_DECADES = 6
#: The places on the grid that each step looks at, from that of the best alpha so far.
_AROUND = np.array([-8, -4, -2, -1, 0, 1, 2, 4, 8])


def memory_of_steps(
    executor: Executor, data: Data, config: FitConfig, family: Family, folds: Folds | None
) -> MemoryEstimate:
    """The most that any step takes, so that one refusal covers them all."""

    def of_step(config: FitConfig, sets: list[SplitRows | None], n_points: int) -> MemoryEstimate:
        points = np.broadcast_to(0.0, (n_points, data.features.width + 1))
        of_models = [rows for rows in sets for _ in range(data.targets.width)]
        models = [Working(i, family, points, 0, rows, 0, False) for i, rows in enumerate(of_models)]
        return memory_of_fit(executor, data, config, models)

    memory = of_step(config, [None], 3)
    if folds is None:
        return memory
    around = replace(config, search=Search(2.0**_AROUND), bands=None)
    return memory & of_step(around, [None, *rows_of_splits(folds)], len(_AROUND) + 3)


def by_reml(newton: Newton, config: FitConfig, *, roughly: bool) -> tuple[FitConfig, Tuning]:
    """Each step takes REML's alpha for its own weighted fit, until the steps are short.

    The config that it returns has that alpha as given.
    """
    while not (newton.is_near if roughly else newton.is_still):
        if newton.step(config, expected=True) and newton.n_steps >= _MOST_CHOICES:
            break

    solution = newton.solution
    left_out = np.logical_and.reduce(solution.left_out())
    if solution.bands is None:
        tuning = Tuning("reml", solution.alpha[:1], None, left_out)
    else:
        alphas = solution.bands.alphas(solution.alpha)[0]
        tuning = Tuning("reml", alphas, solution.bands.bands, left_out)
    if not roughly:
        for warning in newton.warnings:
            warn(*warning)
        newton.warnings = []
    return given_config(config, solution), tuning


def by_folds(
    newton: Newton, config: FitConfig, tuning: Tuning, folds: Folds, alphas: Vector | None
) -> tuple[FitConfig, Tuning]:
    """Go downhill on the held-out deviance, from REML's choice. With bands it scales them all.

    Every training set has its own weights, so the deviance is exact at the alpha where the sets
    have converged. One step from there foretells it at the alphas around.
    """
    start = float(newton.solution.alpha[0]) if tuning.bands is None else 1.0
    grid = _ladder(start) if alphas is None else np.unique(alphas)
    descent = _Descent(grid, int(np.argmin(abs(grid - start))), is_coarse=alphas is not None)
    newton.spread_over([None, *rows_of_splits(folds)])
    judged = None  # the places on the grid that the next pass will test
    while not descent.is_done:
        places = _around(grid, descent.place)
        if not newton.step(replace(config, search=Search(grid[places]))):
            continue
        if judged is not None and newton.is_near:
            turn = descent.turn(_held_out(newton, judged), places, is_exact=newton.has_converged)
            if turn is not None:
                newton.turn_to(turn)
        judged = places

    newton.spread_over([None])
    best = grid[[descent.place]]
    alpha = best if tuning.bands is None else best * tuning.alpha
    left_out = tuning.left_out & (best[0] >= start or tuning.bands is not None)
    tuning = Tuning("folds", alpha, tuning.bands, left_out, descent.exact[descent.place])
    return replace(config, search=Search(best)), tuning


class _Descent:
    """A walk over the places on a grid. It returns to one only from where it has converged."""

    def __init__(self, grid: Vector, place: int, *, is_coarse: bool) -> None:
        self.place = place
        self.is_done = False
        self.exact: dict[int, float] = {}  #: the errors at the places where it has converged
        self._last = len(grid) - 1
        self._is_coarse = is_coarse  #: whether even neighbours may be too far apart to foretell
        self._visited = {place}

    def turn(self, errors: dict[int, float], places: Indices, *, is_exact: bool) -> int | None:
        """Given the `errors` around its place, which of the `places` it moves to, if any."""
        if is_exact:
            self.exact[self.place] = errors[self.place]
        errors = errors | self.exact
        aim = min(errors, key=lambda place: (errors[place], abs(place - self.place)))
        if self._is_coarse and aim in self.exact:
            neighbours = {max(aim - 1, 0), min(aim + 1, self._last)}
            aim = min(neighbours - self.exact.keys(), default=aim)
        if aim == self.place:
            self.is_done = is_exact
            return None
        if aim in self._visited and not is_exact:
            return None
        nearest = int(np.argmin(abs(places - aim)))
        self.place = int(places[nearest])
        self._visited.add(self.place)
        return nearest


def _ladder(middle: float) -> Vector:
    steps = np.arange(-_DENSITY * _DECADES, _DENSITY * _DECADES + 1)
    return 10 ** ((np.round(_DENSITY * np.log10(middle)) + steps) / _DENSITY)


def _around(grid: Vector, middle: int) -> Indices:
    """The neighbours of a place, and others within a factor of 10, which one step foretells."""
    lowest = min(np.searchsorted(grid, grid[middle] / 10.01), max(middle - 1, 0))
    highest = max(np.searchsorted(grid, grid[middle] * 10.01) - 1, min(middle + 1, len(grid) - 1))
    return np.clip(middle + _AROUND, lowest, highest)


def _held_out(newton: Newton, places: Indices) -> dict[int, float]:
    """The mean deviance of all the test rows, for each of these places on the grid."""
    weight = newton.judgements.test_weight.sum()
    if not weight:
        raise ValueError("No split of cv tests a row that counts. Give splits that test some.")
    deviances = newton.judgements.test_deviances.sum(axis=1)
    return dict(zip(places.tolist(), (deviances / weight).tolist(), strict=True))
