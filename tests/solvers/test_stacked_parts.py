"""Many small patterns of gaps are fitted by batched algebra, and each still equals its own fit."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dridge

ALPHAS = np.logspace(-2, 3, 6)


def table(n=200, p=5, t=24, seed=0):
    """Targets with their own gaps. The last six share two patterns, and the first has no gap."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * np.logspace(-1, 1, p) + 3
    Y = X @ rng.normal(size=(p, t)) + 5 * rng.normal(size=(n, t))
    is_gap = rng.random((n, t)) < 0.3
    is_gap[:, 0] = False
    is_gap[:, -6:] = is_gap[:, [-1, -2] * 3]
    return X, np.where(is_gap, np.nan, Y), rng.uniform(0.5, 2, n)


def by_least_squares(X, y, weights, alpha, scale, fit_intercept):
    """The coefficients and the intercept, from the rows that have y and a row for each penalty."""
    has = ~np.isnan(y)
    roots = np.sqrt(weights[has])
    rows = np.column_stack([X[has], np.full(has.sum(), float(fit_intercept))]) * roots[:, None]
    penalty = np.column_stack([np.diag(np.sqrt(alpha) * scale), np.zeros(len(scale))])
    right = np.append(y[has] * roots, np.zeros(len(scale)))
    return np.linalg.lstsq(np.vstack([rows, penalty]), right)[0]


def check_each(model, X, Y, weights=None, rtol=1e-9):
    """Every target against a fit of its own, which no stack takes part in."""
    for j in np.flatnonzero(~np.isnan(Y).all(axis=0)):
        own = clone(model).set_params(missing="drop")
        if np.ndim(getattr(model, "alpha", 0)):
            own.set_params(alpha=model.alpha[j])
        own.fit(X, Y[:, j], weights)
        assert_allclose(model.coef_[j], own.coef_, rtol=rtol, atol=1e-12)
        assert_allclose(model.intercept_[j], own.intercept_, rtol=rtol)
        assert_allclose(model.df_[j], own.df_, rtol=rtol)
        assert_allclose(model.noise_variance_[j], own.noise_variance_, rtol=rtol, atol=1e-20)
        assert model.n_samples_[j] == own.n_samples_


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("factors", [None, [1, 2, 0.5, 3, 1]])
def test_a_given_alpha_equals_least_squares_with_penalty_rows(fit_intercept, factors):
    X, Y, weights = table()
    alpha = np.linspace(0, 30, Y.shape[1])
    model = dridge.Ridge(alpha, fit_intercept=fit_intercept, penalty_factor=factors)
    model.set_params(missing="per_target").fit(X, Y, weights)
    scale = np.sqrt(factors or np.ones(5))
    for j, y in enumerate(Y.T):
        truth = by_least_squares(X, y, weights, alpha[j], scale, fit_intercept)
        assert_allclose(model.coef_[j], truth[:-1], rtol=1e-9)
        assert_allclose(model.predict(np.zeros((1, 5)))[0, j], truth[-1], 1e-9, 1e-12)


def test_a_factor_and_a_constant_column_give_each_target_its_own_fit():
    X, Y, weights = table()
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame = frame.assign(site=pd.Categorical(np.arange(len(X)) % 4), one=1.0)
    model = dridge.RidgeCV(ALPHAS, alpha_per_target=True)
    model.set_params(missing="per_target").fit(frame, Y, weights)
    check_each(model, frame, Y, weights)
    alone = clone(model).set_params(missing="drop").fit(frame, Y[:, 3], weights)
    assert_allclose(model.coef_std()[3], alone.coef_std(), rtol=1e-9)


@pytest.mark.parametrize("cv", ["gcv", "reml"])
@pytest.mark.parametrize("standardize", [False, True])
def test_each_target_chooses_the_alpha_that_it_would_alone(cv, standardize):
    X, Y, weights = table()
    model = dridge.RidgeCV(ALPHAS, cv=cv, alpha_per_target=True, standardize=standardize)
    model.set_params(missing="per_target").fit(X, Y, weights)
    check_each(model, X, Y, weights)
    alone = clone(model).set_params(missing="drop").fit(X, Y[:, 3], weights)
    assert_allclose(model.cv_errors_[:, 3], alone.cv_errors_, rtol=1e-10)
    assert_allclose(model.coef_std()[3], alone.coef_std(), rtol=1e-9)


@pytest.mark.parametrize("each", [False, True])
def test_the_automatic_grid_gives_the_alphas_of_qr_part_by_part(each):
    X, Y, weights = table(n=700, t=100)  # in several tiles of rows
    model = dridge.RidgeCV(alpha_per_target=each, missing="per_target").fit(X, Y, weights)
    by_qr = clone(model).set_params(solver="tsqr").fit(X, Y, weights)
    assert_allclose(model.path_.alphas, by_qr.path_.alphas, rtol=1e-6)
    assert_allclose(model.alpha_, by_qr.alpha_, rtol=1e-5)
    assert_allclose(model.coef_, by_qr.coef_, rtol=1e-6)


def test_parts_that_are_short_dependent_constant_or_empty_sit_beside_the_others():
    X, Y, weights = table()
    X[:100, 1] = X[:100, 0]
    X[100:150, 2] = 7
    Y[100:, 1] = np.nan  # two columns are equal in its rows
    Y[:100, 2] = Y[150:, 2] = np.nan  # a column is constant
    Y[6:, 3] = np.nan  # fewer rows than columns
    Y[:, 4] = np.nan
    Y[~np.isnan(Y[:, 5]), 5] = 2
    X[7, 0] = np.nan
    Y[:, 6] = np.where(np.arange(len(X)) == 7, 1, np.nan)  # its one row is dropped
    model = dridge.Ridge(2.0, missing="per_target").fit(X, Y, weights)
    assert np.isnan(model.coef_[[4, 6]]).all()
    Y[:, 6] = np.nan
    check_each(model, X, Y, weights)


def test_large_means_mixed_units_and_a_huge_value_in_a_gap_cost_no_digits():
    X, Y, weights = table(n=600)
    X = X * np.logspace(-6, 6, 5) + [0, 0, 1e7, 0, 0]
    X[0, 4] = 1e14
    Y[0] = np.nan
    Y[0, 0] = 1
    weights[0] = 2  # the heaviest row is the origin of the part that has it
    model = dridge.Ridge(1e-3, missing="per_target")
    check_each(model.fit(X, Y, weights), X, Y, weights, rtol=1e-8)


def test_chunks_merge_on_workers_and_the_model_is_saved(client, tmp_path):
    X, Y, weights = table()
    Y[:120, 1] = np.nan  # no rows in the first chunks
    model = dridge.RidgeCV(ALPHAS, alpha_per_target=True, missing="per_target", store_basis=True)
    model.fit(da.from_array(X, (50, 5)), Y, weights)
    dridge.save(model, tmp_path / "model")
    loaded = dridge.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    check_each(loaded, X, Y, weights)


def test_the_batched_algebra_stays_within_the_plan():
    X, Y, _ = table(n=120, p=32, t=200)
    model = dridge.RidgeCV(missing="per_target")
    tracemalloc.start()
    try:
        model.fit(X, Y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < model.plan_.memory


def test_a_bad_value_is_named():
    X, Y, _ = table()
    model = dridge.Ridge(missing="per_target")
    infinite = X.copy()
    infinite[3, 0] = np.inf
    with pytest.raises(ValueError, match="X has infinity at row 3, column 0"):
        model.fit(infinite, Y)
    with pytest.raises(ValueError, match=r"squares of y.* overflow.*y column 2\b"):
        model.fit(X, Y * np.where(np.arange(24) == 2, 1e200, 1))
    Y[::2] = np.nan
    X[1::2, 0] = np.nan
    with pytest.raises(ValueError, match="left no rows"):
        model.fit(X, Y)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_level_that_some_targets_never_meet_keeps_its_prior(standardize, tmp_path):
    X, Y, weights = table()
    site = np.arange(len(X)) % 4
    Y[site == 3, 1] = np.nan
    Y[site != 2, 2] = np.nan  # the whole factor is constant
    frame = pd.DataFrame(X, columns=list("abcde")).assign(site=pd.Categorical(site), one=0.1)
    model = dridge.Ridge(2.0, standardize=standardize, missing="per_target", store_basis=True)
    dridge.save(model.fit(frame, Y, weights), tmp_path / "model")
    loaded = dridge.load(tmp_path / "model")
    check_each(loaded, frame, Y, weights)
    for j in (1, 2, 3):
        alone = clone(model).set_params(missing="drop").fit(frame, Y[:, j], weights)
        assert_allclose(loaded.coef_std()[j], alone.coef_std(), rtol=1e-9)


def test_graded_penalties_and_tiny_weights_leave_least_squares_accurate():
    X, Y, weights = table()
    factors = [1e-9, 1e9, 1, 1e9, 1e-9]
    model = dridge.Ridge(1, penalty_factor=factors, missing="per_target")
    coef = model.fit(X, Y, 1e-18 * weights).with_alpha(0).coef_
    for own, y in zip(coef, Y.T, strict=True):
        truth = by_least_squares(X, y, weights, 0, np.ones(5), True)
        assert_allclose(own, truth[:-1], rtol=1e-8)
