"""Other alphas without the data: `with_alpha`, and the choice on a validation summary."""

import warnings

import numpy as np
import pandas as pd
import pytest

import dridge
from tests import truth
from tests.truth import assert_close

SETTINGS = {"standardize": True, "penalty_factor": [0, 2, 1, 1, 1]}
GRID = [0.01, 1.0, 30.0, 1e3]


@pytest.mark.parametrize("alpha", [7.0, [0.5, 40.0]])
@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
@pytest.mark.parametrize("cls", [dridge.Ridge, dridge.RidgeCV])
def test_it_is_the_fit_at_that_alpha(tmp_path, cls, solver, alpha):
    n = 5 if solver == "dual" else 40
    (X, Y), w = truth.regression(n, 5, 2), truth.weights(n, zeros=0)
    model = cls(solver=solver, **SETTINGS).fit(X, Y, w)
    before, direct = model.coef_.copy(), dridge.Ridge(alpha, solver=solver, **SETTINGS).fit(X, Y, w)
    for each in (model, direct):
        each.set_params(store_basis=True)
    dridge.save(model.with_alpha(3.0).with_alpha(alpha), tmp_path / "model")
    other = dridge.load(tmp_path / "model")
    assert (type(other), other.get_params()) == (dridge.Ridge, direct.get_params())
    for j, each in enumerate(np.broadcast_to(alpha, 2)):
        assert_close(other.coef_[j], truth.ridge(X, Y[:, j], each, w, **SETTINGS)[0])
    assert_close(other.predict(X, return_std=True), direct.predict(X, return_std=True), 1e-9)
    assert_close(other.df_, direct.df_)
    more = [each.set_params(solver="auto").partial_fit(X[:9], Y[:9]) for each in (other, direct)]
    assert_close(more[0].coef_, more[1].coef_)
    assert (model.coef_ == before).all()
    assert not hasattr(model.with_alpha(alpha), "cv_errors_")


def test_without_a_basis():
    X, y = truth.regression(20, 30)
    tall = dridge.RidgeCV(solver="gram", store_basis=False).fit(X, y)
    assert_close(tall.with_alpha(5.0).coef_, truth.ridge(X, y, 5.0)[0])
    wide = dridge.RidgeCV(GRID, store_basis=False).fit(X, y)
    assert_close(wide.with_alpha(30).predict(X), dridge.Ridge(30).fit(X, y).predict(X))
    with pytest.raises(ValueError, match=r"with_alpha off the grid needs the basis.*store_basis"):
        wide.with_alpha(5.0)
    with pytest.raises(ValueError, match="with_alpha needs a decomposition"):
        dridge.Ridge(solver="cg").fit(X, y).with_alpha(5.0)
    with pytest.raises(ValueError, match="alpha has 2 values, but y has 1 target"):
        wide.with_alpha([1, 2])


@pytest.mark.parametrize("cls", [dridge.Ridge, dridge.RidgeCV])
def test_an_alpha_that_the_gram_matrix_cannot_serve_warns(cls):
    X, y = truth.regression(40, 3)
    X[:, 2] = X[:, 1] + 1e-6 * X[:, 2]
    model = cls(10.0, solver="gram").fit(X, y)
    with pytest.warns(dridge.AccuracyWarning):
        model.with_alpha(0)


@pytest.mark.parametrize("cls", [dridge.Ridge, dridge.RidgeCV])
def test_the_means_that_fill_gaps_are_kept(cls):
    X, y = truth.regression(40, 3)
    X[::5, 1] = np.nan
    direct = dridge.Ridge(9, missing="mean").fit(X, y)
    assert_close(cls(missing="mean").fit(X, y).with_alpha(9).predict(X), direct.predict(X))


def test_a_classifier_stays_one():
    X, scores = truth.regression(60, 5, 3, noise=2)
    y, weights = np.array(list("abc"))[(scores - scores.mean(0)).argmax(1)], {"a": 3.0}
    tuned = dridge.RidgeClassifierCV(class_weight=weights, alpha_per_target=True).fit(X, y)
    for alpha in (9.0, tuned.alpha_):
        other, direct = tuned.with_alpha(alpha), dridge.RidgeClassifier(alpha, class_weight=weights)
        assert type(other) is dridge.RidgeClassifier
        assert_close(other.decision_function(X), direct.fit(X, y).decision_function(X))
        assert other.with_alpha(9.0).classes_.tolist() == list("abc")


@pytest.mark.each_once
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("solvers", [("gram", "gram"), ("tsqr", "tsqr"), ("gram", "tsqr")])
def test_validation_chooses_by_the_error_on_its_rows(tmp_path, solvers, fit_intercept):
    (X, Y), w = truth.regression(50, 5, 2, noise=6), truth.weights(50)
    split, settings = (
        (np.arange(20), np.arange(20, 50)),
        {**SETTINGS, "fit_intercept": fit_intercept},
    )
    train, test = (
        dridge.summarize(X[rows], Y[rows], w[rows], solver=solver)
        for rows, solver in zip(split, solvers, strict=True)
    )
    model = dridge.RidgeCV(GRID, cv=5, **settings).fit_summary(train, validation=test)
    errors = np.array([truth.cv_error(X, Y, alpha, [split], w, **settings) for alpha in GRID])
    assert_close(model.cv_errors_, errors)
    assert model.alpha_ == GRID[errors.mean(axis=1).argmin()]
    assert_close(model.coef_, truth.ridge(X[:20], Y[:20], model.alpha_, w[:20], **settings)[0])
    refined = dridge.RidgeCV(**settings).fit_summary(train, validation=test)
    assert refined.best_score_ >= model.best_score_
    dridge.save(model, tmp_path / "model")
    assert "validation error" in str(dridge.report(dridge.load(tmp_path / "model")))


def test_validation_may_have_other_levels():
    X, y = truth.regression(40, 2)
    towns = pd.Categorical([*"ab" * 10, *"bc" * 10])
    frame = pd.DataFrame({"x": X[:, 0], "town": towns})
    train, test = dridge.summarize(frame[:20], y[:20]), dridge.summarize(frame[20:], y[20:])
    dense, split = np.c_[X[:, 0], towns == "a", towns == "b"], (np.arange(20), np.arange(20, 40))
    model = dridge.RidgeCV([2.0]).fit_summary(train, validation=test)
    assert_close(model.cv_errors_[0], truth.cv_error(dense, y, 2.0, [split]))


def test_a_validation_that_cannot_serve_is_refused():
    X, y = truth.regression(40, 3)
    summary = dridge.summarize(X, y)
    for model, validation, message in [
        (dridge.Ridge(), summary, "Use RidgeCV"),
        (dridge.RidgeCV(), (X, y), "validation takes the result of dridge.summarize"),
        (dridge.RidgeCV(), dridge.summarize(X[:, :2], y), "X of validation has 2"),
        (dridge.RidgeCV(), dridge.summarize(X, X), "y of validation has 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit_summary(summary, validation=validation)


@pytest.mark.parametrize("model", [dridge.Ridge(), dridge.RidgeCV([1.0])])
def test_an_alpha_at_which_no_digit_is_left_is_refused_and_a_fit_gives_it(model):
    x = np.random.default_rng(0).uniform(size=500)
    X, y = x[:, None] ** np.arange(1, 11), np.sin(6 * x) + 0.1 * np.cos(1000 * x)
    with pytest.raises(ValueError, match=r'wrong in every digit.*solver="auto".*solver="tsqr"'):
        model.fit(X, y).with_alpha(1e-13)
    if hasattr(model, "path_"):
        with pytest.raises(ValueError, match="wrong in every digit"):
            model.path_.coef(1e-13)
    with warnings.catch_warnings(action="ignore", category=dridge.AccuracyWarning):
        fitted = dridge.Ridge(1e-13).fit(X, y)
        summarised = dridge.Ridge(1e-13).fit_summary(dridge.summarize(X, y, solver="tsqr"))
    for each in (fitted, summarised):
        np.testing.assert_allclose(each.coef_, truth.exact_ridge(X, y, 1e-13)[0], rtol=1e-5)
