"""A score for each target, against NumPy and scikit-learn."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import dridge
from dridge.summaries.agreement import METRICS, agreement_of, scores
from tests import stores, truth
from tests.truth import assert_close

MODELS = {
    "ridge": dridge.Ridge,
    "dual": lambda: dridge.RidgeCV(solver="dual"),
    "pcr": lambda: dridge.PCR(2),
    "kernel": lambda: dridge.KernelRidge(kernel="rbf", gamma=0.02, fit_intercept=True),
}


def expected(Y, predicted, w, metric):
    def one(y, p):
        kept = ~np.isnan(y) & (w > 0)
        if kept.sum() < 2:
            return np.nan
        if metric == "correlation":
            c = np.cov(y[kept], p[kept], aweights=w[kept])
            return c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])
        function = metrics.r2_score if metric == "r2" else metrics.mean_squared_error
        return function(y[kept], p[kept], sample_weight=w[kept])

    return np.array([one(y, p) for y, p in zip(Y.T, predicted.T, strict=True)])


@pytest.mark.both_devices
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("model", MODELS)
def test_each_model_and_metric(tmp_path, model, metric):
    (X, Y), w = truth.regression(90, 4, 3, noise=2), truth.weights(90)
    fitted, store = MODELS[model]().fit(X[:50], Y[:50]), stores.counted(tmp_path, X, (32, 4))
    found = fitted.score_targets(store, da.from_array(Y, (25, 2)), w, metric=metric)
    assert_close(found, expected(Y, fitted.predict(X), w, metric))
    assert store.passes == 1


def test_a_vector_gets_a_number_and_a_constant_no_correlation():
    X, y = truth.regression(30, 3)
    model, sparse = dridge.Ridge().fit(X, y), scipy.sparse.csr_array(X)
    assert model.score_targets(sparse, y) == pytest.approx(metrics.r2_score(y, model.predict(X)))
    assert np.ndim(model.score_targets(X, y, metric="mse")) == 0
    assert np.isnan(model.score_targets(X, np.full(30, 0.1), metric="correlation"))
    assert model.score_targets(X, np.full(30, 0.1)) == 0
    with pytest.raises(ValueError, match="metric must be one of"):
        model.score_targets(X, y, metric="mae")


@pytest.mark.both_devices
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("missing", ["drop", "per_target"])
def test_gaps(missing, metric):
    (X, Y), w = truth.regression(60, 4, 3, noise=2), truth.weights(60)
    model = dridge.Ridge(missing=missing).fit(X, Y)
    predicted, seen = model.predict(X), Y.copy()
    X[5, 1] = Y[:20, 0] = Y[40:44, 1] = np.nan
    seen[np.isnan(Y) if missing == "per_target" else np.isnan(Y).any(axis=1)] = seen[5] = np.nan
    lazy = da.from_array(X, (10, 4))
    assert_close(
        model.score_targets(lazy, Y, w, metric=metric), expected(seen, predicted, w, metric)
    )
    if missing == "per_target":
        Y[:, 2] = seen[:, 2] = np.nan
        assert np.isnan(model.score_targets(lazy, Y, w, metric=metric)[2])
        assert model.score(X, Y, w) == pytest.approx(expected(seen, predicted, w, "r2")[:2].mean())
        Y[50, 0] = np.inf
        with pytest.raises(ValueError, match="y has infinity at row 50, column 0"):
            model.score_targets(X, Y, metric=metric)


@given(st.integers(0, 10**6), st.sampled_from([0, 1e9]), st.lists(st.integers(1, 39), unique=True))
def test_merging_equals_one_tile_even_far_from_zero(seed, offset, cuts):
    rng, w = np.random.default_rng(seed), truth.weights(40, seed=seed, zeros=0)
    Y, predicted = rng.normal(size=(2, 40, 3)) + offset
    Y[rng.random(Y.shape) < 0.3] = np.nan
    for metric in METRICS:
        first, *others = (
            agreement_of(Y[rows], predicted[rows], w[rows], metric, gaps=True)
            for rows in np.split(np.arange(40), sorted(cuts))
        )
        found = scores(sum(others, first), metric)
        assert_close(found, expected(Y - offset, predicted - offset, w, metric))


def test_any_number_of_targets_stays_within_the_budget(tmp_path):
    X, Y = truth.regression(100, 80, 40_000)  # the coefficients are 26 MB, and so is Y twice
    model = dridge.Ridge().fit(X, Y)
    errors = ((Y - model.predict(X)) ** 2).mean(axis=0)
    store = stores.counted(tmp_path, Y, (100, 1000))
    tracemalloc.start()
    with dridge.set_options(memory_limit="25MB"):
        found = model.score_targets(X, store, metric="mse")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(found, errors)
    assert (peak < 25e6, store.passes) == (True, 1)


def test_on_a_cluster(tmp_path, client):
    (X, Y), w = truth.regression(90, 4, 3, noise=2), truth.weights(90)
    model, stored = dridge.Ridge().fit(X, Y), stores.write(tmp_path, X, (32, 4))
    found = model.score_targets(stored, Y, w, metric="correlation")
    assert_close(found, expected(Y, model.predict(X), w, "correlation"))


@pytest.mark.parametrize("is_stored", [False, True])
def test_scores_keep_the_coordinates_of_y(is_stored, tmp_path):
    X, Y = truth.regression(40, 3, 6)
    grid = {"time": np.arange(40), "lat": [10.0, -10.0], "lon": [0, 5, 10]}
    y = xr.DataArray(Y.reshape(40, 2, 3), grid, name="y")
    y.to_zarr(tmp_path, consolidated=False)
    model = dridge.Ridge().fit(X, y)
    skill = model.score_targets(X, tmp_path / "y" if is_stored else y)
    expected = metrics.r2_score(Y, model.predict(X), multioutput="raw_values").reshape(2, 3)
    xr.testing.assert_allclose(skill, y.isel(time=0, drop=True).copy(data=expected))
