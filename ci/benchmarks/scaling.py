"""The main job on 1, 2, 4, 8 and 16 worker processes, as far as there are cores for them."""

from functools import partial

import dask.system
import numpy as np
import zarr

import dridge
from ci.benchmarks.floor import on_all_cores
from ci.benchmarks.harness import best_times, scratch, table
from tests.clusters import PATIENCE, local_cluster

ALPHAS = np.logspace(-4, 6, 50)
WIDTH, HEIGHT = 512, 4096


def run(scale):
    counts = [count for count in (1, 2, 4, 8, 16) if count <= dask.system.CPU_COUNT]
    n = HEIGHT * max(int(256 * scale), 2)
    with scratch() as path, local_cluster(1, memory_limit="4GB") as cluster:
        fit = partial(dridge.RidgeCV(ALPHAS).fit, *_store(path, n))
        with cluster.get_client() as client:
            table(
                f"Scaling, {n:,} × {WIDTH}, zstd, 50 alphas, on {dask.system.CPU_COUNT} cores",
                ["worker processes", "seconds", "speed-up"],
                _rows(fit, counts, cluster, client),
            )


def _rows(fit, counts, cluster, client):
    alone = None
    for count in counts:
        cluster.scale(count)
        client.wait_for_workers(count, timeout=PATIENCE)
        client.run(_import_dridge)
        seconds = best_times({"fit": fit}, min(count, 3))["fit"]
        alone = alone or seconds
        yield [count, seconds, alone / seconds]


def _import_dridge():
    dridge.RidgeCV  # noqa: B018 (the imports are not the fit's)


def _store(path, n):
    """It is written a chunk at a time, so that X is never in memory."""
    X = zarr.create_array(path / "X", shape=(n, WIDTH), chunks=(HEIGHT, WIDTH), dtype="f8")
    y = np.empty(n)

    def write(starts):
        for start in starts:
            rows = slice(start, start + HEIGHT)
            block = np.random.default_rng(start).standard_normal((HEIGHT, WIDTH + 1))
            X[rows], y[rows] = block[:, 1:], block[:, :8].sum(axis=1)

    on_all_cores(write, range(0, n, HEIGHT))
    zarr.create_array(path / "y", data=y, chunks=(2**18,))
    return str(path / "X"), str(path / "y")
