"""Kernel ridge agrees with scikit-learn, with Gaussian processes and with `Ridge`."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn import kernel_ridge
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import (
    parametrize_with_checks,
)

import dridge
from dridge import KernelRidge, KernelRidgeCV
from tests.kernel_truth import bordered, rbf, waves
from tests.truth import assert_close

SOLVERS = ["exact", "cg", "nystrom"]  # with every row a landmark, the last is exact too
TOLERANCE = {"exact": 1e-8, "cg": 1e-6, "nystrom": 1e-8}


@pytest.mark.each_once
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "linear"},
        {"kernel": "poly"},
        {"kernel": "poly", "degree": 2, "coef0": 0.5, "gamma": 0.2},
        {"kernel": "poly", "degree": 9, "gamma": 0.02},
        {"kernel": "rbf"},
        {"kernel": "rbf", "gamma": 2.0},
        {"kernel": "laplacian", "gamma": 0.4},
    ],
)
def test_equal_to_scikit_learn(parameters, solver):
    X, y, w, new = waves(530, t=2)
    ours = KernelRidge(0.3, solver=solver, **parameters).fit(X, y, w)
    theirs = kernel_ridge.KernelRidge(0.3, **parameters).fit(X, y, w)
    assert ours.solver_ == solver
    assert_close(ours.predict(new), theirs.predict(new), TOLERANCE[solver])
    assert ours.score(X, y, w) == pytest.approx(r2_score(y, theirs.predict(X), sample_weight=w))
    if solver != "nystrom":
        assert_close(ours.dual_coef_, theirs.dual_coef_, TOLERANCE[solver])


def test_dropping_landmarks_keeps_the_accuracy_whatever_the_draw():
    """This kernel's eigenvalues fall smoothly to rounding, so the rows dropped do add a little."""
    X, y, w, new = waves(530, t=2)
    parameters = {"alpha": 0.3, "kernel": "poly", "degree": 9, "gamma": 0.02}
    expected = kernel_ridge.KernelRidge(**parameters).fit(X, y, w).predict(new)
    for seed in range(10):
        ours = KernelRidge(solver="nystrom", random_state=seed, **parameters).fit(X, y, w)
        assert len(ours.X_fit_) < len(X)
        assert_close(ours.predict(new), expected, 4e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_alpha_for_each_target(solver):
    X, y, w, new = waves(300, t=3)
    alpha = np.array([0.01, 1.0, 30.0])
    ours = KernelRidge(alpha, kernel="rbf", solver=solver).fit(X, y, w)
    theirs = kernel_ridge.KernelRidge(alpha, kernel="rbf").fit(X, y, w)
    assert_close(ours.predict(new), theirs.predict(new), TOLERANCE[solver])


@pytest.mark.parametrize("solver", ["exact", "nystrom"])
@pytest.mark.parametrize(
    ("parameters", "covariance"),
    [
        ({"kernel": "rbf", "gamma": 0.125}, RBF(2.0)),
        ({"kernel": "matern32", "gamma": 0.5}, Matern(2.0, nu=1.5)),
        ({"kernel": "matern52", "gamma": 0.5}, Matern(2.0, nu=2.5)),
        ({"kernel": "linear"}, DotProduct(0.0)),
        ({"kernel": Matern(2.0, nu=0.5)}, Matern(2.0, nu=0.5)),
    ],
)
def test_equal_to_a_gaussian_process(parameters, covariance, solver):
    X, y, w, new = waves(300, t=2)
    for variance in (1.0, 2.5):
        ours = KernelRidge(0.1, signal_variance=variance, solver=solver, **parameters).fit(X, y, w)
        theirs = GaussianProcessRegressor(
            ConstantKernel(variance) * covariance, alpha=0.1 * variance / w, optimizer=None
        )
        with np.errstate(divide="ignore"):  # it takes the logarithm of DotProduct's 0
            theirs.fit(X, y)
        pairs = zip(*(m.predict(new, return_std=True) for m in (ours, theirs)), strict=True)
        for found, expected in pairs:
            assert_close(found, expected, 1e-8)
        expected = theirs.log_marginal_likelihood_value_
        assert ours.log_marginal_likelihood_ == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_signal_variance_maximises_the_likelihood(fit_intercept):
    X, y, w, _ = waves(80)
    model = KernelRidge(0.2, kernel="rbf", fit_intercept=fit_intercept).fit(X, y, w)
    best, variance = model.log_marginal_likelihood_, model.signal_variance_
    assert model.noise_variance_ == pytest.approx(0.2 * variance)
    below, at, above = (
        model.set_params(signal_variance=variance * factor).fit(X, y, w).log_marginal_likelihood_
        for factor in (0.999, 1, 1.001)
    )
    assert below < at > above
    assert at == pytest.approx(best, rel=1e-12)
    model.set_params(signal_variance=None, solver="cg")
    assert model.fit(X, y, w).signal_variance_ == pytest.approx(variance, rel=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("alpha", [0.2, [0.2, 3.0]])
def test_an_intercept_has_a_flat_prior(solver, alpha):
    X, y, w, new = waves(280, t=2)
    model = KernelRidge(alpha, kernel="rbf", gamma=0.3, fit_intercept=True, signal_variance=2.0)
    model.set_params(solver=solver).fit(X, y + 5, w)
    K, across, likelihood = rbf(X, X, 0.3), rbf(new, X, 0.3), 0.0
    for j, each in enumerate(np.resize(alpha, 2)):
        coef, intercept, inverse = bordered(K, y[:, j] + 5, w, each)
        assert_close(model.predict(new)[:, j], across @ coef + intercept, TOLERANCE[solver])
        assert model.intercept_[j] == pytest.approx(intercept, rel=TOLERANCE[solver])
        if solver != "cg":
            rows = np.column_stack([across, np.ones(len(new))])
            variance = 2 * (1 - np.einsum("ij,jk,ik->i", rows, inverse, rows))
            assert_close(model.predict(new, return_std=True)[1][:, j], np.sqrt(variance), 1e-8)
            # Integrating over the intercept leaves the density of differences from one row.
            differences = np.eye(len(X))[1:] - np.eye(len(X))[0]
            covariance = differences @ (2 * (K + np.diag(each / w))) @ differences.T
            likelihood += multivariate_normal(cov=covariance).logpdf(differences @ y[:, j])
    if solver != "cg":
        assert model.log_marginal_likelihood_ == pytest.approx(likelihood, rel=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_shifting_y_shifts_the_predictions(solver):
    X, y, w, new = waves(150)
    model = KernelRidge(kernel="matern52", fit_intercept=True, solver=solver, random_state=0)
    before = model.fit(X, y, w).predict(new)
    assert_close(model.fit(X, y + 1e6, w).predict(new) - 1e6, before, 1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("fit_intercept", "mean"), [(False, 0), (True, 0), (True, 1e6)])
def test_the_linear_kernel_is_ridge(solver, fit_intercept, mean):
    X, y, w, new = waves(200)
    ours = KernelRidge(2.0, fit_intercept=fit_intercept, solver=solver).fit(X + mean, y, w)
    ridge = dridge.Ridge(2.0, fit_intercept=fit_intercept).fit(X + mean, y, w)
    assert_close(ours.predict(new + mean), ridge.predict(new + mean), TOLERANCE[solver])
    assert ours.intercept_ == pytest.approx(ridge.intercept_, rel=TOLERANCE[solver])
    if not mean:
        assert_close(new @ ours.X_fit_.T @ ours.dual_coef_ + ours.intercept_, ours.predict(new))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern32", "matern52"])
def test_large_column_means_do_not_spoil_distances(solver, kernel):
    X, y, _, new = waves(120)
    X, new = (np.round(each * 1024) / 1024 for each in (X, new))  # so that the shift is exact
    model = KernelRidge(0.1, kernel=kernel, solver=solver, random_state=0)
    before = model.fit(X, y).predict(new)
    assert_close(model.fit(X + 1e9, y).predict(new + 1e9), before, 1e-10)


def test_rows_spread_over_many_length_scales_keep_their_distances():
    X, y, _, _ = waves(300)
    X[:, 0] += 1e6 * (np.arange(300) % 3)
    coef = np.linalg.solve(rbf(X, X, 0.5) + 0.1 * np.eye(300), y)
    assert_close(KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(X, y).dual_coef_, coef, 1e-8)


def test_a_small_alpha_against_high_precision():
    X, y, _, _ = waves(25, p=1)
    with mpmath.workdps(50):
        K = mpmath.matrix(
            [[mpmath.exp(-((mpmath.mpf(a) - b) ** 2)) for b in X[:, 0]] for a in X[:, 0]]
        )
        expected = K * mpmath.lu_solve(K + 1e-6 * mpmath.eye(25), mpmath.matrix(y))
    found = KernelRidge(1e-6, kernel="rbf").fit(X, y).predict(X)
    assert_close(found, np.array(expected.tolist(), float)[:, 0], 1e-8)
    with pytest.warns(dridge.AccuracyWarning, match="nearly singular"):
        KernelRidge(1e-12, kernel="rbf").fit(X, y)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_alpha_zero_interpolates_or_is_least_squares(fit_intercept):
    X, y, w, new = waves(60)
    model = KernelRidge(0.0, kernel="laplacian", fit_intercept=fit_intercept).fit(X, y, w)
    mean, std = model.predict(X, return_std=True)
    assert_close(mean, y)
    assert std.max() < 1e-6
    twice = model.fit(np.vstack([X, X]), np.concatenate([y + 1, y - 1]))
    assert_close(twice.predict(X), y)
    assert np.isnan(twice.log_marginal_likelihood_)
    ridge = dridge.Ridge(0.0, fit_intercept=fit_intercept).fit(X, y, w)
    assert_close(model.set_params(kernel="linear").fit(X, y, w).predict(new), ridge.predict(new))


@given(
    st.integers(1, 30),
    st.integers(1, 5),
    st.sampled_from(SOLVERS),
    st.floats(0.01, 10),
    st.integers(0, 99),
)
def test_any_small_problem_with_an_intercept(n, p, solver, alpha, seed):
    X, y, w, new = waves(n, p, seed=seed)
    w[1::4] = 0
    model = KernelRidge(alpha, kernel="laplacian", gamma=0.7, fit_intercept=True, solver=solver)
    kept = w > 0
    K, across = (np.exp(-0.7 * cdist(A, X[kept], "cityblock")) for A in (X[kept], new))
    coef, intercept, _ = bordered(K, y[kept], w[kept], alpha)
    assert_close(model.fit(X, y, w).predict(new), across @ coef + intercept, TOLERANCE[solver])


def test_cg_names_the_solver_that_gives_uncertainty():
    X, y, _, _ = waves(20)
    model = KernelRidge(solver="cg").fit(X, y)
    with pytest.raises(ValueError, match='solver="exact"'):
        model.predict(X, return_std=True)
    with pytest.raises(ValueError, match='solver="exact"'):
        _ = model.log_marginal_likelihood_
    assert not hasattr(model, "log_marginal_likelihood_")


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_model_has_its_own_copy_of_the_rows(solver):
    X, y, w, new = waves(40)
    originals = [each.copy() for each in (X, y, w)]
    model = KernelRidge(kernel="rbf", fit_intercept=True, solver=solver).fit(X, y, w)
    before = model.predict(new)
    for each, original in zip((X, y, w), originals, strict=True):
        np.testing.assert_array_equal(each, original)
        each[...] = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), before)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": "sine"}, "kernel must be one of"),
        ({"alpha": -1}, "alpha must be finite"),
        ({"alpha": [1, 2]}, "use KernelRidgeCV"),
        ({"gamma": -1}, "gamma must be"),
        ({"degree": "3"}, "degree must be"),
        ({"coef0": np.nan}, "coef0 must be"),
        ({"signal_variance": 0}, "signal_variance must be"),
        ({"n_components": 0}, "n_components must be"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"solver": "gram"}, "solver must be"),
        ({"kernel": lambda A, B: A}, "for each pair of rows"),
        ({"kernel": lambda A, B: A @ B.T * np.nan}, "NaN or infinity"),
        ({"kernel": lambda A, B: np.exp(A[:, :1] - B[:, 0])}, "not symmetric"),
        ({"kernel": lambda A, B: 1 + cdist(A, B)}, "not positive semi-definite"),
        ({"kernel": lambda A, B: 1 + cdist(A, B), "solver": "cg"}, "not positive semi-definite"),
        ({"kernel": lambda A, B: 1 + cdist(A, B), "solver": "nystrom"}, "not positive semi-"),
        ({"kernel": "poly", "degree": 2.5, "gamma": 9}, "not positive semi-definite"),
        ({"kernel": "poly", "degree": 900, "gamma": 9}, "overflow"),
    ],
)
def test_bad_parameters(parameters, message):
    X, y, _, _ = waves(30)
    with pytest.raises(ValueError, match=message):
        KernelRidge(**parameters).fit(X, y)


@pytest.mark.parametrize("solver", SOLVERS)
def test_missing_values(solver):
    X, y, w, new = waves(50)
    model = KernelRidge(kernel="laplacian", solver=solver)
    expected = model.fit(X[3:], y[3:], w[3:]).predict(new)
    X[0, 1], w[0], X[1, 2], y[2] = np.inf, 0, np.nan, np.nan
    with pytest.raises(ValueError, match="X has NaN at row 1, column 2"):
        model.fit(X, y, w)
    with pytest.raises(ValueError, match="X has infinity at row 0, column 1"):
        model.predict(X)
    model.set_params(missing="drop").fit(X, y, w)
    assert (model.n_samples_, model.n_dropped_) == (47, 2)
    assert_close(model.predict(new), expected, TOLERANCE[solver])
    assert np.isnan(model.predict(X[1:4])).tolist() == [True, False, False]
    with pytest.raises(ValueError, match="X has infinity at row 0, column 1"):
        model.fit(X, y)


@parametrize_with_checks(
    [
        KernelRidge(),
        KernelRidge(kernel="rbf", solver="cg", fit_intercept=True),
        KernelRidge(kernel="matern52", solver="nystrom"),
        KernelRidge(kernel="precomputed"),
        KernelRidgeCV(kernel="rbf", fit_intercept=True),
    ],
    expected_failed_checks=lambda model: (
        {"check_estimators_nan_inf": "its matrix has the wrong width, which is refused first"}
        if model.kernel == "precomputed"
        else {}
    ),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_in_a_precomputed_kernel_is_named(value, word):
    bad, y = np.eye(5), np.arange(5.0)
    bad[3, 1] = value
    model = KernelRidge(kernel="precomputed")
    for call in (lambda: model.fit(bad, y), lambda: model.fit(np.eye(5), y).predict(bad)):
        with pytest.raises(ValueError, match=f"X has {word} at row 3, column 1"):
            call()
