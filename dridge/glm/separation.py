"""Notices that a model has no minimum, since unpenalised columns predict some rows perfectly."""

import numpy as np

from dridge.core.errors import advice, quoted
from dridge.design.data import Data
from dridge.glm.working import Judgements, Working

#: Separation is certain where a step moves all other rows by less than this, on average.
_ROUNDING = 1e-13
#: Where a fit fails anyway, it is blamed on separation if they move by less than this.
_NEXT_TO_NOTHING = 1e-6


def suspected_separation(data: Data, models: list[Working], found: Judgements) -> str:
    """Sentences on it, if any model's last step looks like it. If certain, it is an error."""
    message = ""
    is_suspect = (found.n_escaping > 0) & (found.other_moves <= _NEXT_TO_NOTHING * found.n_rows)
    for number in np.flatnonzero(is_suspect):
        message = _described(data, models[number])
        if found.other_moves[number] <= _ROUNDING * found.n_rows[number]:
            raise ValueError(message)
    return message


def _described(data: Data, model: Working) -> str:
    is_running = abs(model.points[-1, :-1]) > 1e-3 * abs(model.points[model.place, :-1])
    targets = data.targets
    whose = "y" if targets.width == 1 else f"y {targets.column(model.number % targets.width)}"
    rows = "" if model.training_set is None else " in the training rows of a fold"
    if rows and not is_running.any():
        return (
            f"{whose} has the same value throughout{rows}, so there is no finite intercept. "
            "Use fewer folds or shuffled ones, " + advice("or {cv}.", cv="reml")
        )
    names = np.array(data.features.column_names())[is_running]
    return (
        f"There is no finite fit: unpenalised columns separate the values of {whose}{rows}, so the "
        f"coefficients of {quoted(names, 5)} grow without end. Penalise those columns, with an "
        "alpha and a penalty_factor above 0, or leave out the rows that they predict perfectly."
    )
