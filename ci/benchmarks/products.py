"""Fits that take less than one float64 product of their data: small integers, and float32."""

from importlib.util import find_spec

import numpy as np

import dridge
from ci.benchmarks.harness import best_times, regression, scratch, table
from tests import genetics


def relative_error(found, exact):
    return f"{np.linalg.norm(found - exact) / np.linalg.norm(exact):.0e}"


def by_row_products(X, y, alpha, standardize):
    """The coefficients in float64, with each missing call at its variant's mean."""
    Z = np.nan_to_num(X - np.nanmean(X, axis=0, dtype=np.float64))
    scale = np.where(Z.any(axis=0) & standardize, Z.std(axis=0), 1)
    Z /= scale
    return np.linalg.solve(Z @ Z.T + alpha * np.eye(len(Z)), y - y.mean()) @ Z / scale


def genotypes(scale):
    """The floor is XXᵀ in float64, of a matrix that is in memory as float64 already."""
    n, p = max(int(2_200 * scale**0.5), 60), max(int(30_000 * scale**0.5), 200)
    y, alpha = np.random.default_rng(1).normal(size=n), float(p)
    complete, gappy = (genetics.calls(n, p, gaps=share) for share in (0, 0.01))
    wide = complete.astype(np.float64)
    with scratch() as path:
        beds = [genetics.write_bed(path / f"{i}.bed", G) for i, G in enumerate((complete, gappy))]
        filling = {"missing": "mean", "standardize": True}
        cases = {
            "int8 in memory": (complete.astype(np.int8, order="C"), complete, {}),
            ".bed": (dridge.genotypes(beds[0]), complete, {}),
            "1% missing, standardize: float32 in memory": (gappy, gappy, filling),
            "1% missing, standardize: .bed": (dridge.genotypes(beds[1]), gappy, filling),
        }
        for name, (X, values, settings) in cases.items():
            model = dridge.Ridge(alpha, **settings)
            contenders = {"fit": lambda m=model, X=X: m.fit(X, y), "floor": lambda: wide @ wide.T}
            ours, floor = best_times(contenders).values()
            exact = by_row_products(values, y, alpha, bool(settings))
            yield name, ours, floor, ours / floor, relative_error(model.coef_, exact)


def tall(scale):
    """scikit-learn-intelex multiplies in the precision of the data."""
    from sklearnex import linear_model as intel

    X, y = regression(int(400_000 * scale), 512, dtype="float32")
    X += 1
    exact = None
    for dtype in (np.float64, np.float32):
        given, targets = X.astype(dtype), y.astype(np.float32).astype(dtype)
        models = dridge.Ridge(), intel.Ridge()
        fits = {model: lambda m=model, X=given, y=targets: m.fit(X, y) for model in models}
        ours, theirs = best_times(fits).values()
        if exact is None:
            given -= given.mean(axis=0)
            exact = np.linalg.solve(given.T @ given + np.eye(512), given.T @ targets)
        errors = (relative_error(model.coef_, exact) for model in models)
        yield dtype.__name__, ours, theirs, ours / theirs, *errors


def run(scale):
    header = ["", "dridge, s", "XXᵀ in float64, s", "ratio", "error"]
    table("Ridge on 2,200 × 30,000 genotypes", header, genotypes(scale))
    if find_spec("sklearnex") is None:
        print("\nscikit-learn-intelex is not installed: it is built for x86-64 alone.")
        return
    header = ["", "dridge, s", "scikit-learn-intelex, s", "ratio", "error", "its error"]
    table("Ridge on 400,000 × 512, in memory", header, tall(scale))
