"""The outcome of a fit for each group."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import numpy as np

from dridge.columns.keys import Keys
from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Mask, Matrix, Vector
from dridge.core.by_target import Lazy, axes, in_tiles, mapped, take
from dridge.core.records import record
from dridge.engine import Plan
from dridge.results.deferred import DeferredPrimal, Withheld
from dridge.results.members import Fits
from dridge.results.path import RidgePath
from dridge.results.solution import Solution
from dridge.results.without_rows import without_rows
from dridge.selection.choice import Selection, is_on_edge
from dridge.selection.grid import alphas_at
from dridge.selection.search import Search
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.fixed_effects import FixedEffects
from dridge.spectral.penalty import Penalty
from dridge.summaries.disclosure import are_few, has_column_of_one_row
from dridge.summaries.stacked import StatisticsStack


@record
class Stacked:
    """What the groups that were fitted in a stack keep, to make their own models from.

    The others have no samples here.
    """

    statistics: StatisticsStack
    steps: Matrix  #: the first and the last of each automatic grid, shape (g, 2)
    curves: Floats  #: the errors of folds on the grid, shape (g, t, a). Without folds, a is 0

    by_target = axes("statistics", steps=0, curves=0)

    @classmethod
    def of_nothing(cls, p: int, t: int, n_alphas: int) -> "Stacked":
        """The record of one group that no stack has served."""
        return cls(
            StatisticsStack.of_nothing(1, p, t), np.zeros((1, 2)), np.zeros((1, t, n_alphas))
        )


@record
class GroupedSolution:
    _: KW_ONLY
    keys: Keys
    features: Schema
    targets: Schema
    penalty: Penalty
    alphas: Vector | None  #: these three are as in `Search`
    criterion: str | None
    per_target: bool
    fits: Fits
    stacked: Stacked | None
    own: dict[int, Solution]  #: of the groups that were fitted one by one, as far as there was room
    fills: bool  #: whether a NaN in X stands for its group's mean
    has_lags: bool
    sample_dim: str | None = None  #: of a grid
    notes: tuple[str, ...] = ()
    plan: Plan = Plan()

    by_target = axes("fits", "stacked")

    def member(self, group: int, *, is_bare: bool = False) -> Solution:
        """The solution of one group. A bare one only tells what new rows must be like."""
        if group in self.own and not is_bare:
            return self.own[group]
        fit: Fits = take(self.fits, slice(group, group + 1))
        alpha = fit.alpha[0]
        source: DeferredPrimal | Withheld = Withheld()
        stacked = None if self.stacked is None else take(self.stacked, slice(group, group + 1))
        if stacked is not None and stacked.statistics.weight[0] > 0 and not is_bare:
            (statistics,) = stacked.statistics.members()
            statistics = replace(statistics, features=self.features, targets=self.targets)
            source = DeferredPrimal(statistics, self.penalty, TOLERANCE["float64"], True)
        grid, selection = self._choice(fit, stacked, source)
        no_levels = np.zeros(0, np.intp)
        spans = self.penalty.unpenalised_spans
        empty = np.flatnonzero(fit.unestimated[0].any(axis=0)) if not is_bare else no_levels
        return Solution(
            alpha=alpha,
            coef=fit.coef[0],
            intercept=fit.intercept[0],
            solver="gram",
            n_samples=int(fit.n_samples.max()),
            n_dropped=0 if stacked is None else int(stacked.statistics.n_dropped[0]),
            features=self.features,
            targets=self.targets,
            penalty=self.penalty,
            path=RidgePath(grid, source, self.targets.ndim),
            selection=selection,
            means=fit.means[0] if self.fills else None,
            x_mean=fit.means[0],
            has_lags=self.has_lags,
            fixed_effects=FixedEffects(spans, no_levels, empty, no_levels) if spans else None,
        )

    def _choice(
        self, fit: Fits, stacked: Stacked | None, source: DeferredPrimal | Withheld
    ) -> tuple[Vector, Selection | None]:
        """The grid and the curves on it. Without the sums, only what was chosen is left."""
        alpha = fit.alpha[0]
        if self.criterion is None:
            return np.unique(alpha), None
        grid = alpha[:1]
        errors = fit.errors
        if stacked is not None and isinstance(source, DeferredPrimal):
            first, last = stacked.steps[0]
            grid = alphas_at(np.arange(first, last + 1)) if self.alphas is None else self.alphas
            if self.criterion == "folds":
                errors = stacked.curves[0, :, : len(grid)].T
            else:
                spectrum = source.decompose().spectrum
                errors = spectrum.reml(grid) if self.criterion == "reml" else spectrum.gcv(grid)
            if not self.per_target and alpha[0] not in grid:
                at = np.searchsorted(grid, alpha[:1])
                grid = np.insert(grid, at, alpha[0])
                errors = np.insert(errors, at, fit.errors, axis=0)
        on_edge = is_on_edge(Search(self.alphas), alpha)
        own_errors = fit.errors[0] if self.per_target else None
        selection = Selection(
            self.criterion, errors, None, self.per_target, on_edge, None, own_errors
        )
        return grid, selection

    def without_rows(self) -> "GroupedSolution":
        """The solution as it may leave the process: no group has sums that show its rows."""
        fits = self.fits
        if not (self.fills or self.has_lags):
            fits = replace(fits, means=_blanked(np.ones(len(self.keys), bool), fits.means))
        stacked = self.stacked
        if stacked is not None:
            tiles = in_tiles(stacked.statistics)
            shows = np.concatenate([_show_rows(tile) for (tile,) in tiles])
            statistics = mapped(partial(_blanked, shows), stacked.statistics)
            stacked = replace(
                stacked, statistics=replace(statistics, n_dropped=stacked.statistics.n_dropped)
            )
        own = {group: without_rows(each) for group, each in self.own.items()}
        return replace(self, fits=fits, stacked=stacked, own=own)


def _show_rows(stack: StatisticsStack) -> Mask:
    p = stack.n_features
    weight = np.where(stack.weight > 0, stack.weight, 1)[:, None]
    heaviest = stack.heaviest[:, None] / weight
    n_rows = stack.n_samples[:, None]
    has_one = has_column_of_one_row(stack.mean[:, :p], stack.x_squares / weight, n_rows, heaviest)
    return are_few(stack.n_samples, p) | has_one


def _blanked(is_blank: Mask, array: Any, axis: int = 0) -> Any:
    if isinstance(array, Lazy):
        return Lazy(array.shape, 0, partial(_read_blanked, is_blank, array))
    return np.where(is_blank.reshape(-1, *[1] * (array.ndim - 1)), 0, array)


def _read_blanked(is_blank: Mask, array: Lazy, groups: slice) -> Floats:
    return _blanked(is_blank[groups], array.read(groups))
