"""Leave-one-out and folds, beside the fastest peer of each."""

import numpy as np
import sklearn.linear_model

import dridge
from ci.benchmarks.harness import best_times, regression, scratch, table, write_store
from ci.benchmarks.tall import ALPHAS


def compared(case, ours, name, theirs, repeats=1):
    times = best_times({"ours": ours}) | best_times({"theirs": theirs}, repeats)
    return case, times["ours"], name, times["theirs"], times["theirs"] / times["ours"]


def leave_one_out(scale):
    X, y = regression(int(200_000 * scale), 256)
    return compared(
        "LOO, 50 alphas, 200k × 256",
        lambda: dridge.RidgeCV(ALPHAS, cv="loo").fit(X, y),
        "scikit-learn `RidgeCV`",
        lambda: sklearn.linear_model.RidgeCV(ALPHAS).fit(X, y),
    )


def many_targets(scale):
    import himalaya.ridge

    X, y = regression(max(int(6_000 * scale), 600), 300, int(1_000 * scale))
    alphas = np.logspace(-2, 5, 20)
    return compared(
        "5 folds, 20 alphas, 6,000 × 300, 1,000 targets",
        lambda: dridge.RidgeCV(alphas, cv=5, alpha_per_target=True).fit(X, y),
        "himalaya `RidgeCV`",
        lambda: himalaya.ridge.RidgeCV(alphas, cv=5, fit_intercept=True).fit(X, y),
    )


def folds_on_a_store(scale):
    with scratch() as path:
        X, y = write_store(path, *regression(int(4_000_000 * scale), 64), (16_000, 64))
        return compared(
            "10 folds, 50 alphas, 4M × 64 store",
            lambda: dridge.RidgeCV(ALPHAS, cv=10).fit(X, y),
            "dridge's GCV",
            lambda: dridge.RidgeCV(ALPHAS).fit(X, y),
            repeats=3,
        )


def own_gaps(scale):
    X, Y = regression(500, 8, max(int(400 * scale), 10))
    Y[np.random.default_rng(0).random(Y.shape) < 0.1] = np.nan

    def one_by_one():
        for y in Y.T:
            sklearn.linear_model.RidgeCV(ALPHAS).fit(X[~np.isnan(y)], y[~np.isnan(y)])

    return compared(
        "GCV, 50 alphas, 500 × 8, 400 targets with their own gaps",
        lambda: dridge.RidgeCV(ALPHAS, alpha_per_target=True, missing="per_target").fit(X, Y),
        "a loop of scikit-learn's `RidgeCV`",
        one_by_one,
    )


def run(scale):
    rows = (case(scale) for case in (leave_one_out, many_targets, folds_on_a_store, own_gaps))
    table("Criteria", ["case", "dridge, s", "beside", "its time, s", "its ÷ dridge's"], rows)
