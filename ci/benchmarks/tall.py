"""The whole path on tall data, from zarr and from memory."""

import dask
import dask.array as da
import numcodecs
import numpy as np
import sklearn.linear_model
from zarr.codecs import BloscCodec

import dridge
from ci.benchmarks.floor import floor, through_zarr
from ci.benchmarks.harness import best_times, regression, scratch, table, write_store

ALPHAS = np.logspace(-4, 6, 50)

#: The shape, the rows of a chunk, and how it is stored.
STORES = {
    "4M × 64": (4_000_000, 64, 16_000, {}),
    "131,072 × 512, chunks of 8,192 rows": (131_072, 512, 8_192, {}),
    "400k × 512": (400_000, 512, 4_000, {}),
    "400k × 512, Blosc": (400_000, 512, 4_000, {"compressors": BloscCodec(shuffle="shuffle")}),
    "400k × 512, float32": (400_000, 512, 4_000, {"dtype": "float32"}),
    "400k × 512, sharded": (400_000, 512, 1_000, {"shards": (20_000, 512)}),
    "1M × 64, chunks of 100 rows": (1_000_000, 64, 100, {}),
    "50k × 2,048": (50_000, 2_048, 2_000, {}),
}


def from_store(name, scale):
    n, p, rows, options = STORES[name]
    options = dict(options)
    if scale < 0.01:  # the decomposition does not shrink with the rows
        p //= 8
    X, y = regression(max(int(n * scale), 2 * p), p, dtype=options.pop("dtype", "float64"))
    with scratch() as path:
        X_path, y_path = plain = write_store(path, X, y, (rows, p), **options)
        if "shards" in options:  # the floor reads the same chunks, each from its own file
            plain = write_store(path / "plain", X, y, (rows, p))
        del X

        def with_dask():
            X, y = da.from_zarr(X_path), da.from_zarr(y_path)
            dask.compute(X.T @ X, X.T @ y)

        times = best_times(
            {
                "floor": floor(plain[0], numcodecs.Blosc() if "Blosc" in name else None),
                "dridge": lambda: dridge.RidgeCV(ALPHAS).fit(X_path, y_path),
            }
        )
        peers = best_times({"zarr": through_zarr(X_path), "dask": with_dask}, repeats=1)
    return name, times["floor"], times["dridge"], times["dridge"] / times["floor"], *peers.values()


def from_memory(scale):
    from dask_ml.linear_model import LinearRegression

    X, y = regression(max(int(200_000 * scale), 1_000), 256)
    chunked = da.from_array(X, (len(X) // 8, -1)), da.from_array(y, len(X) // 8)
    times = best_times(
        {
            "dridge, 50 alphas": lambda: dridge.RidgeCV(ALPHAS).fit(X, y),
            "scikit-learn `Ridge`, one alpha": lambda: sklearn.linear_model.Ridge().fit(X, y),
        }
    )
    peer = LinearRegression(solver="lbfgs")
    times |= best_times({"dask-ml (L-BFGS), one alpha": lambda: peer.fit(*chunked)}, repeats=1)
    return times.items()


def run(scale):
    header = ["zarr store", "floor, s", "dridge, s", "× floor", "zarr's reader, s", "dask.array, s"]
    table("50 alphas from zarr", header, (from_store(name, scale) for name in STORES))
    table("200k × 256 in memory", ["", "seconds"], from_memory(scale))
