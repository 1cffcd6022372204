"""Panels, and their fits by dense NumPy."""

import numpy as np
import pandas as pd
import pytest

from tests import internals

#: The three ways to treat the levels beside the largest factor, as `set_thresholds` takes them.
ROUTES = {"factored": {}, "iterated": {"few_other_levels": 0}, "probed": {"most_factored": 0}}


@pytest.fixture
def small(monkeypatch):
    """A factor of 25 levels counts as large. It gives a function that takes one of the `ROUTES`."""
    internals.set_thresholds(monkeypatch, large_factor=25, listed_levels=20, cost_of_eliminating=0)
    return lambda route: internals.set_thresholds(monkeypatch, **ROUTES[route])


def panel(n=600, workers=60, firms=12, t=None, seed=0):
    rng = np.random.default_rng(seed)
    worker = np.resize(np.arange(workers), n)
    firm = rng.integers(firms, size=n)
    ability = rng.normal(size=(workers, t or 1))[worker]
    premium = rng.normal(0, 0.7, (firms, t or 1))[firm]
    X = pd.DataFrame({"x": rng.normal(size=n) + ability[:, 0], "worker": pd.Categorical(worker)})
    X["z"] = 50 + 3 * rng.normal(size=n)
    X["firm"] = pd.Categorical(firm)
    y = (
        ability
        + premium
        + (X["x"] + 0.1 * X["z"]).to_numpy()[:, None]
        + rng.normal(size=(n, t or 1))
    )
    return X, y if t else y[:, 0]


def dummies(X):
    """The matrix with every level, and the input column that each of its own comes from."""
    parts = [pd.get_dummies(X[name]) if X[name].dtype == "category" else X[[name]] for name in X]
    owners = np.repeat(X.columns, [part.shape[1] for part in parts])
    return np.hstack([part.to_numpy(float) for part in parts]), owners


class Dense:
    """The fit by a plain inverse. `ridge` has the penalty of each input column, or else 0.

    The first level of an unpenalised factor is left out, but for the first without an intercept.
    """

    def __init__(self, X, y, ridge, w=None, fit_intercept=True):
        matrix, owners = dummies(X)
        self.w = w = np.ones(len(X)) if w is None else w
        self.n = np.count_nonzero(w)
        self.kept = kept = np.ones(len(owners) + 1, bool)
        fixed = [name for name in X if X[name].dtype == "category" and not ridge.get(name)]
        for name in fixed if fit_intercept else fixed[1:]:
            kept[np.argmax(owners == name)] = False
        kept[-1] = fit_intercept
        centre = np.where([X[name].dtype != "category" for name in owners], matrix.mean(axis=0), 0)
        self.centre = centre * fit_intercept
        self.rows = rows = np.c_[matrix - self.centre, np.ones(len(X))][:, kept]
        self.ridge = np.array([*(ridge.get(name, 0.0) for name in owners), 0.0])[kept]
        self.gram = rows.T * w @ rows
        self.inverse = np.linalg.inv(self.gram + np.diag(self.ridge))
        self.solved = self.inverse @ (rows.T * w @ y)
        self.residuals = y - rows @ self.solved
        self.rss = w @ self.residuals**2
        self.trace = np.trace(self.inverse @ self.gram)
        self.df = self.trace - fit_intercept
        self.noise = self.rss / (self.n - self.trace)
        self.coef = self.spread(self.solved).T
        self.intercept = self.solved[-1] - self.coef @ self.centre if fit_intercept else 0.0
        self.row_variances = np.einsum("ij,ij->i", rows @ self.inverse, rows)

    def spread(self, values):
        """With 0 for the levels that were left out, and without the intercept."""
        found = np.zeros((len(self.kept), *values.shape[1:]))
        found[self.kept] = values
        return found[:-1]

    def std(self, kind="posterior"):
        matrix = self.inverse if kind == "posterior" else self.inverse @ self.gram @ self.inverse
        return np.sqrt(np.multiply.outer(self.noise, self.spread(np.diagonal(matrix))))

    def gcv(self):
        return self.n * self.rss / (self.n - self.trace) ** 2

    def reml(self):
        fixed = self.ridge == 0
        count = self.n - fixed.sum()
        total = self.rss + self.ridge @ self.solved**2
        determinant = -np.linalg.slogdet(self.inverse)[1] - np.log(self.ridge[~fixed]).sum()
        determinant -= np.linalg.slogdet(self.gram[np.ix_(fixed, fixed)])[1]
        return (count * (1 + np.log(2 * np.pi * total / count)) + determinant) / 2


def is_eliminated(model):
    return "are eliminated" in str(model.plan_) and "solved again" not in str(model.plan_)
