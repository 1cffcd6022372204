"""Sparse input gives the dense answer, and is never made dense whole."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import dridge
from dridge.engine import task
from tests import truth
from tests.truth import assert_close

SHAPES = {"tall": (900, 300), "wide": (300, 900)}


def sparse_regression(n, p, seed=0):
    """Few non-zeros, beside full columns: one with a large mean, and a constant one."""
    rng = np.random.default_rng(seed)
    X = rng.normal(2, 1, size=(n, p)) * (rng.random((n, p)) < 0.012)
    X[:, 5], X[:, 9] = 0.1, 0
    X[:, 3] = rng.normal(size=n)
    y = X @ rng.normal(size=(p, 2)) + rng.normal(size=(n, 2))
    return X, y


@pytest.mark.parametrize("cv", ["gcv", "loo", 3])
@pytest.mark.parametrize(
    "settings", [{}, {"standardize": True}, {"fit_intercept": False}, {"solver": "tsqr"}], ids=str
)
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_the_dense_fit(shape, settings, cv):
    X, y = sparse_regression(*SHAPES[shape])
    w, factors = truth.weights(len(X)), np.arange(X.shape[1]) != 3
    sparse, dense = (
        dridge.RidgeCV([3.0, 40.0], cv=cv, penalty_factor=factors, **settings).fit(each, y, w)
        for each in (scipy.sparse.csr_array(X), X)
    )
    assert_close(sparse.cv_errors_, dense.cv_errors_)
    assert_close(sparse.coef_, dense.coef_)
    assert_close(sparse.intercept_, dense.intercept_)
    assert sparse.solver_ == dense.solver_
    assert not sparse.coef_[:, 9].any()
    assert sparse.coef_[:, 5].any() == ("fit_intercept" in settings)


@pytest.mark.each_once
@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dask"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_format_and_a_mean_of_1e8(shape, kind):
    X, y = sparse_regression(*SHAPES[shape])
    X[:, 3] += 1e8
    if kind == "dask":
        given = da.from_array(X, (170, 250)).map_blocks(scipy.sparse.csr_matrix)
    else:
        given = getattr(scipy.sparse, kind)(X)
    model = dridge.Ridge(2.0).fit(given, y)
    assert_close(model.coef_, truth.ridge(X - X[0], y, 2.0)[0])
    assert_close(np.asarray(model.predict(given)), model.predict(X), 1e-7)
    assert_close(model.score(given, y), model.score(X, y), 1e-7)
    assert_close(np.asarray(model.leverage(given)), model.leverage(X))


@pytest.mark.parametrize("shape", SHAPES)
def test_nan_is_named_or_dropped(shape):
    X, y = sparse_regression(*SHAPES[shape])
    X[41, 17] = np.nan
    given = scipy.sparse.csr_array(X)
    with pytest.raises(ValueError, match="NaN at row 41, column 17"):
        dridge.Ridge().fit(given, y)
    model = dridge.Ridge(missing="drop").fit(given, y)
    with pytest.raises(ValueError, match="NaN at row 41, column 17"):
        dridge.Ridge().fit(X[:40], y[:40]).predict(given)
    assert_close(model.coef_, truth.ridge(np.delete(X, 41, 0), np.delete(y, 41, 0), 1.0)[0])
    assert list(np.flatnonzero(np.isnan(model.predict(given)[:, 0]))) == [41]


def test_many_rows_of_one_hot_columns_are_summed_well_enough_for_one_pass():
    rng, n = np.random.default_rng(0), 300_000
    codes = [rng.integers(0, count, n) for count in (3, 12, 150)]
    X = scipy.sparse.hstack([scipy.sparse.eye_array(c.max() + 1).tocsr()[c] for c in codes])
    model = dridge.RidgeCV().fit(X, codes[0] + rng.integers(0, 90, n))
    assert model.solver_ == "gram"
    assert len(model.path_.singular_values) == 165 - 3


def test_a_million_columns_are_not_cut_into_tiles_of_a_few_rows(monkeypatch):
    X = scipy.sparse.random_array((3_000, 10**6), density=1e-5, format="csr", rng=0)
    model, tiles, cut = dridge.Ridge().fit(X[:20], np.arange(20.0)), [], task._sparse_if_faster
    monkeypatch.setattr(task, "_sparse_if_faster", lambda *both: tiles.append(1) or cut(*both))
    assert_close(model.predict(X), X @ model.coef_ + model.intercept_)
    assert len(tiles) < 10


def test_duplicate_entries_add_up_and_are_left_as_they_are():
    X, y = sparse_regression(*SHAPES["tall"])
    half = scipy.sparse.csr_array(X / 2)
    parts = np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr
    given = scipy.sparse.csr_array(parts, X.shape)
    assert_close(dridge.Ridge().fit(given, y).coef_, truth.ridge(X, y, 1.0)[0])
    assert given.nnz == 2 * half.nnz


@pytest.mark.parametrize("shape", [(200_000, 200), (200, 120_000)])
def test_it_is_never_dense_whole(shape):
    X = scipy.sparse.random_array(shape, density=0.005, format="csr", rng=0)
    y = np.random.default_rng(0).normal(size=shape[0])
    tracemalloc.start()
    dridge.Ridge().fit(X, y).score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * shape[0] * shape[1] / 8
