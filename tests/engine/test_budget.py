"""The work stays within `memory_limit`, reads as little as it can, and is refused early."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import dridge
from ci.benchmarks import peak
from tests import truth
from tests.memory import on_linux, resident_peak
from tests.stores import counted, write
from tests.truth import assert_close

ALPHAS = [0.3, 30.0]


@pytest.mark.parametrize(
    ("cv", "tall", "wide"),
    [
        ("gcv", 1, 2),
        ("reml", 1, 2),
        ("loo", 2, 2),
        (5, 1, 2),
        (KFold(4, shuffle=True, random_state=0), 1, 2),
        (TimeSeriesSplit(4), 1, 2),
        (ShuffleSplit(5, random_state=0), 1, 2),
    ],
    ids=lambda value: str(value)[:9],
)
def test_how_often_each_chunk_is_read(tmp_path, cv, tall, wide):
    for shape, passes in {(300, 8): tall, (30, 200): wide}.items():
        X, y = truth.regression(*shape)
        store = counted(tmp_path / str(passes * shape[0]), X, (20, 50))
        model = dridge.RidgeCV(cv=cv).fit(store, y)
        assert set(store.reads.values()) == {passes}
        model.path_.coef(2.0), model.predict(store), model.leverage(store)
        assert store.passes == passes


def test_too_small_a_budget_is_refused_before_reading_with_one_that_would_do(tmp_path):
    X, y = truth.regression(2_000, 400)
    store = counted(tmp_path, X, (500, 400))
    with dridge.set_options(memory_limit="5MB"), pytest.raises(ValueError, match="budget") as error:
        dridge.RidgeCV().fit(store, y)
    assert store.passes == 0
    with dridge.set_options(memory_limit=re.search('memory_limit="(.+?)"', str(error.value))[1]):
        assert_close(dridge.RidgeCV([1.0]).fit(store, y).coef_, truth.ridge(X, y, 1.0)[0])


@pytest.mark.parametrize("alphas", [ALPHAS, None])
def test_splits_whose_summaries_exceed_the_budget_take_more_passes(tmp_path, alphas):
    X, y = truth.regression(900, 150, noise=5.0)
    store, model = counted(tmp_path, X, (100, 150)), dridge.RidgeCV(alphas, cv=30)
    expected = dridge.RidgeCV(alphas, cv=30).fit(X, y)
    with dridge.set_options(memory_limit="10MB"):
        model.fit(store, y)
    assert store.passes > 1
    assert_close(model.fold_errors_, expected.fold_errors_)
    assert_close(model.coef_, expected.coef_, 1e-8)


def test_standardized_dual_folds_take_more_passes_for_their_kernels():
    X, y = truth.regression(300, 400)
    expected = dridge.RidgeCV(cv=12, standardize=True).fit(X, y)
    with dridge.set_options(memory_limit="13MB"):
        model = dridge.RidgeCV(cv=12, standardize=True, solver="dual").fit(X, y)
    assert len(model.plan_.passes) > len(expected.plan_.passes)
    assert_close(model.fold_errors_, expected.fold_errors_, 1e-8)


@pytest.mark.each_once
@pytest.mark.parametrize("cv", ["gcv", "loo", 10])
@pytest.mark.parametrize("solver", ["gram", "tsqr"])
def test_many_targets_under_a_small_budget(solver, cv):
    X, y = truth.regression(200, 30, 20_000)
    with dridge.set_options(memory_limit="70MB"):
        model = dridge.RidgeCV(ALPHAS, cv=cv, solver=solver, alpha_per_target=True).fit(X, y)
    some = slice(None, None, 997)
    expected = dridge.RidgeCV(ALPHAS, cv=cv, alpha_per_target=True).fit(X, y[:, some])
    assert_close(model.cv_errors_[:, some], expected.cv_errors_)
    assert_close(model.coef_[some], expected.coef_)


def test_the_plan_says_what_was_done_and_why(tmp_path):
    X, y = truth.regression(300, 8)
    with dridge.set_options(memory_limit="50MB"):
        text = str(dridge.Ridge().fit(write(tmp_path, X, (20, 8)), y).plan_)
    for part in ("1 pass", "300 × 8", "budget of 50.0 MB", "20 × 8 chunks", "decoded once"):
        assert part in text


def test_options_come_from_dask_config_and_are_restored():
    X, y = truth.regression(30, 3)
    with dask.config.set({"dridge.memory_limit": "77MB"}):
        with dridge.set_options(memory_limit="33MB"):
            assert dridge.Ridge().fit(X, y).plan_.passes[0].budget == 33e6
        assert dridge.Ridge().fit(X, y).plan_.passes[0].budget == 77e6


def fit_opened(settings, opener, path, y):
    return peak.fit(settings, opener(path), y)


def mapped(path):
    return np.load(path, mmap_mode="r")


@on_linux
@pytest.mark.parametrize(
    ("shape", "t", "chunks", "opener", "settings"),
    [
        ((150_000, 64), None, (10_000, 64), str, {"cv": "loo"}),
        ((150_000, 64), None, (100_000, 8), str, {}),
        ((150_000, 64), None, (10_000, 64), da.from_zarr, {"cv": 5}),
        ((150_000, 64), None, None, mapped, {}),
        ((32_000, 300), None, (2_000, 300), str, {"solver": "tsqr"}),
        ((240, 40_000), None, (24, 40_000), str, {}),
        ((1_000, 40), 10_000, (500, 40), str, {"cv": 5, "alphas": ALPHAS}),
    ],
    ids=["loo", "split columns", "dask", "memory map", "tsqr", "dual by rows", "many targets"],
)
def test_peak_memory_is_within_the_budget(tmp_path, shape, t, chunks, opener, settings):
    rng = np.random.default_rng(0)
    X, y = rng.random(shape), rng.random((shape[0], t or 1))
    assert X.nbytes + y.nbytes > 75e6
    if chunks is None:
        np.save(path := tmp_path / "X.npy", X)
    else:
        path = write(tmp_path / "X", X, chunks, compressors=None)
    y = write(tmp_path / "y", y, (500, 500) if t else (10_000, 1), compressors=None)
    _, used = resident_peak(fit_opened, settings, opener, path, y, memory_limit="60MB")
    assert used < 60e6
