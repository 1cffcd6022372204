"""An object of any library keeps its meaning, or is refused by its type with a way in."""

import tracemalloc
from collections import deque
from functools import partial
from types import SimpleNamespace

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from scipy.sparse.linalg import aslinearoperator
from sklearn.metrics import r2_score

import dridge
from tests import truth
from tests.sources.test_input_contract import problem

need = pytest.importorskip


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Reader:
    """It can only be sliced, and masks a slice only if something in it is missing."""

    def __init__(self, array):
        self.array, self.shape, self.largest = array, array.shape, 0

    def __getitem__(self, index):
        part = self.array[index]
        self.largest = max(self.largest, part.size)
        return part if np.ma.is_masked(part) else np.ma.getdata(part)


def netcdf(path, array, **attributes):
    netCDF4 = need("netCDF4")
    file = netCDF4.Dataset(path / f"{len(list(path.iterdir()))}.nc", "w")
    dims = [file.createDimension(f"d{i}", n).name for i, n in enumerate(array.shape)]
    dtype, chunks = "i4" if attributes else array.dtype, [min(n, 7) for n in array.shape]
    variable = file.createVariable("v", dtype, dims, fill_value=-99999, chunksizes=chunks)
    variable.setncatts(attributes)
    variable[:] = array
    return variable


def arrow(array):
    if array.ndim == 2:
        return pa.table({f"x{j}": arrow(column) for j, column in enumerate(array.T)})
    return pa.chunked_array([pa.array(array.data, mask=np.ma.getmaskarray(array))])


def encoded(array):
    return arrow(array) if array.ndim == 2 else arrow(array).dictionary_encode()


def chunked(array):
    return da.from_array(array, 7, asarray=False)


#: Each takes a directory and a masked array.
MASKED = {
    "netcdf": netcdf,
    "rows": lambda _, a: list(a),
    "lazy-rows": lambda _, a: list(chunked(a)) if a.ndim == 2 else a,
    "labelled-rows": lambda _, a: list(xr.DataArray(chunked(a))) if a.ndim == 2 else a,
    "deque": lambda _, a: deque(a),
    "cells": lambda _, a: [list(row) if a.ndim == 2 else row for row in a],
    "objects": lambda _, a: a.astype(object),
    "pandas-NA": lambda _, a: np.where(a.mask, pd.NA, a.data.astype(object)),
    "wrapper": lambda _, a: Wrapper(a),
    "reader": lambda _, a: Reader(a),
    "chunks": lambda _, a: chunked(a),
    "undeclared-chunks": lambda _, a: chunked(a).map_blocks(Wrapper, meta=a.data),
    "data-array": lambda _, a: xr.DataArray(chunked(a)),
    "variable": lambda _, a: xr.DataArray(chunked(a)).variable,
    "arrow": lambda _, a: arrow(a),
    "arrow-dictionary": lambda _, a: encoded(a),
    "polars": lambda _, a: need("polars").from_arrow(arrow(a)),
}


def masked(array):
    return np.ma.array(np.nan_to_num(array, nan=-999), mask=np.isnan(array))


def assert_right(given, X, y, w, solver="auto"):
    used = ~np.isnan(np.column_stack([X, y, w])).any(axis=1)
    coef, intercept = truth.ridge(X[used], y[used], 1.0, w[used])
    expected = X @ coef + intercept
    model = dridge.Ridge(missing="drop", solver=solver).fit(*given)
    truth.assert_close(model.coef_, coef)
    truth.assert_close(np.asarray(model.predict(given[0])), expected)
    truth.assert_close(
        model.score(*given), r2_score(y[used], expected[used], sample_weight=w[used])
    )


@pytest.mark.parametrize("kind", MASKED)
def test_masks_survive_in_X_y_and_weights(kind, tmp_path):
    arrays = problem(30, 4, None, with_missing=True)
    given = [MASKED[kind](tmp_path, masked(array)) for array in arrays]
    assert_right(given, *arrays)
    with pytest.raises(ValueError, match="X has NaN at row 1, column"):
        dridge.Ridge().fit(given[0], np.ones(30))


@pytest.mark.parametrize("kind", MASKED)
def test_masked_labels_are_no_class_and_no_group(kind, tmp_path):
    X, y = truth.regression(30, 3)
    labels = np.ma.array(np.where(y > np.median(y), 5, 2), mask=np.arange(30) % 13 == 4)
    labels.data[labels.mask] = 9
    model = dridge.RidgeClassifierCV([1.0], missing="drop").fit(X, MASKED[kind](tmp_path, labels))
    coef, _ = truth.ridge(X[~labels.mask], np.where(labels.compressed() == 5, 1, -1), 1.0)
    assert (model.classes_.tolist(), model.n_dropped_) == ([2, 5], 2)
    truth.assert_close(model.coef_.ravel(), coef)
    with pytest.raises(ValueError, match="groups"):
        dridge.RidgeCV(cv=2).fit(X, y, groups=MASKED[kind](tmp_path, labels))


@pytest.mark.parametrize("absent", [np.ma.masked, np.nan, None])
def test_an_absent_label_among_text_is_not_spelled_out(absent):
    model = dridge.RidgeClassifierCV([1.0], missing="drop").fit(
        np.eye(5), ["a", "b", absent, "a", "b"]
    )
    assert (model.classes_.tolist(), model.n_dropped_) == (["a", "b"], 1)


@pytest.mark.parametrize("kind", ["wrapper", "reader", "netcdf", "chunks", "arrow", "polars"])
def test_large_whole_labels_stay_apart_beside_a_masked_one(kind, tmp_path):
    labels = np.ma.array(2**60 + np.arange(6) % 2, mask=np.arange(6) == 3)
    model = dridge.RidgeClassifierCV([1.0], missing="drop").fit(
        np.eye(6), MASKED[kind](tmp_path, labels)
    )
    assert model.classes_.tolist() == [2**60, 2**60 + 1]


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_a_packed_netcdf_variable_beside_one_that_xarray_reads(tmp_path, solver):
    X, y, w = problem(30, 9, None, with_missing=True)
    variable = netcdf(tmp_path, masked(X), scale_factor=0.25, add_offset=3.0)
    xr.DataArray(y).to_netcdf(tmp_path / "y.nc")
    assert_right([variable, xr.open_dataarray(tmp_path / "y.nc"), w], X, y, w, solver)


@pytest.mark.parametrize("kind", ["wrapper", "reader", "netcdf", "chunks", "data-array"])
def test_masked_whole_numbers_in_the_dual(kind, tmp_path):
    X, y, w = problem(12, 20, None, with_missing=True)
    given = MASKED[kind](tmp_path, masked(4 * X).astype("i4"))
    assert_right([given, y, w], 4 * X, y, w, "dual")


def test_what_can_be_sliced_is_not_loaded():
    X, y = truth.regression(40_000, 100)
    reader = Reader(X)
    tracemalloc.start()
    with dridge.set_options(memory_limit="20MB"):
        model = dridge.Ridge().fit(reader, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert reader.largest < X.size / 10
    centred = X - X.mean(axis=0)
    truth.assert_close(model.coef_, np.linalg.solve(centred.T @ centred + np.eye(100), y @ centred))


def tensor(array, dtype="float64", **options):
    torch = need("torch")
    return torch.tensor(array, dtype=getattr(torch, dtype), **options)


def jax_array(array, dtype="float32"):
    return need("jax.numpy").asarray(array, dtype)


def pydata(array, fill=0.0):
    return need("sparse").COO.from_numpy(array, fill_value=fill)


CONVERSIONS = {
    "torch": tensor,
    "torch-gradient": partial(tensor, requires_grad=True),
    "torch-bfloat16": partial(tensor, dtype="bfloat16", requires_grad=True),
    "jax": jax_array,
    "jax-bfloat16": partial(jax_array, dtype="bfloat16"),
    "numpy-bfloat16": lambda a: a.astype(need("ml_dtypes").bfloat16),
}
HOLDERS = {
    "whole": lambda convert, a: convert(a),
    "rows": lambda convert, a: list(convert(a)),
    "chunks": lambda convert, a: chunked(a).map_blocks(convert, meta=convert(a[:0])),
    "undeclared-chunks": lambda convert, a: chunked(a).map_blocks(convert, meta=a[:0]),
}


@pytest.mark.parametrize(
    ("kind", "holder"),
    [
        *((kind, "whole") for kind in CONVERSIONS),
        ("torch-gradient", "rows"),
        ("jax-bfloat16", "rows"),
        ("torch-bfloat16", "chunks"),
        ("numpy-bfloat16", "chunks"),
        ("torch", "undeclared-chunks"),
        ("jax", "undeclared-chunks"),
        ("numpy-bfloat16", "undeclared-chunks"),
    ],
)
def test_arrays_of_other_libraries(kind, holder):
    X, y, w = problem(14, 4, None, with_missing=False)
    arrays = X, y.round().clip(-99, 99), w.round()  # which bfloat16 holds exactly
    assert_right([HOLDERS[holder](CONVERSIONS[kind], array) for array in arrays], *arrays)


@pytest.mark.parametrize(
    "convert",
    [
        pydata,
        partial(pydata, fill=1.0),
        lambda a: chunked(a).map_blocks(pydata, meta=pydata(a[:0, :0])),
        lambda a: chunked(a).map_blocks(partial(pydata, fill=1.0), meta=a[:0]),
        lambda a: xr.DataArray(pydata(a.reshape(14, 2, 2))),
        lambda a: xr.DataArray(jax_array(a.reshape(14, 2, 2), "bfloat16")),
    ],
    ids=["whole", "filled", "chunks", "undeclared-chunks", "labelled", "labelled-jax"],
)
def test_sparse_and_labelled_arrays_of_other_libraries(convert):
    X, y, w = problem(14, 4, None, with_missing=False)
    assert_right([convert(X), y, w], X, y, w)


@pytest.mark.parametrize("kind", ["torch", "torch-bfloat16", "jax-bfloat16"])
@pytest.mark.parametrize("shape", [(4, 14), (2, 2, 14)])
def test_their_samples_may_lie_along_the_last_dimension(kind, shape):
    X, y, w = problem(14, 4, None, with_missing=False)
    turned = CONVERSIONS[kind](X.T.reshape(shape))
    assert_right([dridge.select(turned, sample_dim=-1), y, w], X, y, w)


@pytest.mark.parametrize("kind", ["torch", "jax-bfloat16"])
def test_their_labels_and_groups(kind):
    X, y = truth.regression(30, 3)
    labels, groups = 1.0 * (y > np.median(y)), np.arange(30.0) % 5
    model = dridge.RidgeClassifierCV([1.0], cv=5)
    errors = model.fit(X, labels, groups=groups).cv_errors_
    model.fit(X, CONVERSIONS[kind](labels), groups=CONVERSIONS[kind](groups))
    truth.assert_close(model.coef_.ravel(), truth.ridge(X, 2 * labels - 1, 1.0)[0])
    truth.assert_close(model.cv_errors_, errors)


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.array])
def test_the_matrix_of_an_anndata_file(tmp_path, form):
    anndata = need("anndata")
    X, y, w = problem(30, 4, None, with_missing=True)
    anndata.AnnData(form(X)).write_h5ad(tmp_path / "cells.h5ad")
    cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_right([cells.X, y, w], X, y, w)
    with pytest.raises(ValueError, match=r"anndata\.AnnData.*X\.X"):
        dridge.Ridge().fit(cells, y)


EYE, CUBE = np.eye(4), np.ones((4, 2, 2))
REFUSED = {
    "generator.*partial_fit": lambda _: (row for row in EYE),
    "dict.*pandas.DataFrame": lambda _: {"a": {"b": EYE[0]}},
    "set.*NumPy": lambda _: {1.0, 2.0, 3.0, 4.0},
    "types.SimpleNamespace.*NumPy": lambda _: SimpleNamespace(shape=(4, 4)),
    "LinearOperator.* @ numpy.eye": lambda _: aslinearoperator(np.eye(4)),
    "dask.Delayed.*from_delayed": lambda _: dask.delayed(np.eye)(4),
    "torch.Tensor.*dense": lambda _: tensor(EYE).to_sparse(),
    "torch.Tensor.*holds values": lambda _: tensor(EYE, "bfloat16", device="meta"),
    "netCDF4.Dataset.*variables": lambda path: netcdf(path, EYE).group(),
    "A chunk of .* dict": lambda _: chunked(EYE).map_blocks(lambda _: {}, meta=EYE),
    "3 dimensions.*numpy.ndarray.*reshape": lambda _: CUBE,
    "3 dimensions.*list.*reshape": lambda _: CUBE.tolist(),
    "3 dimensions.*dask.Array.*reshape": lambda _: chunked(CUBE),
    "3 dimensions.*torch.Tensor.*reshape": lambda _: tensor(CUBE),
    "3 dimensions.*zarr.Array.*select": lambda _: zarr.create_array({}, data=CUBE),
    "3 dimensions.*netCDF4.Variable.*xarray": lambda path: netcdf(path, CUBE),
    "3 dimensions.*h5py.Dataset.*select": lambda path: h5py.File(
        path / "cube.h5", "w"
    ).create_dataset("X", data=CUBE),
}


@pytest.mark.parametrize("message", REFUSED)
def test_anything_else_is_refused_by_its_type_with_a_way_in(message, tmp_path):
    model, given = dridge.Ridge().fit(EYE, EYE), REFUSED[message](tmp_path)
    for call in (
        lambda: np.asarray(model.predict(given)),
        lambda: model.score(EYE, given),
        lambda: dridge.Ridge().fit(given, EYE[0]),
        lambda: dridge.RidgeClassifierCV().fit(EYE, given),
    ):
        with pytest.raises(ValueError, match=message):
            call()
