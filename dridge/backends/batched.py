"""cuBLAS's batched product, called directly: `cupy.matmul` would copy a transposed operand."""

import math

import numpy as np

from dridge.core.arrays import Array


def products_of_runs(left: Array, right: Array, run: int) -> Array:
    """leftᵀ right for each run of so many rows, shape (runs, columns of left, columns of right).

    The last run may be shorter. Both are float32 or float64, and may be any slice of rows of a
    contiguous matrix.
    """
    import cupy

    if left.dtype != right.dtype or len(left) != len(right):
        raise TypeError("Expected matrices of one dtype and one height.")
    cublas = cupy.cuda.cublas
    dtype = left.dtype
    routine = {"f": cublas.sgemmStridedBatched, "d": cublas.dgemmStridedBatched}[dtype.char]
    n, p = left.shape
    t = right.shape[1]
    out = cupy.empty((math.ceil(n / run), p, t), dtype)
    # Its scalars are read on the host: CuPy restores that mode wherever it changes it.
    handle = cupy.cuda.Device().cublas_handle
    one = np.ones(1, dtype)
    zero = np.zeros(1, dtype)
    whole, rest = divmod(n, run)
    for first, count, rows in ((0, whole, run), (whole, 1, rest)):
        if count and rows:
            # cuBLAS sees a C-ordered result transposed, so it is asked for rightᵀ left.
            a, a_by_rows = _operand(right[first * run :], run)
            b, b_by_rows = _operand(left[first * run :], run)
            a_op = cublas.CUBLAS_OP_N if a_by_rows else cublas.CUBLAS_OP_T
            b_op = cublas.CUBLAS_OP_T if b_by_rows else cublas.CUBLAS_OP_N
            product = (a_op, b_op, t, p, rows, one.ctypes.data, *a, *b)
            routine(handle, *product, zero.ctypes.data, out[first:].data.ptr, t, p * t, count)
    return out


def _operand(matrix: Array, run: int) -> tuple[tuple[int, int, int], bool]:
    """Its address, leading dimension and step from run to run; and whether it lies by rows."""
    # cuBLAS sees only addresses, so a wrong layout would be a silently wrong number.
    n, width = matrix.shape
    down, across = (s // matrix.itemsize for s in matrix.strides)
    if matrix.flags.c_contiguous:
        return (matrix.data.ptr, width, run * width), True
    if (down == 1 or n == 1) and across >= n:
        return (matrix.data.ptr, across, run), False
    raise TypeError("Expected rows of a contiguous matrix.")
