"""BLAS and LAPACK routines called without the GIL.

SciPy's Python wrappers of these routines hold the GIL, which would let one thread work at a time.
The same routines are exported for Cython, and ctypes releases the GIL while it calls them.
"""

import ctypes
import re
from functools import cache
from typing import Any, Literal

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from dridge.core.arrays import Array, Matrix, Vector, spans

#: LAPACK applies reflectors in blocks of at most so many.
_BLOCK = 64
#: A lower triangle is added in bands of so many rows.
_BAND = 128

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
    """Call a Fortran routine, which takes every argument by reference."""
    routine, integer = _routine(name, len(arguments))
    references: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            references.append(argument.ctypes.data)
        elif isinstance(argument, int):
            references.append(ctypes.byref(integer(argument)))
        elif isinstance(argument, float):
            references.append(ctypes.byref(ctypes.c_double(argument)))
        else:
            references.append(argument)
    routine(*references)


def _require(order: Literal["C_CONTIGUOUS", "F_CONTIGUOUS"], *matrices: Matrix) -> None:
    # These routines see only addresses, so a wrong layout would be a silently wrong number.
    if not all(m.dtype == np.float64 and m.flags[order] for m in matrices):
        raise TypeError(f"Expected float64 matrices that are {order}.")


def add_gram(total: Matrix, tile: Matrix) -> None:
    """Add tileᵀ tile to the lower triangle of the C-ordered `total`."""
    rows, p = tile.shape
    by_rows = tile.flags.c_contiguous
    _require("C_CONTIGUOUS", total, tile if by_rows else tile.T)
    if rows and p:
        # Fortran sees a C-ordered matrix transposed, and so its lower triangle as the upper.
        trans, lead = (b"N", p) if by_rows else (b"T", rows)
        _call("dsyrk", b"U", trans, p, rows, 1.0, tile, lead, 1.0, total, p)


def add_float32_gram(total: Matrix, tile: Array) -> None:
    """The same for a float32 tile, whose products are summed in float32."""
    rows, p = tile.shape
    if tile.dtype != np.float32 or not tile.flags.forc:
        raise TypeError("Expected a contiguous float32 matrix.")
    trans, lead = (b"N", p) if tile.flags.c_contiguous else (b"T", rows)
    one = np.ones(1, np.float32)
    zero = np.zeros(1, np.float32)
    part = np.zeros((p, p), np.float32)
    _call("ssyrk", b"U", trans, p, rows, one, tile, lead, zero, part, p)
    for band in spans(p, _BAND):
        total[band, : band.stop] += part[band, : band.stop]


def add_product(total: Matrix, left: Matrix, right: Matrix) -> None:
    """Add leftᵀ right to the C-ordered `total`. The others may be in either order."""
    rows, p = left.shape
    t = right.shape[1]
    a = left.flags.c_contiguous
    b = right.flags.c_contiguous
    _require("C_CONTIGUOUS", total, left if a else left.T, right if b else right.T)
    if not (rows and p and t):
        return
    if t == 1:
        trans, shape = (b"N", (p, rows)) if a else (b"T", (rows, p))
        _call("dgemv", trans, *shape, 1.0, left, shape[0], right, 1, 1.0, total, 1)
    else:
        ways = (b"N" if b else b"T"), (b"T" if a else b"N")
        operands = right, t if b else rows, left, p if a else rows
        _call("dgemm", *ways, t, p, rows, 1.0, *operands, 1.0, total, t)


def householder_qr(X: Matrix, Y: Matrix) -> None:
    """Overwrite the upper triangle of X with R, and Y with QᵀY. Both are Fortran-ordered."""
    _require("F_CONTIGUOUS", X, Y)
    m, p = X.shape
    t = Y.shape[1]
    k = min(m, p)
    if k == 0:
        return
    panel = min(k, 16 if p <= 128 else 48 if p <= 1024 else 96)
    reflectors = np.empty(panel * k)
    work = np.empty(panel * max(p, t))
    status = np.zeros(1, np.int64)  # room for either integer; it reports only illegal arguments
    _call("dgeqrt", m, p, panel, X, m, reflectors, panel, work, status)
    if t:
        _call("dgemqrt", b"L", b"T", m, t, k, panel, X, m, reflectors, panel, Y, m, work, status)


def multiply_lower(rows: Matrix, lower: Matrix) -> None:
    """Overwrite `rows` with rows · lowerᵀ, for a lower triangular matrix. Both are C-ordered."""
    _require("C_CONTIGUOUS", rows, lower)
    count, p = rows.shape
    if count and p:
        _call("dtrmm", b"L", b"U", b"T", b"N", p, count, 1.0, lower, p, rows, p)


def solve_upper(upper: Matrix, right: Matrix, transposed: bool) -> None:
    """Overwrite the C-ordered `right` with R⁻¹ right, or R⁻ᵀ right. R may be in either order."""
    by_rows = upper.flags.c_contiguous
    p, t = right.shape
    _require("C_CONTIGUOUS", right, upper if by_rows else upper.T)
    # Fortran sees rightᵀ, and solves from the other side.
    shape = b"L" if by_rows else b"U", b"T" if by_rows == transposed else b"N"
    _call("dtrsm", b"R", *shape, b"N", t, p, 1.0, upper, p, right, t)


def reflect(reflectors: Matrix, sizes: Vector, columns: Matrix, *, transposed: bool) -> None:
    """Overwrite `columns` with Q or Qᵀ times them, for the Q of `dsytrd`'s lower triangle.

    Both matrices are Fortran-ordered. LAPACK writes to the `reflectors`, and restores them.
    """
    _require("F_CONTIGUOUS", reflectors, sizes, columns)
    p, t = columns.shape
    work = np.empty(_BLOCK * (t + 2 * _BLOCK))
    status = np.zeros(1, np.int64)
    trans = b"T" if transposed else b"N"
    operands = reflectors, p, sizes, columns, p
    _call("dormtr", b"L", b"L", trans, p, t, *operands, work, len(work), status)


def bidiagonal_svd(diagonal: Vector, below: Vector, columns: Matrix) -> bool:
    """Overwrite `diagonal` with the singular values, and the Fortran-ordered `columns` with Uᵀ
    times them. U is never formed. False if the iteration did not converge.
    """
    _require("F_CONTIGUOUS", diagonal, below, columns)
    p, t = columns.shape
    work = np.empty(4 * p)
    status = np.zeros(1, np.int64)
    no_vectors = work, 1, work, 1
    _call("dbdsqr", b"L", p, 0, 0, t, diagonal, below, *no_vectors, columns, p, work, status)
    return not status[0]


def tridiagonal_eigenvectors(diagonal: Vector, below: Vector) -> Matrix:
    """By divide and conquer, for ascending eigenvalues. The result is Fortran-ordered."""
    p = len(diagonal)
    vectors = np.empty((p, p), order="F")
    work = np.empty(1 + 4 * p + p * p)
    integers = np.empty(3 + 5 * p, np.int64)
    status = np.zeros(1, np.int64)
    workspaces = work, len(work), integers, len(integers)
    _call("dstedc", b"I", p, np.array(diagonal), np.array(below), vectors, p, *workspaces, status)
    if status[0]:
        raise np.linalg.LinAlgError("The eigendecomposition did not converge.")
    return vectors
