"""Worker processes beside threads, what travels, object storage, and the costs of a large job."""

import math
import operator
import pickle
import time
import warnings
from functools import partial
from unittest import mock

import dask.config
import distributed
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

import dridge
from ci.benchmarks.harness import best_times, regression, scratch, table, write_store
from dridge.engine import reduction
from dridge.engine.resources import Resources
from dridge.engine.threads import blas_limit
from tests.clusters import bytes_sent, local_cluster
from tests.object_store import bytes_fetched, s3_server


def run(scale):
    n = max(int(400_000 * scale), 4096)
    with scratch() as path:
        X, y = regression(n, 512)
        stores = {
            rows: write_store(path / str(rows), X[:rows], y[:rows], (2048, 512))
            for rows in (n // 4, n // 2, n)
        }
        del X, y
        with local_cluster(memory_limit="4GB") as cluster, distributed.Client(cluster) as client:
            _beside_threads(stores[n], n)
            _traffic(client, stores)
            _projection(path, scale)
        _object_storage(path / str(n // 4), n // 4)
        _remote_parquet(path / "tables", max(int(1_000_000 * scale), 4000))


def _fit(X, y):
    return dridge.RidgeCV().fit(X, y)


def _on_threads(count, function, *arguments):
    with dask.config.set(scheduler="threads", num_workers=count):
        return function(*arguments)


def _beside_threads(store, n):
    times = best_times(
        {"threads": partial(_on_threads, 2, _fit, *store), "workers": partial(_fit, *store)}, 4
    )
    table(
        f"Two worker processes beside two threads, {n:,} × 512, zstd (target: 1.25×)",
        ["threads, s", "workers, s", "ratio"],
        [[times["threads"], times["workers"], times["workers"] / times["threads"]]],
    )


def _traffic(client, stores):
    def row(n, store):
        before = bytes_sent(client)
        plan = _fit(*store).plan_.passes[0]
        return [f"{n:,}", plan.n_bytes / 1e6, plan.n_tasks, (bytes_sent(client) - before) / 1e6]

    table(
        "What workers send, to each other and to the client, 512 columns",
        ["rows", "data, MB", "tasks", "sent, MB"],
        (row(n, store) for n, store in stores.items()),
    )


class _Submitted(Exception):
    """Ends a fit at the moment when it would hand its graph to the cluster."""


def _plan_and_graph(X, y, workers):
    """The seconds from the call of `fit` to a finished graph, and the graph's leaves and size."""

    def submit(graph, *_, **__):
        raise _Submitted(time.perf_counter() - start, graph)

    resources = Resources(8, 16 * 10**9, 16 * 10**9, distributed.default_client(), workers)
    with (
        mock.patch.object(reduction, "run_on_cluster", submit),
        mock.patch("dridge.engine.executor.find_resources", return_value=resources),
        # The graph must be built in this process. A worker would go on to run it.
        mock.patch("dridge.fit.remote._LEAST_ORDER", math.inf),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of the empty store
    ):
        start = time.perf_counter()
        try:
            _fit(X, y)
        except _Submitted as submitted:
            seconds, graph = submitted.args
    leaves = sum(isinstance(key, tuple) and key[2] - key[1] == 1 for key in graph)
    return seconds, leaves, len(graph)


def _projection(path, scale):
    n, p, height = int(1e10 * scale), 1000, 10_000
    X = zarr.create_array(path / "huge" / "X", shape=(n, p), chunks=(height, p), dtype="f8")
    y = zarr.create_array(path / "huge" / "y", shape=(n,), chunks=(2**18,), dtype="f8")
    graphs = {
        count: _plan_and_graph(X, y, count) for count in (10, 100, 1000)[: 3 * (scale >= 1) or 1]
    }
    table(
        f"Plan and graph for {n:,} × {p:,} in {X.nchunks:,} chunks (target: 2 s)",
        ["workers of 8 threads", "seconds", "tasks that read", "all tasks"],
        ([count, *graph] for count, graph in graphs.items()),
    )

    rows = max(int(40_000 * scale), 2000)
    store = write_store(path / "sample", *regression(rows, p), (height, p))
    summary = dridge.summarize(*regression(2 * p, p)) if scale < 1 else dridge.summarize(*store)
    trivial = max(int(1000 * scale), 10)
    client = distributed.default_client()
    with blas_limit(1):
        costs = best_times(
            {
                "read": partial(_on_threads, 1, dridge.summarize, *store),
                "merge": partial(operator.add, summary, summary),
                "solve": partial(dridge.RidgeCV().fit_summary, summary),
                "schedule": lambda: client.gather(client.map(abs, range(trivial), pure=False)),
            },
            3 if scale >= 1 else 1,
        )
    row, task, size = costs["read"] / rows, costs["schedule"] / trivial, len(pickle.dumps(summary))
    table(
        f"Costs on one thread, {p:,} columns",
        ["row, µs", "merge, ms", "summary, MB", "scheduling a task, ms", "solve, s"],
        [[1e6 * row, 1e3 * costs["merge"], size / 1e6, 1e3 * task, costs["solve"]]],
    )

    def projected(workers, build, leaves, tasks):
        # Each of the three summaries that a merge fetches crosses a link of 10 Gbit/s.
        merge = 3 * (costs["merge"] + size / 1.25e9)
        rounds = math.ceil(leaves / (8 * workers))
        work = rounds * (row * n / leaves + merge / 3)
        tail = math.ceil(math.log(leaves, 4)) * merge + costs["solve"]
        return [workers, work, tasks * task, build + max(work, tasks * task) + tail]

    table(
        "Projection, not a measurement",
        ["workers of 8 threads", "work, s", "scheduler, s", "total, s"],
        (projected(count, *graph) for count, graph in graphs.items()),
    )


def _object_storage(directory, n):
    with s3_server() as s3:
        url = s3.upload(directory, "data")

        def fit(delay):
            s3.control(f"delay/{delay}")
            _fit(f"{url}/X", f"{url}/y")

        times = best_times({delay: partial(fit, delay) for delay in (0, 0.03)})
    table(
        f"S3 on loopback (moto), {n:,} × 512 in chunks of 8 MB (target: 1.5×)",
        ["no delay, s", "30 ms a request, s", "ratio"],
        [[times[0], times[0.03], times[0.03] / times[0]]],
    )


def _remote_parquet(directory, n):
    X, y = regression(n, 13)
    rows = pa.table({"y": y, **{f"x{j}": column for j, column in enumerate(X.T)}})
    layouts = {"1 row group": (1, n), "50 row groups": (1, n // 50), "40 files": (40, n)}
    for name, (n_files, height) in layouts.items():
        (directory / name).mkdir(parents=True)
        for i in range(n_files):
            part, file = (
                rows.slice(i * n // n_files, n // n_files),
                directory / name / f"{i}.parquet",
            )
            pq.write_table(part, file, row_group_size=height, use_dictionary=False)

    def row(name):
        def fit(delay):
            with s3.metered(delay) as requests:
                _fit(t.drop("y"), t["y"])
            return requests

        t, stored = dridge.table(f"{url}/{name}"), (directory / name).iterdir()
        fetched = bytes_fetched(fit(0)) / sum(file.stat().st_size for file in stored)
        times = best_times({delay: partial(fit, delay) for delay in (0, 0.03)}, 5)
        return [name, fetched, times[0], times[0.03], times[0.03] / times[0]]

    with s3_server() as s3:
        url = s3.upload(directory, "tables")
        table(
            f"Parquet on S3 on loopback (moto), {n:,} × 14 (targets: bytes 1.2×, time 1.3×)",
            ["layout", "bytes fetched, ratio", "no delay, s", "30 ms a request, s", "ratio"],
            map(row, layouts),
        )
