"""Each way to fit, on each way to give the data, equals that fit to the dense matrix."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import dridge
from tests import truth
from tests.truth import assert_close

N, ALPHAS = 60, np.logspace(0, 3, 5)
RUNS, WEIGHTS = np.arange(N) // 15, truth.weights(N)


def table(X, tmp_path):
    frame = pd.DataFrame(X[:, :3], columns=[*"abc"]).assign(k=np.arange(N) % 3, e=list(X[:, 3:]))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=25)
    dense = np.c_[X[:, :3], np.eye(3)[frame["k"]], X[:, 3:]]
    return dridge.table(tmp_path / "t.parquet", categorical=["k"]), dense


def blocks(X, tmp_path):
    return {"a": scipy.sparse.csr_array(X[:, :2]), "b": da.from_array(X[:, 2:], 17)}, X


def lags(X, tmp_path):
    before = np.roll(X, 1, axis=0) * (np.roll(RUNS, 1) == RUNS)[:, None]
    return dridge.lagged(X, [0, 1], groups=RUNS, fill=0), np.c_[X, before]


def selection(X, tmp_path):
    return dridge.select(np.r_[X, X].T.copy(), sample_dim=1, rows=slice(N, None)), X


def gaps(X, tmp_path):
    is_gap = np.arange(X.size).reshape(X.shape) % 23 == 0
    means = WEIGHTS @ (X * ~is_gap) / (WEIGHTS @ ~is_gap)
    return np.where(is_gap, np.nan, X), np.where(is_gap, means, X)


def banded(**options):
    return lambda p: dridge.BandedRidgeCV(np.arange(p) < 2, **options)


def smooth(**options):
    return lambda p: dridge.RidgeCV(
        ALPHAS, penalty_matrix=dridge.difference_penalty(p, order=1), **options
    )


MODELS = {
    "bands, REML": banded(),
    "bands, folds": banded(alphas=ALPHAS, candidates=3, cv=4, alpha_per_target=True),
    "matrix": smooth(cv="loo"),
    "matrix, tiles": smooth(cv=4, standardize=True),
    "tiles": lambda p: dridge.RidgeCV(ALPHAS, cv=4, alpha_per_target=True),
    "cg path": lambda p: dridge.RidgeCV(ALPHAS, cv=4, solver="cg"),
}


@pytest.mark.each_once
@pytest.mark.parametrize("p", [5, 70], ids=["tall", "wide"])
@pytest.mark.parametrize("kind", [table, blocks, lags, selection, gaps])
@pytest.mark.parametrize("name", MODELS)
def test_it_equals_the_dense_fit_also_when_loaded(name, kind, p, tmp_path):
    X, Y = truth.regression(N, p, 512 if "tiles" in name else 3, noise=4.0)
    given, dense = kind(X, tmp_path)
    model, options = MODELS[name](dense.shape[1]), {}
    if model.cv == 4:
        options["groups"] = RUNS
    expected = clone(model)
    if kind is table and model.standardize:  # which leaves the levels alone
        dense = pd.DataFrame(dense).add_prefix("x")
        expected.set_params(standardize=list(dense.columns.delete([3, 4, 5])))
    expected.fit(dense, Y, WEIGHTS, **options)
    if kind is table and "bands" in name:  # a band is named for each column of the input
        model.set_params(bands=np.arange(len(given.columns)) < 2)
    if "tiles" in name:
        options["out"] = tmp_path / "model"
    model.set_params(missing="mean" if kind is gaps else "raise").fit(given, Y, WEIGHTS, **options)
    if "tiles" in name:
        assert "follow in tiles" in repr(model.plan_)
    else:
        dridge.save(model, tmp_path / "model")
    # An optimiser and an iteration stop at their own tolerances.
    tolerance = 1e-6 if name in ("bands, REML", "cg path") else 1e-9
    for each in (model, dridge.load(tmp_path / "model")):
        assert_close(each.coef_, expected.coef_, tolerance)
        assert_close(each.predict(given), expected.predict(dense), tolerance)
