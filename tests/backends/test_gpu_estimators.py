"""The other estimators give on a GPU what they give on the CPU, where they meet their oracles."""

import pytest

import dridge
from tests import truth
from tests.truth import assert_close

pytestmark = pytest.mark.cuda

MODELS = {
    "cg": lambda: dridge.Ridge(solver="cg"),
    "pcr": lambda: dridge.PCR(3),
    "rbf": lambda: dridge.KernelRidge(kernel="rbf"),
    "laplacian": lambda: dridge.KernelRidge(kernel="laplacian"),
    "nystrom": lambda: dridge.KernelRidge(
        kernel="rbf", solver="nystrom", n_components=10, random_state=0
    ),
    "kernel cv": lambda: dridge.KernelRidgeCV(kernel="rbf"),
}


@pytest.mark.parametrize("name", MODELS)
def test_cupy_in_and_cupy_out(cupy, name):
    X, y = truth.regression(40, 5)
    expected = MODELS[name]().fit(X, y)
    gX, gy = cupy.asarray(X), cupy.asarray(y)
    model = MODELS[name]().fit(gX, gy)
    assert_close(model.predict(gX).get(), expected.predict(X), 1e-7)
    assert_close(model.score(gX, gy), expected.score(X, y), 1e-7)
