"""Inputs that are read a block at a time: their memory, on workers, and written back to zarr."""

import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

import dridge
from tests import truth
from tests.kinds import KINDS
from tests.sources.test_input_contract import problem
from tests.stores import write


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 99, (60_000, 128)).astype(float)
    y = X[:, 0] + rng.normal(size=len(X))
    centred = X - X.mean(axis=0)
    return X, y, np.linalg.solve(centred.T @ centred + np.eye(128), centred.T @ y)


def hdf5(path, X):
    with h5py.File(path / "X.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(1000, 32))
    return h5py.File(path / "X.h5")["X"]


def field(X):
    return xr.DataArray(X.reshape(-1, 8, 16), dims=("time", "lat", "lon"), name="X")


def packed(path, X):
    encoding = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1, "chunks": (2500, 4, 16)}
    field(X).to_zarr(path / "d", encoding={"X": encoding}, consolidated=False)
    return path / "d/X"


def on_demand(path, X):
    return xr.open_zarr(packed(path, X).parent, chunks=None, consolidated=False)["X"]


def transposed(path, X):
    return field(X).copy(data=np.asfortranarray(field(X)))


@pytest.mark.parametrize("store", [hdf5, packed, on_demand, transposed])
def test_memory_stays_within_a_budget_far_under_the_size_of_X(large, store, tmp_path):
    X, y, coef = large
    stored, model = store(tmp_path, X), dridge.Ridge().fit(X[:9], y[:9])
    tracemalloc.start()
    with dridge.set_options(memory_limit="20MB"):
        predicted = np.asarray(model.fit(stored, y).predict(stored))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 < X.nbytes / 3
    truth.assert_close(model.coef_, coef)
    truth.assert_close(predicted, X @ coef + model.intercept_)


@pytest.mark.parametrize(
    "kind",
    [
        "hdf5-chunked",
        "pandas-nullable",
        "files-parquet",
        "dask_frame",
        "data_array-strided",
        "xarray_store-v2_cube",
        "xarray_store-v3_matrix",
        "xarray_store_zipped",
        "xarray_opened-on_demand",
        "zarr_zipped-opened",
    ],
)
def test_a_worker_in_another_process_reads_the_same(cluster, kind, tmp_path):
    X, y, w = problem(60, 6, 2, with_missing=False)
    given = KINDS[kind][0](tmp_path, X, y, w)
    with Client(cluster):
        model = dridge.Ridge().fit(*given)
        predicted = np.asarray(model.predict(given[0]))
    coef, intercept = truth.ridge(X, y, 1.0, w)
    assert "worker" in model.plan_.passes[0].where
    truth.assert_close(predicted, X @ coef.T + intercept)


def test_workers_are_not_sent_to_an_hdf5_file_that_is_being_written(cluster, tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file, Client(cluster):
        X = file.create_dataset("X", data=np.eye(3))
        with pytest.raises(ValueError, match="open for writing"):
            dridge.Ridge().fit(X, np.arange(3))


def lengths(total):
    """Chunks of any lengths, empty ones too, that add up to `total`."""
    cuts = st.lists(st.integers(0, total), max_size=5)
    return cuts.map(lambda at: tuple(np.diff([0, *sorted(at), total]).tolist()))


@settings(max_examples=12)
@given(heights=lengths(31), widths=lengths(5), t=st.sampled_from([None, 2]), known=st.booleans())
def test_predictions_go_to_zarr_for_any_chunking(tmp_path_factory, heights, widths, t, known):
    X, y = truth.regression(31, 5, t)
    coef, intercept = truth.ridge(X, y, 1.0)
    lazy = da.from_array(X, (heights, widths))
    if not known:
        lazy = lazy[da.from_array(np.ones(31, bool), (heights,))]
    path = tmp_path_factory.mktemp("predictions") / "out.zarr"
    dridge.Ridge().fit(X, y).predict(lazy).to_zarr(str(path))
    truth.assert_close(zarr.open_array(path)[...], X @ coef.T + intercept)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("form", ["ragged", "sharded", "labelled"])
def test_predictions_of_many_tasks_go_to_zarr(large, form, tmp_path):
    X, y, coef = large
    ragged = da.from_array(
        X, ((7, 9000, 0, 10993, 9000, 11000, 9000, 11000), (100, 28)), name=False
    )
    model = dridge.Ridge().fit(X, y)
    with dridge.set_options(memory_limit="60MB"):
        if form == "sharded":
            lazy = write(tmp_path / "X", X, (700, 64), shards=(7000, 128), compressors=None)
        else:
            lazy = xr.DataArray(ragged) if form == "labelled" else ragged
        predicted = model.predict(lazy)
        assert len(predicted.chunks[0]) > 1
        named = predicted.rename("y") if form == "labelled" else predicted
        named.to_zarr(str(tmp_path / ("out" if form == "labelled" else "out/y")))
    truth.assert_close(zarr.open_array(tmp_path / "out/y")[...], X @ coef + model.intercept_)
