"""cv="auto" chooses well where GCV does not, and each target's alpha is a true minimum."""

import logging
from functools import cache

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import PolynomialFeatures, scale

import dridge
from tests import truth
from tests.truth import assert_close

GRID = np.geomspace(1e-4, 1e5, 46)


@cache
def diabetes(number):
    """65 training rows of the 64 terms up to second order, and the other rows."""
    seed = [9, 13, 22, 36, *range(8)][number]  # GCV collapses on the first four
    X, y = load_diabetes(return_X_y=True)
    X = scale(np.delete(PolynomialFeatures(2, include_bias=False).fit_transform(X), 20, axis=1))
    train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [65])
    return X[train], y[train], X[test], y[test]


def anomalies(seed):
    """Ten years of 107 columns less their monthly means, and new rows."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2120, 107))
    y = X @ rng.normal(size=107) / np.sqrt(107) + rng.normal(size=2120)
    months = np.eye(12)[np.arange(120) % 12]
    removing = np.eye(120) - months @ months.T / 10
    return removing @ X[:120], removing @ y[:120], X[120:], y[120:]


def forgetting(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(7000, 100))
    y = X @ rng.normal(size=100) / 30 + rng.normal(size=7000)
    return X[:5000], y[:5000], X[5000:], y[5000:], 0.5 ** (np.arange(5000)[::-1] / 60)


def regret(fit, X, y, new_X, new_y, weights=None):
    """The error on new rows, over that of the best alpha."""
    weights = np.ones(len(y)) if weights is None else weights
    x_mean = np.average(X, 0, weights)
    y_mean = np.average(y, 0, weights)
    roots = np.sqrt(weights)
    U, d, Vt = np.linalg.svd((X - x_mean) * roots[:, None], full_matrices=False)
    coefs = d / (d**2 + GRID[::3, None]) * ((y - y_mean) * roots @ U) @ Vt
    least = np.mean((coefs @ (new_X - x_mean).T + y_mean - new_y) ** 2, axis=1).min()
    return np.mean((fit.predict(new_X) - new_y) ** 2) / least


def in_batches(X, y, weights=None):
    model = dridge.RidgeCV()
    for rows in np.array_split(np.arange(len(X)), 3):
        model.partial_fit(X[rows], y[rows], None if weights is None else weights[rows])
    return model


FITS = {
    "rows": lambda *data: dridge.RidgeCV().fit(*data),
    "dual": lambda *data: dridge.RidgeCV(solver="dual").fit(*data),
    "cg": lambda *data: dridge.RidgeCV(solver="cg").fit(*data),
    "summary": lambda *data: dridge.RidgeCV().fit_summary(dridge.summarize(*data)),
    "batches": in_batches,
    "components": lambda *data: dridge.PCR().fit(*data),
}


@pytest.mark.each_once
@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("problem", [diabetes, anomalies])
def test_alpha_does_not_collapse_where_p_is_near_n(problem, name):
    problems = [problem(seed) for seed in range(4 if name == "cg" else 12)]
    regrets = [regret(FITS[name](*each[:2]), *each) for each in problems]
    assert np.mean(regrets) < 1.35
    assert max(regrets) < 2


def test_gcv_stays_the_textbooks_and_reml_takes_over_from_it():
    for number in range(8):
        X, y, *_ = problem = diabetes(number)
        auto, gcv, reml = (dridge.RidgeCV(cv=cv).fit(X, y) for cv in ("auto", "gcv", "reml"))
        assert gcv.criterion_ == "gcv"
        assert gcv.cv_errors_.min() == pytest.approx(truth.gcv(X, y, gcv.alpha_), 1e-4)
        assert (regret(gcv, *problem) > 20) == (number < 4)
        expected = reml if number < 4 else gcv
        assert (auto.criterion_, auto.alpha_) == (expected.criterion_, expected.alpha_)
        assert_close(auto.cv_errors_, expected.cv_errors_)


@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_each_target_has_its_own_criterion(solver):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(32, 24))
    Y = X @ rng.normal(size=(24, 2)) * [3, 0.2] + rng.normal(size=(32, 2))
    model = dridge.RidgeCV(alpha_per_target=True, solver=solver).fit(X, Y)
    assert list(model.criterion_) == ["reml", "gcv"]
    for j, cv in enumerate(model.criterion_):
        assert model.alpha_[j] == pytest.approx(dridge.RidgeCV(cv=cv).fit(X, Y[:, j]).alpha_, 1e-2)


@pytest.mark.parametrize("name", [each for each in FITS if each != "dual"])
def test_weights_that_forget_old_rows(name):
    X, y, *_, weights = problem = forgetting(0)
    model = FITS[name](X, y, weights)
    assert model.criterion_ == ("loo" if name == "rows" else "weighted gcv")
    assert regret(model, *problem) < 1.1
    assert regret(dridge.RidgeCV(cv="gcv").fit(X, y, weights), *problem) > 1.2


def test_lazy_weights_and_a_budget_that_has_no_room_for_leave_one_out():
    X, y, *_, weights = forgetting(1)
    expected = dridge.RidgeCV(cv="loo").fit(X, y, weights)
    found = dridge.RidgeCV().fit(X, y, da.from_array(weights, 700))
    assert found.alpha_ == pytest.approx(expected.alpha_)

    sparse = scipy.sparse.random(5000, 3000, density=0.003, format="csr", random_state=0)
    with dridge.set_options(memory_limit="60MB"):
        model = dridge.RidgeCV([10.0, 100.0]).fit(sparse, y, weights)
    assert (model.solver_, model.criterion_) == ("cg", "weighted gcv")
    assert "does without leave-one-out" in str(model.plan_)


def test_weights_that_are_nearly_even_leave_it_to_gcv():
    (X, y), weights = truth.regression(200, 5), truth.weights(200)
    model = dridge.RidgeCV().fit(X, y, weights)
    assert model.criterion_ == "gcv"
    assert model.alpha_ == dridge.RidgeCV(cv="gcv").fit(X, y, weights).alpha_


def many_targets(n, p):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    signal = X @ rng.normal(size=(p, 3)) / np.sqrt(p)
    return X, signal * [0.7, 1, 2] + rng.normal(size=(n, 3))


@pytest.mark.parametrize("shape", [(80, 20), (60, 90)])
@pytest.mark.parametrize("cv", ["gcv", 4])
def test_each_targets_alpha_is_the_minimum_between_the_points(cv, shape):
    X, Y = many_targets(*shape)
    folds = [(np.delete(np.arange(len(X)), own), own) for own in np.split(np.arange(len(X)), 4)]
    model = dridge.RidgeCV(cv=cv, alpha_per_target=True).fit(X, Y)
    for y, alpha, coef in zip(Y.T, model.alpha_, model.coef_, strict=True):

        def error(log_alpha, y=y):
            if cv == "gcv":
                return truth.gcv(X, y, np.exp(log_alpha))
            return np.sum(truth.held_out_errors(X, y, np.exp(log_alpha), folds)[0])

        best = minimize_scalar(error, bounds=np.log(alpha) + np.array([-1, 1]))
        assert alpha == pytest.approx(np.exp(best.x), 1e-3)
        assert_close(coef, truth.ridge(X, y, alpha)[0])


@pytest.mark.parametrize("shape", [(120, 20), (60, 90)])
def test_each_target_has_the_band_alphas_of_its_own_fit(shape):
    X, Y = many_targets(*shape)
    bands = np.arange(shape[1]) % 2
    model = dridge.BandedRidgeCV(bands, alpha_per_target=True).fit(X, Y)
    for j in range(3):
        assert_close(model.coef_[j], dridge.BandedRidgeCV(bands).fit(X, Y[:, j]).coef_, 1e-3)


@pytest.mark.parametrize(("gammas", "is_noted"), [([1e-4, 1e-3], True), ([1e-4, 0.3, 1e3], False)])
def test_a_gamma_on_the_edge_is_noted(gammas, is_noted, caplog):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    y = np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=80)
    with caplog.at_level(logging.WARNING, "dridge"):
        model = dridge.KernelRidgeCV(gammas=gammas, kernel="rbf").fit(X, y)
    assert ("best gamma is on the edge" in caplog.text) == is_noted
    assert ("best gamma is on the edge" in str(dridge.report(model))) == is_noted


@pytest.mark.parametrize(
    "model",
    [
        dridge.RidgeCV(cv="loo"),
        dridge.RidgeCV(cv="loo", solver="dual"),
        dridge.RidgeCV(scoring="r2"),
        dridge.BandedRidgeCV(np.arange(107) % 2, cv="loo", candidates=2),
    ],
    ids=["tall", "dual", "scored", "bands"],
)
def test_leave_one_out_is_refused_where_removed_directions_hide_in_the_residual(model):
    X, y, new_X, new_y = anomalies(0)
    with pytest.raises(ValueError, match=r'alpha near 0.*seasonal means.*cv="auto"'):
        model.fit(X, y)
    assert model.fit(new_X[:120], new_y[:120]).score(new_X[120:], new_y[120:]) > 0.1


def test_an_iteration_refuses_wide_anomalies():
    X, y, *_ = anomalies(0)
    X = np.c_[X, anomalies(1)[0]]
    with pytest.raises(ValueError, match=r"trend or means were removed.*direct solver"):
        dridge.RidgeCV(solver="cg").fit(X, y)
    assert dridge.RidgeCV().fit(X, y).alpha_ > 10


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_bands_do_not_collapse_on_a_bootstrap_sample(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2065, 64))
    y = X @ rng.normal(0, 0.1, 64) + rng.normal(size=2065)
    rows = rng.integers(65, size=65)
    model = dridge.BandedRidgeCV(np.arange(64) % 2, solver=solver).fit(X[rows], y[rows])
    # The dual's optimiser starts from a spectrum, and so knows of the removed directions.
    assert ("candidates are tried" in str(model.plan_)) == (solver == "gram")
    assert regret(model, X[rows], y[rows], X[65:], y[65:]) < 1.3


def test_columns_that_the_chosen_alpha_leaves_out_have_no_standard_errors():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 5)), rng.normal(size=100)
    noise = y - 0.9 * truth.hat_matrix(X, 0.0) @ y
    model = dridge.RidgeCV(alpha_per_target=True, penalty_factor=[0, 1, 1, 1, 1])
    model.fit(X, np.c_[noise, y + X.sum(axis=1)])
    assert np.isnan(model.coef_std()).tolist() == [[False, *[True] * 4], [False] * 5]
    assert "no standard errors" in " ".join(str(dridge.report(model)).split())
    assert np.isfinite(model.with_alpha(model.alpha_).coef_std()).all()


@pytest.mark.parametrize("seed", range(8))
def test_as_many_columns_as_the_rows_that_remain(seed):
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(2120, 108)), rng.normal(size=108) / 10
    y = X @ coef + rng.normal(size=2120)
    months = np.eye(12)[np.arange(120) % 12]
    removing = np.eye(120) - months @ months.T / 10
    problem = removing @ X[:120], removing @ y[:120], X[120:], y[120:]
    assert regret(dridge.RidgeCV().fit(*problem[:2]), *problem) < 1.3
    assert_close(dridge.RidgeCV().fit(X[:120], X[:120] @ coef).coef_, coef, 1e-6)
