"""A pickle may leave the process, so it holds what a saved file does. A copy holds everything."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self, SupportsIndex

from sklearn.base import BaseEstimator

from dridge.core.by_target import Lazy
from dridge.core.errors import advice
from dridge.estimators.lazy import formed
from dridge.estimators.portable import keeps_rows, portable_solution
from dridge.results.solution import Solution
from dridge.results.without_rows import shows_rows, statistics_show_rows
from dridge.summaries.disclosure import recentred

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator


class Pickling(BaseEstimator):
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        twin = self.__copy__()
        if "_pending" in vars(twin):
            _settle_batches(twin)
        if "_solution" in vars(twin) and not keeps_rows(twin):
            _withhold_rows(twin)
        return object.__reduce_ex__(twin, protocol)


def refuse_withheld(model: "Estimator", name: str) -> None:
    """Say why an attribute that the fit made is absent."""
    selection = getattr(vars(model).get("_solution"), "selection", None)
    if selection is None or selection.fold_errors is not None:
        return
    had_folds = name == "fold_errors_" and selection.criterion == "folds"
    if had_folds or (name == "cv_results_" and getattr(model, "store_cv_results", False)):
        raise AttributeError(
            f"{name} has a result for each training row, so it was left out when this model was "
            + advice("saved or pickled. Fit it with {store_basis}. ", store_basis=True)
            + "Nor does Grouped keep it for a group: fit that group's rows by themselves."
        )


def _settle_batches(model: Pickling) -> None:
    """Sum the rows that `partial_fit` holds, and solve if even their sums would show them."""
    stream, config = model._pending
    stream = stream.flushed()
    model._pending = replace(stream, statistics=recentred(stream.statistics)), config
    if keeps_rows(model) or not statistics_show_rows(stream.statistics, stream.coding is not None):
        return
    try:
        model._solution  # noqa: B018
    except ValueError as error:
        raise ValueError(
            f"This {type(model).__name__} cannot be pickled yet: its sums would show its rows, and "
            f"it has no fit to keep in their place. {error} "
            + advice("To pickle it with the rows, set {store_basis}.", store_basis=True)
        ) from None


def _withhold_rows(model: Pickling) -> None:
    whole = model._solution
    solution = portable_solution(model, whole)
    state = model.__dict__
    if isinstance(solution, Solution):
        if solution.kernel is None and shows_rows(whole):
            solution = _with_formed_coef(solution)
            state.setdefault("coef_", solution.coef)
        if solution.selection is not None:
            model.path_ = solution.whole_path
            if solution.selection.fold_errors is None:
                state.pop("cv_results_", None)
                state.pop("fold_errors_", None)
    model._solution = solution


def _with_formed_coef(solution: Solution) -> Solution:
    """Coefficients that are worked out as they are read hold the basis that they come from."""
    solution = replace(solution, parts=tuple(map(_with_formed_coef, solution.parts)))
    if not isinstance(solution.coef, Lazy) or solution.coef.stored:
        return solution
    remedy = advice(
        "dridge.save needs no such memory, nor does a pickle with {store_basis}.", store_basis=True
    )
    return replace(solution, coef=formed(solution.coef, remedy))
