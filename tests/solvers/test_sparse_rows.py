"""Sparse rows in memory are iterated on where that is faster, and the model loses nothing by it."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dridge
from dridge.reporting import facts_of
from tests import internals, truth
from tests.truth import assert_close

SHAPES = {"tall": (90, 30), "wide": (30, 90)}


def as_if_large(patch):
    internals.set_thresholds(patch, least_operations_to_iterate=0, cost_of_an_entry=0.1)


@pytest.fixture
def large(monkeypatch):
    as_if_large(monkeypatch)


def sparse_regression(n, p, t=None, seed=0):
    """One column is full and far from 0, one is constant, and one is empty."""
    X, y = truth.regression(n, p, t, seed=seed, offset=0)
    X[:, 3:] *= np.random.default_rng(seed).random((n, p - 3)) < 0.2
    X[:, 0] += 50
    X[:, 1:3] = 2, 0
    return X, y


def test_the_planner_iterates_only_where_a_factorization_takes_long():
    X = scipy.sparse.random_array((2800, 6000), density=0.003, format="csr", rng=0)
    y = np.random.default_rng(0).normal(size=2800)
    model = dridge.Ridge().fit(X, y)
    assert model.solver_ == "cg"
    assert "X is sparse" in str(model.plan_)
    assert_close(X.T @ (y - model.predict(X)), model.coef_, 1e-8)
    assert dridge.Ridge().fit(X[:300], y[:300]).solver_ == "dual"


@given(
    shape=st.sampled_from(list(SHAPES.values())),
    seed=st.integers(0, 999),
    alpha=st.sampled_from([0.3, 300.0]),
    fit_intercept=st.booleans(),
    standardize=st.booleans(),
    form=st.sampled_from([scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array]),
)
def test_it_equals_least_squares_on_augmented_rows(
    shape, seed, alpha, fit_intercept, standardize, form
):
    (X, Y), w = sparse_regression(*shape, 2, seed), truth.weights(shape[0], seed=seed)
    settings = {
        "fit_intercept": fit_intercept,
        "standardize": standardize,
        "penalty_factor": np.linspace(0.5, 2, shape[1]),
    }
    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch)
        model = dridge.Ridge(alpha, **settings).fit(form(X), Y, w)
    assert model.solver_ == "cg" or not fit_intercept
    coef, intercept = truth.ridge(X, Y, alpha, w, **settings)
    assert_close(model.coef_, coef, 1e-8)
    assert_close(model.predict(X), X @ coef.T + intercept, 1e-8)


@pytest.mark.parametrize("shape", SHAPES)
def test_all_that_a_direct_fit_gives_is_still_there(shape, large):
    (X, y), w = sparse_regression(*SHAPES[shape]), truth.weights(SHAPES[shape][0], zeros=0)
    given = scipy.sparse.csr_array(X)
    model = dridge.Ridge(2.0).fit(given, y, w)
    given.data[:] = 0
    assert model.solver_ == "cg"
    direct = dridge.Ridge(2.0).fit(X, y, w)
    for _ in ("before the decomposition", "after it"):
        other = model.with_alpha(7.0)
        assert_close(other.predict(X), truth.hat_matrix(X, 7.0, w) @ y, 1e-8)
        assert_close(model.df_, np.trace(truth.hat_matrix(X, 2.0, w)) - 1)
    assert_close(model.noise_variance_, direct.noise_variance_)
    assert_close(model.coef_std(), direct.coef_std(), 1e-9)
    assert_close(facts_of(model)["r2"], facts_of(direct)["r2"])
    assert f"{direct.df_:.2f}" in repr(dridge.report(model))
    model.partial_fit(X[:9] ** 2, y[:9])
    rows = np.r_[X, X[:9] ** 2], np.r_[y, y[:9]], 2.0, np.r_[w, np.ones(9)]
    assert_close(model.coef_, truth.ridge(*rows)[0], 1e-8)


@pytest.mark.parametrize("limit", ["1GB", 1000])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_row_is_pickled(shape, limit, large):
    X, y = sparse_regression(*SHAPES[shape])
    model = dridge.Ridge().fit(scipy.sparse.csr_array(X), y)
    with dridge.set_options(memory_limit=limit):
        pickled = pickle.dumps(model)
    assert not any(value.tobytes() in pickled for value in np.r_[X[:, 0], y])
    assert_close(pickle.loads(pickled).predict(X), model.predict(X))
    if limit == "1GB":
        assert_close(pickle.loads(pickled).df_, model.df_)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_saved_model_has_what_a_direct_one_would(shape, large, tmp_path):
    X, y = sparse_regression(*SHAPES[shape])
    dridge.save(dridge.Ridge().fit(scipy.sparse.csr_array(X), y), tmp_path / "model")
    assert not list((tmp_path / "model").rglob("*rows*"))
    assert_close(dridge.load(tmp_path / "model").df_, dridge.Ridge().fit(X, y).df_)


def test_a_system_that_converges_slowly_is_factored(large):
    X, y = sparse_regression(40, 41)
    X *= np.geomspace(1e-2, 1e2, 41)
    model = dridge.Ridge(1e-9).fit(scipy.sparse.csr_array(X), y)
    assert model.solver_ == "dual"
    assert "factored after all" in str(model.plan_)
    assert_close(model.predict(X), dridge.Ridge(1e-9).fit(X, y).predict(X), 1e-8)


def test_classes_and_a_constant_target(large):
    X, y = sparse_regression(30, 90)
    labels = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    model = dridge.RidgeClassifier().fit(scipy.sparse.csr_array(X), labels)
    assert model.solver_ == "cg"
    assert_close(model.coef_, truth.ridge(X, 2 * np.eye(3)[labels] - 1, 1.0)[0], 1e-8)
    constant = dridge.Ridge().fit(scipy.sparse.csr_array(X), np.full(30, 3.0))
    assert (constant.solver_, constant.intercept_, constant.coef_.any()) == ("cg", 3, False)


def test_missing_values_are_named_or_dropped(large):
    X, y = sparse_regression(30, 90)
    y[2] = np.nan
    model = dridge.Ridge(missing="drop").fit(scipy.sparse.csr_array(X), y)
    assert (model.solver_, model.n_dropped_) == ("cg", 1)
    X[4, 7] = np.nan
    model = dridge.Ridge(missing="drop").fit(scipy.sparse.csr_array(X), y)
    kept = np.isfinite(X[:, 7] + y)
    assert_close(model.coef_, truth.ridge(X[kept], y[kept], 1.0)[0], 1e-8)
    with pytest.raises(ValueError, match="NaN at row 4, column 7"):
        dridge.Ridge().fit(scipy.sparse.csr_array(X), np.nan_to_num(y))
