"""Ridge regression done the slow and obvious way, sharing no code with dridge."""

from itertools import combinations_with_replacement

import mpmath
import numpy as np


def regression(n, p, t=None, *, seed=0, noise=0.5, offset=3.0):
    """Well-conditioned X and y. With `t`, y has that many columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + offset * rng.normal(size=p)
    y = X @ rng.normal(size=(p, t or 1)) + 2 + noise * rng.normal(size=(n, t or 1))
    return X, y if t else y[:, 0]


def weights(n, *, seed=0, zeros=0.1):
    rng = np.random.default_rng(seed + 1000)
    return rng.uniform(0.2, 3, n) * (rng.random(n) >= zeros)


def column_scale(X, w, standardize, penalty_factor):
    """s √f."""
    s = np.ones(X.shape[1])
    if standardize:
        s = np.sqrt(np.average((X - np.average(X, 0, w)) ** 2, 0, w))
        s[np.ptp(X[w > 0], axis=0) == 0] = 1
    return s * np.sqrt(1.0 if penalty_factor is None else np.asarray(penalty_factor))


def ridge(X, y, alpha, w=None, *, fit_intercept=True, standardize=False, penalty_factor=None):
    """The coefficients and the intercept, by least squares on rows augmented with the penalty."""
    w = np.ones(len(X)) if w is None else np.asarray(w, float)
    X, y, w = np.asarray(X, float)[w > 0], np.asarray(y, float)[w > 0], w[w > 0]
    scale = column_scale(X, w, standardize, penalty_factor)
    x_mean, y_mean = (np.average(a, 0, w) * fit_intercept for a in (X, y))
    roots, unit = np.sqrt(w), np.where(scale > 0, scale, 1)
    rows = np.vstack([(X - x_mean) * roots[:, None], np.sqrt(alpha) * np.diag(scale)]) / unit
    right = np.concatenate([((y - y_mean).T * roots).T, np.zeros((X.shape[1], *y.shape[1:]))])
    coef = np.linalg.lstsq(rows, right, rcond=1e-11)[0].T / unit
    return coef, y_mean - coef @ x_mean


def hat_matrix(X, alpha, w=None, **settings):
    """H, for which the fitted values are H y."""
    coef, intercept = ridge(X, np.eye(len(X)), alpha, w, **settings)
    return X @ coef.T + intercept


def gcv(X, y, alpha, w=None, **settings):
    w = np.ones(len(X)) if w is None else w
    H, n = hat_matrix(X, alpha, w, **settings), np.count_nonzero(w)
    return n * (w @ (y - H @ y) ** 2) / (n - np.trace(H)) ** 2


def held_out_errors(X, y, alpha, splits, w=None, **settings):
    """Σ w e² and the count of the test rows of each split, by refitting."""
    w = np.ones(len(X)) if w is None else w
    sums, counts = [], []
    for train, test in splits:
        test = np.asarray(test)[w[test] > 0]
        coef, intercept = ridge(X[train], y[train], alpha, w[train], **settings)
        sums.append(w[test] @ (y[test] - X[test] @ coef.T - intercept) ** 2)
        counts.append(len(test))
    return np.array(sums), np.array(counts)


def cv_error(X, y, alpha, splits, w=None, **settings):
    sums, counts = held_out_errors(X, y, alpha, splits, w, **settings)
    return sums.sum(axis=0) / counts.sum()


def loo_error(X, y, alpha, w=None, *, standardize=False, penalty_factor=None, **settings):
    """By refitting without each row in turn, with the whole data's s."""
    w, rows = np.ones(len(X)) if w is None else w, np.arange(len(X))
    factors = column_scale(X[w > 0], w[w > 0], standardize, penalty_factor) ** 2
    splits = [(np.delete(rows, i), [i]) for i in np.flatnonzero(w)]
    return cv_error(X, y, alpha, splits, w, penalty_factor=factors, **settings)


def _symmetric_product(A, B):
    """A Bᵀ, which must be symmetric. It is several times as fast as NumPy's product of objects."""
    product = mpmath.zeros(len(A))
    for i, j in combinations_with_replacement(range(len(A)), 2):
        product[i, j] = product[j, i] = mpmath.fdot(A[i], B[j])
    return product


def exact_ridge(X, y, alpha, w=None, *, fit_intercept=True, digits=80):
    """The coefficients and the intercept for a vector y, in arithmetic of many digits."""
    with mpmath.workdps(digits):
        exact = np.vectorize(mpmath.mpf, otypes=[object])
        X, y, w = exact(X), exact(y), exact(np.ones(len(X)) if w is None else w)
        x_mean, y_mean = (w @ a / w.sum() * int(fit_intercept) for a in (X, y))
        Z, r = X - x_mean, y - y_mean
        if X.shape[1] <= len(X):
            system = _symmetric_product(Z.T * w, Z.T) + alpha * mpmath.eye(X.shape[1])
            coef = np.array(list(mpmath.lu_solve(system, mpmath.matrix((Z.T * w) @ r))))
        else:
            system = _symmetric_product(Z, Z) + mpmath.diag(list(alpha / w))
            coef = Z.T @ np.array(list(mpmath.lu_solve(system, mpmath.matrix(r))))
        return coef.astype(float), float(y_mean - x_mean @ coef)


def assert_close(actual, expected, tolerance=1e-10):
    """Equal in shape, and in value to within `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    largest = np.nanmax(np.abs(expected), initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
