"""Workers in other processes read what this one would, or say why they cannot."""

import shutil
import sys

import h5py
import numpy as np
import pytest
import zarr

import dridge
from dridge.sources import open_source
from tests import truth
from tests.sources.test_absent_data import (
    LAYOUTS,
    MODEL,
    OPENERS,
    X,
    assert_fits,
    begun,
    cube,
    recent_zarr,
    refused,
    y,
)
from tests.sources.test_input_contract import problem
from tests.sources.test_memory_maps import COEF, mapped
from tests.sources.test_memory_maps import y as mapped_y
from tests.sources.test_other_libraries import assert_right, masked, netcdf
from tests.stores import write

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore:.*no chunk was ever written"),
]


@pytest.mark.parametrize("change", [None, "replaced", "deleted"])
def test_a_memory_map(tmp_path, change):
    truth.assert_close(dridge.Ridge().fit(mapped(tmp_path, change), mapped_y).coef_, COEF)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the values are sent")
def test_workers_map_an_unchanged_file_and_notice_a_later_change(tmp_path):
    source = open_source(mapped(tmp_path), "X").for_cluster(0)
    assert not source.computed
    np.save(tmp_path / "X.npy", np.zeros((400, 4)))
    with pytest.raises(ValueError, match="another size or time"):
        dridge.Ridge().fit(source, mapped_y)


def test_a_netcdf_variable_is_sent_unless_it_is_large(tmp_path, monkeypatch):
    arrays = problem(30, 4, None, with_missing=True)
    given = [netcdf(tmp_path, masked(array)) for array in arrays]
    assert_right(given, *arrays)
    monkeypatch.setattr("dridge.sources.arrays.foreign._MOST_SENT", 100)
    with pytest.raises(ValueError, match=r"netCDF4\.Variable.*xarray\.open_dataset"):
        dridge.Ridge().fit(*given)


@pytest.mark.parametrize("layout", ["direct", "sharded-gzip", "field", "zip"])
def test_a_store_that_has_gone(tmp_path, layout):
    if layout == "field":
        path = cube(tmp_path / "d")
    else:
        path = write(tmp_path / "d/X", X, (20, 3), **LAYOUTS.get(layout, {}))
    if layout == "zip":
        path = shutil.make_archive(path, "zip", path)
    lazy = dridge.Ridge().fit(path, y).predict(path)
    truth.assert_close(lazy.compute(), MODEL.predict(X))
    shutil.rmtree(tmp_path / "d")
    # zarr 3.1 opens a zip file as soon as it is unpickled, which Dask reports in its own words.
    with pytest.raises((FileNotFoundError, RuntimeError) if layout == "zip" else FileNotFoundError):
        lazy.compute()


@recent_zarr
def test_settings_of_zarr_travel_with_the_array(tmp_path):
    with pytest.raises(ValueError, match="never written"):
        dridge.Ridge().fit(begun(tmp_path / "a").with_config({"read_missing_chunks": False}), y)
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(tmp_path / "b", data=X, chunks=[[100, 20], [1, 5]])
    truth.assert_close(dridge.Ridge().fit(tmp_path / "b", y).coef_, truth.ridge(X, y, 1.0)[0])


@pytest.mark.parametrize("opener", ["path", "dask", "xarray", "on demand"])
def test_absent_chunks_and_the_option_for_them(tmp_path, opener):
    path = cube(tmp_path, fill_value=0.0)
    shutil.rmtree(path / "c/4")
    data = OPENERS[opener](path)
    with refused("c/4/./0"):
        dridge.Ridge().fit(data, y)
    with dridge.set_options(absent_chunks="fill"):
        assert_fits(data, zarr.open_array(path)[:].reshape(120, 6))
    with refused("c/4/./0"):
        np.asarray(MODEL.predict(data))


def test_an_hdf5_dataset_is_decoded_and_checked(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("packed", data=X / 2).attrs["scale_factor"] = 2
        file.create_dataset("begun", X.shape, "f8", chunks=(20, 3))[:60] = X[:60]
    with h5py.File(tmp_path / "d.h5") as file:
        assert_fits(file["packed"], X)
        with refused("60, 0"):
            dridge.Ridge().fit(file["begun"], y)
