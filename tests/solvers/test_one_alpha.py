"""A given alpha is solved by Cholesky, and the decomposition waits until it is asked for."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dridge
from tests import internals, truth
from tests.truth import assert_close

SHAPES = {"tall": (60, 9), "wide": (14, 40)}


@pytest.fixture
def decompositions(monkeypatch):
    return internals.calls_of(monkeypatch, "decompose a primal later", "decompose a dual later")


@given(
    shape=st.sampled_from(list(SHAPES.values())),
    seed=st.integers(0, 999),
    alpha=st.sampled_from([1e-2, 1.0, 300.0]),
    fit_intercept=st.booleans(),
    standardize=st.booleans(),
    factors=st.booleans(),
)
def test_it_equals_least_squares_on_augmented_rows(
    shape, seed, alpha, fit_intercept, standardize, factors
):
    (X, Y), w = truth.regression(*shape, 2, seed=seed), truth.weights(shape[0], seed=seed)
    settings = {
        "fit_intercept": fit_intercept,
        "standardize": standardize,
        "penalty_factor": np.r_[0, 0, np.linspace(0.5, 2, shape[1] - 2)] if factors else None,
    }
    model = dridge.Ridge(alpha, **settings).fit(X, Y, w)
    coef, intercept = truth.ridge(X, Y, alpha, w, **settings)
    assert_close(model.coef_, coef, 1e-9)
    assert_close(model.intercept_ + np.zeros(2), intercept, 1e-9)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("saved", [False, True])
def test_the_decomposition_is_made_once_and_on_first_use(shape, saved, decompositions, tmp_path):
    X, y = truth.regression(*SHAPES[shape])
    model = dridge.Ridge(2.0, store_basis=True if saved else "auto").fit(X, y)
    if saved:
        dridge.save(model, tmp_path / "model")
        model = dridge.load(tmp_path / "model")
    model.predict(X), model.score(X, y), repr(model), model._repr_html_()
    assert not decompositions

    H = truth.hat_matrix(X, 2.0)
    assert_close(model.df_, np.trace(H) - 1)
    assert_close(model.noise_variance_, ((y - H @ y) ** 2).sum() / (len(y) - np.trace(H)), 1e-9)
    assert_close(model.leverage(X), np.diagonal(H))
    assert_close(model.coef_std(), dridge.RidgeCV([2.0]).fit(X, y).coef_std(), 1e-9)
    assert f"{model.df_:.3g}" in str(dridge.report(model))
    assert len(decompositions) == 1


@pytest.mark.parametrize("shape", [(1500, 1200), (1200, 1500)])
def test_it_takes_at_most_four_square_matrices(shape):
    X, y = truth.regression(*shape)
    square = 8 * min(shape) ** 2
    tracemalloc.start()
    try:
        with dridge.set_options(memory_limit=4 * square + 5 * 10**6):
            model = dridge.Ridge(store_basis=False).fit(X, y)
            peak = tracemalloc.get_traced_memory()[1]
            with pytest.raises(ValueError, match="decomposition behind df_"):
                model.df_  # noqa: B018
    finally:
        tracemalloc.stop()
    assert model.solver_ in ("gram", "dual")
    assert peak < 4 * square
    assert_close(X.T @ (y - model.predict(X)), model.coef_, 1e-6)


def peak_of(model, X, y):
    tracemalloc.start()
    try:
        model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_band_of_nearly_all_the_columns_takes_no_fourth_square_matrix():
    X, y = truth.regression(1300, 1000)
    y += 30 * np.random.default_rng(1).normal(size=len(y))
    model = dridge.BandedRidgeCV([0] * 990 + [1] * 10, cv="reml")
    assert peak_of(model, X, y) < 3.5 * 8 * 1000**2


def test_wide_bands_that_keep_their_rows_take_no_fourth_copy_of_x():
    X, y = truth.regression(100, 30_000)
    model = dridge.BandedRidgeCV([0, 1] * 15_000, store_basis=True)
    assert peak_of(model, X, y) < 3.5 * X.nbytes


@pytest.mark.parametrize("shape", [(40, 6), (8, 20)])
def test_a_system_that_cholesky_would_spoil_is_solved_otherwise(shape):
    X, y = truth.regression(*shape)
    X[:, 1], X[1] = X[:, 0] + 1e-6 * X[:, 1], X[0]
    X[1, 2:] += 1e-5 * X[2, 2:]
    assert_close(dridge.Ridge(1e-12).fit(X, y).coef_, truth.exact_ridge(X, y, 1e-12)[0], 1e-8)


def one_hot(n, seed=0):
    rng = np.random.default_rng(seed)
    levels = [rng.choice(k, n, p=rng.dirichlet(np.ones(k))) for k in (3, 8)]
    X = np.hstack([1000 * rng.random((n, 1)), *(np.eye(8)[each] for each in levels)])
    return X, 0.1 * X @ (rng.normal(size=17) / X.max(axis=0).clip(1)) + rng.normal(size=n)


@cache
def exact_one_hot(alpha):
    """Least squares in float64 is itself off by 1e-8 at the smallest of these alphas."""
    return truth.exact_ridge(*one_hot(3000), alpha, digits=30)[0]


@pytest.mark.each_once
@pytest.mark.parametrize("doublings", [0, 10, 24])
@pytest.mark.parametrize("model", [dridge.Ridge(10.0), dridge.RidgeCV([10.0, 100.0])], ids=repr)
def test_one_hot_columns_need_no_qr_at_any_length(doublings, model):
    X, y = one_hot(3000)
    summary = dridge.summarize(X, y)
    for _ in range(doublings):
        summary += summary
    # A fit from a Gram summary warns exactly where one from data would read it again.
    model.fit_summary(summary)
    alpha = getattr(model, "alpha_", 10.0) / 2**doublings
    expected = exact_one_hot(alpha) if doublings > 10 else truth.ridge(X, y, alpha)[0]
    assert_close(model.coef_, expected, 1e-8)


def test_a_column_that_is_nearly_an_indicator_is_not_taken_for_one():
    X, y = one_hot(300)
    X[:, 1] += 1e-8 * y
    model = dridge.Ridge(1e-4).fit(X, y)
    assert_close(model.coef_, truth.exact_ridge(X, y, 1e-4)[0], 1e-9)


def test_columns_in_very_different_units_keep_their_digits_along_the_path():
    X, y = truth.regression(400, 150)
    scales = np.random.default_rng(0).permutation(np.geomspace(1e-4, 1e4, 150))
    model = dridge.RidgeCV([1e-6, 1.0]).fit(X * scales, y)
    for alpha in (1e-6, 1.0):
        centred = X - X.mean(axis=0)
        direct = np.linalg.solve(centred.T @ centred + np.diag(alpha / scales**2), centred.T @ y)
        assert_close(model.path_.coef(alpha) * scales, direct, 1e-10)
    assert model.solver_ == "gram"


def test_sweeping_the_path_of_embeddings_does_not_warn():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(256, 256)))[0]
    X = (rng.normal(size=(3000, 256)) * np.geomspace(1, 3e-3, 256)) @ rotation + 0.1
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    y = X @ rng.normal(size=256) + 0.3 * rng.normal(size=3000)
    path = dridge.RidgeCV().fit(X, y).path_
    assert_close(path.coef()[0], truth.ridge(X, y, path.alphas[0])[0], 1e-7)
