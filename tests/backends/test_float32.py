"""precision="float32" keeps to its own bound, on both devices, or gives way to float64."""

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import KFold

import dridge
from dridge.backends import get_backend
from dridge.core.arrays import to_host
from dridge.results.summary import statistics_of
from tests import internals, truth
from tests.truth import assert_close

on_both = pytest.mark.both_devices


@pytest.fixture(autouse=True)
def _float32():
    with dridge.set_options(precision="float32"):
        yield


def precisions(model):
    return {"float32" if "float32" in each.where else "float64" for each in model.plan_.passes}


def collinear(n, p, gap, seed=0):
    """Data whose columns all lie within `gap` of three directions."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) @ rng.normal(size=(3, p)) + gap * rng.normal(size=(n, p))
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


@on_both
@pytest.mark.parametrize("stored", ["f4", "f8"])
@pytest.mark.parametrize(
    ("solver", "shape"), [("auto", (3000, 12)), ("tsqr", (3000, 12)), ("auto", (20, 3000))]
)
def test_ordinary_data_stays_in_float32(solver, shape, stored):
    X, y = truth.regression(*shape, noise=2.0)
    X, w = (X + 1e4).astype(stored), truth.weights(len(X))
    model = dridge.Ridge(2.0, solver=solver).fit(X, y, w)
    X, roots = X.astype(float), np.sqrt(w)
    Z, r = (X - np.average(X, 0, w)) * roots[:, None], (y - np.average(y, 0, w)) * roots
    U, d, Vt = np.linalg.svd(Z, full_matrices=False)
    coef = Vt.T @ (d / (d**2 + 2) * (U.T @ r))
    assert precisions(model) == {"float32"}
    assert model.coef_.dtype == np.float64
    assert 1e-10 < np.linalg.norm(model.coef_ - coef) / np.linalg.norm(coef) < 1e-5


@on_both
@pytest.mark.parametrize("cv", ["gcv", "loo", 3])
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual"])
def test_criteria_keep_to_the_threshold(solver, cv):
    X, y = truth.regression(50, 6, noise=2.0)
    model = dridge.RidgeCV([3.0], cv=cv, solver=solver).fit(X, y)
    expected = {
        "gcv": lambda: truth.gcv(X, y, 3.0),
        "loo": lambda: truth.loo_error(X, y, 3.0),
        3: lambda: truth.cv_error(X, y, 3.0, KFold(3).split(X)),
    }
    assert_close(model.cv_errors_, [expected[cv]()], 1e-3)


@pytest.mark.each_once
@on_both
@pytest.mark.parametrize("shape", [(100_000, 4), (2000, 30), (30, 400)])
def test_every_fit_is_within_the_threshold_and_hard_ones_move_to_float64(shape):
    seen = []
    for gap in (1, 0.1, 0.03, 0.01, 1e-3, 1e-4):
        X, y = collinear(*shape, gap)
        model, coef = dridge.Ridge(1e-6).fit(X, y), truth.ridge(X, y, 1e-6)[0]
        assert np.linalg.norm(model.coef_ - coef) < 1e-3 * np.linalg.norm(coef)
        seen.append(precisions(model))
    assert seen[0] == {"float32"}
    assert seen[-1] == {"float32", "float64"}
    assert "solved again from cross-products in float64" in repr(model.plan_)


@on_both
def test_sums_over_a_long_tile_are_as_good_as_the_bound_assumes():
    X, y = truth.regression(300_000, 1, 2)
    summary = dridge.summarize(X, y)
    Z, r = X - X.mean(axis=0), y - y.mean(axis=0)
    assert summary.precision == "float32"
    assert_close(statistics_of(summary).scatter.xx, Z.T @ Z, 3e-7)
    assert_close(statistics_of(summary).scatter.xy, Z.T @ r, 3e-7)
    assert_close(statistics_of(summary).scatter.yy, (r**2).sum(axis=0), 3e-7)


@on_both
@pytest.mark.parametrize("scale", [1e25, 1e-22, 1e-25])
@pytest.mark.parametrize("shape", [(50, 4), (10, 30)])
def test_squares_beyond_float32s_range_are_refused(shape, scale):
    X, y = truth.regression(*shape, noise=3.0)
    with pytest.raises(ValueError, match="overflow" if scale > 1 else "underflow"):
        dridge.Ridge(scale**2).fit(X * scale, y)


@on_both
def test_a_fit_that_cannot_be_redone_warns():
    X, y = collinear(500, 8, 1e-3)
    with pytest.warns(dridge.AccuracyWarning, match='solver="auto"'):
        dridge.Ridge(1e-6, solver="gram").fit(X, y)
    with pytest.warns(dridge.AccuracyWarning, match='precision="float64"'):
        dridge.Ridge(1e-6, solver="gram").fit_summary(dridge.summarize(X, y))
    with pytest.raises(ValueError, match=r'wrong in every digit.*precision="float64"'):
        dridge.Ridge(1e-6).fit_summary(dridge.summarize(X, y))


@on_both
def test_predictions_are_float32_and_the_score_is_not(device):
    X, y = truth.regression(50, 4)
    model = dridge.Ridge().fit(X, y)
    expected = X @ model.coef_ + model.intercept_
    for given in (X, da.from_array(X, 20), get_backend(device).xp.asarray(X)):
        predictions = model.predict(given)
        assert predictions.dtype == to_host(predictions).dtype == np.float32
        assert_close(to_host(predictions), expected, 1e-7)
    assert_close(model.score(X, y), 1 - np.mean((y - expected) ** 2) / y.var(), 1e-12)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(500, 4), (500, 20), (10, 500)])
def test_a_gpu_sums_no_more_float32_terms_than_the_bound_allows(double, monkeypatch, shape):
    internals.set_thresholds(monkeypatch, gpu_float32_terms=16)
    with dridge.set_options(device="cuda"):
        dridge.Ridge().fit(*truth.regression(*shape, noise=3.0))
    assert double.longest_float32_sum == 16
