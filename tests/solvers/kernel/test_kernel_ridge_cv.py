"""The criteria of kernel ridge agree with refits, and pick alpha and gamma."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import dridge
from dridge import KernelRidge, KernelRidgeCV
from tests import internals
from tests.kernel_truth import bordered, held_out_error, rbf, waves
from tests.truth import assert_close

ALPHAS = np.array([1.0, 1e-3, 30.0, 0.05])
both_solvers = pytest.mark.parametrize("solver", ["exact", "nystrom"])
with_and_without_intercept = pytest.mark.parametrize("fit_intercept", [False, True])


@both_solvers
@with_and_without_intercept
@pytest.mark.parametrize(
    ("cv", "splitter"),
    [
        ("loo", LeaveOneOut()),
        (2, KFold(2)),
        (7, KFold(7)),
        (TimeSeriesSplit(3),) * 2,
        (ShuffleSplit(9, test_size=0.2, random_state=0),) * 2,
    ],
)
def test_held_out_errors_equal_refits(cv, splitter, fit_intercept, solver):
    X, y, w, new = waves(60, t=2)
    shared = {"kernel": "rbf", "gamma": 0.4, "fit_intercept": fit_intercept}
    model = KernelRidgeCV(ALPHAS, cv=cv, solver=solver, **shared).fit(X, y, w)
    K, splits = rbf(X, X, 0.4), list(splitter.split(X))
    expected = np.array([held_out_error(K, y, w, a, splits, fit_intercept) for a in ALPHAS])
    assert_close(model.cv_errors_, expected, 1e-8)
    assert model.alpha_ == ALPHAS[expected.mean(axis=1).argmin()]
    assert model.best_score_ == pytest.approx(-expected.mean(axis=1).min())
    single = KernelRidge(model.alpha_, **shared).fit(X, y, w)
    assert_close(model.predict(new, return_std=True), single.predict(new, return_std=True), 1e-8)


@pytest.mark.parametrize("t", [1, 2])
def test_large_folds_equal_refits(monkeypatch, t):
    """Neighbouring alphas then share a factor."""
    internals.set_thresholds(monkeypatch, kernel_fold_rows_per_target=10)
    X, y, w, _ = waves(150, t=t)
    alphas, K = np.logspace(2, -5, 20), rbf(X, X, 0.1)
    model = KernelRidgeCV(alphas, cv=5, kernel="rbf", gamma=0.1, fit_intercept=True).fit(X, y, w)
    expected = [held_out_error(K, y, w, a, KFold(5).split(X), True) for a in alphas]
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-8)


def test_groups_and_rows_of_weight_zero():
    X, y, w, _ = waves(70)
    w[::6], groups = 0, np.arange(70) % 11
    model = KernelRidgeCV(ALPHAS, cv=4, kernel="rbf", gamma=0.4).fit(X, y, w, groups=groups)
    splits = [(a[w[a] > 0], b[w[b] > 0]) for a, b in GroupKFold(4).split(X, y, groups)]
    K = rbf(X, X, 0.4)
    expected = [[held_out_error(K, y, w, a, [split], False) for a in ALPHAS] for split in splits]
    assert_close(model.fold_errors_, expected, 1e-8)


@both_solvers
@with_and_without_intercept
def test_gcv_and_the_path_follow_from_the_hat_matrix(solver, fit_intercept):
    X, y, w, _ = waves(50)
    model = KernelRidgeCV(ALPHAS, cv="gcv", kernel="rbf", gamma=0.4, fit_intercept=fit_intercept)
    path, K = model.set_params(solver=solver).fit(X, y, w).path_, rbf(X, X, 0.4)
    for i, alpha in enumerate(ALPHAS):
        coef, intercept, _ = bordered(K, np.eye(50), w, alpha, fit_intercept)
        hat = K @ coef + intercept
        rss = w @ (y - hat @ y) ** 2
        assert path.rss[i] == pytest.approx(rss, rel=1e-7)
        assert path.df[i] == pytest.approx(np.trace(hat) - fit_intercept)
        assert model.cv_errors_[i] == pytest.approx(50 * rss / (50 - np.trace(hat)) ** 2, rel=1e-7)
    assert_close(path.gcv, model.cv_errors_)


def test_reml_maximises_the_marginal_likelihood():
    X, y, _, _ = waves(90)
    model = KernelRidgeCV(cv="reml", kernel="matern52", gammas=[0.05, 0.5, 5]).fit(X, y)
    assert model.best_score_ == pytest.approx(model.log_marginal_likelihood_)
    for factor in (0.99, 1.01):
        near = KernelRidge(model.alpha_ * factor, kernel="matern52", gamma=model.gamma_).fit(X, y)
        assert near.log_marginal_likelihood_ < model.log_marginal_likelihood_


@both_solvers
def test_gamma_is_chosen_on_the_same_splits(solver):
    X, y, w, _ = waves(60)
    gammas, K = [5.0, 0.2, 0.002], rbf(X, X, 1.0)
    cv = KFold(4, shuffle=True, random_state=np.random.RandomState(0))  # differs at each use
    splits = list(KFold(4, shuffle=True, random_state=0).split(X))
    model = KernelRidgeCV(ALPHAS, gammas=gammas, cv=cv, kernel="rbf", solver=solver).fit(X, y, w)
    errors = np.array(
        [[held_out_error(K**g, y, w, a, splits, False) for a in ALPHAS] for g in gammas]
    )
    assert_close(model.gamma_errors_, errors.min(axis=1), 1e-7)
    assert model.gamma_ == 0.2 == gammas[errors.min(axis=1).argmin()]
    assert_close(model.cv_errors_, errors[1], 1e-8)


@both_solvers
def test_an_alpha_for_each_target(solver):
    X, y, _, new = waves(80, t=2)
    y[:, 1] = np.random.default_rng(1).standard_normal(80)
    model = KernelRidgeCV(ALPHAS, kernel="rbf", alpha_per_target=True, solver=solver).fit(X, y)
    assert model.alpha_[0] < model.alpha_[1]
    for j in range(2):
        single = KernelRidgeCV(ALPHAS, kernel="rbf").fit(X, y[:, j])
        assert (model.alpha_[j], model.best_score_[j]) == pytest.approx(
            (single.alpha_, single.best_score_)
        )
        assert_close(model.predict(new)[:, j], single.predict(new), 1e-8)


@pytest.mark.parametrize("cv", ["loo", "gcv", "reml", 5])
def test_the_linear_kernel_is_ridge_cv(cv):
    X, y, w, _ = waves(70)
    model = KernelRidgeCV(ALPHAS, cv=cv, fit_intercept=True).fit(X + 1e4, y, w)
    assert_close(
        model.cv_errors_, dridge.RidgeCV(ALPHAS, cv=cv).fit(X + 1e4, y, w).cv_errors_, 1e-8
    )
    assert model.gamma_ is None


@both_solvers
@pytest.mark.parametrize("cv", ["loo", "gcv", "reml", 5])
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_the_automatic_grid_stays_clear_of_rounding(cv, noise, solver):
    """In one dimension most eigenvalues are below rounding. A warning would be an error here."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (200, 1))
    y = np.sin(2 * X[:, 0]) + noise * rng.standard_normal(200)
    model = KernelRidgeCV(cv=cv, kernel="rbf", solver=solver, random_state=0).fit(X, y)
    assert model.alpha_ in model.path_.alphas
    assert np.sqrt(np.mean((model.predict(X) - np.sin(2 * X[:, 0])) ** 2)) < 1e-4 + noise / 2


def test_given_alphas_below_rounding_warn():
    X, y, _, _ = waves(100, p=1)
    with pytest.warns(dridge.AccuracyWarning, match="criterion at alpha ≤ 1e-13"):
        KernelRidgeCV([1e-13, 0.1], kernel="rbf").fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"gammas": [1, 2]}, "no meaning beside a linear kernel"),
        ({"kernel": "rbf", "gammas": [1], "gamma": 1}, "both given"),
        ({"kernel": "rbf", "gammas": []}, "gammas must be"),
        ({"solver": "cg"}, "solver must be"),
        ({"cv": 1}, "cv must be"),
        ({"kernel": "poly", "coef0": -0.01, "degree": 2}, "not positive semi-definite"),
    ],
)
def test_bad_parameters(parameters, message):
    X, y, _, _ = waves(30)
    with pytest.raises(ValueError, match=message):
        KernelRidgeCV(**parameters).fit(X, y)
