"""`partial_fit` and `fit_summary`."""

import pickle

import numpy as np
import pytest

import dridge
from tests import truth
from tests.truth import assert_close


@pytest.mark.parametrize("solver", ["auto", "tsqr"])
def test_partial_fit_continues_from_fit_and_fit_starts_again(solver):
    X, y = truth.regression(50, 5)
    model = dridge.Ridge(solver=solver).fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])
    assert model.solver_ == solver.replace("auto", "gram")
    assert_close(model.fit(X[:20], y[:20]).coef_, truth.ridge(X[:20], y[:20], 1.0)[0])


def test_nothing_is_solved_until_a_result_is_asked_for():
    X, y = truth.regression(30, 3)
    model = dridge.RidgeCV()
    for i in range(30):  # one row is too few to choose alpha, so solving at once would fail
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    repr(model)
    model = pickle.loads(pickle.dumps(model))
    assert "coef_" not in vars(model)
    assert_close(model.predict(X), dridge.RidgeCV().fit(X, y).predict(X), 1e-8)


def test_a_batch_that_fails_or_has_no_weight_changes_nothing():
    X, y = truth.regression(30, 3)
    model = dridge.Ridge().partial_fit(X, y).partial_fit(X * 2, y, np.zeros(30))
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, y)
    with pytest.raises(ValueError, match="2 features"):
        model.partial_fit(X[:, :2], y)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y * np.nan)
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])


@pytest.mark.parametrize("cv", ["loo", None, 3])
def test_criteria_that_need_rows_are_refused_with_the_alternatives(cv):
    X, y = truth.regression(30, 3)
    with pytest.raises(ValueError, match='cv="auto"'):
        dridge.RidgeCV(cv=cv).partial_fit(X, y)
    with pytest.raises(ValueError, match='cv="auto"'):
        dridge.RidgeCV(cv=cv).fit_summary(dridge.summarize(X, y))


@pytest.mark.parametrize(("solver", "message"), [("dual", "cannot use"), ("tsqr", "Gram summary")])
def test_a_solver_that_the_summary_cannot_serve_is_refused(solver, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge(solver=solver).fit_summary(dridge.summarize(*truth.regression(30, 3)))
