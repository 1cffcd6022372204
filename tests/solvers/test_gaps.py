"""Under missing="per_target" each target equals a fit of its own to the rows that have it."""

import pickle
from itertools import cycle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge as SklearnRidge

import dridge
from dridge import plots
from dridge.core.errors import BudgetError

ALPHAS = np.logspace(-1, 3, 9)
EMPTY = 2


def gappy(n=60, p=6, seed=0):
    """Targets 0 and 4 share their gaps, 1 and 5 have their own, 2 has no rows and 3 no gaps."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * rng.uniform(0.5, 2, p) + 3
    Y = X @ rng.standard_normal((p, 6)) / np.sqrt(p) + rng.standard_normal((n, 6)) * [
        1,
        2,
        1,
        3,
        1,
        1,
    ]
    Y[np.ix_(rng.random(n) < 0.2, [0, 4])] = np.nan
    Y[rng.random(n) < 0.3, 1] = Y[:, EMPTY] = Y[rng.random(n) < 0.1, 5] = np.nan
    X[7, 1], weights = np.nan, rng.uniform(0.5, 2, n)
    weights[3] = 0
    return X, Y, weights


def alone(model, X, Y, weights, j, **changes):
    return clone(model).set_params(missing="drop", **changes).fit(X, Y[:, j], weights)


def check_each(model, X, Y, weights):
    for j in np.flatnonzero(np.arange(6) != EMPTY):
        own = alone(model, X, Y, weights, j, alphas=model.path_.alphas)
        assert_allclose(model.cv_errors_[:, j], own.cv_errors_, rtol=1e-8)
        at = own.with_alpha(np.broadcast_to(model.alpha_, 6)[j])
        assert_allclose(model.coef_[j], at.coef_, rtol=1e-7, atol=1e-10)
        assert_allclose(np.broadcast_to(model.intercept_, 6)[j], at.intercept_, rtol=1e-7)
        assert_allclose([model.df_[j], model.noise_variance_[j]], [at.df_, at.noise_variance_])
        assert model.n_samples_[j] == own.n_samples_
        if model.alpha_per_target and model.alphas is not None:
            assert model.alpha_[j] == own.alpha_
        elif model.alpha_per_target:  # it is refined between the points of the grid
            refined = alone(model, X, Y, weights, j, alpha_per_target=False)
            assert own.cv_errors_.argmin() in (0, len(own.cv_errors_) - 1) or (
                model.alpha_[j] == pytest.approx(refined.alpha_, rel=1e-3)
            )
    assert np.isnan(model.coef_[EMPTY]).all()
    assert model.n_samples_[EMPTY] == 0
    if not model.alpha_per_target:
        mean = np.delete(model.cv_errors_, EMPTY, axis=1).mean(axis=1)
        assert model.alpha_ == model.path_.alphas[np.argmin(mean)]


OPTIONS = {
    "given alphas": {"alphas": ALPHAS},
    "automatic grid": {},
    "each its own": {"alpha_per_target": True, "standardize": True},
    "no intercept": {"alphas": ALPHAS, "fit_intercept": False},
}


@pytest.mark.each_once
@pytest.mark.parametrize(
    ("cv", "options"), [*zip(["gcv", 3, "reml", "loo", "loo", "gcv", 3], cycle(OPTIONS))]
)
@pytest.mark.parametrize(("solver", "p"), [("gram", 6), ("tsqr", 6), ("dual", 90)])
def test_each_target_is_its_own_fit(solver, p, cv, options):
    X, Y, weights = gappy(p=p)
    factors = np.r_[0, np.ones(p - 1)]
    model = dridge.RidgeCV(cv=cv, solver=solver, missing="per_target", penalty_factor=factors)
    check_each(model.set_params(**OPTIONS[options]).fit(X, Y, weights), X, Y, weights)


@pytest.mark.parametrize("alpha", [2.0, np.arange(1.0, 7)])
@pytest.mark.parametrize(("solver", "p"), [("auto", 6), ("auto", 90), ("cg", 6)])
def test_a_given_alpha_equals_scikit_learn(solver, p, alpha):
    X, Y, weights = gappy(p=p)
    model = dridge.Ridge(alpha, solver=solver, missing="per_target").fit(X, Y, weights)
    for j in (0, 1, 3, 4, 5):
        rows = ~np.isnan(Y[:, j] + X.sum(axis=1))
        truth = SklearnRidge(np.resize(alpha, 6)[j]).fit(X[rows], Y[rows, j], weights[rows])
        assert_allclose(model.coef_[j], truth.coef_, rtol=1e-6, atol=1e-9)
        assert_allclose(model.predict(X)[rows, j], truth.predict(X[rows]), rtol=1e-6)
        score = truth.score(X[rows], Y[rows, j])
        assert model.score_targets(X, Y)[j] == pytest.approx(score, rel=1e-6)
    assert np.isnan(model.predict(X)[:, EMPTY]).all()
    assert model.score(X, Y) == pytest.approx(np.nanmean(model.score_targets(X, Y)))
    assert "Each target is fitted" in repr(dridge.report(model))


@pytest.mark.parametrize("cv", ["gcv", "loo", 3])
@pytest.mark.parametrize("p", [6, 90])
def test_x_is_read_no_more_often_than_without_gaps(p, cv, tmp_path):
    X, Y, _ = gappy(p=p)
    stored = zarr.create_array(tmp_path / "X", data=X, chunks=(16, 32))
    passes = [
        [each.name for each in dridge.RidgeCV(cv=cv, missing=mode).fit(stored, y).plan_.passes]
        for mode, y in (("per_target", Y), ("drop", Y[:, 3]))
    ]
    assert passes[0] == passes[1]


@settings(max_examples=10)
@given(st.integers(1, 60), st.integers(1, 6), st.sampled_from([6, 90]), st.sampled_from(["loo", 4]))
def test_any_chunking_gives_the_same(height, width, p, cv):
    X, Y, weights = gappy(p=p)
    model = dridge.RidgeCV(ALPHAS, cv=cv, missing="per_target")
    lazy = clone(model).fit(
        da.from_array(X, (61 - height, 40)), da.from_array(Y, (height, width)), weights
    )
    assert_allclose(lazy.coef_, model.fit(X, Y, weights).coef_, rtol=1e-8, atol=1e-11)
    assert_allclose(lazy.cv_errors_, model.cv_errors_, rtol=1e-9)


@pytest.mark.each_once
@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize("cv", ["loo", 3])
def test_on_a_cluster(client, p, cv, tmp_path):
    X, Y, weights = gappy(p=p)
    stored = [
        zarr.create_array(tmp_path / n, data=a, chunks=(16, 4)) for n, a in (("X", X), ("Y", Y))
    ]
    model = dridge.RidgeCV(ALPHAS, cv=cv, missing="per_target").fit(*stored, weights)
    own = alone(model, X, Y, weights, 1)
    assert_allclose(model.cv_errors_[:, 1], own.cv_errors_, rtol=1e-8)


def test_sparse_and_categorical_columns_and_mean_imputation():
    X, Y, weights = gappy()
    model = dridge.RidgeCV(ALPHAS, cv=3, missing="per_target")
    sparse = scipy.sparse.csr_array(np.where(np.arange(360).reshape(60, 6) % 7, 0, X))
    check_each(clone(model).fit(sparse, Y, weights), sparse, Y, weights)
    frame = pd.DataFrame({"x": X[:, 1], "kind": pd.Categorical(np.arange(60) % 3)})
    check_each(clone(model).fit(frame, Y, weights), frame, Y, weights)
    filled, present = X.copy(), np.arange(60) != 7
    filled[7, 1] = np.average(X[present, 1], weights=weights[present])
    check_each(model.set_params(missing="mean").fit(X, Y, weights), filled, Y, weights)


@pytest.mark.parametrize("p", [6, 90])
def test_all_that_a_model_gives_is_of_the_targets_own_rows(p, tmp_path):
    X, Y, weights = gappy(p=p)
    fitted = dridge.RidgeCV(ALPHAS, alpha_per_target=True, missing="per_target").fit(X, Y, weights)
    dridge.save(fitted.set_params(store_basis=True), tmp_path / "model")
    own, rows = alone(fitted, X, Y, weights, 4), ~np.isnan(Y[:, 4] + X[:, 1]) & (weights > 0)
    for model in (dridge.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_allclose(model.coef_std()[4], own.coef_std())
        assert_allclose(model.coef_covariance()[4], own.coef_covariance(), atol=1e-12)
        both = zip(model.predict(X, return_std=True), own.predict(X, return_std=True), strict=True)
        for all_targets, one in both:
            assert_allclose(all_targets[:, 4], one)
        assert_allclose(model.leverage(X, weights)[:, 4], own.leverage(X, weights))
        residuals = model.loo_residuals(X, Y, weights)[rows, 4]
        assert_allclose(residuals, own.loo_residuals(X, Y[:, 4], weights)[rows])
        for name in ("df", "rss", "gcv"):
            assert_allclose(getattr(model.path_, name)[:, 4], getattr(own.path_, name))
        assert_allclose(model.path_.coef()[:, 4], own.path_.coef(), atol=1e-12)
        assert_allclose(model.path_.intercept(3.0, targets=4), own.path_.intercept(3.0))
        assert_allclose(model.path_.alpha_for_df(3)[4], own.path_.alpha_for_df(3))
        assert_allclose(model.with_alpha(3.0).coef_[4], own.with_alpha(3.0).coef_, atol=1e-12)
        assert "1 of the targets have no rows" in repr(dridge.report(model))
    for draw in (plots.trace, plots.lcurve, plots.filter_factors, plots.cv_curve):
        lines = [
            draw(m, target=j, ax=Figure().subplots()).lines[0] for m, j in ((fitted, 4), (own, 0))
        ]
        assert_allclose(lines[0].get_ydata(), lines[1].get_ydata(), atol=1e-10)


def test_positive_coefficients_and_a_score():
    X, Y, weights = gappy()
    model = dridge.Ridge(positive=True, missing="per_target").fit(X, Y, weights)
    assert_allclose(model.coef_[1], alone(model, X, Y, weights, 1).coef_)
    assert (model.coef_ == 0).any()
    for cv, scoring in ((3, "r2"), ("loo", "correlation"), (3, "neg_mean_absolute_error")):
        model = dridge.RidgeCV(ALPHAS, cv=cv, scoring=scoring, alpha_per_target=True)
        check_each(model.set_params(missing="per_target").fit(X, Y, weights), X, Y, weights)


def test_a_target_whose_rows_all_lack_x_has_no_fit():
    for p in (6, 90):
        X, Y, weights = gappy(p=p)
        Y[7, EMPTY] = 1.0
        model = dridge.RidgeCV(ALPHAS, cv="gcv", missing="per_target")
        check_each(model.fit(X, Y, weights), X, Y, weights)


def test_rounding_sends_every_pattern_to_a_stable_method():
    X, Y, weights = gappy()
    X[:, 2] = X[:, 3] + 1e-5 * X[:, 4] ** 2
    model = dridge.Ridge(0.0, missing="per_target").fit(X, Y, weights)
    assert model.solver_ == "tsqr"
    assert_allclose(model.coef_[1], alone(model, X, Y, weights, 1).coef_, rtol=1e-6)


def test_the_limit_that_a_refusal_names_suffices():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((400, 200)), rng.standard_normal((400, 40))
    Y[np.arange(40), np.arange(40)] = np.nan
    model = dridge.RidgeCV(ALPHAS, missing="per_target")
    with (
        dridge.set_options(memory_limit="20MB"),
        pytest.raises(BudgetError, match="40 patt") as error,
    ):
        model.fit(X, Y)
    with dridge.set_options(memory_limit=str(error.value).split('memory_limit="')[1].split('"')[0]):
        model.fit(X, Y)
    assert_allclose(model.cv_errors_[:, 39], alone(model, X, Y, None, 39).cv_errors_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (dridge.Ridge(missing="per_target").partial_fit, "per_target|own"),
        (lambda X, Y: dridge.summarize(X, Y, missing="per_target"), "one set of rows"),
    ],
)
def test_what_has_one_set_of_rows_refuses(call, message):
    with pytest.raises(ValueError, match=message):
        call(*gappy()[:2])


def test_an_error_names_its_target():
    X, Y, _ = gappy()
    Y[0, EMPTY] = 1.0
    with pytest.raises(ValueError, match=r"more rows than.*y column 2"):
        dridge.RidgeCV(missing="per_target").fit(X, Y)
    Y[20, 3] = np.inf
    with pytest.raises(ValueError, match="infinity at row 20, column 3"):
        dridge.Ridge(missing="per_target").fit(X, Y)
