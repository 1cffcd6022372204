"""A table for formulas, and the columns of their terms as they are built by hand."""

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

import dridge


def sales(n=400, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.uniform(0.5, 5, n), "z": rng.normal(3, 2, n)})
    rows["a"] = rng.choice(["north", "south", "west"], n)
    rows["b"] = rng.choice([2, 9, 10], n)
    rows["shop"] = rng.choice([f"s{j:02}" for j in range(20)], n)
    effects = dict(zip(sorted(set(rows["shop"])), rng.normal(size=20), strict=False))
    latent = np.sin(2 * rows["x"]) + 0.3 * rows["z"] * (rows["a"] == "south")
    latent += 0.5 * rows["shop"].map(effects)
    rows["y"] = latent + rng.normal(0, 0.5, n)
    rows["count"] = rng.poisson(np.exp(latent / 2))
    rows["w"] = rng.integers(1, 4, n).astype(float)
    return rows


def cells(rows, *names, times=1.0):
    """A column for each combination of levels that occurs, in their order."""
    codes = rows.groupby(list(names), observed=True).ngroup().to_numpy()
    return np.eye(codes.max() + 1)[codes] * np.reshape(np.asarray(times), (-1, 1))


def polynomials(x, degree):
    """By QR, with a variance of 1 and a positive leading coefficient."""
    q, r = np.linalg.qr(np.vander(x - np.mean(x), degree + 1, increasing=True))
    return (q * np.sign(np.diag(r)))[:, 1:] * np.sqrt(len(x))


def b_splines(x, k):
    """They and their penalty, as in Eilers and Marx. The knots reach 0.1% beyond the range."""
    low, high = x.min() - np.ptp(x) / 1000, x.max() + np.ptp(x) / 1000
    knots = low + (high - low) / (k - 3) * np.arange(-3, k + 1)
    differences = np.diff(np.eye(k), 2, axis=0)
    return BSpline.design_matrix(x, knots, 3).toarray(), differences.T @ differences


def mixed(formula="y ~ s(x, k=8) + z * a + re(shop) + re(shop, z)", **options):
    return dridge.BandedRidgeCV(formula=formula, **options)
