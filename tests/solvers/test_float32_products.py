"""Products that are made in float32 unasked are exact or refined, and no result is worse for it."""

import pickle
import re
import warnings

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import dridge
from tests import genetics, internals, truth
from tests.design.test_means import filled
from tests.truth import assert_close

EXACT = "multiplied in float32, exactly"
REFINED = "made in float32, and one more pass refines"
AGAIN = "made again in float64"


def as_if_large(patch):
    internals.set_thresholds(
        patch,
        least_side_for_float32=1,
        least_rows_to_refine=1,
        basis_bytes=0,
        least_columns_to_refine=1,
        least_height_to_refine=0,
    )


@pytest.fixture
def large(monkeypatch):
    as_if_large(monkeypatch)


def assert_fits(model, X, y, w=None, tolerance=1e-10, **settings):
    coef, intercept = truth.ridge(X, y, model.alpha, w, **settings)
    assert_close(model.coef_, coef, tolerance)
    assert_close(X @ model.coef_.T + model.intercept_, X @ coef.T + intercept, tolerance)


def traits(n, t=None):
    return np.random.default_rng(1).normal(3, size=(n, t) if t else n)


@pytest.mark.both_devices
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.float32, np.float64, bool])
@pytest.mark.parametrize(("order", "fit_intercept"), [("C", True), ("F", False)])
def test_small_whole_numbers_lose_nothing(dtype, order, fit_intercept):
    X = genetics.calls(300, 500, gaps=0).astype(dtype, order=order)
    y, w = traits(300), truth.weights(300)
    model = dridge.Ridge(20.0, fit_intercept=fit_intercept).fit(X, y, w)
    assert EXACT in str(model.plan_)
    assert_fits(model, X, y, w, 1e-11, fit_intercept=fit_intercept)


@pytest.mark.parametrize("n", [20, 140])
def test_the_largest_numbers_in_the_longest_sums_are_exact(large, monkeypatch, n):
    internals.cut_tiles(monkeypatch, 9000)
    X = np.random.default_rng(0).choice(np.int8([0, 63]), (n, 9000), p=[0.1, 0.9])
    model = dridge.Ridge(fit_intercept=False).fit(X, traits(n))
    assert EXACT in str(model.plan_)
    exact = X.astype(np.float64)
    assert_close(model.coef_, np.linalg.solve(exact @ exact.T + np.eye(n), traits(n)) @ exact)


@pytest.mark.parametrize("value", [64, 257, -65_535, 2**40, 1 + 1e-9, 1e-300])
def test_one_other_value_is_not_rounded(value):
    X = genetics.calls(260, 300, gaps=0).astype(type(value))
    X[200, 7] = value
    model = dridge.Ridge(1e3, penalty_factor=np.ones(300)).fit(X, traits(260))
    assert EXACT not in str(model.plan_)
    assert_close(model.coef_, dridge.Ridge(1e3, solver="tsqr").fit(X, traits(260)).coef_, 1e-8)


def test_exact_products_serve_folds_covariates_and_gaps_in_y(large, monkeypatch):
    internals.cut_tiles(monkeypatch, 16)
    X = genetics.calls(30, 80, gaps=0).astype(np.float64)
    X[:, 0] = traits(30) ** 2
    Y = traits(30, 2)
    Y[:4, 1] = np.nan
    factors = np.arange(80).clip(max=1)
    settings = {"cv": KFold(3), "penalty_factor": factors, "missing": "per_target"}
    model = dridge.RidgeCV([5.0], **settings).fit(X, Y)
    assert EXACT in str(model.plan_)
    assert_close(model.coef_[1], truth.ridge(X[4:], Y[4:, 1], 5.0, penalty_factor=factors)[0])
    error = truth.cv_error(X, Y[:, 0], 5.0, list(KFold(3).split(X)), penalty_factor=factors)
    assert_close(model.cv_errors_[0, 0], error)


@given(
    seed=st.integers(0, 999),
    alpha=st.sampled_from([1.0, 300.0]),
    fit_intercept=st.booleans(),
    standardize=st.booleans(),
    n_covariates=st.integers(0, 2),
)
def test_scaled_and_filled_genotypes_are_refined(
    seed, alpha, fit_intercept, standardize, n_covariates
):
    G, Y, w = genetics.calls(40, 300, seed=seed), traits(40, 2), truth.weights(40, seed=seed)
    settings = {
        "fit_intercept": fit_intercept,
        "standardize": standardize,
        "penalty_factor": np.linspace(0.5, 2, 300) * (np.arange(300) >= n_covariates),
    }
    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch)
        model = dridge.Ridge(alpha, missing="mean", **settings).fit(G, Y, w)
    assert REFINED in str(model.plan_) or not fit_intercept
    assert_fits(model, filled(G, w), Y, w, 1e-8, **settings)


@pytest.mark.both_devices
def test_a_refined_dual_keeps_its_degrees_of_freedom_and_its_report(large):
    G, y = genetics.calls(40, 300), traits(40)
    model = dridge.Ridge(100.0, missing="mean", standardize=True).fit(G, y)
    assert REFINED in str(model.plan_)
    df = np.trace(truth.hat_matrix(filled(G), 100.0, standardize=True)) - 1
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_close(each.df_, df, 1e-6)
        assert f"{df:.2f}" in repr(dridge.report(each))


@pytest.mark.parametrize(
    "model",
    [
        dridge.Ridge(store_basis=True, standardize=True),
        dridge.Ridge(positive=True, standardize=True),
        dridge.RidgeCV(standardize=True),
    ],
)
def test_products_that_are_solved_from_again_are_never_rounded(large, model):
    model.fit(genetics.calls(40, 300, gaps=0), traits(40))
    assert "float32" not in str(model.plan_)


def test_rows_that_are_left_out_may_make_room_for_the_basis(large, monkeypatch):
    internals.set_thresholds(monkeypatch, basis_bytes=8 * 300 * 35)
    G, y, w = genetics.calls(40, 300, gaps=0), traits(40), np.arange(40) >= 10
    assert REFINED in str(dridge.Ridge(100.0, standardize=True).fit(G, y).plan_)
    model = dridge.Ridge(100.0, standardize=True).fit(G, y, w)
    assert_fits(model.with_alpha(10.0), G, y, w, standardize=True)


def test_light_rows_still_count_towards_the_rank(large):
    G, y, w = genetics.calls(40, 300, gaps=0), traits(40), np.logspace(0, -7, 40)
    model = dridge.Ridge(1.0, standardize=True).fit(G, y, w)
    assert REFINED in str(model.plan_)
    assert_close(model.df_, np.trace(truth.hat_matrix(G, 1.0, w, standardize=True)) - 1, 1e-6)
    assert "rank" not in repr(dridge.report(model)).replace("rank 39", "")


def test_a_budget_with_no_room_for_float32_multiplies_in_float64():
    X, y = genetics.calls(600, 2400, gaps=0), traits(600)
    with dridge.set_options(memory_limit=1000), pytest.raises(ValueError, match="needs") as refusal:
        dridge.Ridge(solver="dual").fit(X, y)
    (least,) = re.findall('memory_limit="(.*?)"', str(refusal.value))
    with dridge.set_options(memory_limit=least):
        model = dridge.Ridge(solver="dual").fit(X, y)
    assert EXACT not in str(model.plan_)
    assert_close(model.coef_, dridge.Ridge().fit(X, y).coef_)


def test_twins_at_a_small_alpha_are_multiplied_again(large):
    G, y = genetics.calls(40, 300, gaps=0), traits(40)
    G[1] = G[0]
    G[1, 0] = 2 - G[0, 0] if G[0, 0] != 1 else 0
    factors = np.where(np.arange(300), 1, 1e3)
    model = dridge.Ridge(1e-3, standardize=True, penalty_factor=factors).fit(G, y)
    assert AGAIN in str(model.plan_)
    assert_fits(model, G, y, None, 1e-8, standardize=True, penalty_factor=factors)


@pytest.mark.parametrize("factor", [1e-60, 1e60])
def test_scales_beyond_the_range_of_float32_do_no_harm(large, factor):
    G, y = genetics.calls(40, 300, gaps=0), traits(40)
    model = dridge.Ridge(1 / factor, penalty_factor=np.full(300, factor)).fit(G, y)
    assert_close(model.coef_, truth.ridge(G, y, 1.0)[0])


def tall(n=20_000, p=30, t=None, seed=0):
    X, y = truth.regression(n, p, t, seed=seed)
    return X.astype(np.float32), y


def test_the_planner_refines_only_data_that_is_large_and_narrow():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((45_000, 300), np.float32)
    y = X[:, 0] + rng.normal(size=len(X))
    with dask.config.set(num_workers=1):
        model = dridge.Ridge().fit(X, y)
        assert REFINED in str(model.plan_)
        assert_close((y - model.predict(X.astype(float))) @ X, model.coef_, 1e-7)
        assert "float32" not in str(dridge.Ridge().fit(X[:20_000], y[:20_000]).plan_)
        assert "float32" not in str(dridge.Ridge().fit(X[:, :200], y).plan_)


@given(
    seed=st.integers(0, 999),
    alpha=st.sampled_from([0.0, 1.0, 1e5]),
    fit_intercept=st.booleans(),
    standardize=st.booleans(),
    order=st.sampled_from("CF"),
)
def test_tall_float32_is_refined(seed, alpha, fit_intercept, standardize, order):
    (X, Y), w = tall(3000, 80, 2, seed), truth.weights(3000, seed=seed)
    settings = {
        "fit_intercept": fit_intercept,
        "standardize": standardize,
        "penalty_factor": np.linspace(0, 2, 80),
    }
    with pytest.MonkeyPatch.context() as patch:
        as_if_large(patch)
        model = dridge.Ridge(alpha, **settings).fit(np.asarray(X, order=order), Y, w)
    assert REFINED in str(model.plan_)
    assert_fits(model, X, Y, w, **settings)


@pytest.mark.both_devices
def test_every_other_alpha_is_refined_with_it(large, device):
    X, y = tall(p=60)
    X[:, 1:] += X[:, :1] / 4
    given = X if device == "cpu" else pytest.importorskip("cupy").asarray(X)
    model = dridge.Ridge().fit(given, y)
    assert REFINED in str(model.plan_)
    for each in model, pickle.loads(pickle.dumps(model)):
        for alpha in 0, 1e3, 3e4, 1e6, 1e9:
            assert_fits(each.with_alpha(alpha), X, y, None, 1e-9)
    exact = dridge.Ridge(solver="tsqr").fit(X, y)
    assert_close(model.df_, exact.df_)
    assert_close(model.noise_variance_, exact.noise_variance_, 1e-8)
    assert_close(model.coef_std(), exact.coef_std(), 1e-6)


def test_partial_fit_goes_on_from_it_and_says_if_the_coefficients_move_too_far(large):
    X, y = tall(p=60)
    X[:, 1:] += X[:, :1] / 4
    model = dridge.Ridge().fit(X[:15_000], y[:15_000])
    assert REFINED in str(model.plan_)
    assert_fits(model.partial_fit(X[15_000:], y[15_000:]), X, y, None, 1e-9)
    other = 30 * tall(p=60, seed=1)[1]
    with pytest.warns(dridge.AccuracyWarning, match=r'multiplied in float32.*solver="gram"'):
        model.partial_fit(X, other).coef_  # noqa: B018
    assert_fits(model, np.vstack([X, X]), np.concatenate([y, other]), None, 1e-6)


def test_summaries_and_choices_of_alpha_stay_in_float64(large):
    X, y = tall()
    assert_fits(dridge.Ridge().fit_summary(dridge.summarize(X, y)), X, y, None, 1e-13)
    assert_fits(dridge.Ridge().partial_fit(X, y), X, y, None, 1e-13)
    for model in dridge.Ridge(solver="gram"), dridge.RidgeCV():
        assert "float32" not in str(model.fit(X, y).plan_)


def test_nearly_dependent_columns_are_never_multiplied_in_float32(large):
    X, y = tall()
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    model = dridge.Ridge().fit(X, y)
    assert "float32" not in str(model.plan_)
    assert_fits(model, X, y, None, 1e-8)


def test_a_large_mean_that_rows_of_no_weight_hide_is_noticed(large):
    X, y = tall(6000)
    w = truth.weights(6000, zeros=0.2)
    X[:, 0] = np.where(w > 0, X[:, 0] + 1e4, 0)
    model = dridge.Ridge(1e5, standardize=True).fit(X, y, w)
    assert_fits(model, X, y, w, standardize=True)


def test_rows_that_the_sample_misjudges_are_multiplied_again(large):
    X, y = tall()
    X[1:3] = 1e5
    model = dridge.Ridge().fit(X, y)
    assert AGAIN in str(model.plan_)
    assert_fits(model, X, y, None, 1e-8)


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1e25, 1), (1e-25, 1), (1, 1e60), (1, 1e-60), (1, 0)]
)
def test_units_beyond_the_range_of_float32_do_no_harm(large, x_unit, y_unit):
    X, y = tall()
    X, y = X * np.float32(x_unit), y * y_unit
    with warnings.catch_warnings(action="error"):
        model = dridge.Ridge(x_unit**2).fit(X, y)
    assert_close(model.coef_, truth.ridge(X, y, x_unit**2)[0])


def test_missing_values_are_named_or_dropped_as_ever(large):
    X, y = tall()
    X[7, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 7, column 3"):
        dridge.Ridge().fit(X, y)
    model = dridge.Ridge(missing="drop").fit(X, y)
    assert REFINED in str(model.plan_)
    assert model.n_dropped_ == 1
    assert_fits(model, np.delete(X, 7, 0), np.delete(y, 7))
