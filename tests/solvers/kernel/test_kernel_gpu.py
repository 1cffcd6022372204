"""Kernel fits on a GPU equal those on the CPU."""

import numpy as np
import pytest

import dridge
from dridge import KernelRidge, KernelRidgeCV
from dridge.core.arrays import to_host
from tests.kernel_truth import waves
from tests.truth import assert_close

pytestmark = pytest.mark.cuda


def inverse_quadratic(A, B):
    return 1 / (1 + ((A[:, None] - B) ** 2).sum(axis=2))


@pytest.mark.each_once
@pytest.mark.parametrize("solver", ["exact", "cg", "nystrom"])
@pytest.mark.parametrize(
    "kernel", ["linear", "poly", "rbf", "laplacian", "matern32", "matern52", inverse_quadratic]
)
def test_rows_on_the_gpu(cupy, kernel, solver):
    X, y, w, new = waves(270, t=2)
    model = KernelRidge(0.3, kernel=kernel, fit_intercept=True, solver=solver, random_state=0)
    score, expected = model.fit(X, y, w).score(X, y), model.predict(new)
    std = None if solver == "cg" else model.predict(new, return_std=True)[1]
    X, y, w, new = map(cupy.asarray, (X, y, w, new))
    found = model.fit(X, y, w).predict(new)
    assert isinstance(found, cupy.ndarray)
    assert_close(to_host(found), expected, 1e-6 if solver == "cg" else 1e-8)
    assert model.score(X, y) == pytest.approx(score)
    if std is not None:
        assert_close(to_host(model.predict(new, return_std=True)[1]), std, 1e-8)


@pytest.mark.parametrize("solver", ["exact", "nystrom"])
@pytest.mark.parametrize("cv", ["loo", 3])
def test_a_search_streamed_to_the_gpu(cupy, cv, solver):
    X, y, _, new = waves(90, t=2)
    X[:, 0] += 1e3 * (np.arange(90) % 2)  # far enough apart that rows are subtracted
    y[:, 1] = X[::-1, 1]
    model = KernelRidgeCV([0.1, 9], cv=cv, kernel="rbf", alpha_per_target=True, solver=solver)
    errors, expected = model.fit(X, y).cv_errors_, model.predict(new, return_std=True)
    with dridge.set_options(device="cuda"):
        assert_close(model.fit(X, y).cv_errors_, errors, 1e-8)
        assert_close(model.predict(new, return_std=True), expected, 1e-8)
