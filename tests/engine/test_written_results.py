"""Results reach their files whatever the workers see, and outlive a failure to write them."""

import os
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from typer.testing import CliRunner

import dridge
from dridge.cli.commands import app
from tests import internals, stores, truth
from tests.clusters import bytes_sent
from tests.gates import GatedStore
from tests.truth import assert_close

X, y = truth.regression(90, 8)
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture(autouse=True)
def here(cluster, tmp_path, monkeypatch):
    """The workers have started in another directory."""
    monkeypatch.chdir(tmp_path)


def on_a_full_disk(monkeypatch):
    def write(*_):
        Path("/dev/full").write_bytes(b".")

    internals.replace(monkeypatch, "make a manifest", write)


@linux
@pytest.mark.parametrize("n_targets", [1, 600])
def test_a_fit_resumes_after_its_model_could_not_be_written(n_targets, tmp_path, monkeypatch):
    X, y = truth.regression(90, 8, n_targets)
    store = GatedStore(stores.write(tmp_path / "X", X, (10, 8)), tmp_path)
    with dridge.set_options(checkpoint="saved"):
        with monkeypatch.context() as patch:
            on_a_full_disk(patch)
            with pytest.raises(OSError, match=r'"model" cannot be written: No space'):
                dridge.RidgeCV(cv=3).fit(store, y, out="model")
        (tmp_path / "read").unlink()
        dridge.RidgeCV(cv=3).fit(store, y, out="model")
    assert set(store.reads()) <= {0, 8}  # the ends identify the store
    assert not Path("saved").exists()
    assert_close(dridge.load("model").coef_, dridge.RidgeCV(cv=3).fit(X, y).coef_)


@linux
@pytest.mark.parametrize("command", ["fit", "fit --bands a,a,a,a,b,b,b,b", "summarize"])
def test_so_does_a_command(command, monkeypatch):
    stores.write(Path("X"), X, (10, 8))
    stores.write(Path("y"), y, (90,))
    arguments = f"{command} X y -o result --checkpoint saved".split()
    with monkeypatch.context() as patch:
        on_a_full_disk(patch)
        assert CliRunner().invoke(app, arguments).exit_code != 0
    assert os.listdir("saved")
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert sorted(os.listdir()) == ["X", "result", "y"]


def bytes_through_files():
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["rchar"]) + int(counts["wchar"])


@linux
@pytest.mark.parametrize("shape", [(400, 300), (150, 300)], ids=["tall", "wide"])
def test_the_results_of_many_targets_do_not_cross_the_client(shape, client, tmp_path):
    X, y = truth.regression(*shape, 10_000)
    stored = stores.write(tmp_path / "y", y, (len(y), 1000))
    model = dridge.RidgeCV([0.1, 10.0], cv=3, alpha_per_target=True)
    before = bytes_through_files() + bytes_sent(client)
    model.fit(X, stored, out="model")
    crossed = bytes_through_files() + bytes_sent(client) - before
    assert crossed < 0.5 * model.coef_.nbytes
    for target in (0, 7777, 9999):
        expected = truth.ridge(X, y[:, target], model.alpha_[target])[0]
        assert_close(model.coef_[target].compute(), expected)


@linux
def test_the_client_writes_them_where_only_it_has_the_directory(client, monkeypatch):
    monkeypatch.setattr(Path, "resolve", Path.absolute)
    X, y = truth.regression(60, 40, 9000)
    dridge.Ridge().fit(X, y, out="/proc/self/cwd/model")
    assert_close(dridge.load("model").coef_, truth.ridge(X, y, 1.0)[0])


@pytest.fixture
def predictions():
    model = dridge.Ridge().fit(X, y)
    return model.predict(da.from_array(X, (10, 8))), model.predict(X)


@pytest.mark.parametrize("path", ["predictions", Path("new/predictions")])
def test_predictions_go_to_a_path_relative_to_the_caller(path, predictions, client):
    lazy, expected = predictions
    lazy.to_zarr(path)
    assert_close(zarr.open_array(path)[:], expected)
    lazy.persist().to_zarr("persisted")
    assert_close(zarr.open_array("persisted")[:], expected)


@linux
def test_predictions_that_would_go_astray_are_refused(predictions, client):
    lazy, _ = predictions
    with pytest.raises(ValueError, match="Not all of the workers see"):
        lazy.to_zarr("/proc/self/cwd/predictions")
    assert not os.listdir()
    with pytest.raises(ValueError, match="where workers cannot write"):
        lazy.to_zarr("memory://predictions")
    with pytest.raises(ValueError, match="opened by a relative path"):
        lazy.to_zarr(zarr.create_array("opened", shape=lazy.shape, dtype=float))


def test_predictions_mix_with_other_arrays(predictions):
    lazy, expected = predictions
    other = da.from_array(y, 30)
    assert_close((other - lazy).compute(), y - expected)
    assert_close(np.subtract(lazy, other).compute(), expected - y)
    assert_close(np.concatenate([other, lazy.persist()]).compute(), np.append(y, expected))
