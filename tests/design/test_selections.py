"""`dridge.select` against NumPy's indexing."""

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dridge
from tests import truth
from tests.internals import cut_tiles
from tests.kinds import KINDS
from tests.stores import counted, write
from tests.truth import assert_close

X, y = truth.regression(24, 12)
CUBE = np.moveaxis(X.reshape(24, 3, 4), 0, -1).copy()
TIME = pd.date_range("2001-01-01", periods=24)
FIELD = xr.DataArray(CUBE, {"lat": [1.0, 2, 3], "lon": [5, 6, 7, 8], "time": TIME})


def picks(n):
    ends = st.none() | st.integers(-n, n)
    return (
        st.builds(slice, ends, ends, st.sampled_from([None, 2, 5, -1, -3]))
        | st.lists(st.integers(-n, n - 1), max_size=n + 3)
        | st.lists(st.booleans(), min_size=n, max_size=n)
    ).filter(lambda each: len(np.arange(n)[each]) > 1)


def check(view, dense, target=y, **settings):
    model = dridge.Ridge(**settings).fit(view, target)
    coef, intercept = truth.ridge(dense, np.asarray(target), 1.0)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)
    assert_close(model.predict(view), dense @ coef + intercept, 1e-8)
    return model


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    path = tmp_path_factory.mktemp("held")
    return [
        (X, None),
        (scipy.sparse.csc_array(X.T), 1),
        (write(path / "X", X, (5, 3)), None),
        (write(path / "T", X.T, (5, 3)), -1),
        (write(path / "cube", CUBE, (2, 3, 7)), 2),
        (da.from_array(X, (7, 5)), 0),
        (FIELD.chunk(time=5, lat=2), "time"),
    ]


@given(
    st.integers(0, 6), picks(24), picks(12), st.sampled_from(["gram", "dual"]), st.integers(1, 9)
)
def test_any_rows_and_columns(held, kind, rows, columns, solver, tile):
    data, sample_dim = held[kind]
    view = dridge.select(data, rows=rows, columns=columns, sample_dim=sample_dim)
    with pytest.MonkeyPatch.context() as patch:
        cut_tiles(patch, tile)
        check(view, X[rows][:, columns], y[rows], solver=solver)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_in_every_role(kind, tmp_path):
    values, w, rows = np.round(4 * X) / 4, truth.weights(24), [20, 3, 3, *range(5, 16)]
    given_X, *others = KINDS[kind][0](tmp_path, values, y, w)
    view = dridge.select(given_X, rows=rows, columns=[7, 1, 2])
    model = dridge.Ridge().fit(view, *(dridge.select(each, rows=rows) for each in others))
    assert_close(model.coef_, truth.ridge(values[rows][:, [7, 1, 2]], y[rows], 1.0, w[rows])[0])


def test_samples_along_the_last_axis_of_anything(tmp_path):
    np.save(tmp_path / "cube.npy", CUBE)
    FIELD.to_dataset(name="X").to_zarr(tmp_path / "store", consolidated=False)
    on_demand = xr.open_zarr(tmp_path / "store", chunks=None, consolidated=False)["X"]
    with h5py.File(tmp_path / "cube.h5", "w") as file:
        plain = [CUBE, CUBE.tolist(), tmp_path / "cube.npy", file.create_dataset("X", data=CUBE)]
        for data in [*plain, da.from_array(CUBE, 2), pd.DataFrame(X.T)]:
            check(dridge.select(data, sample_dim=-1), X)
    for data in (FIELD, on_demand, tmp_path / "store/X"):
        model = check(dridge.select(data, sample_dim="time"), X)
        assert model.coef_names_[5] == "lat=2, lon=6"


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_chunks_outside_a_selection_are_not_read(tmp_path, solver):
    store = counted(tmp_path / "X", X, (4, 3))
    rows, columns = [0, 1, 9, 10, 22], [11, 0]
    check(
        dridge.select(store, rows=rows, columns=columns),
        X[rows][:, columns],
        y[rows],
        solver=solver,
    )
    assert set(store.reads) == {f"c/{i}/{j}" for i in (0, 2, 5) for j in (0, 3)}


def test_labels_pick_rows_and_columns_and_stay_on_predictions():
    ids, names = [f"s{i}" for i in range(24)], list("abcdefghijkl")
    frame = pd.DataFrame(X, ids, names).assign(note="text")
    rows = [7, 2, 9, 4]
    view = dridge.select(frame, rows=[ids[i] for i in rows], columns=["d", "a"])
    assert list(check(view, X[rows][:, [3, 0]], y[rows]).feature_names_in_) == ["d", "a"]
    sea = (FIELD["lat"] * FIELD["lon"] > 9).transpose("lon", "lat")
    view = dridge.select(FIELD, sample_dim="time", rows=TIME[rows].astype(str), columns=sea)
    model = check(view, X[rows][:, 4:], y[rows])
    assert list(model.predict(view)["time"]) == list(TIME[rows])
    assert model.to_xarray()["coef"].unstack().sel(lat=3, lon=5) == model.coef_[4]


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array, da.from_array])
def test_a_code_means_nan(hold):
    codes = np.round(X).astype(np.int16).clip(0)
    codes[[2, 9], [1, 5]] = -1
    kept = (codes >= 0).all(axis=1)
    model = dridge.Ridge(missing="drop").fit(dridge.select(hold(codes), missing_value=-1), y)
    assert_close(model.coef_, truth.ridge(codes[kept] * 1.0, y[kept], 1.0)[0])


@pytest.mark.parametrize("form", ["pandas", "dask", "parquet"])
def test_the_levels_are_those_of_the_rows_selected(form, tmp_path):
    frame = pd.DataFrame({"x": X[:, 0], "town": pd.Categorical(np.repeat(list("dcab"), 6))})
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=5)
    rows = [20, 1, 2, 3, 14, 15, 21]
    data = {
        "pandas": frame,
        "dask": dd.from_pandas(frame, npartitions=3),
        "parquet": dridge.table(tmp_path / "rows.parquet"),
    }[form]
    dense = pd.get_dummies(frame.iloc[rows].astype({"town": str})).to_numpy(float)
    model = check(dridge.select(data, rows=rows), dense, y[rows])
    assert list(model.coef_names_) == ["x", "town=a", "town=b", "town=d"]
    with pytest.warns(UserWarning, match='not fitted with: "c"'):
        unseen = model.predict(dridge.select(data, rows=[7]))
    assert_close(unseen, [X[7, 0] * model.coef_[0] + model.intercept_])


TIMES = {
    "dates": ("time", TIME),
    "dates by another name": ("T", TIME),
    "cftime": ("T", xr.date_range("2001", periods=24, calendar="noleap", use_cftime=True)),
    "years": ("time", np.arange(1990, 2014)),
    "months as years": ("year", 1990 + np.arange(24) / 12),
    "years by another name": ("season", np.arange(1990, 2014)),
}


@pytest.mark.parametrize("kind", TIMES)
def test_a_time_axis_that_is_last_is_refused_until_the_rows_are_named(kind, tmp_path):
    dim, times = TIMES[kind]
    field = FIELD.assign_coords(time=times).rename(time=dim)
    zonal = field.mean("lon")
    field.to_dataset(name="X").to_zarr(tmp_path / "store", consolidated=False)
    pairs = [(field, zonal), (field, y[:3]), (X[:3], zonal), ({"sea": field}, zonal)]
    for pair in [*pairs, (tmp_path / "store/X", zonal), (dridge.lagged(field, [0]), zonal)]:
        with pytest.raises(ValueError, match=f'first dimension, "lat".*sample_dim="{dim}"'):
            dridge.Ridge().fit(*pair)
    for target in (y, field.mean(["lat", "lon"])):
        with pytest.raises(ValueError, match="sample_dim"):
            dridge.Ridge().fit(field, target)
    model = dridge.Ridge().fit(*(dridge.select(each, sample_dim=dim) for each in (field, zonal)))
    assert_close(model.coef_, truth.ridge(X, zonal.values.T, 1.0)[0])
    check(dridge.select(field, sample_dim="lat"), CUBE.reshape(3, -1), y[:3])


def test_times_are_columns_where_the_samples_are_clear():
    assert dridge.Ridge().fit(FIELD, FIELD.mean("time")).n_samples_ == 3
    check(xr.DataArray(X, {"trial": range(24), "time": np.arange(12) / 100}), X)
    check(xr.DataArray(X, {"sample": range(24), "nm": 1900 + 2 * np.arange(12)}), X)
    check(xr.DataArray(X, {"start": TIME, "valid_time": TIME[:12]}), X)


def test_a_labelled_mask_must_be_in_the_order_of_the_input(tmp_path):
    frame = pd.DataFrame(X, [f"s{i}" for i in range(24)], list("abcdefghijkl"))
    frame.to_parquet(tmp_path / "X.parquet")
    rows, columns = frame["a"] > frame["a"].median(), frame.iloc[0] > frame.iloc[0].median()
    for data in (frame, xr.DataArray(frame), dridge.table(tmp_path / "X.parquet")):
        for what, mask in {"rows": rows, "columns": columns}.items():
            for moved in (mask[::-1], xr.DataArray(mask.rename_axis("other"))[::-1]):
                with pytest.raises(ValueError, match=f"mask of {what} .* another order.*reindex"):
                    dridge.Ridge().fit(dridge.select(data, **{what: moved}), y)
        view = dridge.select(data, rows=rows[::-1].reindex(frame.index), columns=columns)
        check(view, X[rows][:, columns], y[rows])
    check(dridge.select(frame, rows=rows[::-1].to_numpy()), X[rows[::-1]], y[rows[::-1]])
    with pytest.raises(ValueError, match="mask of columns"):
        dridge.select(pd.DataFrame(X), columns=columns.reset_index(drop=True).sort_values())


def test_a_pandas_mask_of_a_grid_must_be_in_its_order():
    sea = FIELD["lat"] * FIELD["lon"] > 9
    for mask in (sea.to_pandas(), sea.to_series()):
        check(dridge.select(FIELD, sample_dim="time", columns=mask), X[:, 4:])
        with pytest.raises(ValueError, match="mask of columns"):
            dridge.Ridge().fit(dridge.select(FIELD, sample_dim="time", columns=mask[::-1]), y)


def test_an_index_of_the_same_name_picks_by_label():
    frame = pd.DataFrame(X, pd.Index(np.arange(24)[::-1], name="id"))
    check(dridge.select(frame, rows=frame.index[:9]), X[:9], y[:9])


def test_numbered_columns_in_another_order_are_refused(tmp_path):
    frame = pd.DataFrame(X, columns=range(2001, 2013))
    dridge.save(dridge.Ridge().fit(frame, y), tmp_path / "model")
    model = dridge.load(tmp_path / "model")
    with pytest.raises(ValueError, match=r'numbered columns .* order "2001", "2002"'):
        model.predict(frame.iloc[:, ::-1])
    a_year_later = frame.set_axis(range(2002, 2014), axis=1)
    assert_close(model.predict(a_year_later), X @ model.coef_ + model.intercept_)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": [24]}, "position 24, but X has 24 rows"),
        ({"rows": [True] * 23}, "mask of shape"),
        ({"rows": [0.5]}, "must be a slice"),
        ({"rows": {1, 2}}, "no order"),
        ({"rows": slice("a", "b")}, "goes by position"),
        ({"rows": []}, "no rows"),
        ({"columns": []}, "0 feature"),
        ({"columns": ["a"]}, "have none"),
        ({"sample_dim": "time"}, "no dimension of X"),
        ({"sample_dim": 2}, "axis from 0 to 1"),
        ({"missing_value": "NA"}, "cannot hold"),
        ({"missing_value": [1, 2]}, "one value"),
    ],
)
def test_bad_selections_are_refused(arguments, message):
    target = dridge.select(y, rows=[]) if arguments.get("rows") == [] else y
    with pytest.raises(ValueError, match=message):
        dridge.Ridge().fit(dridge.select(X, **arguments), target)
