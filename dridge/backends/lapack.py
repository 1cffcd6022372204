"""BLAS and LAPACK routines called without the GIL.

SciPy's Python wrappers of these routines hold the GIL, which would let one thread work at a time.
The same routines are exported for Cython, and ctypes releases the GIL while it calls them.
"""

import ctypes
import re
from bisect import bisect_left
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from dridge.core.arrays import Array, Matrix, Vector

#: LAPACK applies reflectors in blocks of at most so many.
_BLOCK = 64
#: A QR of up to 128 columns takes panels of 16, one of up to 1,024 takes 48, and a wider one 96.
_PANELS_UP_TO = (128, 1024)
_PANELS = (16, 48, 96)

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(name: str, n_arguments: int) -> tuple[Any, Any]:
    """The routine, and the type of its integers."""
    capsule = {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}[name]
    signature = _capsule_name(capsule)
    address = _capsule_pointer(capsule, signature)
    # An ILP64 build of SciPy declares int64_t wherever the usual one has int.
    integer = ctypes.c_int if re.search(rb"\bint \*", signature) else ctypes.c_int64
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address), integer


def _call(name: str, *arguments: object) -> None:
    """Call a Fortran routine, which takes every argument by reference.

    Arrays must be Fortran-ordered, so a C-ordered one is passed transposed. A matrix stands for
    two arguments: its address and its leading dimension.
    """
    real = ctypes.c_float if name.startswith("s") else ctypes.c_double
    values: list[object] = []
    for argument in arguments:
        values.append(argument)
        if isinstance(argument, np.ndarray) and argument.ndim == 2:
            values.append(max(len(argument), 1))
    routine, integer = _routine(name, len(values))
    references: list[object] = []
    for value in values:
        if isinstance(value, np.ndarray):
            # The routine sees only an address, so a wrong layout would be a silently wrong number.
            if value.dtype != real or not value.flags.f_contiguous:
                raise TypeError(f"{name} was given an array of another dtype or order.")
            references.append(value.ctypes.data)
        elif isinstance(value, int):
            references.append(ctypes.byref(integer(value)))
        elif isinstance(value, float):
            references.append(ctypes.byref(real(value)))
        else:
            references.append(value)
    routine(*references)


def _lapack(name: str, *arguments: object) -> bool:
    """Call a routine of LAPACK, whose last argument is its status. False if it failed."""
    status = ctypes.c_int64()  # room for either integer
    _call(name, *arguments, ctypes.byref(status))
    return not status.value


def _operand(matrix: Array) -> tuple[bytes, Array]:
    """A contiguous matrix as BLAS takes it: whether to transpose it, and it in Fortran's order."""
    return (b"N", matrix) if matrix.flags.f_contiguous else (b"T", matrix.T)


def add_gram(total: Array, tile: Array) -> None:
    """Add tileᵀ tile to the lower triangle of the C-ordered `total`, which has the same dtype."""
    rows, p = tile.shape
    trans, operand = _operand(tile.T)
    name = "ssyrk" if tile.dtype == np.float32 else "dsyrk"
    _call(name, b"U", trans, p, rows, 1.0, operand, 1.0, total.T)


def add_product(total: Matrix, left: Matrix, right: Matrix) -> None:
    """Add leftᵀ right to the C-ordered `total`. The others may be in either order."""
    rows, t = right.shape
    if t == 1:
        trans, a = _operand(left.T)
        _call("dgemv", trans, *a.shape, 1.0, a, right[:, 0], 1, 1.0, total[:, 0], 1)
    else:
        trans_a, a = _operand(right.T)
        trans_b, b = _operand(left)
        _call("dgemm", trans_a, trans_b, t, len(total), rows, 1.0, a, b, 1.0, total.T)


def householder_qr(X: Matrix, Y: Matrix) -> None:
    """Overwrite the upper triangle of X with R, and Y with QᵀY. Both are Fortran-ordered."""
    m, p = X.shape
    t = Y.shape[1]
    k = min(m, p)
    if k == 0:
        return
    panel = min(k, _PANELS[bisect_left(_PANELS_UP_TO, p)])
    factors = np.empty((k, panel)).T
    work = np.empty(panel * max(p, t))
    _lapack("dgeqrt", m, p, panel, X, factors, work)
    _lapack("dgemqrt", b"L", b"T", m, t, k, panel, X, factors, Y, work)


def multiply_lower(rows: Matrix, lower: Matrix) -> None:
    """Overwrite `rows` with rows · lowerᵀ, for a lower triangular matrix. Both are C-ordered."""
    _call("dtrmm", b"L", b"U", b"T", b"N", len(lower), len(rows), 1.0, lower.T, rows.T)


def solve_upper(upper: Matrix, right: Matrix, transposed: bool) -> None:
    """Overwrite the C-ordered `right` with R⁻¹ right, or R⁻ᵀ right. R may be in either order."""
    # Fortran sees rightᵀ, and solves from the other side.
    trans, triangle = _operand(upper if transposed else upper.T)
    half = b"U" if upper.flags.f_contiguous else b"L"
    _call("dtrsm", b"R", half, trans, b"N", *right.T.shape, 1.0, triangle, right.T)


def reflect(reflectors: Matrix, sizes: Vector, columns: Matrix, *, transposed: bool) -> None:
    """Overwrite `columns` with Q or Qᵀ times them, for the Q of `dsytrd`'s lower triangle.

    Both matrices are Fortran-ordered. LAPACK writes to the `reflectors`, and restores them.
    """
    p, t = columns.shape
    work = np.empty(_BLOCK * (t + 2 * _BLOCK))
    trans = b"T" if transposed else b"N"
    _lapack("dormtr", b"L", b"L", trans, p, t, reflectors, sizes, columns, work, len(work))


def bidiagonal_svd(diagonal: Vector, below: Vector, columns: Matrix) -> bool:
    """Overwrite `diagonal` with the singular values, and the Fortran-ordered `columns` with Uᵀ
    times them. U is never formed. False if the iteration did not converge.
    """
    p, t = columns.shape
    unused = np.empty((1, 1))
    work = np.empty(4 * p)
    return _lapack("dbdsqr", b"L", p, 0, 0, t, diagonal, below, unused, unused, columns, work)


def tridiagonal_eigenvectors(diagonal: Vector, below: Vector) -> Matrix:
    """By divide and conquer, for ascending eigenvalues. The result is Fortran-ordered."""
    p = len(diagonal)
    vectors = np.empty((p, p), order="F")
    work = np.empty(1 + 4 * p + p * p)
    integers = (ctypes.c_int64 * (3 + 5 * p))()
    matrix = np.array(diagonal), np.array(below)
    if not _lapack("dstedc", b"I", p, *matrix, vectors, work, len(work), integers, len(integers)):
        raise np.linalg.LinAlgError("The eigendecomposition did not converge.")
    return vectors
