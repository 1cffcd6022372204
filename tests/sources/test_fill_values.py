"""The stored numbers of HDF5, netCDF and zarr arrays are decoded or refused."""

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

import dridge
from tests import truth
from tests.sources.test_absent_data import X, assert_fits, refused, y

STORED = np.round((X - 3) / 0.01).astype("i2")
STORED[5, 1] = -9999
STORED[9, 4] = -9998
ATTRIBUTES = {"scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -9999, "missing_value": -9998}


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as opened:
        yield opened


def assert_decoded(data):
    kept = ~np.isin(np.arange(120), [5, 9])
    model = dridge.Ridge(missing="drop").fit(data, y)
    coef, intercept = truth.ridge(STORED[kept] * 0.01 + 3, y[kept], 1.0)
    truth.assert_close(model.coef_, coef)
    truth.assert_close(model.intercept_, intercept)
    with pytest.raises(ValueError, match="NaN at row 5, column 1"):
        dridge.Ridge().fit(data, y)


def test_hdf5(file):
    file.create_dataset("X", data=STORED, fillvalue=-9999).attrs.update(ATTRIBUTES)
    file.create_dataset("turned", data=STORED.T).attrs.update(ATTRIBUTES)
    assert_decoded(file["X"])
    assert_decoded(dridge.select(file["turned"], sample_dim=1))


def test_zarr_without_named_dimensions():
    assert_decoded(zarr.create_array({}, data=STORED, attributes=ATTRIBUTES))


def test_scipys_netcdf(tmp_path):
    with scipy.io.netcdf_file(tmp_path / "d.nc", "w") as written:
        written.createDimension("row", 120)
        written.createDimension("column", 6)
        variable = written.createVariable("X", "i2", ("row", "column"))
        variable[:] = STORED
        for key, value in ATTRIBUTES.items():
            setattr(variable, key, np.array(value, "f8" if isinstance(value, float) else "i2"))
    with scipy.io.netcdf_file(tmp_path / "d.nc", mmap=False) as opened:
        assert_decoded(opened.variables["X"])


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_netcdf4_with_its_decoding_turned_off(tmp_path):
    netCDF4 = pytest.importorskip("netCDF4")
    with netCDF4.Dataset(tmp_path / "d.nc", "w") as dataset:
        dataset.createDimension("row", 120)
        dataset.createDimension("column", 6)
        variable = dataset.createVariable("X", "i2", ("row", "column"), fill_value=-9999)
        variable[:] = STORED
        variable.setncatts({k: v for k, v in ATTRIBUTES.items() if k != "_FillValue"})
        variable.set_auto_maskandscale(False)
        with pytest.raises(ValueError, match=r"set_auto_maskandscale\(True\)"):
            dridge.Ridge().fit(variable, y)
        variable.set_auto_maskandscale(True)
        assert_decoded(variable)


def test_a_code_with_more_digits_than_the_data_and_bytes_without_a_sign(file):
    values = X.astype("f4")
    values[7] = 1e20
    file.create_dataset("single", data=values).attrs["missing_value"] = [1e20]
    assert dridge.Ridge(missing="drop").fit(file["single"], y).n_dropped_ == 1
    counts = np.random.default_rng(0).integers(0, 256, X.shape).astype("u1")
    file.create_dataset("bytes", data=counts.view("i1")).attrs["_Unsigned"] = np.bytes_("true")
    assert_fits(file["bytes"], counts.astype(float))


def test_an_attribute_that_is_no_number(file):
    file.create_dataset("X", data=X).attrs["scale_factor"] = "a tenth"
    with pytest.raises(ValueError, match="scale_factor = a tenth"):
        dridge.Ridge().fit(file["X"], y)


@pytest.mark.parametrize("chunks", [None, (20, 3)])
def test_a_fill_value_that_no_attribute_explains(file, chunks):
    dataset = file.create_dataset("X", X.shape, "f8", chunks=chunks, fillvalue=-9999)
    dataset[:110] = X[:110]
    with pytest.raises(ValueError, match=r'-9999.0, at row 110.*attrs\["_FillValue"\]'):
        dridge.Ridge().fit(dataset, y)
    with dridge.set_options(absent_chunks="fill"):
        assert_fits(dataset, dataset[:])
    dataset.attrs["_FillValue"] = dataset.fillvalue
    assert dridge.Ridge(missing="drop").fit(dataset, y).n_dropped_ == 10


def test_chunks_that_were_never_allocated(file):
    dataset = file.create_dataset("X", X.shape, "f8", chunks=(20, 3), compression="gzip")
    dataset[:60] = X[:60]
    for data in (dataset, da.from_array(dataset, (50, 6))):
        with refused(r'0, 0\) of "/X"'):
            dridge.Ridge().fit(data, y)
    with refused("y: "):
        dridge.Ridge().fit(X, file.create_dataset("y", 120, "f8"))
    with dridge.set_options(absent_chunks="fill"):
        assert_fits(dataset, dataset[:])
    dataset[0] = 0
    assert_fits(dataset, dataset[:])


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
@pytest.mark.parametrize("chunks", [None, {"row": 50}])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_netcdf_variable_without_a_code_through_xarray(tmp_path, chunks, dtype):
    netCDF4 = pytest.importorskip("netCDF4")
    with netCDF4.Dataset(tmp_path / "d.nc", "w") as dataset:
        dataset.createDimension("row", 120)
        dataset.createDimension("column", 6)
        dataset.createVariable("X", dtype, ("row", "column"))[:110] = X[:110]
    with xr.open_dataset(tmp_path / "d.nc", chunks=chunks) as dataset:
        model = dridge.Ridge(missing="drop").fit(dataset["X"], y)
    values = X[:110].astype(dtype).astype(float)
    truth.assert_close(model.coef_, truth.ridge(values, y[:110], 1.0)[0])


@pytest.mark.parametrize("attributes", [{}, {"_FillValue": -999.0}])
def test_a_dask_array_is_refused_if_it_still_has_the_fill_value(file, attributes):
    values = X.copy()
    values[7, 2] = -999
    dataset = file.create_dataset("X", data=values, fillvalue=-999)
    dataset.attrs.update(attributes)
    lazy = da.from_array(dataset, (50, 6))
    with pytest.raises(ValueError, match=r"value -999\.0, which its HDF5 dataset uses"):
        dridge.Ridge().fit(lazy, y)
    coef, _ = truth.ridge(np.delete(X, 7, 0), np.delete(y, 7), 1.0)
    for mended in (da.where(lazy == -999, np.nan, lazy), da.ma.masked_equal(lazy, -999)):
        truth.assert_close(dridge.Ridge(missing="drop").fit(mended, y).coef_, coef)
