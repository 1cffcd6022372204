"""Fits many members at once from their statistics. Those that it cannot serve are left out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dridge.core.arrays import Floats, Indices, Mask, spans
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


class Served(NamedTuple):
    members: Indices
    fits: Fits
    choice: StackChoice | None = None


def may_stack(config: FitConfig, p: int, n_rows: Any) -> Any:
    """Whether cross-products serve a fit to so many rows, or to each of an array of counts."""
    search = config.search
    is_direct = config.solver in ("auto", "gram") and not config.has_penalty_matrix
    needs_more = search.positive or search.criterion == "loo" or search.scoring is not None
    needs_more = needs_more or has_large_factor(config.level_spans)
    if not is_direct or needs_more or config.penalty(p).unpenalised_spans:
        return np.zeros_like(n_rows, bool)
    return (n_rows > p) | (p <= _FEW_COLUMNS)


def usable(stack: StatisticsStack, data: Data) -> tuple[Mask, Mask]:
    """Which members have the rows that their own fits would have, and which have none.

    Their statistics lack every row that has a NaN.
    """
    is_whole = stack.n_dropped == 0
    is_empty = (stack.n_samples == 0) & (is_whole | (not data.keeps_gaps))
    return is_whole | (data.drop_missing and not data.keeps_gaps), is_empty


@dataclass(frozen=True)
class Solving:
    """How many members `fit_stack` is given at a time, on how many threads."""

    member_bytes: int
    threads: int

    @classmethod
    def of(cls, executor: Executor, config: FitConfig, p: int, t: int, n_splits: int) -> "Solving":
        factors = (12 + 8 * n_splits, p + 1, p + t)
        one = array_bytes(factors=factors, criteria=(4, t, config.search.grid_length, p + 2))
        return cls(one, executor.here("cpu").resources.threads)

    def batches(self, count: int) -> list[slice]:
        most = count_within(_BATCH_BYTES, np.uint8, member=self.member_bytes)
        return list(spans(count, math.ceil(count / math.ceil(count / most))))

    def memory(self, count: int) -> int:
        """For so many members in all."""
        return self.member_bytes * sum(
            each.stop - each.start for each in self.batches(count)[: self.threads]
        )


def fit_stack(
    stack: StatisticsStack, config: FitConfig, is_wanted: Mask, splits: Sequence[StackSplit] = ()
) -> Iterator[Served]:
    """The fits of those wanted members that are sure to be as accurate as their own fits."""
    search = config.search
    p = stack.n_features
    t = stack.yy.shape[1]
    penalty = config.penalty(p)
    left = np.flatnonzero(is_wanted & are_in_range(stack))
    if search.one_alpha is not None:
        is_solved, coef = solved_at(stack[left], penalty, search.one_alpha)
        members = left[is_solved]
        yield Served(members, _fits(stack[members], penalty, search.one_alpha, coef))
        left = left[~is_solved]

    for own, fit in decomposed(stack[left], penalty, TOLERANCE["float64"]):
        members = left[own]
        regular = fit.statistics
        is_served = fit.are_accurate()
        if search.criterion is None:
            assert search.alphas is not None
            alpha = np.broadcast_to(search.alphas, (len(members), t))
            choice = None
        else:
            evenness = np.ones(len(members))
            if depends_on_weights(config):
                evenness = evenness_of(regular.n_samples, regular.weight, regular.weight_norm, p)
                is_served &= (evenness == 1) | (not search.may_leave_out)
            criterion = by_formula(fit.spectrum, search, evenness)
            if splits:
                tests = _Tests([(train[members], test[members]) for train, test in splits], penalty)
                criterion = tests.mean_squared_errors
                is_served &= tests.is_served
            with np.errstate(all="ignore"):  # a member that is not served may give anything
                choice = choose_for_each(search, fit.spectrum, t, criterion)
            alpha = choice.alpha
            is_served &= np.isfinite(choice.curves).all(axis=(1, 2))
            is_served &= np.ptp(choice.steps, axis=1) < LONGEST_GRID
        fits = _fits(regular, penalty, alpha, fit.coef(alpha.ravel())[0])
        if choice is not None:
            fits = replace(fits, errors=choice.errors)
            choice = StackChoice(*(each[is_served] for each in choice))
        yield Served(members[is_served], take(fits, np.flatnonzero(is_served)), choice)


def _fits(stack: StatisticsStack, penalty: Penalty, alpha: Floats | float, coef: Floats) -> Fits:
    g, t, p = coef.shape
    return replace(
        Fits.of_nothing(g, t, penalty),
        alpha=np.broadcast_to(alpha, (g, t)),
        coef=coef,
        intercept=intercepts(stack, penalty, coef),
        n_samples=np.broadcast_to(stack.n_samples[:, None], (g, t)),
        means=stack.mean[:, :p],
    )


class _Tests:
    """The test rows of each split, beside the decompositions of its training rows."""

    def __init__(self, splits: Sequence[StackSplit], penalty: Penalty) -> None:
        self.n_tested = np.sum([test.n_samples for _, test in splits], axis=0)
        self.tests = []
        n_served = np.zeros(len(self.n_tested), np.intp)
        for train, test in splits:
            usable = np.flatnonzero(are_in_range(train))
            for own, fit in decomposed(train[usable], penalty, TOLERANCE["float64"]):
                members = usable[own]
                n_served[members] += fit.are_accurate()
                self.tests.append((members, fit.squared_errors_of(test[members])))
        self.is_served = n_served == len(splits)

    def mean_squared_errors(self, alphas: Floats) -> Floats:
        errors = np.zeros(alphas.shape)
        for members, squared_errors in self.tests:
            errors[members] += squared_errors(alphas[members])
        return errors / self.n_tested[:, None, None]
