"""Shapes at which reading is not the cost: nearly square, narrow, sparse, tiny and lazy."""

import dask
import numpy as np
import scipy.sparse
import xarray as xr
from sklearn import linear_model

import dridge
from ci.benchmarks.harness import best_times, regression, scratch, table


def beside(name, ours, peer, theirs, repeats=3, calls=1):
    def looped(function):
        return lambda: [function() for _ in range(calls)]

    mine, other = best_times({"dridge": looped(ours), peer: looped(theirs)}, repeats).values()
    unit, per = ("s", 1) if calls == 1 else ("ms", 1000 / calls)
    return name, f"{mine * per:.2f} {unit}", peer, f"{other * per:.2f} {unit}", mine / other


def one_alpha(name, X, y, **timing):
    ours, theirs = dridge.Ridge(), linear_model.Ridge()
    return beside(name, lambda: ours.fit(X, y), "scikit-learn", lambda: theirs.fit(X, y), **timing)


def whole_path(name, X, y):
    ours = dridge.RidgeCV()
    return beside(name, lambda: ours.fit(X, y), "XᵀX and one eigh", lambda: np.linalg.eigh(X.T @ X))


def square(scale):
    shrink = scale**0.5
    yield one_alpha("Ridge, 12,000 × 4,096", *regression(int(12_000 * shrink), int(4_096 * shrink)))
    yield one_alpha("Ridge, 2,048 × 8,000", *regression(int(2_048 * shrink), int(8_000 * shrink)))
    X, y = regression(int(8_000 * shrink), int(2_048 * shrink))
    X *= np.random.default_rng(1).permutation(np.geomspace(1e-2, 1e3, X.shape[1]))
    yield one_alpha("Ridge, 8,000 × 2,048, column scales 1e-2 to 1e3", X, y)
    yield whole_path("RidgeCV on the same", X, y)
    yield whole_path(
        "RidgeCV, 7,000 × 3,300", *regression(int(7_000 * shrink), int(3_300 * shrink))
    )


def narrow(scale):
    X, y = regression(int(20_000_000 * scale), 8)
    for name in ("RidgeCV, 20M × 8", "The same with means of 5"):
        yield beside(
            name,
            lambda: dridge.RidgeCV().fit(X, y),
            "X.T @ X and X.T @ y",
            lambda: (X.T @ X, X.T @ y),
        )
        np.add(X, 5, out=X)


def few_in_a_row(scale):
    """Five one-hot variables, and a column of numbers far from 0."""
    rng, n, levels = (
        np.random.default_rng(0),
        int(327_000 * scale),
        np.array([16, 3, 77, 12, 18, 1]),
    )
    columns = (np.cumsum(levels) - levels + rng.integers(0, levels, (n, 6))).astype(np.int32)
    values = np.column_stack([np.ones((n, 5)), rng.normal(1000, 700, n)])
    starts, y = np.arange(n + 1, dtype=np.int32) * 6, rng.normal(size=n)
    S = scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), (n, 127))
    for name, threads in (("summarize, sparse 327,000 × 127", None), ("The same on one thread", 1)):
        with dask.config.set(num_workers=threads):
            row = beside(name, lambda: dridge.summarize(S, y), "S.T @ S", lambda: S.T @ S, 5)
        yield row


def tiny(scale):
    (X, y), timing = regression(500, 20), {"repeats": 7, "calls": max(int(200 * scale), 2)}
    yield one_alpha("Ridge, 500 × 20", X, y, **timing)
    ours, theirs, row = dridge.Ridge().fit(X, y), linear_model.Ridge().fit(X, y), X[:1]
    yield beside(
        "Its prediction of one row",
        lambda: ours.predict(row),
        "scikit-learn",
        lambda: theirs.predict(row),
        **timing,
    )


def anomalies(scale):
    values, y = regression(365, int(41_456 * scale), dtype="float32")
    days = np.datetime64("2021-01-01", "ns") + np.arange(365) * np.timedelta64(1, "D")
    with scratch() as path:
        field = xr.DataArray(values, {"time": days}, ("time", "cell"), "sst").chunk(time=1)
        field.to_zarr(path / "field", consolidated=False)
        by_month = xr.open_zarr(path / "field", consolidated=False).sst.groupby("time.month")
        lazy = by_month - by_month.mean()
        yield beside(
            "RidgeCV, lazy daily anomalies, 365 × 41,456",
            lambda: dridge.RidgeCV().fit(lazy, y),
            "loading them first",
            lambda: dridge.RidgeCV().fit(lazy.compute(), y),
        )


def run(scale):
    rows = (row for case in (square, narrow, few_in_a_row, tiny, anomalies) for row in case(scale))
    table("Other shapes", ["", "dridge", "beside", "its time", "ratio"], rows)
