"""A large path is found from a tridiagonal form, and V waits until it is asked for."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dridge
from dridge.reporting import facts_of
from tests import internals, truth
from tests.truth import assert_close


@pytest.fixture(autouse=True, scope="module")
def at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        internals.set_thresholds(patch, least_order_without_vectors=1)
        yield


def one_hot(n=300, seed=0):
    """Two factors, whose indicators are dependent, and two columns of numbers."""
    rng = np.random.default_rng(seed)
    levels = [np.eye(k)[rng.integers(0, k, n)] for k in (7, 20)]
    X = np.hstack([*levels, rng.normal(size=(n, 2))])
    return X, X @ rng.normal(size=29) + 2 * rng.normal(size=n)


@given(
    seed=st.integers(0, 999),
    fit_intercept=st.booleans(),
    standardize=st.booleans(),
    factors=st.booleans(),
    per_target=st.booleans(),
)
def test_the_path_equals_refits(seed, fit_intercept, standardize, factors, per_target):
    (X, Y), w = truth.regression(70, 9, 3, seed=seed, noise=3), truth.weights(70, seed=seed)
    settings = {
        "fit_intercept": fit_intercept,
        "standardize": standardize,
        "penalty_factor": np.r_[0, 0, np.linspace(0.5, 2, 7)] if factors else None,
    }
    with pytest.MonkeyPatch.context() as patch:
        internals.forbid(patch, "finish the vectors")
        eighs = internals.calls_of(patch, "decompose in full")
        model = dridge.RidgeCV(cv="gcv", alpha_per_target=per_target, **settings).fit(X, Y, w)
        assert not eighs
        for j, alpha in enumerate(np.broadcast_to(model.alpha_, 3)):
            coef, intercept = truth.ridge(X, Y[:, j], alpha, w, **settings)
            assert_close(model.coef_[j], coef, 1e-9)
            assert_close((model.intercept_ + np.zeros(3))[j], intercept, 1e-9)
            trace = np.trace(truth.hat_matrix(X, alpha, w, **settings))
            assert_close(np.broadcast_to(model.df_, 3)[j], trace - fit_intercept, 1e-9)
        assert_close(model.cv_errors_[9], truth.gcv(X, Y, model.path_.alphas[9], w, **settings))
        coef = truth.ridge(X, Y, 0.3, w, **settings)[0]
        assert_close(model.path_.coef(0.3), coef, 1e-9)
        assert_close(model.path_.coef(0.3, targets=1), coef[1], 1e-9)
        assert_close(model.with_alpha(0.3).coef_, coef, 1e-9)


@pytest.mark.parametrize("way", ["fitted", "pickled", "saved", "lazy"])
def test_the_vectors_are_made_once_and_on_first_use(way, monkeypatch, tmp_path):
    X, y = truth.regression(90, 9, noise=3)
    finished = internals.calls_of(monkeypatch, "finish the vectors")
    model = dridge.RidgeCV().fit(X, y)
    if way == "pickled":
        model = pickle.loads(pickle.dumps(model))
    elif way != "fitted":
        dridge.save(model, tmp_path / "model")
        model = dridge.load(tmp_path / "model", lazy=way == "lazy")
    assert_close(model.path_.coef(2.0), truth.ridge(X, y, 2.0)[0])
    model.predict(X), repr(model), model._repr_html_(), model.noise_variance_
    assert not finished

    H = truth.hat_matrix(X, model.alpha_)
    assert_close(model.leverage(X), np.diagonal(H))
    assert_close(model.loo_residuals(X, y), (y - H @ y) / (1 - np.diagonal(H)), 1e-9)
    Z = X - X.mean(axis=0)
    covariance = model.noise_variance_ * np.linalg.inv(Z.T @ Z + model.alpha_ * np.eye(9))
    assert_close(model.coef_covariance(), covariance)
    assert_close(facts_of(model)["coef_std_posterior"], np.diag(covariance) ** 0.5)
    assert len(finished) == 1
    full = dridge.RidgeCV(store_basis=True).fit(X, y)
    assert_close(model.path_.risk(np.ones(9), 1).mse, full.path_.risk(np.ones(9), 1).mse, 1e-8)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_dependent_indicators_need_the_vectors_only_at_a_tiny_alpha(form, monkeypatch):
    X, y = one_hot()
    finished = internals.calls_of(monkeypatch, "finish the vectors", "decompose in full")
    model = dridge.RidgeCV(cv="gcv").fit(form(X), y)
    assert len(model.path_.singular_values) == 27
    assert_close(model.coef_, truth.ridge(X, y, model.alpha_)[0])
    assert_close(-model.best_score_, truth.gcv(X, y, model.alpha_))
    assert not finished
    for alpha in (0.0, 1e-9):
        assert_close(model.path_.coef(alpha), truth.ridge(X, y, 0)[0], 1e-8)
    assert len(finished) == 1


def test_a_model_that_would_show_a_row_is_saved_without_its_factor(tmp_path):
    X, y = one_hot()
    X[:, 0] = np.arange(len(X)) == 5
    model = dridge.RidgeCV().fit(X, y)
    dridge.save(model, tmp_path / "model")
    for other in (dridge.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert other.df_ == model.df_
        with pytest.raises(ValueError, match="store_basis"):
            other.path_.coef(1.0)


@pytest.mark.parametrize("small", [1e-2, 1e-4, 1e-7, 1e-9])
def test_nearly_dependent_columns_keep_their_digits(small):
    X, y = truth.regression(60, 6)
    X[:, 0] = X[:, 1] + small * np.random.default_rng(1).normal(size=60)
    model = dridge.RidgeCV([1e-6, 2e-6], cv="gcv").fit(X, y)
    assert_close(model.coef_, truth.exact_ridge(X, y, model.alpha_)[0], 1e-8)


def test_a_nearly_perfect_fit_keeps_its_residual():
    X, y = truth.regression(60, 6, noise=1e-6)
    model = dridge.RidgeCV(cv="gcv").fit(X, y)
    assert_close(-model.best_score_, truth.gcv(X, y, model.alpha_), 1e-6)


def test_targets_with_their_own_gaps():
    X, Y = truth.regression(200, 40, 2, noise=3)
    Y[:50, 0] = np.nan
    model = dridge.RidgeCV(missing="per_target").fit(X, Y)
    assert_close(model.coef_[0], truth.ridge(X[50:], Y[50:, 0], model.alpha_)[0])
    assert_close(model.path_.coef(3.0)[1], truth.ridge(X, Y[:, 1], 3.0)[0])
    full = dridge.RidgeCV(missing="per_target", store_basis=True).fit(X, Y)
    assert_close(model.coef_std(), full.coef_std(), 1e-8)
