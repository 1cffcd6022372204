"""A linear probe with many classes, beside the bare arithmetic that it needs."""

from functools import partial

import numpy as np
import scipy.sparse
from sklearn import linear_model

import dridge
from ci.benchmarks.harness import best_times, table
from dridge.core.arrays import spans

ALPHA, BATCH = 100.0, 64


def embeddings(n, p, classes):
    rng = np.random.default_rng(0)
    y, X = rng.permutation(n) % classes, rng.standard_normal((n, p), np.float32)
    X += (0.2 * rng.standard_normal((classes, p), np.float32) + 1)[y]
    return X, y


def bare(X, y, classes):
    """XᵀX and each class's sum of rows in float64, with no centring, no checks and no solving."""
    gram, sums = np.zeros((X.shape[1],) * 2), np.zeros((classes, X.shape[1]))
    for rows in spans(len(X), 4096):
        block, n = X[rows].astype(np.float64), len(y[rows])
        gram += block.T @ block
        sums += scipy.sparse.csr_array((np.ones(n), (y[rows], np.arange(n))), (classes, n)) @ block
    return gram, sums


def solved(gram, sums, y):
    mean = sums.sum(axis=0) / len(y)
    scatter = gram - len(y) * np.outer(mean, mean) + ALPHA * np.eye(len(gram))
    return np.linalg.solve(scatter, 2 * (sums - np.outer(np.bincount(y), mean)).T).T


def in_batches(X, y):
    model = dridge.RidgeClassifier(ALPHA)
    for rows in spans(len(X), BATCH):
        model.partial_fit(X[rows], y[rows])
    return model


def rows(X, y, classes):
    found = {}
    fits = {
        "RidgeClassifier": lambda: dridge.RidgeClassifier(ALPHA).fit(X, y),
        f"The same by partial_fit, in batches of {BATCH}": lambda: in_batches(X, y),
        "RidgeClassifierCV": lambda: dridge.RidgeClassifierCV().fit(X, y).with_alpha(ALPHA),
    }
    peer = {"scikit-learn, in float32": lambda: linear_model.RidgeClassifier(ALPHA).fit(X, y)}

    def timed(fits):
        return {name: lambda n=name: found.update({n: fits[n]().coef_}) for name in fits}

    def compared(times):
        for name, time in times.items():
            yield (
                name,
                time,
                time / floor,
                f"{abs(found[name] - exact).max() / abs(exact).max():.0e}",
            )

    times = best_times({"": lambda: found.update(sums=bare(X, y, classes)), **timed(fits)}, 2)
    floor, exact = times.pop(""), solved(*found["sums"], y)
    yield "A bare loop of XᵀX and class sums", floor, 1.0, ""
    yield from compared(times)
    yield from compared(best_times(timed(peer), 1))


def calibration(X, y):
    models = {given: dridge.RidgeClassifierCV(calibrate=given) for given in (False, True)}
    times = best_times({given: partial(model.fit, X, y) for given, model in models.items()}, 2)
    return *times.values(), times[True] / times[False]


def run(scale):
    n, p, classes = (int(size * scale**0.5) for size in (100_000, 1_024, 1_000))
    title = f"{n:,} × {p:,} float32 in memory, {classes:,} classes"
    header = ["", "seconds", "ratio", "difference of coefficients"]
    X, y = embeddings(n, p, classes)
    table(title, header, rows(X, y, classes))
    header = ["`RidgeClassifierCV`, s", "with `calibrate=True`, s", "ratio (target: 2)"]
    table("The same, with probabilities", header, [calibration(X, y)])
