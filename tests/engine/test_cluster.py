"""Fits on real worker processes: the same answers, little traffic, and failures survived."""

import gc
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from dask.utils import key_split
from sklearn.model_selection import KFold

import dridge
from dridge.engine.placement import futures_behind
from dridge.sources import open_source
from tests import internals, truth
from tests.clusters import PATIENCE, bytes_sent, wait_until
from tests.gates import GatedStore
from tests.internals import cut_tasks, cut_tiles
from tests.stores import write
from tests.truth import assert_close

X, y = truth.regression(6400, 12)
ALPHAS = [0.1, 10.0, 1000.0]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """Plans cut small data as they would cut large data."""
    cut_tasks(monkeypatch, 16)
    internals.set_thresholds(monkeypatch, cpu_tile_bytes=2**10)
    cut_tiles(monkeypatch, 100)


@pytest.fixture
def stored(tmp_path):
    return write(tmp_path / "X", X, (100, 12)), write(tmp_path / "y", y, (1500,))


def assert_right(model, X=X, y=y):
    coef, intercept = truth.ridge(X, y, getattr(model, "alpha_", 1.0))
    assert_close(model.coef_, coef)
    assert_close(model.intercept_, intercept)


def tasks_run(stream):
    return [key_split(task["key"]) for task in stream.data]


@pytest.mark.parametrize("solver", ["gram", "tsqr"])
def test_workers_read_for_themselves_and_give_the_bits_of_threads(client, stored, tmp_path, solver):
    store = GatedStore(stored[0], tmp_path)
    with distributed.get_task_stream() as stream:
        model = dridge.RidgeCV(solver=solver).fit(store, stored[1])
    assert_right(model)
    assert set(store.reads().values()) == {1}
    assert {pid for pid, _ in store.logged("read")} <= set(client.run(os.getpid).values())
    assert tasks_run(stream).count(f"dridge-{solver}") == 16
    assert f"dridge-{solver}-merge" in tasks_run(stream)
    assert "2 workers of 1 thread" in repr(model.plan_)
    assert model.plan_.passes[0].budget == 10**9
    with dask.config.set(scheduler="threads"):
        assert np.array_equal(
            dridge.RidgeCV(solver=solver).fit(store, stored[1]).coef_, model.coef_
        )


@pytest.mark.parametrize("shape", [(60, 4), (20, 90)], ids=["primal", "dual"])
@pytest.mark.parametrize("cv", ["loo", 3])
def test_criteria(client, tmp_path, shape, cv):
    (X, y), w = truth.regression(*shape), truth.weights(shape[0])
    with distributed.get_task_stream() as stream:
        model = dridge.RidgeCV(ALPHAS, cv=cv).fit(write(tmp_path / "X", X, (10, 4)), y, w)
    splits = list(KFold(3).split(X))
    expected = [
        truth.loo_error(X, y, a, w) if cv == "loo" else truth.cv_error(X, y, a, splits, w)
        for a in ALPHAS
    ]
    assert_close(model.cv_errors_, expected)
    assert_close(model.coef_, truth.ridge(X, y, model.alpha_, w)[0])
    primal = "dridge-leave-one-out" if cv == "loo" else "dridge-gram-folds"
    assert ("dridge-dual-kernel" if shape[1] > shape[0] else primal) in tasks_run(stream)


def test_predict_and_score(client, stored):
    model = dridge.Ridge().fit(*stored)
    expected = X @ model.coef_ + model.intercept_
    with distributed.get_task_stream() as stream:
        assert_close(model.predict(stored[0]).compute(), expected)
        assert_close(model.score(*stored), 1 - np.mean((y - expected) ** 2) / y.var())
    assert "dridge-score" in tasks_run(stream)
    assert any(name.startswith("dridge-predict") for name in tasks_run(stream))
    assert_close(model.predict(X), expected)


def test_only_summaries_travel(client, tmp_path):
    for n in (3200, 64_000):
        X, y = truth.regression(n, 30)
        stored = write(tmp_path / "X", X, (n // 32, 30)), write(tmp_path / "y", y, (n,))
        before = bytes_sent(client)
        dridge.Ridge().fit(*stored)
        one = 8 * 30 * 30
        assert one < bytes_sent(client) - before < 2 * 21 * one  # the tree has 21 nodes


def test_persisted_data_is_reduced_where_it_lies(client, cluster):
    X, y = truth.regression(64_000, 20)
    first, second = client.scheduler_info()["workers"]
    # Each worker holds one half, which is the worst case for dealing out tasks in turn.
    halves = [
        client.persist(da.from_array(half, (4000, -1)), workers=[worker])
        for half, worker in ((X[:32_000], first), (X[32_000:], second))
    ]
    distributed.wait(halves)
    before, stealing = bytes_sent(client), cluster.scheduler.extensions["stealing"]
    cluster.sync(stealing.stop)  # a busy machine can leave one worker idle, and it would steal
    try:
        assert_right(dridge.Ridge().fit(da.concatenate(halves), y), X, y)
    finally:
        cluster.sync(stealing.start)
    assert bytes_sent(client) - before < 3 * y.nbytes + X.nbytes / 32
    assert_close(halves[0].sum().compute(), X[:32_000].sum())


@pytest.mark.filterwarnings("error:Sending large graph")
@pytest.mark.parametrize("fails", [False, True])
def test_an_array_in_memory_is_sent_once_and_released(client, cluster, fails):
    X, y = truth.regression(80_000, 20)
    gc.disable()
    try:
        if fails:
            X[70_000, 3] = np.nan
            with pytest.raises(ValueError, match="row 70,000, column 3") as kept:  # noqa: F841
                dridge.RidgeCV(ALPHAS, cv="loo").fit(X, y)
        else:
            with distributed.get_task_stream() as stream:
                assert_right(dridge.RidgeCV(ALPHAS, cv="loo").fit(X, y), X, y)
            sent = [task["nbytes"] for task in stream.data if key_split(task["key"]) == "send-X"]
            assert sum(sent) == X.nbytes
        wait_until(lambda: not cluster.scheduler.tasks)
    finally:
        gc.enable()


def test_an_array_that_is_sent_again_does_not_take_keys_that_are_being_released(client):
    source = open_source(np.ones((30, 4)), "X")
    first, second = ({f.key for f in futures_behind([source.for_cluster(0)])} for _ in range(2))
    assert first
    assert first.isdisjoint(second)


def test_errors_are_those_of_threads(client, stored, tmp_path):
    def error_of(*arguments):
        with pytest.raises(ValueError, match="X") as there:
            dridge.Ridge().fit(*arguments)
        with dask.config.set(scheduler="threads"), pytest.raises(ValueError, match="X") as here:
            dridge.Ridge().fit(*arguments)
        assert str(there.value) == str(here.value)
        return str(there.value)

    bad = X.copy()
    bad[4321, 7] = np.inf
    assert "row 4,321, column 7" in error_of(write(tmp_path / "bad", bad, (100, 12)), stored[1])
    (tmp_path / "X/c/17/0").write_bytes(b"damaged")
    assert "c/17/0" in error_of(*stored)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_that_workers_cannot_see(client, stored, tmp_path):
    # This path leads through a file descriptor that only this process has.
    descriptor = os.open(tmp_path, os.O_RDONLY)
    try:
        with pytest.raises(FileNotFoundError, match=r"X is at .* which this worker cannot see"):
            dridge.Ridge().fit(f"/proc/self/fd/{descriptor}/X", y)
    finally:
        os.close(descriptor)


def test_the_bar_counts_the_tasks_of_workers(client, stored, monkeypatch, capsys):
    internals.set_thresholds(monkeypatch, progress_delay=0)
    with dridge.set_options(progress=True):
        assert_right(dridge.Ridge().fit(*stored))
    assert "dridge gram: 100%" in capsys.readouterr().err


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_stops_the_work_and_leaves_the_client_usable(
    client, cluster, stored, tmp_path, monkeypatch
):
    cut_tasks(monkeypatch, 2)
    store = GatedStore(stored[0], tmp_path)
    store.hold(0)

    def interrupt():
        wait_until(lambda: store.logged("held"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def states():
        each = client.run(lambda dask_worker: [t.state for t in dask_worker.state.executing])
        return {state for found in each.values() for state in found}

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        dridge.Ridge().fit(store, stored[1])
    wait_until(lambda: not cluster.scheduler.tasks and states() == {"cancelled"})
    store.release()
    wait_until(lambda: not states())
    assert len(store.reads()) < 32  # each task had 32 chunks to read
    assert_right(dridge.Ridge().fit(*stored))


def test_a_checkpoint_of_a_cluster_resumes(client, stored, tmp_path):
    whole, chunk = dridge.Ridge().fit(*stored), tmp_path / "X/c/62/0"
    store, intact = GatedStore(stored[0], tmp_path), chunk.read_bytes()
    store.hold(62, 62)
    with dridge.set_options(checkpoint=tmp_path / "saved"), ThreadPoolExecutor(1) as pool:
        fit = pool.submit(dridge.Ridge().fit, store, stored[1])
        wait_until(lambda: list(tmp_path.glob("saved/*.0-4.*.npz")))
        chunk.write_bytes(b"damaged")
        store.release()
        assert "c/62/0" in str(fit.exception(PATIENCE))
        chunk.write_bytes(intact)
        assert np.array_equal(dridge.Ridge().fit(store, stored[1]).coef_, whole.coef_)
    assert [store.reads()[chunk] for chunk in range(1, 16)] == [1] * 15
    assert not (tmp_path / "saved").exists()


def test_a_killed_worker_changes_nothing(client, stored, tmp_path):
    store = GatedStore(stored[0], tmp_path)
    whole = dridge.RidgeCV().fit(store, y)
    store.hold(40)
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(dridge.RidgeCV().fit, store, y)
        try:
            pid, _ = wait_until(lambda: store.logged("held"))[0]
            os.kill(pid, signal.SIGKILL)
        finally:
            store.release()
        assert np.array_equal(fit.result(PATIENCE).coef_, whole.coef_)
    assert_right(whole)


def test_a_scheduler_started_by_hand_that_has_no_workers_yet(stored, tmp_path, caplog):
    file, store = tmp_path / "scheduler.json", GatedStore(stored[0], tmp_path)
    common = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    worker = ["worker", "--nthreads", "1", "--memory-limit", "1GB", "--no-nanny"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, *common, "--scheduler-file", str(file)]
        process = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(process.kill)
        return process

    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        start("scheduler", "--port", "0")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        stack.enter_context(distributed.Client(address, timeout=PATIENCE))
        store.hold(0)
        fit = pool.submit(dridge.RidgeCV().fit, store, stored[1])
        wait_until(lambda: "no workers yet" in caplog.text)
        start(*worker)
        wait_until(lambda: store.logged("held"))
        latecomer = start(*worker)
        wait_until(lambda: latecomer.pid in dict(store.logged("held")))
        store.release()
        model = fit.result(PATIENCE)
    assert_right(model)
    assert model.plan_.passes[0].budget == 10**9 // 2
