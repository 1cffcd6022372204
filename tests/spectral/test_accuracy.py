"""A fit is accurate or says that it may not be, and ordinary data pays nothing for that."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import dridge
from tests import stores, truth
from tests.conditioning import conditioned, dense_qr, error, exact_coef, in_units, solved_again
from tests.truth import assert_close

SHAPES = {"tall": (40, 8), "wide": (10, 24)}


def fit_and_warned(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", dridge.AccuracyWarning)
        return model.fit(X, y), bool(caught)


def one_hot(n, seed=0):
    """Three complete sets of dummies beside two numbers, and y."""
    rng = np.random.default_rng(seed)
    dummies = [np.eye(k)[rng.permutation(n) % k] for k in (7, 3, 2)]
    X = np.hstack([*dummies, 50 + rng.normal(size=(n, 2)) * [1, 1000]])
    return X, X[:, :-1] @ rng.normal(size=13) + rng.normal(size=n)


@pytest.mark.each_once
@pytest.mark.parametrize("power", range(0, 15, 2))
@pytest.mark.parametrize("shape", SHAPES)
def test_condition_numbers_against_mpmath(shape, power):
    X, y = conditioned(*SHAPES[shape], 10.0**power)
    for alpha in (0, 1e-16, 1e-9, 1e-4, 1):
        exact = exact_coef(X, y, alpha)
        model, warned = fit_and_warned(dridge.Ridge(alpha), X, y)
        found = error(X, model.coef_, exact)
        assert warned or found <= 1e-8
        assert not warned or (power > 6 and alpha < 1e-9)
        if warned and power <= 12:
            # The order of the rows alone moves a dense solve's error a hundredfold.
            dense = [dense_qr(np.roll(X, k, axis=0), np.roll(y, k), alpha) for k in range(9)]
            assert found <= 10 * np.median([error(X, coef, exact) for coef in dense])


@given(
    st.sampled_from(["auto", "gram", "tsqr", "dual"]),
    st.integers(4, 14),
    st.integers(2, 14),
    st.floats(0, 14),
    st.floats(-20, 0),
    st.sampled_from([0, 1e-6, 1]),
)
def test_no_solver_is_silently_wrong(solver, n, p, power, log_alpha, noise):
    (X, y), alpha = conditioned(n, p, 10**power, noise, seed=n), 10**log_alpha
    model, warned = fit_and_warned(dridge.Ridge(alpha, solver=solver), X, y)
    exact = exact_coef(X, y, alpha)
    assert warned or error(X, model.coef_, exact) <= max(
        1e-8, 10 * error(X, dense_qr(X, y, alpha), exact)
    )


UNITS = {
    "spread": lambda p: np.random.default_rng(0).permutation(np.logspace(-3, 7, p)),
    "two huge": lambda p: np.where(np.isin(np.arange(p), [3, 6]), 1e8, 1e-8),
}


@pytest.mark.each_once
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize(
    ("shape", "solver"), [("tall", "auto"), ("tall", "dual"), ("wide", "auto"), ("wide", "tsqr")]
)
def test_the_path_in_mixed_units(shape, solver, units, fit_intercept):
    (n, p), alphas = SHAPES[shape], [0, 1e-15, 0.01, 1e10]
    (X, y), w = in_units(n, p, UNITS[units](p)), truth.weights(n, zeros=0)
    model = dridge.RidgeCV(alphas, solver=solver, fit_intercept=fit_intercept).fit(X, y, w)
    for alpha, coef in zip(alphas, model.path_.coef(), strict=True):
        assert error(X, coef, exact_coef(X, y, alpha, w, fit_intercept=fit_intercept)) < 1e-10


@pytest.mark.parametrize("cv", ["loo", 3])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("store_basis", [True, False])
def test_a_barely_penalised_column_in_the_dual_acts_as_an_unpenalised_one(
    cv, standardize, store_basis
):
    (X, y), w, alphas = truth.regression(15, 40, 2), truth.weights(15, zeros=0), [0.1, 10]
    factors = np.append([1, 1e-22, 0, 1e-18], np.ones(36))
    settings = {"standardize": standardize, "penalty_factor": factors}
    model = dridge.RidgeCV(alphas, cv=cv, store_basis=store_basis, **settings).fit(X, y, w)
    assert solved_again(model)
    settings["penalty_factor"], splits = factors.round(), list(KFold(3).split(X))
    for i, alpha in enumerate(alphas):
        assert_close(model.path_.coef(alpha), truth.ridge(X, y, alpha, w, **settings)[0])
        if cv == "loo":
            assert_close(model.cv_errors_[i], truth.loo_error(X, y, alpha, w, **settings), 1e-9)
        else:
            expected = truth.cv_error(X, y, alpha, splits, w, **settings)
            assert_close(model.cv_errors_[i], expected, 1e-9)


@pytest.mark.parametrize("alpha", [0, 1e-9, 1])
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual"])
def test_exactly_collinear_columns_in_mixed_units(solver, alpha):
    rng = np.random.default_rng(0)
    X, y = rng.integers(-99, 99, (30, 5)) * [2.0**-20, 1, 1, 2.0**24, 2.0**24], rng.normal(size=30)
    X = np.column_stack([X, 4 * X[:, 0], X[:, 1] - X[:, 2], X[:, 3] + X[:, 4], X[:, 1] * 2.0**20])
    model = dridge.Ridge(alpha, solver=solver).fit(X, y)
    assert error(X, model.coef_, exact_coef(X, y, alpha)) < 1e-10


@pytest.mark.parametrize("alpha", [0, 1e-9, 1])
@pytest.mark.parametrize("n", [12, 60])
def test_one_hot_columns(n, alpha):
    X, y = one_hot(n)
    assert error(X, dridge.Ridge(alpha).fit(X, y).coef_, exact_coef(X, y, alpha)) < 1e-9


@pytest.mark.parametrize("alpha", [0, 1.0])
def test_repeated_rows_in_wide_data(alpha):
    X, y = truth.regression(20, 5000)
    X[[3, 9]] = X[4]
    centred = X - X.mean(axis=0)
    left, d, right = np.linalg.svd(centred, full_matrices=False)
    expected = right[:17].T @ (left[:, :17].T @ y * d[:17] / (d[:17] ** 2 + alpha))
    assert_close(dridge.Ridge(alpha).fit(X, y).coef_, expected)


@pytest.mark.parametrize("cv", ["gcv", "reml", "loo", 4])
def test_a_near_perfect_fit_keeps_its_residuals(cv):
    (X, y), alpha = truth.regression(40, 5, noise=1e-6), 1e-9
    model = dridge.RidgeCV([alpha, 1], cv=cv).fit(X, y)
    coef, intercept = truth.exact_ridge(X, y, alpha)
    assert model.solver_ == "tsqr"
    assert model.path_.rss[0] == pytest.approx(((y - X @ coef - intercept) ** 2).sum(), rel=1e-7)
    assert error(X, dridge.RidgeCV(cv=cv).fit(X, y).coef_, coef) < 1e-7


@pytest.mark.parametrize("data", [truth.regression(20_000, 14), one_hot(20_000)], ids=["", "hot"])
@pytest.mark.parametrize(
    "model",
    [dridge.Ridge(), dridge.RidgeCV(), dridge.RidgeCV(np.logspace(-2, 3, 6), cv=5)],
    ids=["given", "gcv", "folds"],
)
def test_ordinary_tall_data_is_read_exactly_once(tmp_path, data, model):
    store = stores.counted(tmp_path / "X", data[0], (4000, 14))
    assert model.fit(store, data[1]).solver_ == "gram"
    assert (len(store.reads), store.passes) == (5, 1)


@pytest.mark.parametrize("p", [5, 98, 99, 100, 101, 1000])
@pytest.mark.parametrize("noise", [0.3, 1000])
def test_ordinary_data_of_any_shape_is_solved_once_without_a_warning(p, noise):
    X, y = truth.regression(100, p, noise=noise)
    assert not solved_again(dridge.Ridge().fit(X, y))
    for cv in ("gcv", "reml", 3):
        model = dridge.RidgeCV(cv=cv).fit(X, y)
        assert not solved_again(model)
        assert np.isfinite(model.path_.coef()).all()


def test_a_forced_gram_or_its_summary_warns_and_names_the_remedy():
    X, y = conditioned(40, 8, 1e6)
    with pytest.warns(dridge.AccuracyWarning, match='solver="auto"') as caught:
        assert dridge.Ridge(0, solver="gram").fit(X, y).solver_ == "gram"
    assert caught[0].filename == __file__
    with pytest.warns(dridge.AccuracyWarning, match='solver="tsqr"'):
        dridge.Ridge(0).fit_summary(dridge.summarize(X, y))
    with pytest.warns(dridge.AccuracyWarning, match='solver="tsqr"'):
        assert dridge.Ridge(0).partial_fit(X, y).solver_ == "gram"
    stable = dridge.Ridge(0).fit_summary(dridge.summarize(X, y, solver="tsqr"))
    assert error(X, stable.coef_, exact_coef(X, y, 0)) < 1e-8


def test_the_path_warns_at_an_alpha_that_the_fit_did_not_vouch_for():
    model = dridge.RidgeCV([0.01, 1]).fit(*conditioned(40, 8, 1e6))
    with pytest.warns(dridge.AccuracyWarning, match="alpha ≤ 1e-14"):
        model.path_.coef(1e-14)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("condition", "again"), [(3, False), (1e3, True), (1e6, True)])
def test_float32_falls_back_to_float64(shape, condition, again):
    X, y = conditioned(*SHAPES[shape], condition)
    with dridge.set_options(precision="float32"):
        model = dridge.Ridge(1e-14).fit(X, y)
    assert solved_again(model) == again
    assert error(X, model.coef_, exact_coef(X, y, 1e-14)) < 1e-3


def test_a_stable_pass_that_exceeds_the_budget_is_named_in_the_warning():
    X, y = conditioned(500, 600, 1e5)
    with (
        dridge.set_options(memory_limit="25MB"),
        pytest.warns(dridge.AccuracyWarning, match="by QR in float64 would mend.*needs"),
    ):
        dridge.Ridge(1e-14).fit(X, y)
