"""Principal component regression, against a plain SVD and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dridge
from tests import internals, stores, truth
from tests.truth import assert_close


def by_svd(X, y, count, w, *, fit_intercept=True, standardize=False):
    """The coefficients, the intercept and GCV."""
    X, y, w = X[w > 0], y[w > 0], w[w > 0]
    scale, roots = truth.column_scale(X, w, standardize, None), np.sqrt(w)[:, None]
    x_mean, y_mean = (np.average(a, 0, w) * fit_intercept for a in (X, y))
    u, d, vt = np.linalg.svd((X - x_mean) * roots / scale, full_matrices=False)
    coef = ((y - y_mean) * roots).T @ (u[:, :count] / d[:count]) @ vt[:count] / scale
    intercept = y_mean - coef @ x_mean
    rss = w @ (y - X @ coef.T - intercept) ** 2
    left = len(X) - count - fit_intercept
    return coef, intercept, len(X) * rss / left**2 if left else np.inf


def expected_failures(model):
    if model.n_components is not None:
        return {}
    reason = "GCV counts rows, so a row of weight 2 is not two rows"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks([dridge.PCR(), dridge.PCR(1)], expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@given(
    shape=st.sampled_from([(30, 6), (14, 25)]),
    solver=st.sampled_from(["auto", "gram", "tsqr", "dual"]),
    count=st.none() | st.integers(0, 6),
    settings=st.fixed_dictionaries({"fit_intercept": st.booleans(), "standardize": st.booleans()}),
    seed=st.integers(0, 1000),
)
def test_it_equals_a_truncated_svd(shape, solver, count, settings, seed):
    (X, y), w = truth.regression(*shape, 2, seed=seed, noise=5), truth.weights(shape[0], seed=seed)
    model = dridge.PCR(count, solver=solver, **settings).fit(X, y, w)
    most = min(shape[1], np.count_nonzero(w) - settings["fit_intercept"] - 1)
    fits = [by_svd(X, y, k, w, **settings) for k in range(most + 1)]
    gcv = np.array([each[2] for each in fits])
    assert_close(model.cv_errors_[: most + 1], gcv, 1e-9)
    by_gcv = gcv.mean(axis=1).argmin()
    if count is None and 2 * by_gcv > np.count_nonzero(w) - settings["fit_intercept"]:
        assert model.criterion_ == "reml"
        fits.append(by_svd(X, y, most + 1, w, **settings))
    else:
        assert model.n_components_ == (by_gcv if count is None else count)
    coef, intercept, _ = fits[model.n_components_]
    assert_close(model.predict(X), X @ coef.T + intercept, 1e-9)
    assert_close(model.coef_, coef, 1e-9)


def test_a_store_is_read_once_and_gives_the_answer_of_scikit_learn(tmp_path):
    X, y = truth.regression(90, 7)
    X[:, :3] = np.eye(3)[np.arange(90) % 3]  # least squares would need a second, stable pass
    store = stores.counted(tmp_path / "X", X, (20, 7))
    model = dridge.PCR(3).fit(store, y)
    assert store.passes == 1
    assert_close(model.predict(X), make_pipeline(PCA(3), LinearRegression()).fit(X, y).predict(X))


def test_a_wide_fit_needs_no_basis(monkeypatch):
    internals.set_thresholds(monkeypatch, basis_bytes=0)
    X, y = truth.regression(15, 60, 2)
    model = dridge.PCR(4).fit(X, y)
    assert "basis" in str(model.plan_)
    assert_close(model.coef_, by_svd(X, y, 4, np.ones(15))[0])


@pytest.mark.parametrize("count", [3, 10])
def test_ill_conditioned_columns(count):
    X = np.linspace(0, 1, 200)[:, None] ** np.arange(1, 31)
    y = np.sin(9 * X[:, :1]) + 1e-3 * np.random.default_rng(0).normal(size=(200, 1))
    model = dridge.PCR(count).fit(X, y)
    assert_close(model.coef_, by_svd(X, y, count, np.ones(200))[0][0], 1e-8)


def test_the_number_of_components():
    X, y = truth.regression(20, 3)
    assert dridge.PCR(4).fit(np.c_[X, X[:, 0]], y).n_components_ == 3
    for count, message in [(4, "only 3 feature"), (-1, "whole number"), (0.9, "whole number")]:
        with pytest.raises(ValueError, match=message):
            dridge.PCR(count).fit(X, y)
