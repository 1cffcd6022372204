"""A sparse matrix as a record, which can be written down."""

from scipy.sparse import csr_array

from dridge.core.arrays import Indices, Vector
from dridge.core.records import record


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
