"""SciPy sparse matrices."""

import numpy as np
import scipy.sparse
from dask.base import tokenize

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.memory import array_bytes
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.base import matrix_shape


class SparseSource(InMemory):
    """Read by rows as CSR and by columns as CSC. Any other format costs a copy of the non-zeros."""

    sparse = True

    def __init__(self, matrix: scipy.sparse.sparray | scipy.sparse.spmatrix, name: str) -> None:
        schema = matrix_shape(matrix.shape, name)
        self.matrix = matrix if matrix.ndim == 2 else matrix.reshape(-1, 1)
        self._by_format: dict[type, scipy.sparse.sparray] = {}
        super().__init__(name, matrix.shape[0], schema, matrix.dtype, (1, 1))
        self._stored = array_bytes(matrix.dtype, values=matrix.nnz)
        self._stored += array_bytes(np.int64, columns=matrix.nnz, row_starts=self.shape[0])

    @property
    def nbytes(self) -> int:
        return self._stored

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return 2 * self.nbytes * n_rows * n_columns // (self.shape[0] * self.shape[1])

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        all_rows, all_columns = self.everything
        by_columns = rows == all_rows and columns != all_columns
        kind = scipy.sparse.csc_array if by_columns else scipy.sparse.csr_array
        if kind not in self._by_format:
            self._by_format[kind] = kind(self.matrix)
        return self._by_format[kind][rows, columns]

    def fingerprint(self) -> str:
        by_rows = scipy.sparse.csr_array(self.matrix)
        return tokenize(by_rows.data, by_rows.indices, by_rows.indptr, self.shape)
