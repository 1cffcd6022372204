"""The path's rules for alpha, its risk, and the James–Stein estimator."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dridge
from tests import truth
from tests.solvers.test_reference import load
from tests.truth import assert_close

SETTINGS = {"standardize": True, "penalty_factor": [0, 0.5, 1, 2, 1]}


def blurred(noise=1e-3, n=60):
    """A deconvolution problem: X, y and the true coefficients."""
    at = np.linspace(0, 1, n)
    X, coef = np.exp(-(((at[:, None] - at[::2]) / 0.07) ** 2)), np.sin(np.pi * at[::2]) ** 2
    return X, X @ coef + noise * np.random.default_rng(0).normal(size=n), coef


@given(df=st.floats(1.001, 5))
def test_alpha_for_df_gives_that_trace(df):
    (X, y), w = truth.regression(20, 5), truth.weights(20)
    alpha = dridge.RidgeCV([1.0], **SETTINGS).fit(X, y, w).path_.alpha_for_df(df)
    assert np.trace(truth.hat_matrix(X, alpha, w, **SETTINGS)) - 1 == pytest.approx(df, abs=1e-9)


def test_the_range_of_df():
    path = dridge.RidgeCV(**SETTINGS).fit(*truth.regression(20, 5)).path_
    assert path.alpha_for_df(5) == 0
    for df in (1, 5.1, np.nan, "3"):
        with pytest.raises(ValueError, match=r"above 1 .* at most 5"):
            path.alpha_for_df(df)


def test_table_3_3_of_elements_of_statistical_learning(reference):
    case, table, X, y = load(reference, "esl_prostate")
    Z, train = (X - X.mean(0)) / X.std(0, ddof=1), table.train.to_numpy() == 1
    book, exact, rows, mean = case["published"], case["reproduced"], Z[train], y[train].mean()

    def check(coef, intercept, expected, tolerance):
        error = np.mean((y[~train] - Z[~train] @ coef - intercept) ** 2)
        wanted = [*expected["coef"], expected["intercept"], expected["test_error"]]
        np.testing.assert_allclose([*coef, intercept, error], wanted, rtol=0, atol=tolerance)

    model = dridge.Ridge(0).fit(rows, y[train])
    check(model.coef_, model.intercept_, book["ls"], 5e-4)
    np.testing.assert_allclose(model.coef_std(), book["table_3_2"]["std_error"][1:], atol=5e-3)

    # The book fixes ridge's intercept at the mean of y, and does not centre the training rows.
    path = dridge.RidgeCV(fit_intercept=False).fit(rows, y[train] - mean).path_
    check(path.coef(path.alpha_for_df(5)), mean, book["ridge"], 5e-4)
    path = dridge.RidgeCV().fit(rows, y[train]).path_
    alpha = path.alpha_for_df(5)
    check(path.coef(alpha), path.intercept(alpha), exact["ridge_free_intercept"], 1e-10)

    # Nor does it centre them for the components, which moves a coefficient by up to 0.012.
    model = dridge.PCR(7).fit(rows, y[train])
    check(model.coef_, model.intercept_, exact["pcr_centred"], 1e-10)
    check(model.coef_, model.intercept_, book["pcr"], 0.012)


def test_hkb_alpha_is_that_of_mass(reference):
    case, _, X, y = load(reference, "lmridge_longley")
    path = dridge.RidgeCV(standardize=True).fit(X, np.c_[y, 3 * y]).path_
    np.testing.assert_allclose(path.hkb_alpha(), [case["kHKB"]] * 2, 1e-9)


def test_risk_equals_a_simulation():
    rng, alphas, draws = np.random.default_rng(0), [0.0, 1.0, 10.0, 100.0], 20_000
    (X, y), w = truth.regression(25, 5), truth.weights(25, zeros=0)
    X[:, 3] = X[:, 2] + 0.3 * X[:, 3]
    coef, scale = rng.normal(size=5), truth.column_scale(X, w, **SETTINGS)
    Y = (1 + X @ coef)[:, None] + 2 * rng.normal(size=(25, draws)) / np.sqrt(w)[:, None]
    errors = np.array([truth.ridge(X, Y, a, w, **SETTINGS)[0] - coef for a in alphas]) * scale
    bias = np.array([truth.ridge(X, X @ coef, a, w, **SETTINGS)[0] - coef for a in alphas]) * scale
    found = dridge.RidgeCV(alphas, **SETTINGS).fit(X, y, w).path_.risk(coef, 4)
    assert_close(found.squared_bias, (bias**2).sum(axis=1))
    np.testing.assert_allclose(found.variance, errors.var(axis=1).sum(axis=1), rtol=0.03)
    np.testing.assert_allclose(found.mse, (errors**2).sum(axis=2).mean(axis=1), rtol=0.03)


def test_ridge_beats_least_squares_below_the_hoerl_kennard_bound():
    rng, (X, y) = np.random.default_rng(0), truth.regression(15, 4)
    coef, right = 0.3 * rng.normal(size=4), np.linalg.svd(X - X.mean(0))[2]
    bound = dridge.RidgeCV().fit(X, y).path_.hoerl_kennard_bound(coef, 2.0)
    assert bound == pytest.approx(4 / ((right @ coef) ** 2).max())
    alphas = bound * np.array([0, 0.01, 0.1, 0.5, 0.999])
    mse = dridge.RidgeCV(alphas).fit(X, y).path_.risk(coef, 2.0).mse
    Y = (X @ coef)[:, None] + np.sqrt(2) * rng.normal(size=(15, 5000))
    simulated = np.array([((dridge.Ridge(a).fit(X, Y).coef_ - coef) ** 2).mean() for a in alphas])
    assert (mse[1:] < mse[0]).all()
    assert (simulated[1:] < simulated[0]).all()


def test_each_target_has_its_own_result():
    X, y, coef = blurred()
    Y, coefs, noises = np.c_[y, 2 * blurred(1e-2)[1]], np.array([coef, 2 * coef]), [1e-6, 4e-4]

    def results(y, coef, noise):
        path = dridge.RidgeCV([1e-3, 1.0], solver="tsqr").fit(X, y).path_
        rules = path.hoerl_kennard_bound(coef, noise), path.discrepancy_alpha(noise)
        return [*rules, path.hkb_alpha(), path.lcurve_corner(), *path.risk(coef, noise).mse]

    each = [results(*one) for one in zip(Y.T, coefs, noises, strict=True)]
    np.testing.assert_allclose(results(Y, coefs, noises), np.transpose(each), 1e-5)


def test_the_corner_is_where_refits_bend_most():
    X, y, _ = blurred()
    corner = dridge.RidgeCV([1.0], fit_intercept=False).fit(X, y).path_.lcurve_corner()
    logs = np.linspace(np.log(1e-9), np.log(10), 600)
    coef = np.array([truth.ridge(X, y, a, fit_intercept=False)[0] for a in np.exp(logs)])
    dx, dy = (np.gradient(np.log(np.linalg.norm(m, axis=1))) for m in (y - coef @ X.T, coef))
    bend = (dx * np.gradient(dy) - dy * np.gradient(dx)) / np.hypot(dx, dy) ** 3
    assert np.log(corner) == pytest.approx(logs[bend.argmax()], abs=0.04)


def test_a_curve_without_a_corner_says_so():
    with pytest.warns(UserWarning, match="no corner"):
        dridge.RidgeCV().fit(*truth.regression(100, 3)).path_.lcurve_corner()


@pytest.mark.parametrize("shape", [(40, 5), (10, 30)])
def test_discrepancy_alpha_leaves_that_much_noise(shape):
    (X, y), w = truth.regression(*shape), truth.weights(shape[0])
    path = dridge.RidgeCV(store_basis=False).fit(X, y, w).path_
    coef, intercept = truth.ridge(X, y, path.discrepancy_alpha(2.0), w)
    assert w @ (y - X @ coef - intercept) ** 2 == pytest.approx(2.0 * np.count_nonzero(w))
    with pytest.raises(ValueError, match="No alpha leaves"):
        path.discrepancy_alpha(1e6)


def test_refusals():
    X, y = truth.regression(20, 3)
    path = dridge.RidgeCV().fit(X, y).path_
    for coef, noise, message in [
        ([1, 2], 1, "coef has shape .2,.. Give a value for each of the 3 columns"),
        ([1, 2, np.nan], 1, "coef must be finite"),
        ([1, 2, 3], -1, "noise_variance must not be negative"),
        ([1, 2, 3], [1, 2], "noise_variance has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            path.risk(coef, noise)
    with pytest.raises(ValueError, match=r"needs full column rank.* 4 columns of X have rank 3"):
        dridge.RidgeCV().fit(np.c_[X, X[:, 0]], y).path_.hoerl_kennard_bound(np.ones(4), 1)
    with pytest.raises(ValueError, match="more rows than coefficients"):
        dridge.RidgeCV().fit(*truth.regression(5, 9)).path_.hkb_alpha()


def test_james_stein_on_batting_averages(reference):
    case = reference("efron_morris.json")
    table = pd.read_csv(reference(case["data"]))
    shrunk = dridge.james_stein(
        np.sqrt(45) * np.arcsin(2 * table.hits_45 / 45 - 1), 1, toward="mean"
    )
    averages = (np.sin(shrunk / np.sqrt(45)) + 1) / 2
    np.testing.assert_allclose(averages, case["published"]["jasa_1975"]["estimates"], atol=5e-4)
    assert_close(averages, case["reproduced"]["jasa_1975"]["estimates"])
    mean = table.avg_45.mean()
    shrunk = dridge.james_stein(table.avg_45, mean * (1 - mean) / 45, toward="mean")
    assert_close(shrunk, case["reproduced"]["sciam_1977"]["estimates"])


@pytest.mark.each_once
@pytest.mark.parametrize(("toward", "least_risk"), [("zero", 2), ("mean", 3)])
@pytest.mark.parametrize("size", [0, 1])
def test_james_stein_dominates_the_observations(toward, least_risk, size):
    means = size * np.linspace(-3, 3, 10)
    draws = means + 2 * np.random.default_rng(0).normal(size=(1500, 10))
    plain, positive = (
        np.array([dridge.james_stein(y, 4, toward=toward, positive_part=part) for y in draws])
        for part in (False, True)
    )
    risks = [((each - means) ** 2).sum(axis=1).mean() / 4 for each in (positive, plain, draws)]
    assert risks[0] < risks[1] < 0.9 * risks[2]
    if size == 0:
        assert risks[1] == pytest.approx(least_risk, rel=0.1)


def test_james_stein_at_its_edges():
    y = np.array([1.0, -1.0, 1.0, -1.0])
    assert dridge.james_stein(y, 4).tolist() == [0] * 4
    assert dridge.james_stein(y, 4, positive_part=False).tolist() == (-y).tolist()
    assert dridge.james_stein(y, 0).tolist() == y.tolist()
    assert dridge.james_stein([2, 2, 2, 2], 1, toward="mean").tolist() == [2] * 4
    for values, variance, message in [
        (y[:3], 1, "at least 4 values"),
        (np.r_[y, np.nan], 1, "nan at position 4"),
        (y, -1, "0 or more"),
        (y, y**2, "one number"),
    ]:
        with pytest.raises(ValueError, match=message):
            dridge.james_stein(values, variance, toward="mean")
