"""The routines that are called by address get integers of the size that their library takes."""

import ctypes

import numpy as np
import pytest
from scipy.linalg import cython_blas, cython_lapack
from threadpoolctl import threadpool_info

from dridge.backends import lapack
from tests.truth import assert_close

ROUTINES = ["dsyrk", "dgemv", "dgemm", "dtrmm", "dgeqrt", "dgemqrt"]

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@pytest.fixture
def ilp64(monkeypatch):
    """SciPy as an ILP64 build exports it, from the OpenBLAS in NumPy's wheel, which is one."""
    paths = [each["filepath"] for each in threadpool_info() if "openblas64_" in each["filepath"]]
    if not paths:
        pytest.skip("this NumPy has no OpenBLAS with 64-bit integers")
    library, signatures = ctypes.CDLL(paths[0]), {}
    for name in ROUTINES:
        capsules = (cython_blas if name in cython_blas.__pyx_capi__ else cython_lapack).__pyx_capi__
        signatures[name] = lapack._capsule_name(capsules[name]).replace(b"int *", b"int64_t *")
        capsule = new_capsule(library[f"scipy_{name}_64_"], signatures[name], None)
        monkeypatch.setitem(capsules, name, capsule)
    lapack._routine.cache_clear()
    yield  # a capsule only borrows its name, which `signatures` keeps until here
    lapack._routine.cache_clear()


def test_integers_have_the_size_that_the_signature_declares(request):
    def sizes():
        return {ctypes.sizeof(lapack._routine(name, 0)[1]) for name in ROUTINES}

    # SciPy has this from 1.18, the first that can be built either way.
    assert sizes() == {getattr(cython_blas, "_blas_int_size", lambda: 4)()}
    request.getfixturevalue("ilp64")
    assert sizes() == {8}


@pytest.mark.usefixtures("ilp64")
@pytest.mark.parametrize("t", [1, 3])
def test_every_routine_is_right_with_64_bit_integers(t):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(50, 20)), rng.normal(size=(50, t))
    gram, cross, rows = np.zeros((20, 20)), np.zeros((20, t)), X.copy()
    lapack.add_gram(gram, X)
    assert_close(gram, np.tril(X.T @ X))
    lapack.add_product(cross, X, Y)
    assert_close(cross, X.T @ Y)
    lapack.multiply_lower(rows, gram)
    assert_close(rows, X @ gram.T)
    R, top = X.copy("F"), Y.copy("F")
    lapack.householder_qr(R, top)
    assert_close(np.triu(R[:20]).T @ top[:20], cross)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("transposed", [False, True])
def test_triangular_solves(order, transposed):
    rng = np.random.default_rng(0)
    upper = np.asarray(np.triu(rng.standard_normal((5, 5))) + 4 * np.eye(5), order=order)
    found = (right := rng.standard_normal((5, 3))).copy()
    lapack.solve_upper(upper, found, transposed)
    assert_close((upper.T if transposed else upper) @ found, right)
