"""`rolling` gives what a fit to each window gives, and summaries scale."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dridge
from tests import internals, truth
from tests.groups.common import ESTIMATORS, plain_fit, quietly
from tests.memory import peak_of
from tests.stores import counted
from tests.truth import assert_close


def weights_at(stop, n, window, halflife):
    """Of all n rows."""
    age = stop - 1 - np.arange(n)
    is_in = (age >= 0) & (age < (window or n))
    return is_in * 0.5 ** (age.clip(0) / (halflife or np.inf))


@pytest.mark.both_devices
@given(
    window=st.none() | st.integers(1, 70),
    halflife=st.none() | st.floats(2, 100),
    step=st.integers(1, 35),
    standardize=st.booleans(),
)
def test_equals_least_squares_on_each_window(window, halflife, step, standardize):
    X, y = truth.regression(110, 3, 2)
    w = truth.weights(110, zeros=0)
    estimator = dridge.Ridge(3.0, standardize=standardize)
    path = dridge.rolling(
        estimator, X, y, window=window, halflife=halflife, step=step, sample_weight=w
    )
    assert list(path.stops) == [s for s in range(step, 111, step) if s >= (window or 0)]
    expected = np.full(y.shape, np.nan)
    for i, stop in enumerate(path.stops):
        own = w * weights_at(stop, 110, window, halflife)
        coef, intercept = truth.ridge(X, y, 3.0, own, standardize=standardize)
        np.testing.assert_allclose(path.coef[i], coef, atol=1e-9)
        np.testing.assert_allclose(path.intercept[i], intercept, atol=1e-8)
        expected[stop:] = X[stop:] @ coef.T + intercept
    assert_close(path.predictions, expected, 1e-8)


@pytest.mark.parametrize("window", [None, 4, 45])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_equals_a_loop_of_plain_fits(kind, window):
    X, y = truth.regression(100, 4, noise=2)
    X[20:80, 1] = 3
    estimator = ESTIMATORS[kind]()
    path = quietly(dridge.rolling, estimator, X, y, window=window, step=11)
    for i, stop in enumerate(path.stops):
        rows = slice(stop - (window or stop), stop)
        own = plain_fit(estimator, X[rows], y[rows])
        assert_close(path.coef[i], np.full(4, np.nan) if own is None else own.coef_, 1e-8)


@pytest.mark.parametrize("huge", [1e12, 1e90, 1e140])
@pytest.mark.parametrize("kind", ["alpha", "auto"])
def test_a_window_does_not_feel_a_huge_value_that_has_left_it(kind, huge):
    X, y = truth.regression(300, 3)
    clean = dridge.rolling(ESTIMATORS[kind](), X, y, window=50, step=3)
    X[100, 1] = y[101] = huge
    path = quietly(dridge.rolling, ESTIMATORS[kind](), X, y, window=50, step=3)
    is_clear = (path.stops <= 100) | (path.stops > 151)
    assert_close(path.coef[is_clear], clean.coef[is_clear], 1e-9)
    assert_close(path.intercept[is_clear], clean.intercept[is_clear], 1e-9)


def test_a_level_that_has_faded_costs_no_digits():
    X, y = truth.regression(3000, 3)
    X[:300] += 1e12
    path = quietly(dridge.rolling, dridge.Ridge(), X, y, halflife=10, step=7)
    coef, _ = truth.ridge(X[300:], y[300:], 1.0, weights_at(2996, 3000, None, 10)[300:])
    assert_close(path.coef[-1], coef)


@pytest.mark.parametrize("cv", ["auto", "gcv", "reml"])
def test_a_halflife_chooses_alpha_as_scaled_summaries_do(cv):
    X, y = truth.regression(2500, 3, noise=3)
    path = dridge.rolling(dridge.RidgeCV(cv=cv), X, y, halflife=2, step=500)
    for i, stop in enumerate(path.stops):
        summary = dridge.summarize(X, y, weights_at(stop, 2500, None, 2))
        assert_close(path.coef[i], dridge.RidgeCV(cv=cv).fit_summary(summary).coef_, 1e-8)


@pytest.mark.parametrize("missing", ["drop", "per_target", "mean"])
def test_gaps(missing):
    X, y = truth.regression(200, 3, 2)
    X[::17, 1] = y[::13, 0] = y[100:140] = np.nan
    estimator = dridge.Ridge(missing=missing)
    with pytest.warns(UserWarning, match="2 of 18 windows could not be fitted.*before row 130"):
        path = dridge.rolling(estimator, X, y, window=30, step=10)
    assert np.isnan(path.predictions[130:150]).all()
    own = dridge.Ridge(missing=missing).fit(X[20:50], y[20:50])
    assert_close(path.coef[2], own.coef_)
    assert_close(path.predictions[50:60], own.predict(X[50:60]))


@pytest.mark.filterwarnings("error")
def test_the_first_rows_may_be_too_few_without_a_warning():
    path = dridge.rolling(dridge.RidgeCV(cv=3), *truth.regression(9, 1))
    assert list(np.isnan(path.alpha)) == [True] * 2 + [False] * 7


def test_lags_and_labels():
    series = xr.DataArray(truth.regression(80, 1)[1], {"time": pd.date_range("2020", periods=80)})
    path = dridge.rolling(dridge.Ridge(), dridge.lagged(series, [1, 2]), series, step=20)
    own = dridge.Ridge().fit(dridge.lagged(series[:40], [1, 2]), series[:40])
    assert_close(path.coef[1], own.coef_)
    expected = own.predict(dridge.lagged(series, [1, 2]))
    xr.testing.assert_allclose(path.predictions[40:60], expected[40:60])


@pytest.mark.parametrize("window", [None, 500, 9000])
def test_many_windows_stay_within_the_budget(window, tmp_path):
    X, y = truth.regression(20_000, 20)
    stored = counted(tmp_path / "X", X, (1000, 20))
    found = []
    with dridge.set_options(memory_limit="60MB"):
        peak = peak_of(
            lambda: found.append(dridge.rolling(dridge.Ridge(), stored, y, window=window))
        )
    assert peak < 60e6
    coef, _ = truth.ridge(X, y, 1.0, weights_at(20_000, 20_000, window, None))
    assert_close(found[0].coef[-1], coef)


@pytest.mark.parametrize("halflife", [None, 300])
@pytest.mark.parametrize("window", [None, 30, 1500])
def test_runs_of_windows_share_the_rows_between_them(window, halflife, tmp_path, monkeypatch):
    internals.set_thresholds(monkeypatch, run_of_windows_bytes=1)
    X, y = truth.regression(4000, 3)
    X[2500, 0] = 1e120 if window == 1500 and not halflife else 1
    stored = counted(tmp_path / "X", X, (20, 3))
    path = quietly(
        dridge.rolling, dridge.Ridge(), stored, y, window=window, halflife=halflife, step=13
    )
    assert X.max() > 1e100 or stored.passes <= 6  # a chunk may lie across two runs
    for i in range(0, len(path.stops), 17):
        w = weights_at(path.stops[i], 4000, window, halflife)
        assert_close(path.coef[i], plain_fit(dridge.Ridge(), X, y, w).coef_, 1e-8)


def test_on_workers(client, tmp_path):
    X, y = truth.regression(400, 3)
    path = dridge.rolling(
        dridge.RidgeCV(), counted(tmp_path / "X", X, (90, 3))._store, y, window=50
    )
    expected = dridge.RidgeCV().fit(X[349:399], y[349:399]).predict(X[399:])
    assert_close(path.predictions[399:].compute(), expected, 1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"window": 0}, "window must be a whole number of at least 1"),
        ({"step": 2.5}, "step must be a whole number"),
        ({"halflife": 0}, "halflife must be a finite number above 0"),
        ({"window": 31}, "X has 30 rows, and the first fit would stop at row 31"),
        ({"sample_weight": np.arange(30.0) - 1, "window": 5}, "negative at row 0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        dridge.rolling(dridge.Ridge(), *truth.regression(30, 2), **arguments)


@pytest.mark.parametrize("window", [None, 1, 5])
def test_nan_is_named_by_its_row(window):
    X, y = truth.regression(30, 2)
    y[17] = np.nan
    with pytest.raises(ValueError, match="y has NaN at row 17"):
        dridge.rolling(dridge.Ridge(), X, y, window=window)


@pytest.mark.parametrize("solver", ["gram", "tsqr"])
def test_a_summary_times_a_number_has_its_weights_multiplied(solver):
    X, y = truth.regression(90, 3, 2)
    w = truth.weights(90)
    total = 0
    for rows in np.split(np.arange(90), 3):
        total = np.float64(0.1) * total + dridge.summarize(X[rows], y[rows], w[rows], solver=solver)
    faded = w * np.repeat([0.01, 0.1, 1], 30)
    assert_close(dridge.Ridge().fit_summary(total * 2).coef_, truth.ridge(X, y, 1, 2 * faded)[0])
    chosen = dridge.RidgeCV().fit_summary(total)
    assert chosen.criterion_ == "weighted gcv"
    assert_close(
        chosen.coef_, dridge.RidgeCV().fit_summary(dridge.summarize(X, y, faded)).coef_, 1e-8
    )


@pytest.mark.parametrize("factor", [0, -1, np.inf, np.nan])
def test_a_summary_takes_only_a_positive_factor(factor):
    with pytest.raises(ValueError, match="finite number above 0"):
        factor * dridge.summarize(*truth.regression(9, 2))
