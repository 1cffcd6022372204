"""Estimators as plain data and back, by way of known classes only."""

import inspect
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, sparray, spmatrix

from dridge.core.by_target import Lazy
from dridge.core.errors import warn
from dridge.core.on_demand import OnDemand
from dridge.core.sparse import SavedSparse
from dridge.estimators.lazy import is_untouched
from dridge.results.grouped import GroupedSolution
from dridge.results.saved import (
    SavedEstimator,
    SavedModel,
    SavedRandom,
    SavedSplitter,
    UnsavedSplitter,
)
from dridge.results.without_rows import without_rows
from dridge.summaries.disclosure import recentred

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator

model_selection = OnDemand("sklearn.model_selection")
ridge = OnDemand("dridge.estimators.ridge")

_INNER_ESTIMATORS = ("Ridge", "RidgeCV")
_SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def as_saved(model: "Estimator") -> SavedModel:
    """All that a fitted model is made from. Rows that `partial_fit` left pending are solved for."""
    solution = model._solution
    assigned = {}
    for name, fitted in model._attributes(solution).items():
        now = vars(model).get(name, fitted)
        if now is not fitted and _differs(now, fitted):
            assigned[name] = np.asarray(now) if np.ndim(now) else now
    return SavedModel(plain_parameters(model), portable_solution(model, solution), assigned)


def keeps_rows(model: object) -> bool:
    """Whether the user lets what shows the training rows leave the process."""
    return getattr(model, "store_basis", "auto") is True


def portable_solution(model: "Estimator", solution: Any) -> Any:
    """What a file or a pickle of `model` holds of its `solution`."""
    if keeps_rows(model):
        return recentred(solution)
    if isinstance(solution, GroupedSolution):
        return solution.without_rows()
    return recentred(without_rows(solution))


def plain_parameters(model: Any) -> dict[str, object]:
    parameters = {}
    for name, value in model.get_params(deep=False).items():
        try:
            parameters[name] = _plain(value)
        except TypeError as error:
            if name not in ("cv", "scoring"):  # which only another fit would use
                raise ValueError(
                    f"The model cannot be saved: its parameter {name} holds {error}, and a dridge "
                    f"file holds no code. Fit with {name} given as a name or as numbers, or pickle "
                    "the model."
                ) from None
            warn(
                f"{name} holds {error}, which is not saved. The loaded model has all of its "
                f"results, but to fit it again give it set_params({name}=...).",
                UserWarning,
            )
            parameters[name] = UnsavedSplitter(type(value).__name__)
    return parameters


def from_saved(cls: type["Estimator"], saved: SavedModel, *, lazy: bool) -> "Estimator":
    model = cls(**_all_live(saved.parameters))._adopt(saved.solution, lazy=lazy)
    for name in saved.assigned.keys() & vars(model):
        setattr(model, name, saved.assigned[name])
    return model


def _differs(now: ArrayLike, fitted: object) -> bool:
    if isinstance(fitted, Lazy):
        return not is_untouched(now, fitted)
    if not isinstance(fitted, np.ndarray | float):
        return False
    both_real = np.asarray(now).dtype.kind == np.asarray(fitted).dtype.kind == "f"
    return not np.array_equal(now, fitted, equal_nan=both_real)


def _plain(value: Any) -> object:
    """`value` in terms that `flatten` accepts, or a TypeError that names what is in the way."""
    cls = type(value)
    if value is None or isinstance(value, int | float | str | bytes | np.generic | UnsavedSplitter):
        return value
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, list | range):
        return list(map(_plain, value))
    if cls.__name__ in _INNER_ESTIMATORS and cls is getattr(ridge, cls.__name__):
        return SavedEstimator(cls.__name__, plain_parameters(value))
    if cls is np.random.RandomState:
        return SavedRandom(True, value.get_state(legacy=False))
    if cls is np.random.Generator and type(value.bit_generator).__name__ in _BIT_GENERATORS:
        return SavedRandom(False, dict(value.bit_generator.state))
    if cls.__name__ in _SPLITTERS and cls is getattr(model_selection, cls.__name__):
        # The repeated splitters keep the arguments of the one they repeat in `cvargs`.
        held = {**getattr(value, "cvargs", {}), **vars(value)}
        names = inspect.signature(cls).parameters
        return SavedSplitter(cls.__name__, {name: _plain(held[name]) for name in names})
    if isinstance(value, sparray | spmatrix):
        return SavedSparse.of(csr_array(value))
    if hasattr(value, "__array__"):
        return np.asarray(value)
    raise TypeError(f"a {cls.__name__}")


def _all_live(values: dict[str, object]) -> dict[str, object]:
    return {key: _live(each) for key, each in values.items()}


def _live(value: object) -> object:
    """The inverse of `_plain`."""
    if isinstance(value, dict):
        return _all_live(value)
    if isinstance(value, SavedSparse):
        return value.matrix()
    if isinstance(value, SavedEstimator):
        return _known(ridge, _INNER_ESTIMATORS, value.name)(**_all_live(value.parameters))
    if isinstance(value, SavedSplitter):
        return _known(model_selection, _SPLITTERS, value.name)(**_all_live(value.arguments))
    if isinstance(value, SavedRandom):
        bits = _known(np.random, _BIT_GENERATORS, value.state["bit_generator"])()
        if value.legacy:
            random = np.random.RandomState(bits)
            random.set_state(value.state)
            return random
        bits.state = value.state
        return np.random.Generator(bits)
    return value


def _known(module: ModuleType, names: tuple[str, ...], name: str) -> type:
    if name not in names:
        raise KeyError(name)
    return getattr(module, name)
