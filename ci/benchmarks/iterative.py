"""Conjugate gradients within a budget that holds neither square matrix, and on sparse data."""

import numpy as np
import scipy.sparse
import sklearn.linear_model

import dridge
from ci.benchmarks.harness import best_times, regression, scratch, table, write_store


def _row(name, X, y, alpha, held):
    """`held` is X in memory, for scikit-learn and for checking the normal equations."""
    ours = dridge.Ridge(alpha, solver="cg")
    theirs = sklearn.linear_model.Ridge(alpha, solver="sparse_cg", tol=1e-10)
    times = best_times({"ours": lambda: ours.fit(X, y), "theirs": lambda: theirs.fit(held, y)}, 1)
    gradient = held.T @ (y - held @ ours.coef_ - ours.intercept_) - alpha * ours.coef_
    residual = np.linalg.norm(gradient) / np.linalg.norm(held.T @ (y - y.mean()))
    shape, memory = "{:,} × {:,}".format(*held.shape), f"{ours.plan_.memory / 1e6:.0f}"
    return [f"{name}, {shape}", ours.n_iter_, f"{residual:.0e}", memory, *times.values()]


def _rows(scale):
    rng, side = np.random.default_rng(0), scale**0.5
    n, p = int(12_000 * side), int(4_000 * side)
    X, y = regression(n, p)
    X += 3 * rng.normal(size=(n, 20)) @ rng.normal(size=(20, p))
    with dridge.set_options(memory_limit="200MB"):
        yield _row("20 common factors, in memory", X, y, 1e3, X)
        with scratch() as path:
            stored = write_store(path, X, y, (250, p))[0]
            yield _row("the same from zarr", stored, y, 1e3, X)

    with dridge.set_options(memory_limit="2GB"):
        X, y = counts(scale)
        yield _row("sparse counts, 20 a row", X, y, 1, X)


def counts(scale):
    """Like words, a few columns are common and most are rare."""
    rng, n, p = np.random.default_rng(0), int(200_000 * scale), int(50_000 * scale)
    columns = (p ** rng.random(20 * n)).astype(int) - 1
    X = scipy.sparse.csr_array((np.ones(20 * n), (np.arange(20 * n) // 20, columns)), (n, p))
    return X, X @ rng.normal(size=p) + rng.normal(size=n)


def run(scale):
    table(
        'Ridge(solver="cg"), beside scikit-learn\'s sparse_cg on the data in memory',
        ["data", "iterations", "residual", "planned MB", "dridge (s)", "scikit-learn (s)"],
        _rows(scale),
    )
