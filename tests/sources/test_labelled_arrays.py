"""What is particular to xarray's arrays, and to the stores that xarray writes."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dridge
from dridge.sources.common.sliced import boxes
from tests import truth
from tests.kinds import dataset, write_dataset
from tests.stores import write

formats = pytest.mark.parametrize("zarr_format", [2, 3])


@pytest.fixture
def data():
    X, y = truth.regression(30, 6, 4)
    data = dataset(np.round(4 * X) / 4, y, np.ones(30))
    rain = (("time", "level", "site"), y.reshape(30, 2, 2))
    return data.assign(rain=rain).assign_coords(
        lon=[0.1, 0.2, 0.3], level=[850, 500], site=["Ur", "Kish"], height=("site", [3.0, 9.0])
    )


def dense_predictions(data):
    coef, intercept = truth.ridge(data["flat"].values, data["y"].values, 1.0)
    return data["flat"].values @ coef.T + intercept


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("stacked", [False, True])
def test_predictions_are_labelled_like_y_after_saving(data, lazy, stacked, tmp_path):
    X, y = data["X"].chunk(time=7) if lazy else data["X"], data["rain"]
    expected = y.copy(data=dense_predictions(data).reshape(y.shape))
    if stacked:
        y, expected = (each.stack(place=("site", "level")) for each in (y, expected))
    dridge.save(dridge.Ridge().fit(X, y), tmp_path / "model.zarr")
    model = dridge.load(tmp_path / "model.zarr")
    for predicted in (model.predict(X), model.predict(X, return_std=True)[0]):
        assert (predicted.chunks is not None, predicted.name) == (lazy, "rain")
        assert predicted.xindexes.keys() == expected.xindexes.keys()
        xr.testing.assert_allclose(predicted, expected)
    assert model.leverage(X).dims == ("time",)
    with pytest.raises(ValueError, match='coordinate "lat"'):
        model.predict(X.sortby("lat"))


def test_stacked_samples_and_unlabelled_targets(data):
    X = data["X"].stack(sample=("time", "lat")).T
    y = pd.DataFrame(X.values[:, :2], columns=["u", "v"])
    predicted = dridge.Ridge().fit(X, y).predict(X)
    assert predicted.indexes["sample"].equals(X.indexes["sample"])
    assert predicted["target"].values.tolist() == ["u", "v"]
    assert dridge.Ridge().fit(X, y["u"]).predict(X).dims == ("sample",)


def test_the_variables_of_a_dataset_become_feature_names(data):
    X = xr.Dataset({"wind": data["flat"][:, 0], "heat": data["flat"][:, 1]})
    model = dridge.Ridge().fit(X.to_dataarray().T, data["y"])
    assert model.feature_names_in_.tolist() == ["wind", "heat"]
    with pytest.raises(ValueError, match='X is a Dataset of "wind", "heat"'):
        model.predict(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.sortby("lat"), r'"lat" of X is -10.5 at position 0.* has 10.5.*order differs'),
        (lambda X: X.assign_coords(lon=X["lon"] + 1e-6), r'"lon" of X is 0.100001 at position 0'),
        (lambda X: X.transpose("time", "lon", "lat"), r"\(lon: 3, lat: 2\).*Transpose"),
        (lambda X: X.rename(lat="level"), r"\(level: 2, lon: 3\).*\(lat: 2, lon: 3\)"),
        (lambda X: X[:, :, :2], r"\(lat: 2, lon: 2\)"),
    ],
)
def test_another_grid_is_refused(data, change, message):
    model = dridge.Ridge().fit(data["X"], data["y"])
    with pytest.raises(ValueError, match=message):
        model.predict(change(data["X"]))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(change(data["X"]), data["y"])


def test_the_same_grid_in_another_form_is_accepted(data):
    model, X = dridge.Ridge().fit(data["X"], data["y"]), data["X"]
    rounded = [X["lon"].values.astype(np.float32), np.arange(1, 4) * 0.1]
    for same in (*(X.assign_coords(lon=lon) for lon in rounded), X.drop_vars("lat")):
        truth.assert_close(model.predict(same), dense_predictions(data))
    truth.assert_close(model.predict(data["flat"].values), dense_predictions(data))


def test_rows_and_targets_that_do_not_match_are_refused(data):
    X, y = data["X"], data["rain"]
    later = y.assign_coords(time=y["time"] + np.timedelta64(1, "D"))
    with pytest.raises(ValueError, match=r'"time" is 2001-01-01.* in X but 2001-01-02.* in y'):
        dridge.Ridge().fit(X, later)
    with pytest.raises(ValueError, match="in sample_weight, at row 0"):
        dridge.Ridge().fit(X, y, data["w"][::-1])
    with pytest.raises(ValueError, match='first dimension of X is "time" but that of y is "site"'):
        dridge.Ridge().fit(X, y.T)
    model = dridge.Ridge().fit(X, later.drop_vars("time"))
    with pytest.raises(ValueError, match='coordinate "site" of y is Kish'):
        model.score(X, y.sortby("site"))


def test_a_nan_is_named_by_its_coordinates(data):
    data["X"][4, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 4, column 5 \(lat=-10.5, lon=0.3\)"):
        dridge.Ridge().fit(data["X"], data["y"])


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.data())
def test_boxes_cover_a_run_of_columns_exactly(sizes, draws):
    cells = np.arange(np.prod(sizes)).reshape(sizes)
    start = draws.draw(st.integers(0, cells.size - 1))
    stop = draws.draw(st.integers(start + 1, cells.size))
    found = [cells[box].ravel() for box in boxes(start, stop, tuple(sizes))]
    assert np.concatenate(found).tolist() == list(range(start, stop))
    assert len(found) < 2 * len(sizes)


@pytest.mark.each_once
@formats
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": np.float32(0.01), "_FillValue": 0},
        {"dtype": "uint8", "scale_factor": 0.2, "add_offset": -25, "_FillValue": 255},
        {"dtype": "int32", "missing_value": -999},
        {"dtype": "float32", "_FillValue": 1e20},
        {},
    ],
    ids=str,
)
def test_a_store_is_decoded_as_xarray_decodes_it(data, encoding, zarr_format, tmp_path):
    data["flat"][3, 1] = np.nan
    data["flat"].encoding = encoding
    data.to_zarr(tmp_path, mode="w", zarr_format=zarr_format, consolidated=False)
    X = xr.open_zarr(tmp_path, consolidated=False)["flat"].values
    used = ~np.isnan(X).any(axis=1)
    assert not used[3]
    for given_X in (tmp_path / "flat", zarr.open_array(tmp_path / "flat")):
        model = dridge.Ridge(missing="drop").fit(given_X, tmp_path / "y")
        truth.assert_close(model.coef_, truth.ridge(X[used], data["y"][used], 1.0)[0])


@formats
def test_the_coordinates_of_stores_are_checked(data, zarr_format, tmp_path):
    first = write_dataset(tmp_path / "first", data, zarr_format=zarr_format)
    moved = data.sortby("lat").assign_coords(time=data["time"] + np.timedelta64(1, "h"))
    second = write_dataset(tmp_path / "second", moved, zarr_format=zarr_format)
    model = dridge.Ridge().fit(first / "X", data["rain"])
    with pytest.raises(ValueError, match='coordinate "lat"'):
        model.predict(second / "X")
    with pytest.raises(ValueError, match='coordinate "time"'):
        model.score(first / "X", second / "rain")
    predicted = model.fit(first / "X", first / "rain").predict(data["X"])
    assert predicted["height"].values.tolist() == [3, 9]


@formats
def test_a_store_appended_to_after_consolidation_is_read_whole(data, zarr_format, tmp_path):
    store = write_dataset(tmp_path / "d", data.isel(time=slice(13)), zarr_format=zarr_format)
    data.isel(time=slice(13, None)).to_zarr(store, append_dim="time", consolidated=False)
    write(store / "unrelated", np.ones(3), (3,), zarr_format=zarr_format)
    model = dridge.Ridge().fit(store / "X", data["y"])
    truth.assert_close(model.predict(store / "X"), dense_predictions(data))


@formats
def test_without_xarray_a_packed_store_is_refused(data, zarr_format, tmp_path, monkeypatch):
    store = write_dataset(tmp_path / "d", data, zarr_format=zarr_format)
    plain = write(tmp_path / "p", data["flat"].values, (9, 6), dimension_names=["row", "column"])
    y, expected = data["y"].values, dense_predictions(data)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ValueError, match="pip install xarray"):
        dridge.Ridge().fit(store / "flat", y)
    truth.assert_close(dridge.Ridge().fit(plain, y).predict(plain), expected)


def test_a_packed_array_away_from_its_store_is_refused(data, tmp_path):
    (write_dataset(tmp_path / "d", data) / "flat").rename(tmp_path / "alone")
    with pytest.raises(ValueError, match="inside the store that xarray wrote"):
        dridge.Ridge().fit(tmp_path / "alone", data["y"])


def test_a_damaged_chunk_of_a_field_is_named(data, tmp_path):
    store = write_dataset(tmp_path / "d", data, zarr_format=3)
    (store / "X/c/1/0/1").write_bytes(b"not a chunk")
    with pytest.raises(ValueError, match=r"X/c/1/0/1.*damaged"):
        dridge.Ridge().fit(store / "X", store / "y")
