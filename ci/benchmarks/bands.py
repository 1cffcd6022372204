"""Several penalties: banded ridge beside himalaya, and a smooth filter."""

import numpy as np

import dridge
from ci.benchmarks.harness import best_times, regression, table

ALPHAS, N_CANDIDATES = np.logspace(-1, 6, 20), 20


def encoding_model(scale):
    """Each of himalaya's candidates takes as long as the next, so only one is run."""
    from himalaya.ridge import GroupRidgeCV

    p = 400 if scale >= 0.01 else 40  # the decompositions do not shrink with the rows
    X, Y = regression(max(int(3600 * scale), 600), p, max(int(5000 * scale), 2))
    Y += np.random.default_rng(1).normal(scale=40, size=Y.shape)
    blocks = np.split(X, 4, axis=1)
    shares = np.random.default_rng(0).dirichlet(np.ones(4), N_CANDIDATES)
    named = dict(zip("abcd", blocks, strict=True))
    ours = dridge.BandedRidgeCV(
        alphas=ALPHAS, candidates=1 / shares, cv=5, alpha_per_target=True, fit_intercept=False
    )
    search = {"n_iter": shares[:1], "alphas": ALPHAS, "progress_bar": False, "n_alphas_batch": 5}
    theirs = GroupRidgeCV("input", solver_params=search, cv=5)
    contenders = {"ours": lambda: ours.fit(named, Y), "theirs": lambda: theirs.fit(blocks, Y)}
    times = best_times(contenders, 1)
    whole = N_CANDIDATES * times["theirs"]
    table(
        f"{len(X):,} × {p} in 4 bands, {Y.shape[1]:,} targets, 20 alphas, 5 folds",
        ["dridge, 20 candidates, s", "himalaya, one, s", "× 20, s", "ratio (target: 10)"],
        [(*times.values(), whole, whole / times["ours"])],
    )


def smooth_filter():
    lags, found = np.arange(60), []
    true = np.sin(lags / 6) * np.exp(-(((lags - 25) / 15) ** 2))
    for rng in map(np.random.default_rng, range(10)):
        stimulus = rng.normal(size=(1000, 1))
        y = np.convolve(stimulus[:, 0], true)[:1000] + 20 * rng.normal(size=1000)
        delayed = dridge.lagged(stimulus, lags, fill=0)
        fits = (
            dridge.RidgeCV(cv="reml", penalty_matrix=S).fit(delayed, y)
            for S in (None, dridge.difference_penalty(60))
        )
        found.append(np.corrcoef([true, *(fit.coef_ for fit in fits)])[0, 1:])
    header = ["plain ridge", "second differences"]
    table("Correlation with a smooth filter, median of 10", header, [np.median(found, axis=0)])


def run(scale):
    encoding_model(scale)
    smooth_filter()
