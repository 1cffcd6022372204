"""Ridge(solver="cg") gives the direct answer, a pass at a time, or says that it has not."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_regression

import dridge
from tests import stores, truth
from tests.solvers.test_solvers import SETTINGS, settings_for
from tests.truth import assert_close

#: Both have more columns and rows than the preconditioner has directions.
SHAPES = {"tall": (300, 90), "wide": (80, 200)}


def cg(alpha=1.0, **settings):
    return dridge.Ridge(alpha, solver="cg", **settings)


def assert_solves(model, X, y, w=None, **settings):
    coef, intercept = truth.ridge(X, y, model.alpha, w, **settings)
    assert model.solver_ == "cg"
    assert_close(model.coef_, coef, 1e-7)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-7 * np.abs(y).max())


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_equals_a_dense_solve(shape, setting):
    n, p = SHAPES[shape]
    (X, y), w, settings = truth.regression(n, p, 2), truth.weights(n), settings_for(setting, p)
    assert_solves(cg(**settings).fit(X, y, w), X, y, w, **settings)


@given(st.integers(1, 12), st.integers(1, 12), st.floats(-2, 4), st.booleans(), st.booleans())
def test_any_small_shape(n, p, log_alpha, fit_intercept, standardize):
    X, y = truth.regression(n, p, seed=n * p)
    settings = {"fit_intercept": fit_intercept, "standardize": standardize}
    assert_solves(cg(10**log_alpha, **settings).fit(X, y), X, y, **settings)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_alpha_for_each_target(shape):
    (X, y), alphas = truth.regression(*SHAPES[shape], 5), [0.1, 0.3, 1e4, 7.0, 0]
    y[:, 3] = 2.5
    model = cg(alphas).fit(X, y)
    for j in (0, 1, 2, 4):
        assert_close(model.coef_[j], truth.ridge(X, y[:, j], alphas[j])[0], 1e-7)
    assert (model.coef_[3].any(), model.intercept_[3]) == (False, 2.5)


@pytest.mark.parametrize("shape", SHAPES)
def test_alpha_zero_gives_the_smallest_penalty(shape):
    X, y = truth.regression(*SHAPES[shape])
    X = np.column_stack([X, 3 * X[:, 0], np.full(len(X), 0.1)])
    model = cg(0).fit(X, y)
    assert_solves(model, X, y)
    assert model.coef_[-1] == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_column_means_of_1e8_cost_nothing(shape):
    X, y = (np.round(each, 4) + 1e8 for each in truth.regression(*SHAPES[shape]))
    assert_close(cg().fit(X, y).coef_, truth.ridge(X - 1e8, y - 1e8, 1.0)[0], 1e-7)


def test_the_preconditioner_takes_out_units_and_common_factors():
    rng, (X, y) = np.random.default_rng(1), truth.regression(600, 150)
    plain = cg().fit(X, y).n_iter_
    X = X + 100 * rng.normal(size=(600, 10)) @ rng.normal(size=(10, 150))
    units = rng.permutation(np.logspace(-3, 6, 150))
    model = cg().fit(X * units, y)
    assert model.n_iter_ < 3 * plain
    assert_close(model.coef_ * units, dridge.Ridge().fit(X * units, y).coef_ * units, 1e-7)


def test_missing_values_are_dropped_or_named():
    (X, y), w = truth.regression(300, 90), truth.weights(300, zeros=0)
    X[7, 3], y[20], w[31], w[40], X[40] = np.nan, np.nan, np.nan, 0, np.inf
    model = cg(missing="drop").fit(X, y, w)
    assert (model.n_samples_, model.n_dropped_) == (296, 3)
    assert_solves(model, *(np.delete(each, [7, 20, 31, 40], axis=0) for each in (X, y, w)))
    with pytest.raises(ValueError, match="X has NaN at row 7, column 3"):
        cg().fit(X[:10], y[:10])
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        cg().fit(X, y, np.zeros(300))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_input_with_a_full_column(fit_intercept):
    rng, w = np.random.default_rng(2), truth.weights(500)
    X = (rng.random((500, 300)) < 0.01) * rng.normal(size=(500, 300))
    X[:, 0], X[:, 1] = 50 + rng.normal(size=500), 0.1
    y, settings = rng.normal(size=(500, 2)), {"fit_intercept": fit_intercept, "standardize": True}
    assert_solves(cg(**settings).fit(scipy.sparse.csr_array(X), y, w), X, y, w, **settings)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_store_is_decoded_for_the_moments_and_once_for_all_the_iterations(tmp_path, precision):
    X, y = truth.regression(900, 70)
    X = X.astype(np.float32)
    store, targets = (
        stores.counted(tmp_path / "X", X, (300, 40)),
        stores.counted(tmp_path / "y", y, (900,)),
    )
    with dridge.set_options(precision=precision):
        model = cg().fit(store, targets)
    assert_solves(model, X, y)
    assert (store.passes, targets.passes) == (2, 2)
    assert str(model.plan_).startswith(f"{model.n_iter_ + 3} passes")
    assert len(model.plan_.passes) == 4


def test_each_iteration_reads_a_store_that_the_budget_cannot_hold(tmp_path):
    X, y = truth.regression(20_000, 100)
    store, targets = (
        stores.counted(tmp_path / "X", X, (500, 100)),
        stores.counted(tmp_path / "y", y, (20_000,)),
    )
    with dridge.set_options(memory_limit="20MB"):
        model = cg().fit(store, targets)
    assert_solves(model, X, y)
    assert (store.passes, targets.passes) == (model.n_iter_ + 2, 2)


@pytest.mark.usefixtures("client")
def test_on_a_cluster():
    (X, y), w = truth.regression(300, 20, 2), truth.weights(300)
    model = cg().fit(da.from_array(X, (100, 10)), y, w)
    assert_solves(model, X, y, w)
    assert "worker" in model.plan_.passes[-1].where


def test_auto_iterates_within_a_budget_that_holds_neither_matrix():
    rng = np.random.default_rng(3)
    X, y = rng.standard_normal((2400, 1500), np.float32), rng.normal(size=2400)
    dridge.Ridge().fit(X[:9, :3], y[:9])  # so that no import is measured
    with dridge.set_options(memory_limit="16MB"):
        tracemalloc.start()
        model = dridge.Ridge(1e4).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= model.plan_.memory <= 16e6
    assert "no direct solver fits" in str(model.plan_)
    centred = X - X.mean(axis=0, dtype=float)
    expected = np.linalg.solve(centred.T @ centred + 1e4 * np.eye(1500), centred.T @ y)
    assert_close(model.coef_, expected, 1e-7)


def test_auto_iterates_beyond_the_order_that_lapack_can_decompose():
    rng = np.random.default_rng(4)
    X = scipy.sparse.csr_array(
        (rng.normal(size=90_000), rng.integers(30_000, size=(2, 90_000))), shape=(30_000, 30_000)
    )
    y = rng.normal(size=30_000)
    model = dridge.Ridge(30.0).fit(X, y)
    assert model.solver_ == "cg"
    assert_close(X.T @ (y - X @ model.coef_ - model.intercept_), 30 * model.coef_, 1e-8)


@pytest.mark.parametrize(
    ("model", "limit", "words"),
    [
        (dridge.RidgeCV(cv="loo"), "12MB", r'needs [\d.]+ MB of memory.*cv="auto"'),
        (dridge.RidgeCV(solver="gram"), "12MB", r'needs [\d.]+ MB of memory.*solver="cg"'),
        (dridge.RidgeCV(), "1MB", r"No solver fits.*needs [\d.]+ MB of memory"),
        (dridge.Ridge(solver="gram"), "12MB", r'needs [\d.]+ MB of memory.*Ridge\(solver="cg"\)'),
        (dridge.Ridge(), "1MB", r"No solver fits.*needs [\d.]+ MB of memory"),
    ],
)
@pytest.mark.parametrize("shape", [(900, 1000), (1000, 900)])
def test_a_fit_that_nothing_can_hold_is_refused_unread(tmp_path, shape, model, limit, words):
    store = stores.counted(tmp_path / "X", np.ones(shape, np.float32), (200, 200))
    with dridge.set_options(memory_limit=limit), pytest.raises(ValueError, match=words):
        model.fit(store, np.ones(shape[0]))
    assert store.passes == 0


@pytest.mark.parametrize("alpha", [0, 1e-10])
def test_a_tight_tol_does_not_lead_out_of_the_span_of_the_rows(alpha):
    X, y = make_regression(50, 100, noise=0, random_state=42)
    assert_close(cg(alpha, tol=1e-12).fit(X, y).coef_, truth.ridge(X, y, 0)[0], 1e-6)


@pytest.mark.parametrize("offset", [0, 100])
def test_large_tiles_are_converted_in_panels(offset):
    rng = np.random.default_rng(5)
    X, y = rng.integers(3, size=(60, 9000), dtype=np.int8) + offset, rng.normal(size=60)
    assert_close(cg(1e3).fit(X, y).coef_, dridge.Ridge(1e3).fit(X, y).coef_, 1e-7)


def test_too_few_iterations_warn():
    X, y = truth.regression(*SHAPES["tall"])
    with pytest.warns(dridge.AccuracyWarning, match="did not converge: after 3 iterations"):
        assert cg(max_iter=3).fit(X, y).n_iter_ == 3
    assert cg(tol=1e-3).fit(X, y).n_iter_ < cg().fit(X, y).n_iter_
    assert dridge.Ridge(max_iter=3).fit(X, y).n_iter_ == 1


def test_a_small_residual_is_not_trusted_where_alpha_cannot_decide():
    X, y = truth.regression(*SHAPES["tall"])
    X[:, 0] = X[:, 1] + 30 * X[:, 2]
    with pytest.warns(dridge.AccuracyWarning, match="alpha is too small"):
        cg(1e-13).fit(X, y)


@pytest.mark.parametrize(
    "bad", [{"tol": -1}, {"tol": np.nan}, {"tol": "1"}, {"max_iter": 0}, {"max_iter": 2.5}], ids=str
)
def test_bad_limits_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        cg(**bad).fit(*truth.regression(10, 2))


def test_what_needs_a_decomposition_names_the_way_to_one():
    X, y = truth.regression(30, 4)
    model = dridge.Ridge().fit(X, y).set_params(solver="cg").fit(X, y)
    assert not hasattr(model, "df_")
    with pytest.raises(ValueError, match='solver="gram"'):
        model.predict(X, return_std=True)
    with pytest.raises(ValueError, match='solver="gram"'):
        model.partial_fit(X, y)
