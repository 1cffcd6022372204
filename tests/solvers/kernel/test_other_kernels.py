"""The kernels that are there for scikit-learn's sake, against scikit-learn."""

import numpy as np
import pytest
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import cross_val_score

import dridge
from tests import stores, truth
from tests.truth import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Singular matrix in solving dual problem")

RNG = np.random.default_rng(0)
X, NEW = (RNG.random((n, 3)) * (RNG.random((n, 3)) < 0.7) for n in (50, 7))
X[4] = NEW[2] = 0
Y, W = np.sin(3 * X[:, :2]) + 0.1 * RNG.normal(size=(50, 2)), truth.weights(50)
NAMES = ["polynomial", "cosine", "chi2", "additive_chi2", "sigmoid"]


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("alpha", [0.01, 30.0, [0.1, 2.0]], ids=str)
@pytest.mark.parametrize("kernel", NAMES)
def test_it_equals_scikit_learn(tmp_path, kernel, alpha):
    settings = {"kernel": kernel, "gamma": 2.0, "coef0": 0.5}
    dridge.save(dridge.KernelRidge(alpha, **settings).fit(X, Y, W), tmp_path / "model")
    theirs = [
        kernel_ridge.KernelRidge(each, **settings).fit(X, y, W).predict(NEW)
        for each, y in zip(np.broadcast_to(alpha, 2), Y.T, strict=True)
    ]
    assert_close(dridge.load(tmp_path / "model").predict(NEW).T, theirs, 1e-8)


@pytest.mark.parametrize("kernel", ["sigmoid", "additive_chi2"])
def test_an_indefinite_kernel_has_an_intercept_and_no_posterior(kernel):
    model = dridge.KernelRidge(0.01, kernel=kernel, fit_intercept=True).fit(X, Y)
    bordered = np.pad(
        pairwise_kernels(X, metric=kernel) + 0.01 * np.eye(50), (0, 1), constant_values=1
    )
    bordered[-1, -1] = 0
    solved = np.linalg.solve(bordered, np.pad(Y, ((0, 1), (0, 0))))
    expected = pairwise_kernels(NEW, X, kernel) @ solved[:-1] + solved[-1]
    assert_close(model.predict(NEW), expected, 1e-8)
    assert kernel in str(dridge.report(model))
    assert not hasattr(model, "log_marginal_likelihood_")
    with pytest.raises(ValueError, match="not positive semi-definite"):
        model.predict(NEW, return_std=True)
    with pytest.raises(ValueError, match="negative eigenvalues"):
        model.set_params(solver="cg").fit(X, Y)
    with pytest.raises(ValueError, match="for KernelRidge with"):
        dridge.KernelRidgeCV(kernel=kernel).fit(X, Y)


@pytest.mark.parametrize("solver", ["cg", "nystrom"])
@pytest.mark.parametrize("kernel", ["cosine", "chi2"])
def test_the_other_solvers(kernel, solver):
    exact = dridge.KernelRidge(kernel=kernel).fit(X, Y).predict(NEW)
    assert_close(
        dridge.KernelRidge(kernel=kernel, solver=solver).fit(X, Y).predict(NEW), exact, 1e-6
    )


@pytest.mark.each_once
@pytest.mark.both_devices
@pytest.mark.parametrize("cv", ["loo", "reml", 3])
def test_a_precomputed_matrix_is_its_kernel(tmp_path, cv):
    K, new = (pairwise_kernels(each, X, "rbf", gamma=2) for each in (X, NEW))
    settings = {"alphas": [0.01, 0.3, 5], "cv": cv, "fit_intercept": True}
    named = dridge.KernelRidgeCV(kernel="rbf", gamma=2, **settings).fit(X, Y, W)
    model = dridge.KernelRidgeCV(kernel="precomputed", **settings)
    dridge.save(model.fit(stores.write(tmp_path / "K", K, (16, 16)), Y, W), tmp_path / "model")
    assert_close(model.cv_errors_, named.cv_errors_, 1e-8)
    assert_close(dridge.load(tmp_path / "model").predict(new), named.predict(NEW), 1e-8)
    assert model.score(K, Y) == pytest.approx(named.score(X, Y))
    with pytest.raises(ValueError, match=r"no k\(x, x\)"):
        model.predict(new, return_std=True)


def test_scikit_learn_splits_a_precomputed_matrix_both_ways():
    ours = cross_val_score(dridge.KernelRidge(kernel="precomputed"), X @ X.T, Y)
    assert_close(ours, cross_val_score(kernel_ridge.KernelRidge(), X, Y))


def test_callables_of_rows_and_of_blocks_take_kernel_params():
    def of_rows(a, b, power):
        return (1 + np.dot(a, b)) ** power

    def of_blocks(A, B, power):
        return (1 + A @ B.T) ** power

    expected = kernel_ridge.KernelRidge(kernel=of_rows, kernel_params={"power": 2}).fit(X, Y)
    for kernel in (of_rows, of_blocks):
        model = dridge.KernelRidge(kernel=kernel, kernel_params={"power": 2}).fit(X, Y)
        assert_close(model.predict(NEW), expected.predict(NEW))
    with pytest.warns(UserWarning, match='"rbf" ignores it'):
        dridge.KernelRidge(kernel="rbf", kernel_params={"gamma": 2}).fit(X, Y)


@pytest.mark.parametrize(
    ("kernel", "given", "message"),
    [
        ("precomputed", X, "must be square"),
        ("precomputed", np.triu(X @ X.T), "not symmetric"),
        ("chi2", X - 1, "0 or more; got -1"),
    ],
)
def test_refusals(kernel, given, message):
    with pytest.raises(ValueError, match=message):
        dridge.KernelRidge(kernel=kernel).fit(given, Y)


@pytest.mark.parametrize("seed", range(12))
def test_a_repeated_row_gets_least_squares_under_a_kernel_whose_diagonal_is_zero(seed):
    rng = np.random.default_rng(seed)
    rows, y = rng.random((8, 3)), rng.normal(size=8)
    rows[-1] = rows[0]
    model = dridge.KernelRidge(0, kernel="additive_chi2", fit_intercept=True)
    found = model.fit(rows, y).predict(NEW)
    y[0] = (y[0] + y[-1]) / 2
    assert_close(found, model.fit(rows[:-1], y[:-1]).predict(NEW), 1e-8)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("kernel", ["additive_chi2", "precomputed"])
def test_rounding_is_warned_of_under_a_kernel_whose_diagonal_is_zero(kernel, fit_intercept):
    rows = np.random.default_rng(0).random((50, 3))
    if kernel == "precomputed":
        rows = pairwise_kernels(rows, metric="additive_chi2")
    model = dridge.KernelRidge(1.0, kernel=kernel, fit_intercept=fit_intercept).fit(rows, Y)
    with pytest.warns(dridge.AccuracyWarning, match="nearly singular"):
        model.set_params(alpha=0).fit(rows, Y)


def test_only_conjugate_gradients_refuse_a_tol_of_one():
    expected = dridge.KernelRidge().fit(X, Y).predict(NEW)
    assert_close(dridge.KernelRidge(tol=1).fit(X, Y).predict(NEW), expected)
    with pytest.raises(ValueError, match="tol must be below 1"):
        dridge.KernelRidge(tol=1, solver="cg").fit(X, Y)
