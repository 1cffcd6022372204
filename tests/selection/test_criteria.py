"""Leave-one-out and folds equal refits, and every criterion finds its own minimum."""

import logging

import dask.array as da
import numpy as np
import pytest
import sklearn.linear_model
from sklearn import model_selection

import dridge
from tests import truth
from tests.solvers.test_solvers import SETTINGS, SHAPES, settings_for
from tests.truth import assert_close

SOLVERS = ["gram", "tsqr", "dual"]
ALPHAS = [20.0, 0.05, 1.0]


@pytest.mark.each_once
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_leave_one_out_equals_refits(solver, shape, setting):
    n, p = SHAPES[shape]
    X, y = truth.regression(n, p, 2)
    w, settings = truth.weights(n), settings_for(setting, p)
    model = dridge.RidgeCV(ALPHAS, cv="loo", solver=solver, **settings).fit(X, y, w)
    expected = [truth.loo_error(X, y, alpha, w, **settings) for alpha in ALPHAS]
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual"])
def test_leave_one_out_as_alpha_goes_to_zero(solver, shape):
    X, y = truth.regression(*SHAPES[shape])
    alphas = [0, 1e-12, 1e-6]
    model = dridge.RidgeCV(alphas, cv="loo", solver=solver).fit(X, y)
    expected = [truth.loo_error(X, y, alpha) for alpha in alphas]
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-9)


@pytest.mark.each_once
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual"])
@pytest.mark.parametrize("cause", ["own column", "far row", "heavy row"])
def test_leave_one_out_at_leverage_near_one(solver, cause):
    X, y = truth.regression(25, 4)
    w = np.ones(25)
    if cause == "own column":
        X = np.column_stack([X, np.arange(25) == 3])
    elif cause == "far row":
        X[3] *= 1e4
    else:
        w = 10.0 ** np.random.default_rng(0).uniform(-4, 4, 25)
        w[3] = 1e8
    alphas, rows, expected = [1e-9, 1e-3], np.arange(25), []
    for alpha in alphas:
        fits = [truth.exact_ridge(X[rows != i], y[rows != i], alpha, w[rows != i]) for i in rows]
        errors = [y[i] - X[i] @ coef - intercept for i, (coef, intercept) in enumerate(fits)]
        expected.append(w @ np.square(errors) / 25)
    model = dridge.RidgeCV(alphas, cv="loo", solver=solver).fit(X, y, w)
    np.testing.assert_allclose(model.cv_errors_, expected, rtol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "dual"])
def test_a_row_that_alone_decides_an_unpenalised_column_is_named(solver):
    X, y = truth.regression(25, 4)
    X[:, 0] = np.arange(25) == 3
    with pytest.raises(ValueError, match="Row 3 cannot be left out"):
        dridge.RidgeCV(cv="loo", penalty_factor=[0, 1, 1, 1], solver=solver).fit(X, y)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("per_target", [False, True])
def test_scikit_learn_picks_the_same_alpha(shape, per_target):
    X, y = truth.regression(*SHAPES[shape], 4, noise=3.0)
    alphas = np.logspace(-2, 3, 31)
    ours = dridge.RidgeCV(alphas, cv=None, alpha_per_target=per_target).fit(X, y)
    theirs = sklearn.linear_model.RidgeCV(alphas, alpha_per_target=per_target).fit(X, y)
    np.testing.assert_array_equal(ours.alpha_, theirs.alpha_)
    assert_close(ours.best_score_, theirs.best_score_, 1e-9)
    assert_close(ours.coef_, theirs.coef_, 1e-9)


def assert_equals_refits(model, X, y, w, splits, **settings):
    for i, alpha in enumerate(model.path_.alphas):
        sums, counts = truth.held_out_errors(X, y, alpha, splits, w, **settings)
        np.testing.assert_allclose(model.cv_errors_[i], sums.sum(axis=0) / counts.sum(), rtol=1e-9)
        per_row = (sums.T / np.where(counts > 0, counts, np.nan)).T
        np.testing.assert_allclose(model.fold_errors_[:, i], per_row, rtol=1e-9)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_folds_equal_refits(solver, shape, setting):
    n, p = SHAPES[shape]
    X, y = truth.regression(n, p, 2)
    X[n // 4 + 1 :, -1] = 1.5  # constant in the first split's training rows
    w, settings = truth.weights(n), settings_for(setting, p)
    model = dridge.RidgeCV(ALPHAS, cv=4, solver=solver, **settings).fit(X, y, w)
    assert_equals_refits(model, X, y, w, list(model_selection.KFold(4).split(X)), **settings)


SPLITTERS = {
    "shuffled": model_selection.KFold(5, shuffle=True, random_state=0),
    "time series": model_selection.TimeSeriesSplit(3, gap=2),
    "groups": model_selection.GroupKFold(3),
    "one group out": model_selection.LeaveOneGroupOut(),
    "random": model_selection.ShuffleSplit(6, test_size=0.3, train_size=0.5, random_state=0),
    "repeated": model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "stratified": model_selection.StratifiedKFold(3),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", SPLITTERS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_splitters_equal_refits(solver, name, lazy):
    X, y = truth.regression(48, 6)
    w, splitter = truth.weights(48), SPLITTERS[name]
    y = (y > np.median(y)) * 1.0 if name == "stratified" else y
    groups = np.random.default_rng(0).integers(0, 7, 48) if "group" in name else None
    inputs = [da.from_array(a, 11) if lazy and a is not None else a for a in (X, y, w, groups)]
    model = dridge.RidgeCV(ALPHAS, cv=splitter, solver=solver).fit(*inputs[:3], groups=inputs[3])
    assert_equals_refits(model, X, y, w, list(splitter.split(X, y, groups)))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_listed_splits_may_repeat_overlap_or_test_nothing(solver, standardize):
    X, y = truth.regression(30, 5)
    rng, w = np.random.default_rng(0), truth.weights(30, zeros=0)
    w[:2] = 0
    splits = [(rng.integers(0, 30, 30), rng.integers(0, 30, 12)) for _ in range(3)]
    splits.append((np.arange(2, 30), np.arange(2)))
    model = dridge.RidgeCV(ALPHAS, cv=splits, solver=solver, standardize=standardize).fit(X, y, w)
    assert_equals_refits(model, X, y, w, splits, standardize=standardize)


@pytest.mark.parametrize("kind", ["numbers", "text", "lazy", "lazy text"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_count_with_groups_is_group_k_fold(solver, kind):
    X, y = truth.regression(50, 4)
    groups = np.random.default_rng(1).integers(0, 11, 50)
    groups = np.char.add("site ", groups.astype(str)).astype(object) if "text" in kind else groups
    given = da.from_array(groups, 9) if "lazy" in kind else groups
    model = dridge.RidgeCV(ALPHAS, cv=3, solver=solver).fit(X, y, groups=given)
    splits = list(model_selection.GroupKFold(3).split(X, y, groups))
    assert_equals_refits(model, X, y, None, splits)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_reml_is_the_restricted_likelihood(solver, shape):
    n, p = SHAPES[shape]
    X, y = truth.regression(n, p)
    w, factors = truth.weights(n, zeros=0), np.append([0, 3], np.ones(p - 2))
    model = dridge.RidgeCV(ALPHAS, cv="reml", solver=solver, penalty_factor=factors).fit(X, y, w)
    roots = np.sqrt(w)[:, None]
    contrasts = np.linalg.svd(roots * np.column_stack([np.ones(n), X[:, 0]]))[0][:, 2:]
    Z, r = contrasts.T @ (roots * X[:, 1:] / np.sqrt(factors[1:])), contrasts.T @ (roots[:, 0] * y)
    for alpha, found in zip(ALPHAS, model.cv_errors_, strict=True):
        covariance = np.eye(n - 2) + Z @ Z.T / alpha
        scale = r @ np.linalg.solve(covariance, r) / (n - 2)
        twice = (n - 2) * (1 + np.log(2 * np.pi * scale)) + np.linalg.slogdet(covariance)[1]
        assert_close(found, twice / 2)


@pytest.mark.parametrize("cv", ["gcv", "reml", "loo", 5])
@pytest.mark.parametrize(("n", "p", "noise"), [(80, 12, 4.0), (40, 55, 12.0), (5000, 3, 0.01)])
def test_the_automatic_grid_finds_the_minimum(cv, n, p, noise):
    X, y = truth.regression(n, p, noise=noise)
    model = dridge.RidgeCV(cv=cv).fit(X, y)
    alphas = model.path_.alphas
    assert (np.diff(alphas) > 0).all()
    assert model.alpha_ == alphas[np.argmin(model.cv_errors_)]
    assert model.best_score_ == -model.cv_errors_.min()
    fine = dridge.RidgeCV(np.logspace(-6, 6, 600), cv=cv).fit(X, y).cv_errors_.min()
    assert model.cv_errors_.min() <= fine + abs(fine) * (2e-3 if cv == "loo" else 1e-5)


@pytest.mark.parametrize("cv", ["gcv", "reml", "loo", 4])
@pytest.mark.parametrize("shape", SHAPES)
def test_alpha_per_target_equals_separate_fits(cv, shape):
    X, y = truth.regression(*SHAPES[shape], 3)
    y += np.random.default_rng(1).normal(size=y.shape) * [0, 5, 50]
    alphas = np.logspace(-2, 4, 13)
    model = dridge.RidgeCV(alphas, cv=cv, alpha_per_target=True).fit(X, y)
    singles = [dridge.RidgeCV(alphas, cv=cv).fit(X, column) for column in y.T]
    assert len(set(model.alpha_)) > 1
    for name in ("alpha_", "coef_", "intercept_", "df_", "best_score_", "noise_variance_"):
        assert_close(getattr(model, name), [getattr(single, name) for single in singles])


def test_a_minimum_on_the_edge_of_given_alphas_is_logged(caplog):
    X, y = truth.regression(60, 5, noise=3.0)
    with caplog.at_level(logging.WARNING, "dridge"):
        dridge.RidgeCV(np.logspace(-4, 4, 9)).fit(X, y)
        assert not caplog.records
        dridge.RidgeCV([1e3, 1e4]).fit(X, y)
    assert "edge" in caplog.text


@pytest.mark.parametrize("alpha", [1e-9, 0.3])
@pytest.mark.parametrize("setting", ["plain", "factors, standardize", "no intercept"])
@pytest.mark.parametrize("shape", SHAPES)
def test_leverage_and_loo_residuals_equal_refits(shape, setting, alpha):
    n, p = SHAPES[shape]
    X, y = truth.regression(n, p, 2)
    w, settings = truth.weights(n, zeros=0), settings_for(setting, p)
    model = dridge.Ridge(alpha, **settings).fit(X, y, w)
    assert_close(model.leverage(X, w), np.diag(truth.hat_matrix(X, alpha, w, **settings)), 1e-9)
    lazy = model.loo_residuals(da.from_array(X, 5), y, w)
    assert isinstance(lazy, da.Array)
    scale = truth.column_scale(X, w, settings.pop("standardize", 0), settings.get("penalty_factor"))
    settings["penalty_factor"], expected = scale**2, []
    for i in range(n):
        coef, intercept = truth.ridge(X, y, alpha, w * (np.arange(n) != i), **settings)
        expected.append(y[i] - coef @ X[i] - intercept)
    assert_close(lazy.compute(), expected, 1e-9)


def test_a_row_that_dependent_unpenalised_columns_cannot_place_has_no_bound():
    X, y = truth.regression(30, 4)
    X[:, 1] = 2 * X[:, 0]
    model = dridge.Ridge(penalty_factor=[0, 0, 1, 1]).fit(X, y)
    new = X[:2].copy()
    new[1, 1] += 1
    assert list(np.isinf(model.predict(new, return_std=True)[1])) == [False, True]
