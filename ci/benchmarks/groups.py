"""A fit for each group, grid cell, fold and window, beside loops and the time to decode."""

import os
from functools import partial

import dask.array as da
import distributed
import numpy as np
import pandas as pd
import polars as pl
import polars_ols  # noqa: F401 (it adds a namespace to polars)
import xarray as xr
from sklearn import linear_model, model_selection

import dridge
from ci.benchmarks import peak
from ci.benchmarks.floor import floor
from ci.benchmarks.harness import best_times, regression, scratch, table
from tests.clusters import local_cluster
from tests.stores import counted

BUDGET = "500MB"


def run(scale):
    _groups(max(int(20_000 * scale), 10))
    _cells(max(int(180 * scale), 2))
    _folds(max(int(1_000_000 * scale), 2000))
    _windows(max(int(1_000_000 * scale), 3000))


def _groups(count, size=200, p=10):
    rng = np.random.default_rng(0)
    store = np.repeat(np.arange(count), size)
    X = rng.standard_normal((len(store), p))
    y = np.einsum("np,np->n", X, rng.standard_normal((count, p))[store])
    y += rng.standard_normal(len(y))
    names = [f"x{j}" for j in range(p)]
    estimator = dridge.RidgeCV(np.logspace(-3, 3, 50), cv="gcv")

    def numpy_loop():
        for rows, targets in zip(X.reshape(count, size, p), y.reshape(count, size), strict=True):
            centred = rows - rows.mean(axis=0)
            np.linalg.solve(centred.T @ centred + np.eye(p), centred.T @ targets)

    def row(name, order):
        frame = pd.DataFrame(X[order], columns=names).assign(store=store[order])
        target = y[order]
        theirs = pl.from_pandas(frame.assign(y=target))
        ridge = pl.col("y").least_squares.ridge(
            *names, alpha=1.0, add_intercept=True, mode="coefficients"
        )
        times = best_times(
            {
                "loop": numpy_loop,
                "dridge": partial(dridge.Grouped(estimator, "store").fit, frame, target),
                "polars": partial(theirs.group_by("store").agg, ridge),
            }
        )
        return [name, *times.values(), times["dridge"] / times["loop"]]

    table(
        f"{count:,} groups of {size} × {p}, from a frame (targets: 1.5× sorted, 2.5× shuffled)",
        [
            "rows",
            "NumPy loop, 1 alpha, s",
            "dridge, 50 alphas, s",
            "polars-ols, 1 alpha, s",
            "ratio",
        ],
        [row("sorted", np.arange(len(y))), row("shuffled", rng.permutation(len(y)))],
    )


def _fit_cells(estimator, path):
    stored = xr.open_zarr(path, consolidated=False)
    dridge.Grouped(estimator, ["lat", "lon"]).fit(stored.X, stored.y)


def _read_cells(path):
    stored = xr.open_zarr(path, consolidated=False)
    da.compute(stored.X.data.max(), stored.y.data.max())


def _decode_cells(path):
    for name in ("X", "y"):
        floor(f"{path}/{name}", product=None)()


def _cells(lats):
    shape = (1000, lats, 360)
    dims = ("time", "lat", "lon")
    estimators = {"Ridge": dridge.Ridge(), "RidgeCV": dridge.RidgeCV()}

    def rows(chunks, path):
        rng = da.random.default_rng(0)
        X = rng.standard_normal((*shape, 8), chunks=(*chunks, 8), dtype="float32")
        y = X.sum(axis=3) + 3 * rng.standard_normal(shape, chunks=chunks, dtype="float32")
        both = xr.Dataset({"X": ((*dims, "predictor"), X), "y": (dims, y)})
        both.to_zarr(path, mode="w", consolidated=False)
        os.sync()
        fits = {name: partial(_fit_cells, each, path) for name, each in estimators.items()}
        floors = {"decode": partial(_decode_cells, path), "read": partial(_read_cells, path)}
        _, used, _ = peak.measured(_fit_cells, dridge.RidgeCV(), path, memory_limit=BUDGET)

        def row(where, memory):
            with dridge.set_options(memory_limit=BUDGET):
                times = best_times({**floors, **fits}, 2)
            ratios = [times["RidgeCV"] / times[name] for name in floors]
            return [" × ".join(map(str, chunks)), where, *times.values(), *ratios, memory]

        yield row("threads", f"{used / 1e6:.0f}")
        with local_cluster(memory_limit="2GB") as cluster, distributed.Client(cluster):
            yield row("workers", "")

    with scratch() as path:
        table(
            f"1,000 times × {lats} × 360 cells × 8 predictors, float32, zstd, within {BUDGET} "
            "(target: 2× the time to decode)",
            [
                "chunks",
                "on",
                "decode, s",
                "xarray reads, s",
                "Ridge, s",
                "RidgeCV, s",
                "RidgeCV / decode",
                "RidgeCV / read",
                "peak MB",
            ],
            (
                each
                for chunks in [(1000, 10, 36), (10, 180, 360)]
                for each in rows(chunks, path / "s")
            ),
        )


def _folds(n, p=50):
    X, y = regression(n, p)
    with scratch() as path:
        store = counted(path / "X", X, (20_000, p))
        dridge.cross_predict(dridge.RidgeCV(), store, y, cv=10).compute()
    theirs = partial(model_selection.cross_val_predict, linear_model.Ridge(), X, y, cv=10)
    ours = partial(dridge.cross_predict, dridge.Ridge(), X, y, cv=10)
    times = best_times({"scikit-learn": theirs, "dridge": ours})
    table(
        f"cross_predict, 10 folds, {n:,} × {p} (target: 2 passes)",
        ["passes over zarr", "in memory: scikit-learn, s", "dridge, s"],
        [[store.passes, *times.values()]],
    )


def _windows(n, p=20, step=10, sampled=500):
    X, y = regression(n, p)

    def their_loop(window):
        for stop in np.linspace(window, n, sampled, dtype=int)[: n // 100]:
            linear_model.Ridge(3.0).fit(X[stop - window : stop], y[stop - window : stop])

    def row(window):
        ours = partial(dridge.rolling, dridge.Ridge(3.0), X, y, window=window, step=step)
        chosen = partial(dridge.rolling, dridge.RidgeCV(), X, y, window=window, step=step)
        times = best_times({"Ridge": ours, "RidgeCV": chosen}, 2)
        if window != 1000:
            return [window or "all", *times.values(), "", ""]
        sample = best_times({"loop": partial(their_loop, window)})["loop"]
        loop = sample * ((n - window) // step + 1) / min(sampled, n // 100)
        return [window, *times.values(), loop, loop / times["Ridge"]]

    table(
        f"rolling, {n:,} × {p}, step {step} (target: 20× a loop, which is timed on {sampled} fits)",
        ["window", "Ridge, s", "RidgeCV, s", "scikit-learn's Ridge, s", "speed-up"],
        map(row, [100, 1000, n // 100, n // 10, None]),
    )
