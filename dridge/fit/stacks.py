"""Fits many members at once from their statistics. Those that it cannot serve are left out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.core.arrays import Floats, Indices, Mask
from dridge.core.by_target import take
from dridge.core.memory import MB, array_bytes, count_within
from dridge.design.data import Data
from dridge.engine import Executor
from dridge.fit.auto_criterion import depends_on_weights, evenness_of
from dridge.results.members import Fits
from dridge.selection.search import LONGEST_GRID
from dridge.selection.stacked import StackChoice, by_formula, choose_for_each
from dridge.solvers.problem import FitConfig
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.penalty import Penalty
from dridge.spectral.stacked import (
    are_in_range,
    decomposed,
    intercepts,
    solved_at,
)
from dridge.summaries.sparse_gram import has_large_factor
from dridge.summaries.stacked import StatisticsStack

#: The training rows and the test rows of each member in one split.
StackSplit = tuple[StatisticsStack, StatisticsStack]

#: With more columns, a member that has fewer rows than columns is not worth its Gram matrix.
_FEW_COLUMNS = 64
#: A batch of members may take so much. More would gain little, and leave the cache.
_BATCH_BYTES = 24 * MB


def may_stack(config: FitConfig, p: int, n_rows: Any) -> Any:
    """Whether cross-products serve a fit to so many rows, or to each of an array of counts."""
    search = config.search
    if (
        config.solver not in ("auto", "gram")
        or config.has_penalty_matrix
        or search.positive
        or search.criterion == "loo"
        or search.scoring is not None
        or has_large_factor(config.level_spans)
        or config.penalty(p).unpenalised_spans
    ):
        return np.zeros_like(n_rows, bool)
    return (n_rows > p) | (p <= _FEW_COLUMNS)


def usable(stack: StatisticsStack, data: Data) -> tuple[Mask, Mask]:
    """Which members have the rows that their own fits would have, and which have none.

    Their statistics lack every row that has a NaN.
    """
    is_whole = stack.n_dropped == 0
    is_empty = (stack.n_samples == 0) & (is_whole | (not data.keeps_gaps))
    return is_whole | (data.drop_missing and not data.keeps_gaps), is_empty


class Batching:
    """How many members `fit_stack` is given at a time, on how many threads."""

    def __init__(
        self, executor: Executor, config: FitConfig, p: int, t: int, n_splits: int
    ) -> None:
        self.member_bytes = array_bytes(
            factors=(12 + 8 * n_splits, p + 1, p + t),
            criteria=(4, t, config.search.grid_length, p + 2),
        )
        self.threads = executor.here("cpu").resources.threads

    def size(self, count: int) -> int:
        """The members in each batch, if `count` of them are shared out evenly."""
        most = count_within(_BATCH_BYTES, np.uint8, member=self.member_bytes)
        return math.ceil(count / math.ceil(count / most))


def fit_stack(
    stack: StatisticsStack, config: FitConfig, is_wanted: Mask, splits: Sequence[StackSplit] = ()
) -> Iterator[tuple[Indices, Fits, StackChoice | None]]:
    """Some of the wanted members at a time, with their fits and how their alphas were chosen.

    A member is served only if it is sure to be as accurate as its own fit would be.
    """
    search = config.search
    p = stack.n_features
    penalty = config.penalty(p)
    left = np.flatnonzero(is_wanted & are_in_range(stack))
    if search.one_alpha is not None:
        is_solved, coef = solved_at(stack[left], penalty, search.one_alpha)
        members = left[is_solved]
        yield members, _fits(stack[members], penalty, search.one_alpha, coef), None
        left = left[~is_solved]

    for own, fit in decomposed(stack[left], penalty, TOLERANCE["float64"]):
        members = left[own]
        regular = fit.statistics
        is_served = fit.are_accurate()
        if search.criterion is None:
            alpha = np.broadcast_to(np.asarray(search.alphas), regular.yy.shape)
            choice = None
        else:
            evenness = np.ones(len(members))
            if depends_on_weights(config):
                evenness = evenness_of(regular.n_samples, regular.weight, regular.weight_norm, p)
                is_served &= (evenness == 1) | (not search.may_leave_out)
            criterion = by_formula(fit.spectrum, search, evenness)
            if splits:
                criterion = _held_out_error(splits, members, penalty)
            with np.errstate(all="ignore"):  # a member that is not served may give anything
                choice = choose_for_each(search, fit.spectrum, stack.yy.shape[1], criterion)
            alpha = choice.alpha
            is_served &= np.isfinite(choice.curves).all(axis=(1, 2))
            is_served &= np.ptp(choice.steps, axis=1) < LONGEST_GRID
        fits = _fits(regular, penalty, alpha, fit.coef(alpha.ravel())[0])
        if choice is not None:
            fits.errors[:] = choice.errors
            choice = StackChoice(*(each[is_served] for each in choice))
        yield members[is_served], take(fits, np.flatnonzero(is_served)), choice


def _fits(stack: StatisticsStack, penalty: Penalty, alpha: Floats | float, coef: Floats) -> Fits:
    g, t, p = coef.shape
    fits = Fits.of_nothing(g, t, penalty)
    fits.alpha[:] = alpha
    fits.n_samples[:] = stack.n_samples[:, None]
    intercept = intercepts(stack, penalty, coef)
    return replace(fits, coef=coef, intercept=intercept, means=stack.mean[:, :p])


def _held_out_error(
    splits: Sequence[StackSplit], members: Indices, penalty: Penalty
) -> Callable[[Floats], Floats]:
    """The mean squared error at any alphas. It is NaN for a member that any split fails."""
    tests = []
    n_accurate = np.zeros(len(members), np.intp)
    for train, test in splits:
        for places, fit in decomposed(train[members], penalty, TOLERANCE["float64"]):
            n_accurate[places] += fit.are_accurate()
            tests.append((places, fit.squared_errors_of(test[members[places]])))
    n_tested = sum(test.n_samples[members] for _, test in splits)
    n_tested = np.where(n_accurate == len(splits), n_tested, np.nan)

    def mean_squared_errors(alphas: Floats) -> Floats:
        errors = np.zeros(alphas.shape)
        for places, squared_errors in tests:
            errors[places] += squared_errors(alphas[places])
        return errors / n_tested[:, None, None]

    return mean_squared_errors
