"""The double's cuBLAS and cuSOLVER."""

import threading
from contextlib import contextmanager

import numpy as np
import scipy.linalg

from tests.cupy_double import gpu
from tests.cupy_double.array import launch, ndarray, require_arrays
from tests.cupy_double.functions import empty, note_sum

_errors = threading.local()


@contextmanager
def errstate(*, linalg):
    before, _errors.linalg = getattr(_errors, "linalg", "ignore"), linalg
    try:
        yield
    finally:
        _errors.linalg = before


def _product(name, a, b, out, alpha, beta, written):
    """Set the `written` entries of `out` to alpha·ab + beta·out."""
    assert a.ndim == b.ndim == 2
    assert a.dtype == b.dtype == out.dtype
    assert a.shape[1] == b.shape[0]
    assert out.shape == (a.shape[0], b.shape[1])
    if a.dtype.char not in "fd":
        raise TypeError("invalid dtype")
    if 0 in (a.size, b.size):  # CuPy can pass a leading dimension of 0
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    gpu.state.calls[name] += 1
    gpu.state.handles.add(threading.current_thread())
    note_sum(a.dtype, a.shape[1])

    def kernel(a, b, out):
        np.copyto(out, alpha * (a @ b) + (beta * out if beta else 0), where=written)

    launch(kernel, a, b, out)
    return out


def _op(trans, a):
    require_arrays(a)
    return {"N": a, "T": a.T}[trans]


def syrk(trans, a, out, alpha=1.0, beta=0.0, lower=False):
    require_arrays(out)
    if not (a.flags.c_contiguous if out.flags.c_contiguous else a.flags.f_contiguous):
        gpu.state.calls["copy for syrk"] += 1
    a, triangle = _op(trans, a), np.tri(len(out), dtype=bool)
    return _product("syrk", a, a.T, out, alpha, beta, triangle if lower else triangle.T)


def gemm(transa, transb, a, b, out=None, alpha=1.0, beta=0.0):
    a, b = _op(transa, a), _op(transb, b)
    if out is None:
        out, beta = empty((len(a), b.shape[1]), a.dtype, "F"), 0.0
    require_arrays(out)
    gpu.state.calls["copy for gemm"] += sum(not each.flags.forc for each in (a, b, out))
    return _product("gemm", a, b, out, alpha, beta, True)


def _at(address, dtype, count, shape, lead, step):
    """The Fortran-ordered matrices at an address, which must lie within one allocation."""
    if lead < shape[0]:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    with gpu.lock:
        memories = list(gpu.allocations.values())
    for memory in memories:
        if 0 <= (offset := address - memory.owner.ctypes.data) < memory.owner.nbytes:
            strides = [each * dtype.itemsize for each in (step, 1, lead)]
            flat = memory.owner.ravel("K")
            return ndarray(np.ndarray((count, *shape), dtype, flat, offset, strides), memory)
    raise RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED")


def strided_batched(scalar):
    """`sgemmStridedBatched` or `dgemmStridedBatched`, which take addresses."""
    dtype = np.dtype(scalar)

    def routine(handle, ta, tb, m, n, k, alpha, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count):
        alpha, beta = (scalar.from_address(each).value for each in (alpha, beta))
        assert (handle, beta) == (gpu.Device.cublas_handle, 0)
        is_same = (a, lda, sa, m) == (b, ldb, sb, n) and ta != tb
        a = _at(a, dtype, count, (k, m) if ta else (m, k), lda, sa)
        b = a if is_same else _at(b, dtype, count, (n, k) if tb else (k, n), ldb, sb)
        gpu.state.calls["batched gemm"] += 1
        note_sum(dtype, k)

        def kernel(a, b, c):
            c[...] = alpha * ((a.swapaxes(1, 2) if ta else a) @ (b.swapaxes(1, 2) if tb else b))

        launch(kernel, a, b, _at(c, dtype, count, (m, n), ldc, sc))

    return routine


def _solve(function, a, copies, **options):
    """Decompose `a` beside so many `copies` of it. A failure is silent unless it is asked for."""
    require_arrays(a)
    gpu.state.calls[function.__name__] += 1
    gpu.state.allocate(copies * a.nbytes)
    try:
        if gpu.state.solver_fails:
            if getattr(_errors, "linalg", "ignore") == "raise":
                raise np.linalg.LinAlgError("Error reported in cuSOLVER.")
            a = a * 0
        return launch(function, a, **options)
    finally:
        gpu.state.release(copies * a.nbytes)


def qr(a, mode="reduced"):
    return _solve(np.linalg.qr, a, 1, mode=mode)


def eigh(a, UPLO="L"):
    return _solve(np.linalg.eigh, a, 3, UPLO=UPLO)


def svd(a, full_matrices=True):
    return _solve(np.linalg.svd, a, 2, full_matrices=full_matrices)


def cholesky(a):
    """One that fails gives rubbish, unless errors are asked for."""
    try:
        return _solve(np.linalg.cholesky, a, 1)
    except np.linalg.LinAlgError:
        if getattr(_errors, "linalg", "ignore") == "raise":
            raise
        return a * np.nan


def solve_triangular(a, b, trans=0, lower=False):
    require_arrays(a, b)
    if 0 in a.shape:
        raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE")
    gpu.state.calls["copy for trsm"] += not a.flags.f_contiguous
    return launch(scipy.linalg.solve_triangular, a, b, trans, lower, check_finite=False)
