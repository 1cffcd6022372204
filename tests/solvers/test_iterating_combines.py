"""Conjugate gradients with a penalty matrix, and with more targets than the budget holds."""

import re

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dridge
from dridge import plots


def smooth_problem(n, p, t=2, seed=0):
    """Correlated columns in mixed units, of which one is constant."""
    rng = np.random.default_rng(seed)
    X = np.cumsum(rng.normal(size=(n, p)), axis=1) * rng.uniform(0.5, 2, p) + 5
    X[:, 3] = 2
    signal = X @ np.sin(np.arange(p) * 9 / p)
    return X, signal[:, None] + signal.std() / 3 * rng.normal(size=(n, t)), rng.uniform(0.5, 2, n)


def shuffled_with_an_unpenalised_column(p):
    order = np.random.default_rng(0).permutation(p)
    blocks = [dridge.difference_penalty(p - 1, order=1), np.zeros((1, 1))]
    return scipy.sparse.block_diag(blocks, "csr")[order][:, order]


MATRICES = {
    "second differences": dridge.difference_penalty,
    "a grid": lambda p: dridge.difference_penalty((p // 4, 4), order=1),
    "a large null space": lambda p: dridge.difference_penalty((4, p // 4), axis=0, order=1),
    "shuffled": shuffled_with_an_unpenalised_column,
    "dense": lambda p: np.cov(np.random.default_rng(0).normal(size=(p, 2 * p))),
}


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("n", [30, 200])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_penalty_matrix_gives_the_solution_of_the_normal_equations(matrix, n, fit_intercept):
    X, Y, weights = smooth_problem(n, 40)
    S = MATRICES[matrix](40)
    alpha = np.array([3.0, 2e4])
    model = dridge.Ridge(alpha, penalty_matrix=S, solver="cg", fit_intercept=fit_intercept)
    model.fit(X, Y, weights)
    centred = X - np.average(X, axis=0, weights=weights) if fit_intercept else X
    gram = (centred.T * weights) @ centred
    for j in range(2):
        penalised = gram + alpha[j] * scipy.sparse.csr_array(S).toarray()
        truth = np.linalg.solve(penalised, (centred.T * weights) @ Y[:, j])
        assert_allclose(model.coef_[j], truth, atol=1e-8 * abs(truth).max())


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("cv", ["gcv", "reml", 3])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.each_once
def test_criteria_under_a_penalty_matrix_are_those_of_the_decomposition(matrix, cv, standardize):
    X, Y, weights = smooth_problem(32, 16)  # so few rows that all the probes are used
    direct = dridge.RidgeCV(cv=cv, penalty_matrix=MATRICES[matrix](16), standardize=standardize)
    model = clone(direct).set_params(solver="cg").fit(X, Y, weights)
    direct.fit(X, Y, weights)
    assert_allclose(model.alpha_, direct.alpha_, rtol=1e-2)
    direct.set_params(alphas=[model.alpha_]).fit(X, Y, weights)
    at_best = model.cv_errors_[model.path_.alphas == model.alpha_]
    assert_allclose(at_best, direct.cv_errors_, rtol=1e-4)
    assert_allclose(model.df_, direct.df_, rtol=1e-4)
    assert_allclose(model.coef_, direct.coef_, atol=1e-8 * abs(direct.coef_).max())


def test_a_penalty_matrix_too_large_to_decompose(tmp_path):
    p = 30_000
    rng = np.random.default_rng(0)
    # Each row is a reading between two neighbouring points of a curve.
    first = rng.integers(p - 1, size=20_000)
    share = rng.random(20_000)
    entries = (
        np.append(share, 1 - share),
        (np.tile(np.arange(20_000), 2), np.append(first, first + 1)),
    )
    X = scipy.sparse.csr_array(entries, (20_000, p))
    y = X @ np.sin(np.arange(p) / 300) + rng.normal(size=20_000)
    S = dridge.difference_penalty(p)
    model = dridge.Ridge(1e4, penalty_matrix=S, fit_intercept=False)
    with dridge.set_options(memory_limit="100MB"):
        with pytest.raises(ValueError, match='solver="cg" keeps it so'):
            model.fit(X, y)
        model.set_params(solver="cg").fit(X, y)
    truth = scipy.sparse.linalg.spsolve((X.T @ X + 1e4 * S).tocsc(), X.T @ y)
    assert_allclose(model.coef_, truth, atol=1e-8)
    dridge.save(model, tmp_path / "model")
    loaded = dridge.load(tmp_path / "model")
    assert (loaded.penalty_matrix != S).nnz == 0
    assert scipy.sparse.issparse(loaded.penalty_matrix)
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_matrix_that_is_indefinite_or_too_wide_a_band_is_refused():
    X, Y, _ = smooth_problem(30, 8)
    with pytest.raises(ValueError, match="negative eigenvalue"):
        dridge.Ridge(penalty_matrix=1.5 * np.eye(8) - 0.5, solver="cg").fit(X, Y)
    model = dridge.Ridge(penalty_matrix=dridge.difference_penalty((30, 30, 30)), solver="cg")
    with (
        dridge.set_options(memory_limit="100MB"),
        pytest.raises(ValueError, match="penalty_matrix of 27,000 × 27,000 needs"),
    ):
        model.fit(np.ones((3, 27_000)), np.ones(3))


@pytest.mark.filterwarnings("ignore:Conjugate gradients met tol")
def test_the_automatic_grid_serves_an_ill_conditioned_penalty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(32, 100))
    y = X @ np.sin(np.arange(100) / 11) + 3 * rng.normal(size=32)
    direct = dridge.RidgeCV(cv=2, penalty_matrix=dridge.difference_penalty(100, order=4))
    model = clone(direct).set_params(solver="cg").fit(X, y)
    direct.fit(X, y)
    assert_allclose(model.alpha_, direct.alpha_, rtol=1e-2)
    assert_allclose(model.best_score_, direct.best_score_, rtol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_whole_numbers_in_float32_are_taken_as_exact(solver):
    X, Y, _ = smooth_problem(200, 150)
    S = dridge.difference_penalty(150)
    model = dridge.Ridge(1e8, penalty_matrix=S.astype(np.float32), solver=solver).fit(X, Y)
    centred = X - X.mean(axis=0)
    truth = np.linalg.solve(centred.T @ centred + 1e8 * S.toarray(), centred.T @ Y).T
    assert_allclose(model.coef_, truth, atol=1e-7)


def test_the_limit_that_is_named_for_a_penalty_matrix_suffices():
    X, Y, _ = smooth_problem(20, 900)
    S = dridge.difference_penalty((30, 30), order=1)
    model = dridge.RidgeCV([1e5], cv=2, penalty_matrix=S, solver="cg")
    with dridge.set_options(memory_limit="1MB"), pytest.raises(ValueError, match="needs") as error:
        model.fit(X, Y)
    limit = re.findall('memory_limit="(.+?)"', str(error.value))[0]
    with dridge.set_options(memory_limit=limit):
        assert np.isfinite(model.fit(X, Y).best_score_)


def test_a_search_that_converged_nowhere_has_no_score():
    X, Y, _ = smooth_problem(200, 100)
    with pytest.warns(dridge.AccuracyWarning):
        model = dridge.RidgeCV([1e-3], cv=2, solver="cg", max_iter=1).fit(X, Y)
    assert np.isnan(model.best_score_)


def many_targets(n=32, p=1500, t=130):
    """The later targets have far less noise, so the batches differ in their best alphas."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 6)) @ rng.normal(size=(6, p)) + 0.3 * rng.normal(size=(n, p))
    signal = X @ rng.normal(size=(p, t)) / np.sqrt(p)
    return X, signal + np.geomspace(3, 0.7, t) * rng.normal(size=(n, t))


@pytest.mark.parametrize(
    "settings",
    [
        {"cv": "gcv"},
        {"alpha_per_target": True, "alphas": np.logspace(2, 5, 7)},
        {"cv": 2, "alphas": np.logspace(5, 1, 9)},
    ],
    ids=["gcv", "auto for each", "folds"],
)
def test_alpha_is_chosen_for_more_targets_than_fit(settings, tmp_path):
    X, Y = many_targets()
    model = dridge.RidgeCV(solver="cg", **settings)
    with dridge.set_options(memory_limit="28MB"):
        model.fit(X, Y, out=tmp_path / "model")
    assert "follow in tiles" in str(model.plan_)
    direct = dridge.RidgeCV(**settings).fit(X, Y)
    assert_array_equal(model.criterion_, direct.criterion_)
    assert len(np.unique(model.criterion_)) == 1 + model.alpha_per_target
    assert_allclose(model.predict(X), direct.predict(X), atol=2e-2)
    assert_allclose(np.median(model.alpha_), np.median(direct.alpha_), rtol=1e-2)
    assert_allclose(np.median(model.df_), np.median(direct.df_), rtol=1e-2)
    at_alpha = dridge.Ridge(model.alpha_).fit(X, Y)
    assert_allclose(np.asarray(model.coef_), at_alpha.coef_, atol=1e-8)
    assert "alpha" in str(dridge.report(model))
    assert plots.cv_curve(model, ax=Figure().subplots()).lines


def test_reml_decides_for_all_the_batches_if_it_takes_over_in_one(tmp_path):
    X, Y = many_targets()
    alphas = np.logspace(2, 5, 7)
    with dridge.set_options(memory_limit="28MB"):
        model = dridge.RidgeCV(alphas, solver="cg").fit(X, Y, out=tmp_path / "model")
    direct = dridge.RidgeCV(alphas, cv="reml").fit(X, Y)
    assert (model.criterion_, model.alpha_) == ("reml", direct.alpha_)
    assert model.best_score_ == pytest.approx(direct.best_score_, rel=1e-3)


def test_a_kernel_iterates_for_more_targets_than_fit(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    Y = np.sin(X @ rng.normal(size=(3, 700))) + rng.normal(size=(300, 700))
    alpha = np.geomspace(1, 10, 700)
    with dridge.set_options(memory_limit="28MB"):
        model = dridge.KernelRidge(alpha, kernel="rbf", solver="cg", tol=1e-12)
        model.fit(X, Y, out=tmp_path / "m")
    assert "follow in tiles" in str(model.plan_)
    exact = dridge.KernelRidge(alpha, kernel="rbf").fit(X, Y)
    assert_allclose(model.predict(X[:9]), exact.predict(X[:9]), atol=1e-8)
