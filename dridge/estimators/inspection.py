"""What the report and the plots ask of any fitted estimator."""

from typing import Any

import numpy as np

from dridge.core.errors import printable
from dridge.estimators.base import Estimator, LinearModel
from dridge.results.solution import Solution

CRITERIA = {
    "gcv": "GCV",
    "weighted gcv": "weighted GCV",
    "reml": "REML",
    "loo": "leave-one-out error",
    "folds": "k-fold error",
    "validation": "validation error",
}


def criterion_label(criterion: str, scoring: str | None) -> str:
    """`criterion` is a name, or those of different targets joined by " or "."""
    label = " or ".join(CRITERIA.get(name, "") for name in criterion.split(" or "))
    if scoring == "neg_deviance":
        return label.replace("error", "deviance")
    return label if scoring is None else label.replace("error", f"−{printable(scoring)}")


def solution_of(model: object, purpose: str) -> Solution:
    """The record of a fitted dridge estimator."""
    if not isinstance(model, Estimator):
        raise ValueError(
            f"{purpose} takes a fitted dridge model; got {type(model).__name__}. "
            "Of a pipeline, pass the last step; for a saved model, call dridge.load first."
        )
    solution = any_solution_of(model)
    if not isinstance(solution, Solution):
        raise ValueError(f"{purpose} takes one model, and Grouped has many. Pass it model[key].")
    return solution


def any_solution_of(model: Estimator) -> Any:
    """Its `Solution`, or its `GroupedSolution`."""
    return model._solution


def is_edited(model: LinearModel) -> bool:
    """Whether `coef_` or `intercept_` has been changed since the fit."""
    now = model._coefficients()
    fitted = (model._solution.coef, model._solution.intercept)
    return not all(
        a is b or np.array_equal(a, b, equal_nan=True) for a, b in zip(now, fitted, strict=True)
    )


def column_name(names: tuple[str, ...] | None, index: int, letter: str) -> str:
    """Without `names`, one is made up from the position."""
    return f"{letter}{index}" if names is None else names[index]


def shortened(name: object, most: int = 28) -> str:
    """`name` made printable. A long one loses its middle, as names often differ at their ends."""
    text = printable(name)
    tail = most // 3
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"
