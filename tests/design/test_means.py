"""`missing="mean"` gives what the matrix gives that is filled in by hand."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dridge
from tests import truth
from tests.internals import cut_tiles
from tests.stores import counted
from tests.truth import assert_close

X, y = truth.regression(30, 8)
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X * (X > 2.5))
HOLDERS = [
    np.asarray,
    np.asfortranarray,
    np.ma.masked_invalid,
    scipy.sparse.csr_array,
    lambda a: da.from_array(a, (7, 3)),
    lambda a: dd.from_pandas(pd.DataFrame(a), npartitions=3),
]


def filled(X, w=None, new=None):
    """`new` with the means of X. A column that X never has is 0."""
    w = np.ones(len(X)) if w is None else np.nan_to_num(w)
    found = np.array(X if new is None else new, float)
    for column, values in zip(found.T, np.array(X, float).T, strict=True):
        present = ~np.isnan(values) & (w > 0)
        if present.any():
            column[np.isnan(column)] = np.average(values[present], weights=w[present])
        else:
            column[:] = 0
    return found


@given(
    st.sampled_from(HOLDERS),
    st.sampled_from(["gram", "tsqr", "dual", "cg"]),
    st.booleans(),
    st.booleans(),
    st.integers(1, 30),
)
def test_any_input_solver_and_tile(hold, solver, weighted, fit_intercept, tile):
    gaps, target, w = GAPS.copy(), y.copy(), truth.weights(30) if weighted else np.ones(30)
    gaps[w > 0, 5] = target[3] = np.nan  # a row with no y still counts in the means
    gaps[w == 0, 1] = np.inf
    kept, new = (w > 0) & ~np.isnan(target), np.where(X > 3.5, np.nan, X)
    coef, intercept = truth.ridge(
        filled(gaps, w)[kept], target[kept], 1.0, w[kept], fit_intercept=fit_intercept
    )
    model = dridge.Ridge(solver=solver, missing="mean", fit_intercept=fit_intercept)
    with pytest.MonkeyPatch.context() as patch:
        cut_tiles(patch, tile)
        model.fit(hold(gaps), target, w if weighted else None)
        assert_close(model.predict(hold(new)), filled(gaps, w, new) @ coef + intercept, 1e-8)
    assert_close(model.coef_, coef, 1e-8)
    assert model.coef_[5] == 0


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_every_fold_has_the_means_of_all_the_rows(solver):
    model = dridge.RidgeCV([1.0], cv=3, solver=solver, missing="mean").fit(GAPS, y)
    splits = [(np.flatnonzero(np.arange(30) // 10 != k), np.arange(10) + 10 * k) for k in range(3)]
    assert_close(model.cv_errors_[0], truth.cv_error(filled(GAPS), y, 1.0, splits))


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_a_constant_with_gaps_stays_constant_and_an_absent_column_stays_out(solver):
    gaps = np.column_stack([X, np.where(np.isnan(GAPS[:, 0]), np.nan, 0.1), np.full(30, np.nan)])
    model = dridge.Ridge(standardize=True, solver=solver, missing="mean")
    model.set_params(penalty_factor=[1] * 9 + [0]).fit(gaps, y, 1 + X[:, 0] ** 2)
    assert list(model.coef_[-2:]) == [0, 0]


@pytest.mark.parametrize("solver", ["gram", "dual"])
@pytest.mark.parametrize("weighted", [False, True])
def test_tiles_that_stay_sparse(solver, weighted):
    rng = np.random.default_rng(1)
    gaps = rng.normal(size=(400, 300)) * (rng.random((400, 300)) < 0.005)
    gaps[:, 0] = 0.1
    gaps[rng.random(gaps.shape) < 0.002] = np.nan
    gaps[:9, 0] = np.nan
    target = rng.normal(size=400)
    w = truth.weights(400) if weighted else None
    model = dridge.Ridge(solver=solver, missing="mean").fit(scipy.sparse.csr_array(gaps), target, w)
    assert_close(model.coef_, truth.ridge(filled(gaps, w), target, 1.0, w)[0], 1e-8)


def test_a_model_of_integers_fills_later_gaps():
    whole = np.round(X).astype(np.int8)
    model = dridge.Ridge(missing="mean").fit(whole, y)
    assert_close(model.predict(GAPS), filled(whole, new=GAPS) @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("n_levels", [3, 14])
def test_a_null_category_is_the_share_of_each_level(n_levels):
    town = pd.Categorical(np.where(np.arange(30) % 15 == 14, np.nan, np.arange(30) % n_levels))
    dummies = pd.get_dummies(town).to_numpy(float, copy=True)
    dummies[town.isna()] = np.nan
    model = dridge.Ridge(missing="mean").fit(pd.DataFrame({"x": GAPS[:, 0], "town": town}), y)
    assert_close(model.coef_, truth.ridge(filled(np.c_[GAPS[:, 0], dummies]), y, 1.0)[0])


def test_the_means_take_one_pass_and_a_refused_fit_reads_nothing(tmp_path):
    store = counted(tmp_path / "X", GAPS, (10, 8))
    with dridge.set_options(memory_limit="1kB"), pytest.raises(ValueError, match="memory_limit"):
        dridge.RidgeCV(missing="mean").fit(store, y)
    assert store.passes == 0
    model = dridge.RidgeCV(cv=5, missing="mean").fit(store, y)
    assert store.passes == 2
    assert model.plan_.passes[0].name == "column means"


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_infinity_and_negative_weights_are_named(solver):
    model, bad = dridge.Ridge(solver=solver, missing="mean"), GAPS.copy()
    bad[7, 2] = -np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 2"):
        model.fit(bad, y)
    with pytest.raises(ValueError, match="negative at row 29"):
        model.fit(GAPS, y, np.r_[np.ones(29), -1])


def test_summaries_refuse_it():
    model = dridge.Ridge(missing="mean")
    for refused in (
        lambda: dridge.summarize(GAPS, y, missing="mean"),
        lambda: model.partial_fit(GAPS, y),
        lambda: model.fit_summary(dridge.summarize(X, y)),
        lambda: model.fit(GAPS, y).partial_fit(GAPS, y),
    ):
        with pytest.raises(ValueError, match='cannot take missing="mean"'):
            refused()
    with pytest.raises(ValueError, match="no means to fill in"):
        dridge.Ridge().fit(X, y).set_params(missing="mean").predict(GAPS)


def test_the_error_for_nan_names_the_choices():
    with pytest.raises(ValueError, match=r'missing="drop".*missing="mean"'):
        dridge.Ridge().fit(GAPS, y)
    with pytest.raises(ValueError, match=r'missing="drop".*missing="per_target"'):
        dridge.Ridge().fit(X, GAPS)
    with pytest.raises(ValueError, match=r'left no rows.*missing="mean"'):
        dridge.Ridge(missing="drop").fit(np.c_[X, np.full(30, np.nan)], y)
