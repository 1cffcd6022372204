"""On a cluster a worker makes a large direct fit, and the client sees it as its own."""

import _thread
import sys
import threading
import time
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import dridge
from tests import internals, stores, truth
from tests.clusters import wait_until
from tests.gates import GatedStore
from tests.truth import assert_close

pytestmark = pytest.mark.usefixtures("client")

TALL, WIDE = truth.regression(60, 8, 2), truth.regression(14, 30, 2)
MODELS = {
    "gcv": dridge.RidgeCV(),
    "folds": dridge.RidgeCV(cv=3, standardize=True),
    "loo": dridge.RidgeCV(cv="loo"),
    "one alpha": dridge.Ridge(),
    "pcr": dridge.PCR(3),
    "kernel": dridge.KernelRidgeCV(kernel="rbf"),
}
KINDS = {
    "numpy": lambda X, path: X,
    "sparse": lambda X, path: scipy.sparse.csr_array(X),
    "frame": lambda X, path: pd.DataFrame(X),
    "zarr": lambda X, path: stores.write(path, X, (7, 8)),
    "dask": lambda X, path: da.from_array(X, (7, 8)),
    "persisted": lambda X, path: da.from_array(X, (7, 8)).persist(),
    "blocks": lambda X, path: {"a": X[:, :3], "b": da.from_array(X[:, 3:], 7)},
}


@pytest.fixture
def any_order(monkeypatch):
    internals.set_thresholds(monkeypatch, least_order_for_worker=1)


def assert_as_on_threads(model, given, X, y, **options):
    found = np.asarray(model.fit(given, y, **options).predict(given))
    assert "A worker solves" in str(model.plan_)
    assert any("2 workers" in each.where for each in model.plan_.passes)
    with dask.config.set(scheduler="threads"):
        assert_close(found, clone(model).fit(X, y).predict(X), 1e-8)


@pytest.mark.each_once
@pytest.mark.usefixtures("any_order")
@pytest.mark.parametrize("data", [TALL, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("name", MODELS)
def test_every_direct_fit(name, data):
    assert_as_on_threads(MODELS[name], data[0], *data)


@pytest.mark.each_once
@pytest.mark.usefixtures("any_order")
@pytest.mark.parametrize(
    ("data", "checkpoint"),
    [(TALL, None), (WIDE, None), (TALL, "saved")],
    ids=["tall", "wide", "checkpoint"],
)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input(kind, data, checkpoint, tmp_path):
    X, y = data[0].copy(), data[1]
    X[3, 2] = np.nan
    with dridge.set_options(checkpoint=checkpoint and tmp_path / checkpoint):
        assert_as_on_threads(dridge.RidgeCV(missing="mean"), KINDS[kind](X, tmp_path), X, y)


@pytest.mark.each_once
@pytest.mark.usefixtures("any_order")
@pytest.mark.parametrize("shape", [(60, 8), (14, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("cv", "written"), [(3, ""), (3, "out"), ("loo", "out"), ("gcv", "out checkpoint")]
)
def test_tiles_of_targets_and_the_files_of_a_fit(shape, cv, written, tmp_path):
    X, y = truth.regression(*shape, 600)
    model = dridge.RidgeCV(cv=cv, alpha_per_target=True)
    with dridge.set_options(checkpoint=tmp_path / "saved" if "checkpoint" in written else None):
        assert_as_on_threads(model, X, X, y, out=tmp_path / "m" if written else None)
    assert "follow in tiles" in str(model.plan_)
    assert [each.name for each in tmp_path.iterdir()] == ["m"] * bool(written)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_the_factors_of_many_targets_are_sent_without_advice_against_it():
    X, y = truth.regression(2000, 400, 512)
    assert "follow in tiles" in str(dridge.RidgeCV([1.0], cv=3).fit(X, y).plan_)


@pytest.mark.usefixtures("any_order")
def test_the_checkpoint_stays_until_the_client_has_the_model(tmp_path, monkeypatch):
    X, y = TALL[0], np.arange(60) % 3  # the client counts the classes, in the first pass
    store = GatedStore(stores.write(tmp_path / "X", X, (7, 8)), tmp_path)
    model = dridge.RidgeClassifierCV(cv="loo")

    def dying(delegate, *arguments):
        delegate(*arguments)
        raise KeyboardInterrupt

    with dridge.set_options(checkpoint=tmp_path / "saved"):
        with monkeypatch.context() as patch:
            internals.wrap(patch, "have a worker solve", dying)
            with pytest.raises(KeyboardInterrupt):
                model.fit(store, y)
        with pytest.raises(ValueError, match="made for other settings"):
            clone(model).set_params(standardize=True).fit(store, y)
        (tmp_path / "read").unlink()
        model.fit(store, y)
    assert set(store.reads()) <= {0, 8}  # the ends identify the store
    assert "A worker solves" in str(model.plan_)
    assert not (tmp_path / "saved").exists()
    assert np.array_equal(model.coef_, clone(model).fit(store, y).coef_)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
@pytest.mark.usefixtures("any_order")
def test_the_client_solves_where_only_it_has_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dridge.set_options(checkpoint="/proc/self/cwd/saved"):
        model = dridge.Ridge().fit(*TALL)
    assert "not every worker can write to" in str(model.plan_)
    assert "A worker solves" not in str(model.plan_)
    assert not list(tmp_path.iterdir())
    assert_close(model.coef_, truth.ridge(*TALL, 1.0)[0])


@pytest.mark.parametrize("checkpoint", [None, "saved"])
def test_the_client_holds_little_more_than_the_model(checkpoint, tmp_path, monkeypatch):
    X, y = truth.regression(700, 600)
    stored = stores.write(tmp_path / "X", X, (350, 600))
    internals.forbid(monkeypatch, "eigh")
    tracemalloc.start()
    with dridge.set_options(checkpoint=checkpoint and tmp_path / checkpoint):
        model = dridge.RidgeCV([1.0], cv=3).fit(stored, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 600**2  # the folds' algebra is planned at over 150 p²
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0], 1e-8)


@pytest.mark.usefixtures("any_order")
def test_warnings_errors_and_progress_reach_the_client(client, capsys):
    x = np.linspace(0, 1, 50)
    with pytest.warns(dridge.AccuracyWarning, match='solver="auto"'):
        dridge.Ridge(0.0, solver="gram").fit(x[:, None] ** np.arange(1, 9), np.sin(6 * x))
    with pytest.raises(ValueError, match="y has NaN at row 0"):
        dridge.Ridge().fit(TALL[0], np.full(60, np.nan))
    client.run(set_delay, 0)
    with dridge.set_options(progress=True):
        dridge.Ridge().fit(*TALL)
    client.run(set_delay, 1.0)
    wait_until(lambda: "dridge gram" in capsys.readouterr().err)


def set_delay(seconds):
    internals.set_thresholds(pytest.MonkeyPatch(), progress_delay=seconds)


@pytest.mark.usefixtures("any_order", "ctrl_c")
def test_an_interrupt_stops_the_worker(client):
    def busy():
        return sum(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())

    endless = da.ones((2000, 4), chunks=(2, 4)).map_blocks(slowly, meta=np.ones((0, 0)))
    threading.Thread(
        target=lambda: wait_until(lambda: busy() > 3) and _thread.interrupt_main()
    ).start()
    with pytest.raises(KeyboardInterrupt):
        dridge.Ridge().fit(endless, np.ones(2000))
    wait_until(lambda: busy() == 0)


def slowly(block):
    time.sleep(0.3)
    return block
