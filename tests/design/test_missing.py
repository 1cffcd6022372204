"""`missing="drop"` gives what leaving the rows out beforehand gives."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, ShuffleSplit

import dridge
from tests import truth

ALPHAS = [0.3, 3.0, 30.0]


def with_gaps(n, p):
    """Four rows are dropped. Row 7 has a NaN too, but its weight of 0 has left it out already."""
    X, y = truth.regression(n, p, 2)
    w = truth.weights(n, zeros=0)
    X[0, 1] = X[0, 2] = X[n - 1, p - 1] = y[5, 1] = w[6] = X[7, 0] = np.nan
    w[7] = 0
    used = ~np.isin(np.arange(n), [0, n - 1, 5, 6, 7])
    return X, y, w, used


@pytest.mark.each_once
@pytest.mark.parametrize("cv", ["gcv", "loo", "reml", 3, ShuffleSplit(2, random_state=0)], ids=str)
@pytest.mark.parametrize("solver", ["auto", "gram", "tsqr", "dual"])
@pytest.mark.parametrize("shape", [(40, 5), (18, 30)], ids=["tall", "wide"])
def test_every_solver_and_criterion(shape, solver, cv):
    X, y, w, used = with_gaps(*shape)
    lazy = da.from_array(X, (7, 4))
    model = dridge.RidgeCV(ALPHAS, cv=cv, solver=solver, missing="drop").fit(lazy, y, w)

    clean = X[used], y[used]
    if cv == "reml":
        errors = dridge.RidgeCV(ALPHAS, cv=cv).fit(*clean, w[used]).cv_errors_
    elif cv in ("gcv", "loo"):
        criterion = truth.gcv if cv == "gcv" else truth.loo_error
        errors = [criterion(*clean, alpha, w[used]) for alpha in ALPHAS]
    else:  # folds are cut before any row is dropped
        splits = list((KFold(3) if cv == 3 else cv).split(X))
        errors = [truth.cv_error(X, y, a, splits, np.where(used, w, 0)) for a in ALPHAS]
    truth.assert_close(model.cv_errors_, errors, 1e-8)
    coef, intercept = truth.ridge(*clean, model.alpha_, w[used])
    truth.assert_close(model.coef_, coef)
    assert (model.n_samples_, model.n_dropped_) == (used.sum(), 4)
    expected = X @ coef.T + intercept
    truth.assert_close(model.predict(lazy), expected)
    exact = r2_score(y[used], expected[used], sample_weight=w[used])
    assert model.score(lazy, y, w) == pytest.approx(exact, abs=1e-10)


def test_conjugate_gradients():
    X, y, w, used = with_gaps(40, 5)
    model = dridge.Ridge(3.0, solver="cg", missing="drop").fit(X, y, w)
    truth.assert_close(model.coef_, truth.ridge(X[used], y[used], 3.0, w[used])[0], 1e-8)
    assert model.n_dropped_ == 4


def test_a_row_predicts_nan_even_where_its_column_has_no_effect():
    X, y = truth.regression(20, 3)
    X[:, 1] = 1
    model = dridge.Ridge(missing="drop").fit(X, y)
    X[2, 1] = np.nan
    for values in (model.predict(X), *model.predict(X, return_std=True), model.leverage(X)):
        assert np.flatnonzero(np.isnan(values)).tolist() == [2]


def test_dropped_rows_add_up_over_summaries_and_partial_fits():
    X, y, w, used = with_gaps(40, 5)
    parts = [(X[rows], y[rows], w[rows]) for rows in (slice(5), slice(5, 7), slice(7, None))]
    model = dridge.Ridge(missing="drop")
    for part in parts:  # of which the second has no row left
        model.partial_fit(*part)
    truth.assert_close(model.coef_, truth.ridge(X[used], y[used], 1.0, w[used])[0])
    total = sum(dridge.summarize(*part, missing="drop") for part in parts[::2])
    assert (model.n_dropped_, total.n_dropped) == (4, 2)


def test_masked_integers_are_missing():
    X = np.ma.masked_equal([[1, 2], [3, -1], [0, 5], [4, 4]], -1)
    model = dridge.Ridge(missing="drop").fit(X, [1, 2, 3, 4])
    truth.assert_close(model.coef_, truth.ridge([[1, 2], [0, 5], [4, 4]], [1, 3, 4], 1.0)[0])


@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
def test_with_no_row_left_the_empty_columns_are_named(solver):
    X, y = truth.regression(12, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(b=np.nan)
    with pytest.raises(ValueError, match=r'each of the 12 .* Always missing: X column 1 \("b"\)\.'):
        dridge.Ridge(solver=solver, missing="drop").fit(frame, y)
    X[::2, 0] = X[1::2, 1] = np.nan
    with pytest.raises(ValueError, match="No column is always missing"):
        dridge.Ridge(solver=solver, missing="drop").fit(X, y)


@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
def test_infinity_is_not_missing(solver):
    X, y = truth.regression(12, 3)
    X[4, 2] = np.inf
    with pytest.raises(ValueError, match="X has infinity at row 4, column 2"):
        dridge.Ridge(solver=solver, missing="drop").fit(X, y)
