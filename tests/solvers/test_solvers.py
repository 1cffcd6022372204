"""Every solver gives the dense answer, on every shape and with every setting."""

import numpy as np
import pytest
import sklearn.linear_model

import dridge
from tests import truth
from tests.truth import assert_close

SOLVERS = ["auto", "gram", "tsqr", "dual"]
SHAPES = {"tall": (60, 7), "wide": (14, 33)}
SETTINGS = {
    "plain": {},
    "no intercept": {"fit_intercept": False},
    "standardize": {"standardize": True},
    "standardize, no intercept": {"standardize": True, "fit_intercept": False},
    "factors": {"penalty_factor": [0, 2.5, 0, 0.3]},
    "factors, standardize": {"penalty_factor": [0, 2.5], "standardize": True},
    "factors, no intercept": {"penalty_factor": [0, 2.5], "fit_intercept": False},
}


def settings_for(name, p):
    settings = dict(SETTINGS[name])
    if "penalty_factor" in settings:
        given = settings["penalty_factor"]
        settings["penalty_factor"] = np.append(given, np.ones(p - len(given)))
    return settings


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_path_equals_dense_solves(solver, shape, setting, weighted):
    (n, p), alphas = SHAPES[shape], [30.0, 0.1, 2.0]
    X, y = truth.regression(n, p, 2)
    w, settings = truth.weights(n) if weighted else None, settings_for(setting, p)
    model = dridge.RidgeCV(alphas, cv="gcv", solver=solver, **settings).fit(X, y, w)
    path = model.path_
    for i, alpha in enumerate(alphas):
        coef, intercept = truth.ridge(X, y, alpha, w, **settings)
        H = truth.hat_matrix(X, alpha, w, **settings)
        assert_close(path.coef()[i], coef)
        assert_close(path.intercept()[i], intercept)
        assert_close(path.df[i], np.trace(H) - settings.get("fit_intercept", True))
        assert_close(path.rss[i], (np.ones(n) if w is None else w) @ (y - H @ y) ** 2, 1e-9)
        assert_close(model.cv_errors_[i], truth.gcv(X, y, alpha, w, **settings), 1e-9)
    assert model.alpha_ == alphas[np.argmin(model.cv_errors_.mean(axis=1))]
    assert_close(model.coef_, truth.ridge(X, y, model.alpha_, w, **settings)[0])
    assert_close(model.predict(X), X @ model.coef_.T + model.intercept_)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("t", [None, 1, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_equals_scikit_learn_in_values_and_shapes(shape, t, fit_intercept):
    X, y = truth.regression(*SHAPES[shape], t)
    w = truth.weights(len(X))
    ours = dridge.Ridge(0.7, fit_intercept=fit_intercept).fit(X, y, w)
    theirs = sklearn.linear_model.Ridge(0.7, fit_intercept=fit_intercept).fit(X, y, w)
    assert_close(ours.coef_, theirs.coef_)
    assert_close(ours.intercept_, theirs.intercept_)
    assert_close(ours.predict(X), theirs.predict(X))
    assert_close(ours.score(X, y, w), theirs.score(X, y, w))


def test_auto_takes_the_dual_when_columns_outnumber_rows():
    assert dridge.Ridge().fit(*truth.regression(20, 21)).solver_ == "dual"
    assert dridge.Ridge().fit(*truth.regression(21, 20)).solver_ == "gram"


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual"])
def test_alpha_zero_is_least_squares_with_the_smallest_penalty(solver, shape, standardize):
    X, y = truth.regression(*SHAPES[shape])
    X = np.column_stack([X, X[:, 0] * 2, np.full(len(X), 0.1)])
    model = dridge.Ridge(0, solver=solver, standardize=standardize).fit(X, y)
    assert_close(model.coef_, truth.ridge(X, y, 0, standardize=standardize)[0])
    assert model.coef_[-1] == 0


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_column_means_of_1e8_cost_nothing(solver, shape):
    X, y = truth.regression(*SHAPES[shape])
    X, y, w = X + 1e8, y - 1e8, truth.weights(len(X), zeros=0)
    coef, _ = truth.exact_ridge(X, y, 0.5, w)
    assert_close(dridge.Ridge(0.5, solver=solver).fit(X, y, w).coef_, coef, 1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_rows_of_weight_zero_are_ignored_whatever_they_hold(solver, shape):
    X, y = truth.regression(*SHAPES[shape])
    w = truth.weights(len(X), zeros=0)
    w[[0, 5]], X[0, 2], X[5], y[5] = 0, np.nan, np.inf, np.nan
    model = dridge.Ridge(solver=solver).fit(X, y, w)
    assert_close(model.coef_, truth.ridge(X, y, 1.0, w)[0])
    assert model.n_samples_ == len(X) - 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_an_alpha_for_each_target(solver, shape):
    X, y = truth.regression(*SHAPES[shape], 3)
    alphas = [0.1, 50.0, 3.0]
    model = dridge.Ridge(alphas, solver=solver).fit(X, y)
    for j, alpha in enumerate(alphas):
        H = truth.hat_matrix(X, alpha)
        rss = ((y[:, j] - H @ y[:, j]) ** 2).sum()
        assert_close(model.coef_[j], truth.ridge(X, y[:, j], alpha)[0])
        assert_close(model.df_[j], np.trace(H) - 1)
        assert_close(model.noise_variance_[j], rss / (len(X) - np.trace(H)), 1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_users_arrays_are_never_changed(solver):
    X, y = truth.regression(30, 12, 2)
    w = truth.weights(30)
    before = [each.copy() for each in (X, y, w)]
    for cv in ("gcv", "loo", 3):
        dridge.RidgeCV(cv=cv, solver=solver, standardize=True).fit(X, y, w).score(X, y, w)
    for each, was in zip((X, y, w), before, strict=True):
        np.testing.assert_array_equal(each, was)


@pytest.mark.parametrize("solver", SOLVERS)
def test_degenerate_data(solver):
    one_row = dridge.Ridge(solver=solver).fit([[1.0, 2.0]], [3.0])
    assert (list(one_row.coef_), one_row.intercept_) == ([0, 0], 3)
    assert np.isnan(one_row.noise_variance_)
    X, y = truth.regression(12, 3)
    constant_x = dridge.RidgeCV(solver=solver).fit(np.ones((12, 3)), y)
    assert not constant_x.coef_.any()
    assert_close(constant_x.intercept_, y.mean())
    for cv in ("gcv", "loo", "reml", 3):
        constant_y = dridge.RidgeCV(solver=solver, cv=cv).fit(X, np.full(12, 0.3))
        assert not constant_y.coef_.any()
        assert constant_y.intercept_ == 0.3
    unpenalised = dridge.RidgeCV(solver=solver, penalty_factor=[0, 0, 0]).fit(X, y)
    assert_close(unpenalised.coef_, truth.ridge(X, y, 0)[0])
