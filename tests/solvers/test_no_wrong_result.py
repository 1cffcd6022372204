"""Under solver="auto", a result that may be wrong throughout is refused."""

import re

import numpy as np
import pytest

import dridge
from tests import truth
from tests.truth import assert_close

rng = np.random.default_rng(0)
WIDE = rng.normal(size=(900, 1000)) * np.geomspace(1e-3, 1, 1000)
TARGET = rng.normal(size=900)

ITERATING = {
    "one alpha": dridge.Ridge(1e-6, max_iter=3),
    "path": dridge.RidgeCV([1e-6, 1e-5], max_iter=3),
    "kernel": dridge.KernelRidge(1e-6, kernel="rbf", max_iter=1, random_state=0),
}


@pytest.mark.parametrize("name", ITERATING)
def test_an_iteration_that_auto_chose_must_converge(name):
    model, X = ITERATING[name], WIDE[:, :20] * 1e4 if name == "kernel" else WIDE
    X, y = (np.tile(X, (3, 1)) + rng.normal(size=(2700, X.shape[1])), np.tile(TARGET, 3))
    with dridge.set_options(memory_limit="22MB"):
        with pytest.raises(ValueError, match=r'converge.*solver="auto" iterates.*solver="cg"'):
            model.set_params(solver="auto").fit(X, y)
        with pytest.warns(dridge.AccuracyWarning, match="converge"):
            model.set_params(solver="cg").fit(X, y)
    assert model.set_params(solver="auto").fit(X, y).solver_ != "cg"


def nearly_dependent(n, p):
    X = rng.normal(size=(n, p))
    X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    return X, rng.normal(size=n)


def test_a_gram_summary_that_gives_no_digit_is_refused():
    X, y = nearly_dependent(100, 4)
    with pytest.raises(ValueError, match=r'wrong in every digit.*solver="tsqr"'):
        dridge.Ridge(0).fit_summary(dridge.summarize(X, y))
    with pytest.warns(dridge.AccuracyWarning, match="off by"):
        model = dridge.Ridge(0).fit_summary(dridge.summarize(X, y, solver="tsqr"))
    assert_close(model.coef_, truth.ridge(X, y, 0)[0], 1e-4)


def test_batches_that_give_no_digit_are_refused_and_not_lost():
    X, y = nearly_dependent(100, 4)
    model = dridge.Ridge(0).partial_fit(X[:50], y[:50])
    with pytest.raises(ValueError, match="wrong in every digit"):
        model.predict(X)
    model.set_params(alpha=1).partial_fit(X[50:], y[50:])
    assert_close(model.coef_, truth.ridge(X, y, 1)[0])


def test_a_perfect_fit_is_not_refused():
    X, _ = truth.regression(100, 4)
    with pytest.warns(dridge.AccuracyWarning):
        model = dridge.RidgeCV([1e-9]).fit_summary(dridge.summarize(X, X.sum(axis=1)))
    assert_close(model.coef_, np.ones(4), 1e-8)


def test_a_budget_too_small_for_the_stable_solver_is_named():
    X = rng.normal(size=(300, 600))
    X[:, 0] *= 1e10
    y = rng.normal(size=300)
    with dridge.set_options(memory_limit="11MB"), pytest.raises(ValueError, match="QR") as refusal:
        dridge.RidgeCV([1.0], cv="loo").fit(X, y)
    limit = re.search(r'memory_limit="(\w+)"', str(refusal.value))[1]
    with dridge.set_options(memory_limit=limit):
        model = dridge.RidgeCV([1.0], cv="loo").fit(X, y)
    expected = dridge.Ridge(penalty_factor=np.arange(600) > 0).fit(X, y)
    assert_close(model.predict(X), expected.predict(X), 1e-8)
