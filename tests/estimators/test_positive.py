"""`positive=True`, against SciPy's non-negative least squares on augmented rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn import linear_model

import dridge
from tests import stores, truth
from tests.truth import assert_close


def expected(X, y, alpha, w, fit_intercept=True, standardize=False, penalty_factor=None):
    scale = truth.column_scale(X, w, standardize, penalty_factor)
    x_mean, y_mean = (np.average(each, 0, w) * fit_intercept for each in (X, y))
    rows = np.vstack([(X - x_mean) * np.sqrt(w)[:, None], np.sqrt(alpha) * np.diag(scale)])
    coef = nnls(rows, np.r_[(y - y_mean) * np.sqrt(w), 0 * scale], maxiter=10**5)[0]
    return coef, y_mean - coef @ x_mean


@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(60, 1), (60, 12), (25, 24), (15, 60)]),
    alpha=st.sampled_from([1e-6, 1e-2, 5.0]),
    solver=st.sampled_from(["auto", "tsqr", "lbfgs"]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_it_is_the_constrained_optimum(seed, shape, alpha, solver, flags):
    (X, Y), w = truth.regression(*shape, 2, seed=seed), truth.weights(shape[0], seed=seed)
    settings = {"fit_intercept": flags[0], "standardize": flags[1]}
    if flags[2]:
        settings["penalty_factor"] = np.r_[0, 0, np.linspace(0.5, 2, 58)][: shape[1]]
    if flags[3]:
        X[:, 1:] += 5 * X[:, :1]
    model = dridge.Ridge([alpha, 2 * alpha], positive=True, solver=solver, **settings).fit(X, Y, w)
    assert (model.coef_ >= 0).all()
    for j, intercept in enumerate(np.broadcast_to(model.intercept_, 2)):
        coef, expected_intercept = expected(X, Y[:, j], (1 + j) * alpha, w, **settings)
        assert_close(np.r_[model.coef_[j], intercept], np.r_[coef, expected_intercept], 1e-7)


@pytest.mark.parametrize("shape", [(40, 6), (8, 30)])
def test_at_alpha_0_it_is_non_negative_least_squares(shape):
    X, y = truth.regression(*shape)
    X[:, 2], X[:, 3] = X[:, 1], 7
    coef, intercept = expected(X, y, 0, np.ones(len(X)))
    assert_close(dridge.Ridge(0, positive=True).fit(X, y).predict(X), X @ coef + intercept, 1e-8)


def test_every_way_in_and_out(tmp_path, client):
    (X, y), w = truth.regression(80, 8), np.ones(80)
    model, (coef, _) = dridge.Ridge(2.0, positive=True), expected(X, y, 2.0, w)
    assert 0 < np.count_nonzero(coef) < 8
    assert_close(model.fit(stores.write(tmp_path / "X", X, (32, 8)), y).coef_, coef)
    assert_close(model.fit_summary(dridge.summarize(X, y)).coef_, coef)
    dridge.save(model.fit(X[:30], y[:30]), tmp_path / "model")
    model = dridge.load(tmp_path / "model").partial_fit(X[30:], y[30:])
    assert_close(model.coef_, coef)
    assert_close(model.with_alpha(90).coef_, expected(X, y, 90, w)[0])
    assert_close(dridge.ridge_regression(X, y, 2.0, positive=True, return_intercept=True)[0], coef)
    assert f"holds {8 - np.count_nonzero(coef)} of" in str(dridge.report(model))


def test_targets_with_their_own_gaps(tmp_path):
    X, Y = truth.regression(50, 6, 2)
    Y[:15, 1] = np.nan
    dridge.save(dridge.Ridge(positive=True, missing="per_target").fit(X, Y), tmp_path / "model")
    model = dridge.load(tmp_path / "model")
    assert_close(model.coef_[0], expected(X, Y[:, 0], 1, np.ones(50))[0])
    assert_close(model.coef_[1], expected(X[15:], Y[15:, 1], 1, np.ones(35))[0])
    assert "positive=True holds" in str(dridge.report(model))
    with pytest.raises(ValueError, match="no meaning under positive=True"):
        model.coef_std()


def test_a_classifier():
    X, scores = truth.regression(80, 5, 3)
    y = (scores - scores.mean(axis=0)).argmax(axis=1)
    theirs = linear_model.RidgeClassifier(positive=True, tol=1e-12).fit(X, y)
    assert_close(dridge.RidgeClassifier(positive=True).fit(X, y).coef_, theirs.coef_, 1e-4)


def test_what_has_no_meaning_is_refused():
    X, y = truth.regression(40, 4)
    model = dridge.Ridge(positive=True).fit(X, y)
    assert not hasattr(model, "df_")
    for ask in (
        model.coef_std,
        lambda: model.leverage(X),
        lambda: model.loo_residuals(X, y),
        lambda: model.predict(X, return_std=True),
    ):
        with pytest.raises(ValueError, match="no meaning under positive=True"):
            ask()
    with pytest.raises(ValueError, match="does not support positive"):
        model.set_params(solver="cg").fit(X, y)
    with pytest.raises(ValueError, match="keeps no factor"):
        model.set_params(solver="auto").fit(X[:3], y[:3]).with_alpha(2)
