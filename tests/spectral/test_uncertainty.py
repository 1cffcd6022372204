"""Covariances and standard errors, against dense formulas, mgcv and simulation."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import dridge
from dridge.reporting import facts_of
from tests import internals, stores, truth
from tests.solvers.test_reference import load
from tests.truth import assert_close

KINDS = ["posterior", "sampling"]


def dense(X, y, alpha, w, *, fit_intercept=True, standardize=False, penalty_factor=None):
    """Each kind of covariance of (intercept, coefficients), by inverting the normal equations."""
    X, y, w = X[w > 0], y[w > 0], w[w > 0]
    penalty = alpha * truth.column_scale(X, w, standardize, penalty_factor) ** 2
    if fit_intercept:
        X, penalty = np.c_[np.ones(len(X)), X], np.r_[0, penalty]
    gram = X.T * w @ X
    inverse = np.linalg.inv(gram + np.diag(penalty))
    noise = w @ (y - X @ inverse @ (X.T * w @ y)) ** 2 / (len(X) - np.trace(inverse @ gram))
    found = {"posterior": noise * inverse, "sampling": noise * inverse @ gram @ inverse}
    return {kind: np.pad(each, (1 - fit_intercept, 0)) for kind, each in found.items()}


@given(
    shape=st.sampled_from([(30, 5), (12, 20), (12, 11)]),
    solver=st.sampled_from(["gram", "tsqr", "dual"]),
    fit_intercept=st.booleans(),
    standardize=st.booleans(),
    n_unpenalised=st.integers(0, 2),
    odd_columns=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_everything_equals_the_dense_formulas(
    shape, solver, fit_intercept, standardize, n_unpenalised, odd_columns, seed
):
    (n, p), alphas = shape, [0.7, 5.0, 0.7]
    (X, y), w = truth.regression(n, p, 3, seed=seed), truth.weights(n, seed=seed)
    new = truth.regression(6, p, seed=seed + 1)[0]
    if odd_columns:
        X[:, 0], X[:, 2] = 4.0, X[:, 1] - X[:, -1]
    factors = np.r_[np.linspace(0.5, 2, p - n_unpenalised), np.zeros(n_unpenalised)]
    settings = {"fit_intercept": fit_intercept, "standardize": standardize}
    settings["penalty_factor"] = factors
    model = dridge.Ridge(alphas, solver=solver, **settings).fit(X, y, w)
    std, facts = model.predict(new, return_std=True)[1], facts_of(model)
    for j, alpha in enumerate(alphas):
        expected = dense(X, y[:, j], alpha, w, **settings)
        for kind, matrix in expected.items():
            found = model.coef_covariance(kind)[j]
            assert (found == found.T).all()
            assert_close(found, matrix[1:, 1:], 1e-8)
            assert_close(model.coef_std(kind)[j] ** 2, np.diag(matrix)[1:], 1e-8)
            if fit_intercept:
                assert_close(facts[f"intercept_std_{kind}"][j] ** 2, matrix[0, 0], 1e-7)
        rows = np.c_[np.ones(len(new)), new]
        assert_close(std[:, j] ** 2, np.diag(rows @ expected["posterior"] @ rows.T), 1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_small_blocks_give_the_same(kind, monkeypatch):
    X, y = truth.regression(12, 23)
    factors = np.r_[0, 0, 0, np.ones(20)]
    internals.set_thresholds(monkeypatch, covariance_block=50)
    model = dridge.Ridge(2.0, penalty_factor=factors).fit(X, y)
    expected = dense(X, y, 2.0, np.ones(12), penalty_factor=factors)[kind][1:, 1:]
    assert_close(model.coef_covariance(kind), expected, 1e-9)
    assert_close(model.coef_std(kind) ** 2, np.diag(expected), 1e-9)


@pytest.mark.parametrize("method", ["GCV", "REML"])
@pytest.mark.parametrize("name", ["mgcv_prostate", "mgcv_hitters"])
def test_mgcv(reference, name, method):
    case, _, X, y = load(reference, name)
    Z, expected = (X - X.mean(0)) / X.std(0, ddof=1), case[method]
    model = dridge.Ridge(expected["sp"]).fit(Z, y)
    for kind, key in zip(KINDS, ["Vp_diag", "Ve_diag"], strict=True):
        np.testing.assert_allclose(np.diag(model.coef_covariance(kind)), expected[key][1:], 1e-8)
        np.testing.assert_allclose(model.coef_std(kind) ** 2, expected[key][1:], 1e-8)
    # The columns are centred, so se.fit² at the origin and one step along each is a sum from Vp.
    std = model.predict(np.vstack([0 * Z[0], np.eye(Z.shape[1])]), return_std=True)[1]
    np.testing.assert_allclose(std**2, expected["Vp_diag"][0] + np.r_[0, expected["Vp_diag"][1:]])


def test_a_column_in_large_units_beside_one_hot_columns():
    """The prior's share of its variance is 0, which 1 − ‖Vⱼ‖² would give only to 1e-16 / α."""
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(3)[np.arange(60) % 3], 1e8 * rng.normal(size=60), rng.normal(size=60)]
    model = dridge.Ridge(1e-3).fit(X, rng.normal(size=60))
    with mpmath.workdps(60):
        D = mpmath.matrix(np.c_[np.ones(60), X].tolist())
        inverse = (D.T * D + mpmath.diag([0] + [1e-3] * 5)) ** -1
    expected = model.noise_variance_ * np.array(inverse.tolist(), float)[1:, 1:]
    std = np.sqrt(np.diag(expected))
    np.testing.assert_allclose(model.coef_std(), std, 1e-8)
    assert_close(model.coef_covariance() / np.outer(std, std), expected / np.outer(std, std), 1e-8)


@pytest.mark.parametrize("solver", ["tsqr", "dual"])
@pytest.mark.parametrize(("alpha", "factors"), [(0, None), (1e-30, [0, 0, 1, 0])])
def test_what_nothing_bounds_has_an_infinite_posterior_variance(alpha, factors, solver):
    X, y = truth.regression(30, 3)
    model = dridge.Ridge(alpha, penalty_factor=factors, solver=solver).fit(np.c_[X, 2 * X[:, 0]], y)
    alone, found = dense(X, y, 0, np.ones(30))["posterior"], model.coef_covariance()
    assert_close(found[1:3, 1:3], alone[2:, 2:])
    assert found[np.ix_([0, 3], [0, 3])].tolist() == [[np.inf, -np.inf], [-np.inf, np.inf]]
    assert np.isinf(found).sum() == 4
    assert np.isinf(model.coef_std()).tolist() == [True, False, False, True]
    assert np.isfinite(model.coef_std("sampling")).all()


def test_a_fit_through_every_row_has_no_standard_errors():
    assert np.isnan(dridge.Ridge(0).fit(*truth.regression(5, 9)).coef_std()).all()


@pytest.mark.parametrize("shape", [(25, 6), (25, 40)])
def test_intervals_cover_95_percent_when_the_prior_is_true(shape):
    (n, p), draws, alpha, rng = shape, 4000, 3.0, np.random.default_rng(1)
    X, new = np.split(truth.regression(n + 3, p)[0], [n])
    coef = rng.normal(size=(draws, p)) / np.sqrt(alpha)
    model = dridge.Ridge(alpha).fit(X, 5 + X @ coef.T + rng.normal(size=(n, draws)))
    # The noise is known to be 1 here, so that the intervals are exact at this small n.
    noise, (mean, std) = np.sqrt(model.noise_variance_), model.predict(new, return_std=True)
    of_coef = abs(model.coef_ - coef) < 1.96 * model.coef_std() / noise[:, None]
    of_mean = abs(mean - 5 - new @ coef.T) < 1.96 * std / noise
    np.testing.assert_allclose([of_coef.mean(), of_mean.mean()], 0.95, atol=0.008)


def test_intervals_cover_95_percent_with_the_noise_estimated():
    rng, X = np.random.default_rng(2), truth.regression(400, 30)[0]
    coef = rng.normal(size=(1000, 30)) * 2 / np.sqrt(300)
    model = dridge.Ridge(300).fit(X, X @ coef.T + 2 * rng.normal(size=(400, 1000)))
    assert (abs(model.coef_ - coef) < 1.96 * model.coef_std()).mean() == pytest.approx(
        0.95, abs=0.005
    )
    # The sampling errors leave out the bias, and so they cover too little.
    assert (abs(model.coef_ - coef) < 1.96 * model.coef_std("sampling")).mean() < 0.9


def test_return_std_is_lazy(tmp_path):
    X, y = truth.regression(50, 4)
    model, store = dridge.RidgeCV().fit(X, y), stores.counted(tmp_path / "X", X, (16, 4))
    mean, std = model.predict(store, return_std=True)
    assert store.passes == 0
    assert_close(np.array([mean.compute(), std.compute()]), model.predict(X, return_std=True))


def test_a_wide_fit_has_standard_errors_where_its_covariance_is_refused():
    model = dridge.Ridge().fit(*truth.regression(10, 50_000))
    with dridge.set_options(memory_limit="200MB"):
        with pytest.raises(ValueError, match=r"50,000 × 50,000 covariance needs.*coef_std"):
            model.coef_covariance()
        tracemalloc.start()
        std = model.coef_std()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6
    assert std.shape == (50_000,)
    np.testing.assert_allclose(std, np.sqrt(model.noise_variance_), rtol=0.01)


def test_a_loaded_model_explains_itself_alike(tmp_path):
    model = dridge.RidgeCV(standardize=True, store_basis=True).fit(*truth.regression(12, 20, 2))
    dridge.save(model, tmp_path / "model.zarr")
    loaded = dridge.load(tmp_path / "model.zarr")
    assert_close(loaded.coef_covariance(), model.coef_covariance(), 1e-14)
    assert loaded.path_.alpha_for_df(3) == model.path_.alpha_for_df(3)
    assert str(dridge.report(loaded)) == str(dridge.report(model))


@pytest.mark.parametrize("method", ["coef_std", "coef_covariance"])
def test_refusals(method):
    X, y = truth.regression(20, 3)
    with pytest.raises(NotFittedError):
        getattr(dridge.Ridge(), method)()
    with pytest.raises(ValueError, match="kind must be one of 'posterior', 'sampling'"):
        getattr(dridge.Ridge().fit(X, y), method)("bayes")
    with pytest.raises(ValueError, match=f"{method} needs the basis.*store_basis=True"):
        getattr(dridge.Ridge(store_basis=False).fit(X, y), method)()
    with pytest.raises(ValueError, match=f"{method} needs a decomposition"):
        getattr(dridge.Ridge(solver="cg").fit(X, y), method)()


def test_the_risk_takes_numbers_of_any_dtype_and_names_what_is_not():
    path = dridge.RidgeCV([1.0, 10.0]).fit(*truth.regression(30, 3)).path_
    assert_close(path.risk(np.array([1, 2.0, 3], object), 1).mse, path.risk([1, 2, 3], 1).mse, 0)
    with pytest.raises(ValueError, match="coef must hold numbers"):
        path.risk([[1, 2], [3]], 1)
    with pytest.raises(ValueError, match="coef must be finite"):
        path.risk(np.ma.array([1, 2, 3], mask=[0, 1, 0]), 1)
    with pytest.raises(ValueError, match="coef must hold real numbers"):
        path.risk(np.array([1, 2j, 3]), 1)
