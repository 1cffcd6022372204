"""Generalised linear models done the slow and obvious way, sharing no code with dridge."""

import mpmath
import numpy as np
from scipy.special import expit, kl_div

from tests.truth import column_scale

FAMILIES = ("binomial", "poisson", "gamma")


def mean(family, eta):
    return expit(eta) if family == "binomial" else np.exp(eta)


def draw(family, eta, rng):
    if family == "gamma":
        return rng.gamma(2.0, np.exp(eta) / 2)
    if family == "poisson":
        return rng.poisson(np.exp(eta)).astype(float)
    return (rng.random(eta.shape) < expit(eta)).astype(float)


def problem(family, n=300, p=5, t=None, *, seed=0, signal=1.0):
    """Columns of unequal means and sizes, and a y from the family."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, p))
    eta = signal * Z @ rng.normal(size=(p, t or 1)) / np.sqrt(p) - 0.3
    y = draw(family, eta, rng)
    return Z * rng.uniform(0.5, 2, p) + rng.normal(size=p), y if t else y[:, 0]


def deviances(family, y, eta):
    mu = mean(family, eta)
    if family == "gamma":
        return 2 * (y / mu - 1 - np.log(y / mu))
    return 2 * (kl_div(y, mu) + (kl_div(1 - y, expit(-eta)) if family == "binomial" else 0))


def derivatives(family, y, eta):
    """Those of half the deviance by η."""
    mu = mean(family, eta)
    if family == "gamma":
        return 1 - y / mu, y / mu
    if family == "poisson":
        return mu - y, mu
    return (1 - y) * mu - y * expit(-eta), mu * expit(-eta)


def penalty(X, w, alpha, standardize=False, penalty_factor=None, penalty_matrix=None):
    scale = column_scale(X[w > 0], w[w > 0], standardize, penalty_factor)
    matrix = np.eye(len(scale)) if penalty_matrix is None else penalty_matrix
    return alpha * scale[:, None] * matrix * scale


def fit(family, X, y, alpha, w=None, offset=0.0, *, fit_intercept=True, **settings):
    """The coefficients and the intercept, by Newton's method with halved steps."""
    w = np.ones(len(X)) if w is None else w
    centre = np.average(X, 0, w) * fit_intercept
    Z = np.column_stack([X - centre, np.full(len(X), float(fit_intercept))])
    P = np.pad(penalty(X, w, alpha, **settings), (0, 1))
    P[-1, -1] = not fit_intercept

    def objective(b):
        return w @ deviances(family, y, Z @ b + offset) + b @ P @ b

    b = np.zeros(Z.shape[1])
    with np.errstate(all="ignore"):
        for _ in range(500):
            first, second = derivatives(family, y, Z @ b + offset)
            step = -np.linalg.solve(Z.T * (w * second) @ Z + P, Z.T @ (w * first) + P @ b)
            while abs(Z @ step).max() > 0.1 and not objective(b + step) <= objective(b):
                step /= 2
            b += step
            if abs(Z @ step).max() < 1e-7:
                return b[:-1], b[-1] - centre @ b[:-1]
    raise AssertionError("the reference fit did not converge")


def exact_fit(family, X, y, alpha, start):
    """The coefficients followed by the intercept: the root of the gradient, to 40 digits."""
    with mpmath.workdps(60):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        Z, y, b = exact(np.column_stack([X, np.ones(len(X))])), exact(y), exact(start)
        ridge = exact(np.append(np.full(X.shape[1], alpha), 0.0))
        for _ in range(30):
            mu = np.vectorize(mpmath.exp, otypes=[object])(Z @ b)
            mu = mu / (1 + mu) if family == "binomial" else mu
            first = 1 - y / mu if family == "gamma" else mu - y
            second = {"gamma": y / mu, "poisson": mu, "binomial": mu * (1 - mu)}[family]
            hessian = mpmath.matrix((Z.T * second @ Z + np.diag(ridge)).tolist())
            step = np.array(list(mpmath.lu_solve(hessian, mpmath.matrix(Z.T @ first + ridge * b))))
            b = b - step
            if max(abs(step)) < 1e-40:
                return b.astype(float)
    raise AssertionError("the reference fit did not converge")


def held_out_deviance(family, X, y, alpha, splits, w=None, offset=None, **settings):
    """The weighted mean over all the test rows, by refitting."""
    w = np.ones(len(X)) if w is None else w
    offset = np.zeros(len(X)) if offset is None else offset
    total = weight = 0.0
    for train, test in splits:
        coef, intercept = fit(
            family, X[train], y[train], alpha, w[train], offset[train], **settings
        )
        total += w[test] @ deviances(family, y[test], X[test] @ coef + intercept + offset[test])
        weight += w[test].sum()
    return total / weight


def assert_is_minimum(model, family, X, y, w=None, offset=0.0, tolerance=1e-8, **settings):
    """At the model's own alpha. Each coefficient is measured by its effect."""
    alpha = settings.pop("alpha", None)
    alpha = getattr(model, "alpha_", getattr(model, "alpha", None)) if alpha is None else alpha
    coef, intercept = fit(family, X, y, alpha, w, offset, **settings)
    sizes = np.sqrt((X**2).mean(axis=0))
    expected = np.append(coef * sizes, intercept)
    found = np.append(model.coef_ * sizes, model.intercept_)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())
