"""Choosing alpha where no square matrix fits, beside one fit and beside a grid of refits."""

import time

import numpy as np
import sklearn.linear_model
import zarr
from sklearn.model_selection import KFold

import dridge
from ci.benchmarks import peak
from ci.benchmarks.harness import scratch, table
from ci.benchmarks.iterative import counts

ALPHAS = np.logspace(-2, 5, 50)


def _timed(name, model, X, y):
    start, cpu = time.perf_counter(), time.process_time()
    with dridge.set_options(memory_limit="1GB"):
        model.fit(X, y)
    times = time.perf_counter() - start, time.process_time() - cpu
    return [name, model.n_iter_, f"{getattr(model, 'alpha_', 1):.3g}", *times]


def _grid_search(X, y, folds):
    """Its time is taken from every fourth of its 20 alphas on one fold, as the rest cost alike."""
    train, test = next(KFold(5).split(X))
    rows, targets, tested = X[train], y[train], X[test]
    start, cpu, worst = time.perf_counter(), time.process_time(), 0.0
    for at in np.linspace(0, 49, 20).round().astype(int)[2::4]:
        model = sklearn.linear_model.Ridge(ALPHAS[at], solver="sparse_cg", tol=1e-9)
        error = np.mean((model.fit(rows, targets).predict(tested) - y[test]) ** 2)
        worst = np.fmax(worst, abs(error / folds.fold_errors_[0, at] - 1))
    times = 20 * (time.perf_counter() - start), 20 * (time.process_time() - cpu)
    return [f"20 alphas of sparse_cg, 5 folds (errors agree to {worst:.0e})", "", "", *times]


def _rows(scale):
    X, y = counts(scale)
    yield _timed("Ridge", dridge.Ridge(solver="cg"), X, y)
    yield _timed("50 alphas, GCV", dridge.RidgeCV(ALPHAS, solver="cg"), X, y)
    yield _timed("50 alphas, 5 folds", folds := dridge.RidgeCV(ALPHAS, cv=5, solver="cg"), X, y)
    yield _grid_search(X, y, folds)


def by_reml(X, y):
    model = dridge.RidgeCV(cv="reml").fit(X, y)
    return model.solver_, model.n_iter_, model.alpha_, model.noise_variance_


def biobank(n=30_000, p=100_000, heritability=0.5):
    """Too long for every run: `python -m ci.benchmarks.any_size` makes it."""
    rng = np.random.default_rng(0)
    frequencies = rng.integers(26, 128, p, np.uint8)  # in 256ths
    variance = heritability / (2 * frequencies / 256 * (1 - frequencies / 256)).sum()
    effects = rng.normal(0, variance**0.5, p).astype(np.float32)
    y = rng.normal(0, (1 - heritability) ** 0.5, n)
    with scratch() as path:
        X = zarr.create_array(path / "X", shape=(n, p), dtype="i1", chunks=(250, p))
        for first in range(0, n, 250):
            calls = (rng.integers(0, 256, (2, 250, p), np.uint8) < frequencies).sum(0, np.int8)
            X[first : first + 250] = calls
            y[first : first + 250] += calls @ effects
        found, used, seconds = peak.measured(by_reml, path / "X", y, memory_limit="2GB")
    table(
        f"REML on {n:,} × {p:,} int8, with a true alpha of {(1 - heritability) / variance:,.0f}",
        ["solver", "passes", "alpha", "noise variance", "peak, MB", "seconds"],
        [(*found, used // 10**6, seconds)],
    )


def run(scale):
    table(
        'solver="cg" on sparse counts, in 1 GB',
        ["fit", "passes", "alpha", "time (s)", "CPU time (s)"],
        _rows(scale),
    )


if __name__ == "__main__":
    biobank()
