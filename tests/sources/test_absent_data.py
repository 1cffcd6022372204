"""What a zarr store lacks is refused, unless its fill value is plausible there."""

import asyncio
import json
import os
import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import GzipCodec
from zarr.storage import LocalStore

import dridge
from dridge.backends import Workspace
from dridge.cli import main
from dridge.sources import open_source
from tests import truth
from tests.stores import CountingStore, web_server, write

X, y = truth.regression(120, 6)
MODEL = dridge.Ridge().fit(X, y)
LAYOUTS = {
    "direct": {},
    "gzip": {"compressors": GzipCodec()},
    "v2": {"zarr_format": 2, "order": "F", "fill_value": None},
    "nan": {"compressors": GzipCodec(), "fill_value": np.nan},
    "sharded": {"shards": (40, 6)},
    "sharded-gzip": {"shards": (40, 6), "compressors": GzipCodec()},
}
layouts = pytest.mark.parametrize("options", LAYOUTS.values(), ids=LAYOUTS)
recent_zarr = pytest.mark.skipif(
    "read_missing_chunks" not in zarr.config.get("array"), reason="needs a later zarr"
)
zero_filled = pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "nan"])


def begun(store, **options):
    """An array of X's shape, in chunks of 20 rows, whose writing stopped after 60."""
    array = zarr.create_array(store, shape=X.shape, chunks=(20, 3), dtype="f8", **options)
    array[:60] = X[:60]
    return array


def refused(match=""):
    return pytest.raises(ValueError, match=f"{match}.*never written.*absent_chunks=")


def assert_fits(data, values, target=y, weights=None):
    model = dridge.Ridge().fit(data, target, weights)
    given = None if weights is None else np.asarray(weights[:])
    truth.assert_close(model.coef_, truth.ridge(values, np.asarray(target[:]), 1.0, given)[0])


def cube(path, values=X, **encoding):
    field = xr.DataArray(values.reshape(120, 2, 3), dims=("time", "lat", "lon"), name="X")
    field.to_zarr(path, encoding={"X": {"chunks": (20, 1, 3), **encoding}}, consolidated=False)
    return path / "X"


@settings(max_examples=25)
@given(st.data(), st.integers(1, 12), st.integers(2, 5), st.sampled_from([None, "start", "end"]))
def test_the_verdict_on_any_block_follows_from_the_store_alone(data, n, p, index):
    height, width = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 3))
    shards = index and {"shape": (2 * height, 2 * width), "index_location": index}
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    values = (rng.random((n, p)) < data.draw(st.sampled_from([0.5, 0.9]))).astype(float)
    top = height * data.draw(st.integers(0, (n - 1) // height))
    values[top : top + height, :width] = 0
    absent = np.zeros((n, p), bool)
    implausible = np.zeros((n, p), bool)
    for j in range(0, p, width):
        columns = slice(j, j + width)
        for i in range(0, n, height):
            absent[i : i + height, columns] = not values[i : i + height, columns].any()
        if not ((values == 0) & ~absent)[:, columns].any(axis=0).all():
            implausible[:, columns] = absent[:, columns]
    array = zarr.create_array({}, data=values, chunks=(height, width), shards=shards)
    source = open_source(array, "X")
    for _ in range(4):
        i, j = rng.integers((n, p)).tolist()
        block = slice(i, int(rng.integers(i, n)) + 1), slice(j, int(rng.integers(j, p)) + 1)
        if implausible[block].any():
            with refused():
                source.read(*block, Workspace())
        else:
            np.testing.assert_array_equal(source.read(*block, Workspace()), values[block])


@zero_filled
def test_unwritten_rows_by_path_url_and_zip_file(tmp_path, layout):
    array = begun(tmp_path / "d", name="X", **LAYOUTS[layout])
    shutil.make_archive(tmp_path / "d", "zip", tmp_path / "d")
    for place in (tmp_path / "d", f"local://{tmp_path}/d", tmp_path / "d.zip"):
        with refused(r"/(c/3/0|3\.0|c/1/0).*rows 60 to 79"):
            dridge.Ridge().fit(f"{place}/X", y)
    with dridge.set_options(absent_chunks="fill"):
        assert_fits(array, array[:])
        lazy = MODEL.predict(array)
    truth.assert_close(lazy.compute(), MODEL.predict(array[:]))
    with refused():
        MODEL.predict(array).compute()
    with dridge.set_options(checkpoint=tmp_path / "checkpoint"):
        assert_fits(dridge.select(array, rows=slice(60)), X[:60], y[:60])
    array[:] = X
    assert_fits(array, X)


@pytest.mark.parametrize(
    "call",
    [
        dridge.RidgeCV(cv=3).fit,
        dridge.Ridge(solver="dual").fit,
        dridge.Ridge(solver="cg").fit,
        dridge.Ridge(missing="mean").fit,
        dridge.KernelRidge().fit,
        dridge.Ridge().partial_fit,
        dridge.summarize,
        MODEL.score,
    ],
)
def test_a_corner_of_x_in_every_call(call):
    array = begun({})
    array[60:, :3] = X[60:, :3]
    with refused("c/3/1"):
        call(array, y)


@pytest.mark.parametrize("role", ["y", "sample_weight", "groups"])
def test_vectors(role):
    given = {"y": y, "sample_weight": 1 + y**2, "groups": 1.0 + np.arange(120) % 4}
    vector = zarr.create_array({}, shape=120, chunks=40, dtype="f8")
    vector[:80] = given[role][:80]
    with refused(f"{role}: .*c/2"):
        dridge.RidgeCV(cv=2).fit(X, **{**given, role: vector})


def test_labels_of_text():
    labels = zarr.create_array({}, shape=120, chunks=40, dtype=str)
    labels[:80] = np.tile(["a", "b"], 40)
    with refused("y: .*c/2"):
        dridge.RidgeClassifier().fit(X, labels)


@pytest.mark.parametrize("stop", [50, 59])
def test_writing_that_stopped_inside_a_chunk(stop):
    array = zarr.create_array({}, shape=X.shape, chunks=(20, 3), dtype="f8")
    array[:stop] = X[:stop]
    with refused("c/3/0"):
        dridge.Ridge().fit(array, y)


def test_columns_with_nothing_written():
    counts = zarr.create_array({}, shape=X.shape, chunks=(120, 3), dtype="i1")
    counts[:, :3] = X[:, :3] > X[:, :3].mean()
    with refused("c/0/1"):
        dridge.Ridge().fit(counts, y)


@zero_filled
def test_zeros_that_are_plausible_are_data(layout):
    one_hot = np.eye(6)[np.arange(120) // 20]
    one_hot[:, 2] *= X[:, 2]
    assert_fits(zarr.create_array({}, data=one_hot, chunks=(20, 3), **LAYOUTS[layout]), one_hot)


def test_plausible_zeros_in_vectors():
    classes = zarr.create_array({}, data=np.arange(120) // 60, chunks=20)
    weights = zarr.create_array({}, data=(1 + y**2) * (np.arange(120) < 90), chunks=20)
    rain = zarr.create_array({}, data=np.where(np.arange(120) < 30, 0, y), chunks=20)
    assert_fits(X, X, classes, weights)
    assert_fits(X, X, rain)


def test_one_column_that_has_zeros_does_not_speak_for_its_neighbours():
    array = begun({})
    array[0, ::3] = 0
    with refused():
        dridge.Ridge().fit(array, y)


def test_chunks_of_zeros_that_were_written_are_data():
    values = np.where(np.arange(120)[:, None] < 40, 0, X)
    for layout in ("direct", "sharded-gzip"):
        options = {"config": {"write_empty_chunks": True}, **LAYOUTS[layout]}
        array = zarr.create_array({}, shape=X.shape, chunks=(20, 3), dtype="f8", **options)
        array[:] = values
        assert_fits(array, values)


def test_the_columns_are_those_across_the_samples():
    values = np.where(np.arange(6) < 3, X, 0)
    values[::2, :3] = 0
    stored = zarr.create_array({}, data=values.T, chunks=(3, 2))
    with refused():
        dridge.Ridge().fit(dridge.select(stored, sample_dim=1), y)


def test_the_search_is_made_once_and_ends_at_the_first_sign(tmp_path):
    values = np.tile(np.eye(2), (1000, 1))
    values[1000:] = 0
    store = CountingStore(LocalStore(write(tmp_path, values, (10, 2)), read_only=True))
    dridge.Ridge().fit(store, np.arange(2000.0))
    assert (store.reads["c/0/0"], store.reads["c/99/0"]) == (2, 1)


OPENERS = {
    "path": lambda path: path,
    "dask": lambda path: da.from_zarr(path).reshape(120, 6) * 1,
    "inline": lambda path: da.from_zarr(path, inline_array=True).reshape(120, 6),
    "xarray": lambda path: xr.open_zarr(path.parent, consolidated=False)["X"],
    "on demand": lambda path: xr.open_zarr(path.parent, consolidated=False, chunks=None)["X"],
}


@pytest.mark.parametrize("opener", OPENERS)
def test_stores_that_other_libraries_read(tmp_path, opener):
    path = cube(tmp_path, fill_value=0.0)
    shutil.rmtree(path / "c/4/1")
    data = OPENERS[opener](path)
    with refused("c/4/1/0"):
        dridge.Ridge().fit(data, y)
    with refused("c/4/1/0"):
        np.asarray(MODEL.predict(data))
    values = zarr.open_array(path)[:].reshape(120, 6)
    with dridge.set_options(absent_chunks="fill"):
        assert_fits(data, values)
    if opener != "path":
        kept = np.r_[0:80, 100:120]
        assert_fits(data[kept], values[kept], y[kept])
        with refused("c/4/1/0"):
            dridge.Ridge().fit(data[[3, 90, 110]], y[:3])
        np.testing.assert_array_equal(np.reshape(np.asarray(data), (120, 6)), values)


@pytest.mark.parametrize("opener", ["path", "xarray", "on demand"])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"_FillValue": -9999.0, "fill_value": -9999.0},
        {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999, "fill_value": -9999},
    ],
)
def test_a_fill_value_that_means_missing_is_missing(tmp_path, opener, encoding):
    path = cube(tmp_path, **encoding)
    shutil.rmtree(path / "c/4")
    assert dridge.Ridge(missing="drop").fit(OPENERS[opener](path), y).n_dropped_ == 20


def test_a_packed_vector_is_no_vector_of_integers(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": -99.0, "_FillValue": -1}
    xr.DataArray(y, dims="time", name="y").to_zarr(
        tmp_path, encoding={"y": {"chunks": 20, **packing}}, consolidated=False
    )
    os.remove(tmp_path / "y/c/2")
    with refused("c/2"):
        dridge.Ridge().fit(X, tmp_path / "y")


def test_the_command_can_follow_the_remedy(tmp_path, capsys):
    array = begun(tmp_path / "X")
    data, model, out = (str(tmp_path / name) for name in ("X", "model", "out"))
    fit = ["fit", data, write(tmp_path / "y", y, 50), "--alpha", "1", "-o", model]
    for command in (fit, ["predict", model, data, "-o", out]):
        assert main(command) == 1
        assert "use --absent-chunks fill." in capsys.readouterr().err
        assert main([*command, "--absent-chunks", "fill"]) == 0
    coef, intercept = truth.ridge(array[:], y, 1.0)
    truth.assert_close(zarr.open_array(out)[:], array[:] @ coef + intercept)


def test_on_a_web_server(tmp_path):
    begun(tmp_path / "X")
    with web_server(tmp_path) as (url, requests):
        open_source(f"{url}/X", "X")
        assert not [path for _, path in requests if "/c/" in path]
        with refused("c/3/0"):
            dridge.Ridge().fit(f"{url}/X", y)


def test_on_s3(s3, tmp_path):
    import s3fs

    begun(tmp_path / "X")
    begun(tmp_path / "sharded", shards=(40, 6))
    os.truncate(write(tmp_path / "empty", X, (20, 3), shards=(40, 6)) + "/c/1/0", 0)
    url = s3.upload(tmp_path, "absent")
    for name in ("X", "sharded"):
        with refused("rows 60 to 79"):
            dridge.Ridge().fit(f"{url}/{name}", y)
    with pytest.raises(ValueError, match=r"c/1/0.*damaged"):
        dridge.Ridge().fit(f"{url}/empty", y)
    lazy = MODEL.predict(f"{url}/X")
    s3fs.S3FileSystem().rm(f"{url}/X", recursive=True)
    with pytest.raises(FileNotFoundError, match="moved or deleted"):
        lazy.compute()


@layouts
def test_an_empty_file_is_damage(tmp_path, options):
    path = write(tmp_path / "X", X, (20, 3), **options)
    key = "1.0" if "order" in options else "c/1/0"
    os.truncate(f"{path}/{key}", 0)
    shutil.make_archive(path, "zip", path)
    for place in (path, f"{path}.zip"):
        with pytest.raises(ValueError, match=rf"{key}.*damaged"):
            dridge.Ridge().fit(place, y)


def test_an_empty_shard_of_a_field_is_damage(tmp_path):
    path = cube(tmp_path, shards=(40, 2, 3))
    os.truncate(path / "c/2/0/0", 0)
    with pytest.raises(ValueError, match=r"c/2/0/0.*damaged"):
        MODEL.predict(path).compute()


@pytest.mark.parametrize("options", [*LAYOUTS.values(), None], ids=[*LAYOUTS, "field"])
def test_a_store_that_has_gone_is_an_error_each_time(tmp_path, options):
    path = cube(tmp_path) if options is None else write(tmp_path / "X", X, (20, 6), **options)
    lazy = dridge.Ridge().fit(path, y).predict(path)
    shutil.rmtree(path)
    for _ in range(2):
        with pytest.raises(FileNotFoundError, match=r"X is at .*moved or deleted"):
            lazy.compute(scheduler="sync")


@recent_zarr
@layouts
def test_missing_chunks_are_an_error_where_zarr_is_told_so(tmp_path, options):
    array = begun(tmp_path, **options)
    is_error = pytest.raises(ValueError, match=r"(c/3/0|3\.0|c/2/0).*never written")
    with is_error:
        dridge.Ridge().fit(array.with_config({"read_missing_chunks": False}), y)
    with zarr.config.set({"array.read_missing_chunks": False}):
        lazy = MODEL.predict(tmp_path)
        allowed = array.with_config({"read_missing_chunks": True})
        with dridge.set_options(absent_chunks="fill"):
            model = dridge.Ridge(missing="drop").fit(allowed, y)
    with is_error:
        lazy.compute()
    used = ~np.isnan(array[:, 0])
    truth.assert_close(model.coef_, truth.ridge(array[:][used], y[used], 1.0)[0])


@recent_zarr
@pytest.mark.parametrize("solver", ["gram", "dual"])
@pytest.mark.parametrize(
    "grid",
    [
        {"chunks": [[10, 10, 10, 50, 40], [1, 5]]},
        {"chunks": (10, 2), "shards": [[10, 10, 10, 50, 40], [2, 4]]},
    ],
)
def test_rectilinear_grids(tmp_path, grid, solver):
    values = X.copy()
    values[30:80] = 0
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array(tmp_path, data=values, **grid)
    with refused("c/3/0"):
        dridge.Ridge(solver=solver).fit(array, y)
    array[0] = values[0] = 0
    coef, intercept = truth.ridge(values, y, 1.0)
    model = dridge.Ridge(solver=solver).fit(array, y)
    truth.assert_close(model.predict(tmp_path).compute(), values @ coef + intercept)
    assert not zarr.config.get("array.rectilinear_chunks")
    (tmp_path / "c/4/1").write_bytes(b"damaged")
    with pytest.raises(ValueError, match=r'c/4/1" \(rows 80 to.*damaged'):
        model.fit(array, y)


@recent_zarr
def test_a_field_on_a_rectilinear_grid(tmp_path):
    dims = ("time", "lat", "lon")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.open_group(tmp_path).create_array(
            "X", data=X.reshape(120, 2, 3), chunks=[[70, 50], [2], [1, 2]], dimension_names=dims
        )
    truth.assert_close(dridge.Ridge().fit(tmp_path / "X", y).coef_, truth.ridge(X, y, 1.0)[0])


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
@pytest.mark.parametrize("codec", ["v2", "squeeze", "numcodecs.zfpy"])
def test_a_codec_that_is_not_installed_is_named(tmp_path, codec):
    write(tmp_path, X, (20, 3), zarr_format=2 if codec == "v2" else 3)
    file = tmp_path / (".zarray" if codec == "v2" else "zarr.json")
    change = {"compressor": {"id": "squeeze"}}
    if codec != "v2":
        change = {"codecs": [{"name": codec, "configuration": {}}]}
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ValueError, match=r"codec that is not installed.*(squeeze|zfpy)"):
        dridge.Ridge().fit(tmp_path, y)


@pytest.mark.parametrize("n_written", [119, 10])
def test_the_search_for_the_fill_value_asks_for_many_chunks_at_once(tmp_path, n_written):
    class Distant(CountingStore):
        """Counts a round trip for each request that finds no other on its way."""

        waiting = round_trips = 0

        async def get(self, key, prototype, byte_range=None):
            if not Distant.waiting:
                Distant.round_trips += 1
            Distant.waiting += 1
            try:
                await asyncio.sleep(0.005)
                return await super().get(key, prototype, byte_range)
            finally:
                Distant.waiting -= 1

    array = zarr.create_array(tmp_path, shape=X.shape, chunks=(1, 6), dtype="f8")
    array[:n_written] = X[:n_written]
    store = Distant(LocalStore(tmp_path, read_only=True))
    source = open_source(zarr.open_array(store, mode="r"), "X")
    with refused("rows 119 to 119"):
        source.read(slice(119, 120), slice(0, 6), Workspace())
    assert len(store.reads) == 120
    assert 0 < Distant.round_trips < 40
