"""A pickle may leave the process, so it holds what a saved file does. A copy holds everything."""

import copy
import dataclasses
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

#: The attributes that show a selection's `fold_errors`.
_OF_FOLDS = ("cv_results_", "fold_errors_")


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
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        if "_pending" in vars(twin):
            _settle_batches(twin)
        if "_solution" in vars(twin) and not keeps_rows(twin):
            _withhold_rows(twin)
        return object.__reduce_ex__(twin, protocol)


def refuse_withheld(model: "Estimator", name: str) -> None:
    """Say why an attribute that the fit made is absent."""
    selection = getattr(vars(model).get("_solution"), "selection", None)
    if name not in _OF_FOLDS or selection is None or selection.fold_errors is not None:
        return
    was_made = selection.criterion == "folds"
    if name == "cv_results_":
        was_made = selection.criterion == "loo" and getattr(model, "store_cv_results", False)
    if was_made:
        raise AttributeError(
            f"{name} has a result for each training row, so it was left out when this model was "
            + advice("saved or pickled. Fit it with {store_basis}. ", store_basis=True)
            + "Nor does Grouped keep it for a group: fit that group's rows by themselves."
        )


def _settle_batches(model: Pickling) -> None:
    """Sum the rows that `partial_fit` holds, and solve if even their sums would show them."""
    stream, config = model._pending
    stream = stream.flushed()
    model._pending = dataclasses.replace(stream, statistics=recentred(stream.statistics)), config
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
    state = model.__dict__
    solution = portable_solution(model, state["_solution"])
    if not isinstance(solution, Solution):
        state["_solution"] = solution
        return
    if solution.kernel is None and shows_rows(state["_solution"]):
        solution = _with_formed_coef(solution)
        state.setdefault("coef_", solution.coef)
    state["_solution"] = solution
    if "path_" in state:
        state["path_"] = solution.whole_path
    if solution.selection is not None and solution.selection.fold_errors is None:
        for name in _OF_FOLDS:
            state.pop(name, None)


def _with_formed_coef(solution: Solution) -> Solution:
    """Coefficients that are worked out as they are read hold the basis that they come from."""
    if solution.parts:
        solution = dataclasses.replace(
            solution, parts=tuple(map(_with_formed_coef, solution.parts))
        )
    if not isinstance(solution.coef, Lazy) or solution.coef.stored:
        return solution
    remedy = advice(
        "dridge.save needs no such memory, nor does a pickle with {store_basis}.", store_basis=True
    )
    return dataclasses.replace(solution, coef=formed(solution.coef, remedy))
