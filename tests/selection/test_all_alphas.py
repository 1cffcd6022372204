"""One product serves all the alphas of a fold, and gives what each alone would."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import dridge
from tests import internals

ALPHAS = np.logspace(-2, 5, 30)


def design(kind, rng):
    if kind == "one-hot":  # balanced, so that eigenvalues repeat
        return np.hstack([np.eye(12)[np.arange(240) % 12], np.eye(5)[np.arange(240) % 5]])
    X = rng.standard_normal((60, 150) if kind == "wide" else (240, 20))
    if kind == "graded":
        return X * np.logspace(-2, 2, 20) + 5
    return np.hstack([X, X[:, :5]]) if kind == "duplicated" else X


def refitted(X, Y):
    errors = np.zeros((len(ALPHAS), Y.shape[1]))
    for train, test in KFold(4).split(X):
        for i, alpha in enumerate(ALPHAS):
            fit = Ridge(alpha, solver="svd").fit(X[train], Y[train])
            errors[i] += ((fit.predict(X[test]) - Y[test]) ** 2).sum(axis=0)
    return errors / len(X)


@pytest.fixture
def summed_directly(monkeypatch):
    """How many targets each direct sum was made for."""
    counts = []

    def counting(direct, *arguments):
        errors = direct(*arguments)
        counts.append(errors.shape[1])
        return errors

    internals.wrap(monkeypatch, "sum errors directly", counting)
    return counts


@pytest.mark.each_once
@pytest.mark.parametrize("kind", ["plain", "one-hot", "duplicated", "graded", "wide"])
@pytest.mark.parametrize("solver", ["auto", "tsqr"])
def test_errors_are_those_of_refits(kind, solver, summed_directly):
    X = design(kind, rng := np.random.default_rng(0))
    Y = X @ rng.standard_normal((X.shape[1], 40)) / X.std() + rng.standard_normal((len(X), 40))
    model = dridge.RidgeCV(ALPHAS, cv=4, solver=solver).fit(X, Y)
    np.testing.assert_allclose(model.cv_errors_, refitted(X, Y), rtol=1e-9)
    assert not summed_directly


def test_only_a_nearly_perfect_fit_is_summed_directly(summed_directly):
    X = design("plain", rng := np.random.default_rng(1))
    noise = np.where(np.arange(40) < 3, 1e-6, 1)
    Y = X @ rng.standard_normal((20, 40)) + noise * rng.standard_normal((len(X), 40))
    model = dridge.RidgeCV(ALPHAS, cv=4, solver="tsqr").fit(X, Y)
    np.testing.assert_allclose(model.cv_errors_, refitted(X, Y), rtol=1e-9)
    assert summed_directly == [3] * 4
