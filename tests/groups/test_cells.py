"""`Grouped` by the dimensions of a grid."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import r2_score

import dridge
from tests import internals
from tests.groups.common import ESTIMATORS, plain_fit, quietly
from tests.memory import peak_of
from tests.truth import assert_close

BY = ["lat", "lon"]
CHUNKS = {
    "by place": {"time": -1, "lat": 2, "lon": 3},
    "by time": {"time": 7, "lat": -1, "lon": -1},
    "by both": {"time": 25, "lat": 3, "lon": 2},
}


def field(n=60, lats=5, lons=4):
    """Latitudes descend, and the cell at the first of each is land."""
    rng = np.random.default_rng(0)
    grid = {
        "time": pd.date_range("2000-01", periods=n, freq="MS"),
        "lat": np.linspace(40, -40, lats),
        "lon": 10.0 * np.arange(lons),
    }
    X = xr.DataArray(rng.normal(size=(n, lats, lons, 3)), {**grid, "model": ["a", "b", "c"]})
    y = (X * rng.normal(size=(lats, lons, 3))).sum("model") + rng.normal(size=(n, lats, lons))
    X[:, 0, 0] = np.nan
    y[:, 0, 0] = np.nan
    return X.rename("forecast"), y.rename("observed")


def held(X, y, holder, chunks, path):
    if holder == "memory":
        return X.transpose("model", "lon", "time", "lat"), y.transpose("lat", "time", "lon")
    both = xr.Dataset({"forecast": X, "observed": y}).chunk(chunks)
    if holder == "dask":
        return both.forecast, both.observed
    both.to_zarr(path, zarr_format=2, consolidated=False)
    if holder == "path":
        return f"{path}/forecast", f"{path}/observed"
    stored = xr.open_zarr(path, chunks=None if holder == "unread" else {}, consolidated=False)
    return stored.forecast, stored.observed


@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize("holder", ["memory", "dask", "zarr", "unread", "path"])
@pytest.mark.parametrize("kind", ["alpha", "auto", "folds", "shuffled", "loo"])
def test_each_cell_has_its_own_fit(kind, holder, chunks, tmp_path):
    X, y = field()
    weights = np.linspace(1, 2, 60)
    inputs = held(X, y, holder, CHUNKS[chunks], tmp_path / "s.zarr")
    with pytest.warns(UserWarning, match="1 of 20 groups could not be fitted.*lat=40, lon=0"):
        model = dridge.Grouped(ESTIMATORS[kind](), BY).fit(*inputs, weights)
    found = model.to_xarray()
    predicted = model.predict(inputs[0])
    assert (predicted.chunks is None) == (holder == "memory")
    predicted = predicted.compute()
    skill = model.score_targets(*inputs)
    assert found.coef.dims == ("lat", "lon", "model")
    assert predicted.name == "observed"
    for each in (found.alpha, predicted, skill):
        assert list(each.lat) == list(X.lat)
        assert each.sel(lat=40, lon=0).isnull().all()
    for lat, lon in [(40, 10), (0, 30), (-40, 0), (-40, 30)]:
        cell = {"lat": lat, "lon": lon}
        own = plain_fit(ESTIMATORS[kind](), X.sel(cell), y.sel(cell), weights)
        assert_close(found.coef.sel(cell), own.coef_, 1e-8)
        assert_close(model[lat, lon].coef_, own.coef_, 1e-8)
        assert_close(predicted.sel(cell), own.predict(X.sel(cell)), 1e-8)
        assert_close(skill.sel(cell), r2_score(y.sel(cell), predicted.sel(cell)))


def test_several_targets_one_predictor_and_weights_for_each_cell():
    X, y = field()
    X = X.sel(model="a", drop=True)
    y = xr.concat([y, y**2], pd.Index(["rain", "heat"], name="quantity"))
    weights = 1 + abs(X.lat) / 10
    model = quietly(dridge.Grouped(dridge.Ridge(30), BY).fit, X, y, weights)
    cell = {"lat": -20, "lon": 10}
    own = dridge.Ridge(10).fit(X.sel(cell).values[:, None], y.sel(cell).values.T)
    assert_close(model.to_xarray().coef.sel(cell), own.coef_)
    predicted = model.predict(X)
    assert predicted.dims == ("time", "lat", "lon", "quantity")
    assert_close(predicted.sel(cell), own.predict(X.sel(cell).values[:, None]))
    assert model.score_targets(X, y).dims == ("lat", "lon", "quantity")


def test_new_cells_are_matched_by_their_labels(tmp_path):
    X, y = field()
    dridge.save(quietly(dridge.Grouped(dridge.RidgeCV(), BY).fit, X, y), tmp_path / "m")
    model = dridge.load(tmp_path / "m")
    some = {"lat": [-20, 20], "lon": [30, 0]}
    xr.testing.assert_allclose(model.predict(X.sel(some)), model.predict(X).sel(some))
    with pytest.warns(UserWarning, match="5 groups that Grouped was not fitted with"):
        assert model.predict(X.fillna(0).assign_coords(lon=X.lon + 10))[..., -1].isnull().all()
    with pytest.raises(ValueError, match='along "lon" cannot be matched'):
        model.predict(X.drop_vars("lon"))
    with pytest.raises(ValueError, match="order"):
        model.predict(X.sel(model=["b", "a", "c"]))


def test_the_samples_are_the_times_unless_another_dimension_is_named():
    X, y = (each.fillna(0).rename(time="start").expand_dims(lead=3) for each in field())
    model = dridge.Grouped(dridge.Ridge(), BY)
    assert (
        model.fit(X.convert_calendar("noleap", "start"), y.drop_vars("start")).n_samples_[0] == 60
    )
    assert model.fit(dridge.select(X, sample_dim="lead"), y).n_samples_[0] == 3
    with pytest.raises(ValueError, match='They need "lead"'):
        model.predict(X.isel(lead=0))
    with pytest.raises(ValueError, match='both have "lead", "start"'):
        model.fit(X.drop_vars("start"), y)


def test_a_bad_value_is_named_by_its_place():
    X, y = field()
    model = quietly(dridge.Grouped(dridge.Ridge(), BY).fit, X, y)
    X[41, 3, 2, 1] = np.nan
    X = X.chunk(CHUNKS["by both"])
    place = r'X has NaN at lat\[3\], lon\[2\], time\[41\], column 1 \("b"\)'
    with pytest.raises(ValueError, match=place):
        model.predict(X).compute()
    with pytest.raises(ValueError, match=place):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X, y.values), "y must be a DataArray"),
        (lambda X, y: (X, y.sortby("lat")), "X and y do not agree"),
        (lambda X, y: (X, y[1:]), "X and y do not agree"),
        (lambda X, y: (X.isel(lat=0), y), 'by names "lat", which is no dimension of X'),
        (lambda X, y: (X, y.rename(time="month")), "none of them is left for the samples"),
        (lambda X, y: (X.isel(lon=[1, 1]), y.isel(lon=[1, 1])), "two cells the same labels"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        dridge.Grouped(dridge.Ridge(), BY).fit(*change(*field()))


def test_a_chunk_that_was_never_written_is_refused(tmp_path):
    X, y = (each.fillna(0) for each in field())
    both = xr.Dataset({"forecast": X, "observed": y}).chunk(CHUNKS["by place"])
    encoding = {"forecast": {"fill_value": 0.0, "_FillValue": None}}
    both.to_zarr(tmp_path, consolidated=False, encoding=encoding)
    (tmp_path / "forecast/c/0/1/0/0").unlink()
    with pytest.raises(ValueError, match="never written"):
        dridge.Grouped(dridge.Ridge(), BY).fit(tmp_path / "forecast", tmp_path / "observed")


@pytest.mark.parametrize("chunks", [{"time": -1, "lat": 5, "lon": 20}, {"time": 20}])
def test_a_store_is_read_within_the_budget(chunks, tmp_path):
    X, y = field(1200, 40, 40)
    inputs = held(X, y, "path", chunks, tmp_path / "s.zarr")
    model = dridge.Grouped(dridge.RidgeCV(), BY)
    with dridge.set_options(memory_limit="45MB"):
        assert peak_of(lambda: quietly(model.fit, *inputs)) < 45e6 < X.nbytes
    own = dridge.RidgeCV().fit(X[:, -1, 3], y[:, -1, 3])
    assert_close(model[-40, 30].coef_, own.coef_, 1e-8)


@pytest.mark.parametrize("holder", ["memory", "zarr", "path"])
def test_a_checkpoint_is_tied_to_the_data(holder, tmp_path, monkeypatch):
    internals.replace(monkeypatch, "remove a checkpoint", lambda *_: None)
    X, y = held(*field(), holder, CHUNKS["by both"], tmp_path / "s.zarr")
    model = dridge.Grouped(dridge.Ridge(), BY)
    with dridge.set_options(checkpoint=tmp_path / "saved"):
        expected = quietly(model.fit, X, y).coef_
        np.testing.assert_array_equal(quietly(model.fit, X, y).coef_, expected)
        with pytest.raises(ValueError, match="made for other inputs"):
            model.fit(X, field()[1] + 1)


def test_on_workers(client, tmp_path):
    X, y = field()
    inputs = held(X, y, "path", CHUNKS["by both"], tmp_path / "s.zarr")
    model = quietly(dridge.Grouped(dridge.RidgeCV(cv=3), BY).fit, *inputs)
    own = dridge.RidgeCV(cv=3).fit(X[:, -1, 3], y[:, -1, 3])
    assert "workers" in str(model.plan_)
    assert_close(model.predict(inputs[0])[:, -1, 3], own.predict(X[:, -1, 3]), 1e-8)
