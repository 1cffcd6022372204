"""Notices that a model has no minimum, since unpenalised columns predict some rows perfectly."""

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.errors import advice, quoted
from dridge.design.data import Data
from dridge.glm.working import Judgement, Working

#: Separation is certain where a step moves all other rows by less than this, on average.
_ROUNDING = 1e-13
#: Where a fit fails anyway, it is blamed on separation if they move by less than this.
_NEXT_TO_NOTHING = 1e-6


def suspected_separation(data: Data, model: Working, judgement: Judgement) -> str:
    """Sentences on it, if the model's last step looks like it. If certain, it is an error."""
    if not judgement.n_escaping or judgement.other_moves > _NEXT_TO_NOTHING * judgement.n_rows:
        return ""
    message = _described(data, model, model.points[-1, :-1])
    if judgement.other_moves <= _ROUNDING * judgement.n_rows:
        raise ValueError(message)
    return message


def _described(data: Data, model: Working, moves: Vector) -> str:
    is_running = abs(moves) > 1e-3 * abs(model.points[model.place, :-1])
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
