"""The records in which a model and its parameters are written down."""

from typing import Any

from dridge.core.errors import printable
from dridge.core.records import record


@record
class SavedModel:
    parameters: dict[str, Any]
    solution: Any
    #: Fitted attributes that were assigned to after the fit, such as a thresholded `coef_`.
    assigned: dict[str, Any]


@record
class SavedEstimator:
    """One that is a parameter of another."""

    name: str
    parameters: dict[str, Any]


@record
class SavedSplitter:
    name: str
    arguments: dict[str, Any]


@record
class SavedRandom:
    legacy: bool  #: a RandomState, not a Generator
    state: dict[str, Any]


@record
class UnsavedSplitter:
    """Takes the place of a `cv` that is code. No fit accepts it, and the error shows this text."""

    name: str

    def __repr__(self) -> str:
        return f"<a {printable(self.name)} that was not saved: give it again with set_params>"
