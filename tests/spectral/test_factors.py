"""X's factor is made once, and serves any targets on the same rows."""

import numpy as np
import pytest

import dridge
from dridge.backends import CpuBackend
from dridge.results.summary import statistics_of
from dridge.spectral.dual import DualFactor, RowProducts
from dridge.spectral.penalty import Penalty
from dridge.spectral.primal import PrimalFactor
from tests import truth
from tests.truth import assert_close


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("solver", ["gram", "tsqr"])
def test_primal(solver, fit_intercept):
    (X, Y), factors = truth.regression(40, 5, 4), np.array([0, 1, 2, 1, 0.5])
    first, second = (
        statistics_of(dridge.summarize(X, y, solver=solver)) for y in (Y[:, 0], Y[:, 1:])
    )
    factor = PrimalFactor(first, Penalty(fit_intercept, False, factors), CpuBackend())
    expected = truth.ridge(X, Y[:, 1:], 2.0, fit_intercept=fit_intercept, penalty_factor=factors)
    assert_close(factor.project(second, 1e-8).coef(2.0), expected[0])


@pytest.mark.parametrize("squared", [True, False])
def test_dual(squared):
    (X, Y), w = truth.regression(12, 20, 3), truth.weights(12, zeros=0)
    matrix = X @ X.T if squared else np.linalg.qr(X.T, mode="r")
    factor = DualFactor(RowProducts(matrix, squared, X[:, :0], True), w, CpuBackend())
    for y in (Y[:, :1], Y[:, 1:]):
        found = factor.project(y, 1e-8).spectrum.gcv(np.array([2.0]))[0]
        assert_close(found, truth.gcv(X, y, 2.0, w), 1e-9)
