"""Groups of every awkward kind, and the loop of plain fits that they are held to."""

import contextlib
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import dridge
from tests.truth import assert_close

GRID = np.logspace(-2, 3, 11)
COLUMNS = ["price", "ads", "heat", "rain"]

ESTIMATORS = {
    "alpha": lambda **shared: dridge.Ridge(2.0, **shared),
    "least squares": lambda **shared: dridge.Ridge(0, **shared),
    "positive": lambda **shared: dridge.Ridge(positive=True, **shared),
    "tsqr": lambda **shared: dridge.Ridge(solver="tsqr", **shared),
    "auto": lambda **shared: dridge.RidgeCV(**shared),
    "gcv": lambda **shared: dridge.RidgeCV(GRID, cv="gcv", **shared),
    "reml": lambda **shared: dridge.RidgeCV(cv="reml", **shared),
    "own alphas": lambda **shared: dridge.RidgeCV(alpha_per_target=True, **shared),
    "loo": lambda **shared: dridge.RidgeCV(GRID, cv="loo", **shared),
    "folds": lambda **shared: dridge.RidgeCV(cv=3, **shared),
    "own alphas by folds": lambda **shared: dridge.RidgeCV(cv=4, alpha_per_target=True, **shared),
    "shuffled": lambda **shared: dridge.RidgeCV(
        GRID, cv=KFold(3, shuffle=True, random_state=0), **shared
    ),
    "time series": lambda **shared: dridge.RidgeCV(cv=TimeSeriesSplit(3), **shared),
    "random splits": lambda **shared: dridge.RidgeCV(
        GRID, cv=ShuffleSplit(3, random_state=0), **shared
    ),
    "scored": lambda **shared: dridge.RidgeCV(GRID, cv=3, scoring="r2", **shared),
}

SETTINGS = {
    "plain": {},
    "standardize": {"standardize": True},
    "no intercept": {"fit_intercept": False},
    "factors": {"penalty_factor": [1, 3, 0.5, 2]},
    "unpenalised": {"penalty_factor": [0, 1, 1, 1]},
}


def stores(sizes=(1, 3, 7, 40, 41, 60, 60, 95, 130), t=None, *, seed=0, shuffled=True):
    """A frame with a column `store`, y, and weights. Store 30 has a constant column."""
    rng = np.random.default_rng(seed)
    store = np.repeat(10 * np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(store), 4)) * [1, 300, 2, 0.5] + [5, 1000, 0, -1]
    X[store == 30, 2] = 7.5
    coef = rng.normal(size=(len(sizes), 4, t or 1)) / np.array([1, 300, 2, 0.5])[:, None]
    y = np.einsum("np,npt->nt", X, coef[store // 10]) + rng.normal(size=(len(store), t or 1))
    weights = rng.uniform(0.5, 2, len(store)) * (rng.random(len(store)) > 0.05)
    weights[store == 0] = 1
    order = rng.permutation(len(store)) if shuffled else np.arange(len(store))
    frame = pd.DataFrame(X[order], columns=COLUMNS).assign(store=store[order])
    return frame, y[order] if t else y[order, 0], weights[order]


def plain_fit(estimator, X, y, weights=None, **others):
    """None if it is refused."""
    with contextlib.suppress(ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return clone(estimator).fit(X, y, weights, **others)
    return None


def loop(estimator, frame, y, weights=None, by="store"):
    models = {}
    for key, rows in frame.groupby(by).indices.items():
        own = None if weights is None else weights[rows]
        models[key] = plain_fit(estimator, frame.drop(columns=by).iloc[rows], y[rows], own)
    return models


def quietly(function, *arguments, **keywords):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return function(*arguments, **keywords)


def assert_as_loop(model, models):
    assert model.groups_.tolist() == list(models)
    for i, own in enumerate(models.values()):
        if own is None:
            assert np.isnan(model.coef_[i]).all()
            assert not model.n_samples_[i].any()
            continue
        assert_close(model.coef_[i], own.coef_, 1e-8)
        assert_close(
            model.intercept_[i], np.broadcast_to(own.intercept_, model.intercept_[i].shape), 1e-8
        )
        assert np.array_equal(model.n_samples_[i], own.n_samples_)
