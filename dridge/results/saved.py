"""The records in which a model and its parameters are written down."""

from typing import Any

from scipy.sparse import csr_array

from dridge.core.arrays import Indices, Vector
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
class SavedSparse:
    """A sparse matrix, row by row."""

    n_columns: int
    starts: Indices  #: where each row's entries start, and where the last one's stop
    columns: Indices
    values: Vector

    @classmethod
    def of(cls, rows: csr_array) -> "SavedSparse":
        return cls(rows.shape[1], rows.indptr, rows.indices, rows.data)

    def matrix(self) -> csr_array:
        shape = len(self.starts) - 1, self.n_columns
        matrix = csr_array((self.values, self.columns, self.starts), shape)
        matrix.check_format(full_check=True)  # SciPy would read beyond the ends of a damaged one
        return matrix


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
