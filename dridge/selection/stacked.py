"""Choosing alpha for each member of a stack, as `choice.choose` would for that member alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Floats, Indices, Matrix, Vector
from dridge.selection.grid import alphas_at, covering_steps, grid_ends
from dridge.selection.refining import POINTS, between_points
from dridge.selection.search import LONGEST_GRID, Search
from dridge.spectral.stacked import SpectrumStack

#: From each target's own alphas to the criterion there. Both have shape (g, t, a).
StackCriterion = Callable[[Floats], Floats]

#: The points of `finer_grid`, as steps from the best of the grid.
_FINER = np.arange(-8, 9) / 2


class StackChoice(NamedTuple):
    alpha: Matrix  # (g, t)
    errors: Matrix  #: each target's criterion there
    steps: Matrix  #: the first and the last of each automatic grid, shape (g, 2)
    curves: Floats  #: the criterion on the grid, shape (g, t, a)


def by_formula(spectrum: SpectrumStack, search: Search, evenness: Vector) -> StackCriterion:
    """`evenness` has a value for each member."""

    def criterion(alphas: Floats) -> Floats:
        own = alphas.reshape(-1, alphas.shape[2])
        if search.criterion == "reml":
            return spectrum.reml(own).T.reshape(alphas.shape)
        return spectrum.gcv(own, np.repeat(evenness, alphas.shape[1])).T.reshape(alphas.shape)

    return criterion


def choose_for_each(
    search: Search, spectrum: SpectrumStack, t: int, criterion: StackCriterion
) -> StackChoice:
    lowest, highest = (each.reshape(-1, t) for each in grid_ends(spectrum))
    first, last = covering_steps(lowest.min(axis=1), highest.max(axis=1))
    g = len(first)

    def at(alphas: Floats) -> Floats:
        return criterion(np.broadcast_to(alphas, (g, t, alphas.shape[-1])))

    def deciding(errors: Floats) -> Floats:
        return errors if search.per_target else errors.mean(axis=1, keepdims=True)

    if search.alphas is None:
        # A shorter grid repeats its last alpha, and the first of equals wins.
        lengths = np.minimum(last - first + 1, LONGEST_GRID).astype(np.intp)[:, None]
        steps = first[:, None] + np.minimum(np.arange(lengths.max()), lengths - 1)
        grids = alphas_at(steps)[:, None, :]
    else:
        grids = np.broadcast_to(search.alphas, (g, 1, len(search.alphas)))
    curves = at(grids)
    decisive = deciding(curves)
    best = decisive.argmin(axis=2)
    alpha = _at_points(grids, best[..., None])[..., 0]

    if search.refines:
        best = np.minimum(best, lengths - 1)
        if search.reads_rows:
            start = np.clip(best - POINTS // 2, 0, lengths - POINTS)[..., None]
            near = _at_points(decisive, start + np.arange(POINTS))
            refined = _at_points(grids, start)[..., 0] * _lowest(np.arange(float(POINTS)), near)
            is_better = deciding(at(refined[..., None]))[..., 0] < decisive.min(axis=2)
            is_better |= search.per_target
        else:
            refined = alpha * _lowest(_FINER, deciding(at(alpha[..., None] * alphas_at(_FINER))))
            is_better = np.ones(alpha.shape, bool)
        alpha = np.where(is_better & (best > 0) & (best < lengths - 1), refined, alpha)
    errors = at(alpha[..., None])[..., 0]
    return StackChoice(
        np.broadcast_to(alpha, (g, t)), errors, np.column_stack([first, last]), curves
    )


def _at_points(values: Floats, points: Indices) -> Floats:
    return np.take_along_axis(values, points, axis=2)


def _lowest(steps: Vector, errors: Floats) -> Matrix:
    """Where each curve is least, whose last axis is at these steps of the grid."""
    found = between_points(alphas_at(steps), errors.reshape(-1, len(steps)).T)
    return found.alpha.reshape(errors.shape[:2])
