"""A result is right or it warns: leave-one-out beside wild rows, and values near underflow."""

import warnings

import numpy as np
import pytest

import dridge
from tests import truth


def wild(cause, n, p):
    X, y = truth.regression(n, p, seed=3)
    w = np.ones(n)
    if cause == "outlier":
        X[0, 1] = 1e12
    else:
        w = 10.0 ** np.random.default_rng(1).integers(-6, 7, n)
    return X, y, w


def exact_residuals(X, y, w, alpha):
    rows = np.arange(len(X))
    fits = (truth.exact_ridge(X[rows != i], y[rows != i], alpha, w[rows != i]) for i in rows)
    return np.array([y[i] - X[i] @ coef - b for i, (coef, b) in enumerate(fits)])


def outcome(compute):
    with warnings.catch_warnings(record=True, action="always") as caught:
        value = compute()
    return value, any(each.category is dridge.AccuracyWarning for each in caught)


@pytest.mark.parametrize("shape", [(14, 3), (8, 11)], ids=["tall", "wide"])
@pytest.mark.parametrize("cause", ["outlier", "weights"])
def test_leave_one_out_is_right_or_warns(cause, shape):
    X, y, w = wild(cause, *shape)
    expected = exact_residuals(X, y, w, 0.03)
    for solver in ("auto", "tsqr", "dual"):
        model = dridge.RidgeCV([0.03], cv="loo", solver=solver)
        errors, warned = outcome(lambda: model.fit(X, y, w).cv_errors_)  # noqa: B023
        assert warned or errors[0] == pytest.approx(np.mean(w * expected**2), rel=1e-8)
        residuals, warned = outcome(lambda: model.loo_residuals(X, y, w))  # noqa: B023
        assert warned or residuals == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("solver", ["auto", "tsqr"])
def test_a_tall_fit_refits_without_an_outlier_and_needs_no_warning(solver):
    X, y, w = wild("outlier", 14, 3)
    model = dridge.RidgeCV([0.03, 5.0], cv="loo", solver=solver).fit(X, y)
    expected = [np.mean(exact_residuals(X, y, w, alpha) ** 2) for alpha in (0.03, 5.0)]
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-9)
    with pytest.warns(dridge.AccuracyWarning, match="leave-one-out residuals may be"):
        model.loo_residuals(X, y)


MODELS = {
    "gram": dridge.RidgeCV(solver="gram"),
    "dual": dridge.RidgeCV(),
    "dual at one alpha": dridge.Ridge(),
    "cg": dridge.Ridge(solver="cg"),
    "pcr": dridge.PCR(),
    "kernel": dridge.KernelRidgeCV(),
    "kernel cg": dridge.KernelRidge(solver="cg"),
    "nystrom": dridge.KernelRidge(solver="nystrom"),
}


@pytest.mark.parametrize(("unit", "problem"), [(1e-169, "underflow"), (1e169, "overflow")])
@pytest.mark.parametrize("name", MODELS)
def test_a_target_whose_squares_float64_cannot_hold_is_refused(name, unit, problem):
    X, y = truth.regression(10, 14)
    with pytest.raises(ValueError, match=f"squares of y {problem}"):
        MODELS[name].fit(X, y * unit)


def test_score_refuses_it_too():
    X, y = truth.regression(30, 3)
    with pytest.raises(ValueError, match="squares of y underflow"):
        dridge.Ridge().fit(X, y).score(X, y * 1e-169)


@pytest.mark.parametrize("seed", range(8))
def test_a_row_that_alone_decides_an_unpenalised_coefficient_has_no_residual(seed):
    X, y = truth.regression(11, 23, seed=seed)
    X[:, 0] = np.arange(11) == 6
    model = dridge.Ridge(penalty_factor=np.arange(23) > 1).fit(X, y)
    with pytest.warns(dridge.AccuracyWarning, match="leverage near 1"):
        model.loo_residuals(X, y)


@pytest.mark.parametrize("seed", range(4))
def test_a_row_that_is_wild_in_every_column_and_in_y(seed):
    X, y = truth.regression(15, 19, seed=seed)
    X[0], y[0] = 1e12, 1e12
    Z = X / X.std(axis=0)
    with warnings.catch_warnings(action="ignore"):
        model = dridge.Ridge(20.0, standardize=True).fit(X, y)
    coef, intercept = truth.exact_ridge(Z[1:], y[1:], 20.0)
    found, warned = outcome(lambda: model.loo_residuals(X, y)[0])
    assert warned or found == pytest.approx(y[0] - Z[0] @ coef - intercept, rel=1e-6)
