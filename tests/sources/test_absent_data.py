"""What a zarr store lacks is noted or refused, and never taken for data without a word."""

import json
import os
import re
import shutil
import tempfile

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.codecs import GzipCodec
from zarr.storage import LocalStore

import dridge
from dridge.sources import open_source
from tests import truth
from tests.object_store import s3_server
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
pytestmark = pytest.mark.filterwarnings("ignore:.*no chunk was ever written")


def begun(store, **options):
    """An array of X's shape, in chunks of 20 rows, whose writing stopped after 60."""
    array = zarr.create_array(store, shape=X.shape, chunks=(20, 3), dtype="f8", **options)
    array[:60] = X[:60]
    return array


def noted(data):
    """The count of rows, the first of them and its key."""
    (note,) = open_source(data, "X").notes()
    found = re.search(r'X has (?:about )?([\d,]+) row.*no chunk.*row ([\d,]+),.*?"(.*?)"', note)
    assert "write_empty_chunks" in note
    return int(found[1].replace(",", "")), int(found[2].replace(",", "")), found[3]


def cube(path, values=X, **encoding):
    field = xr.DataArray(values.reshape(120, 2, 3), dims=("time", "lat", "lon"), name="X")
    field.to_zarr(path, encoding={"X": {"chunks": (20, 1, 3), **encoding}}, consolidated=False)
    return path / "X"


@given(st.data(), st.integers(1, 30), st.integers(1, 7), st.sampled_from([None, "start", "end"]))
def test_the_count_is_that_of_the_rows_whose_chunks_hold_only_the_fill_value(data, n, p, index):
    height, width = data.draw(st.integers(max(n // 8, 1), n + 1)), data.draw(st.integers(2, 4))
    shards = index and {
        "shape": (height * data.draw(st.integers(1, 10)), width * data.draw(st.integers(1, 2))),
        "index_location": index,
    }
    values = np.zeros((n, p))
    for _ in range(data.draw(st.integers(0, 8))):
        values[data.draw(st.integers(0, n - 1)), data.draw(st.integers(0, p - 1))] = 1
    empty = [i for i in range(n) if not values[i - i % height :][:height].any()]
    with tempfile.TemporaryDirectory() as path:
        for store in (path, zarr.storage.MemoryStore()):
            array = zarr.create_array(store, data=values, chunks=(height, width), shards=shards)
            if empty:
                assert noted(array)[:2] == (len(empty), empty[0])
            else:
                assert open_source(array, "X").notes() == ()


@layouts
def test_unwritten_rows_by_path_url_and_zip_file(tmp_path, options):
    begun(tmp_path / "d", name="X", **options)
    begun(tmp_path / "d", name="X2", **options)[:] = X
    shutil.make_archive(tmp_path / "d", "zip", tmp_path / "d")
    key = "c/1/0" if "shards" in options else "3.0" if "order" in options else "c/3/0"
    for place in (tmp_path / "d", f"local://{tmp_path}/d", tmp_path / "d.zip"):
        assert noted(f"{place}/X") == (60, 60, key)
        assert open_source(f"{place}/X2", "X").notes() == ()


def test_no_chunk_is_read_to_find_them(tmp_path):
    begun(tmp_path)
    store = CountingStore(LocalStore(tmp_path, read_only=True))
    assert noted(store)[0] == 60
    assert store.passes == 0


@pytest.mark.parametrize("packing", [{}, {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9}])
def test_unwritten_rows_of_a_field_that_xarray_wrote(tmp_path, packing):
    path = cube(tmp_path, **packing)
    shutil.rmtree(path / "c/1/0")  # the other latitude is still there
    assert open_source(path, "X").notes() == ()
    shutil.rmtree(path / "c/4")
    assert noted(path) == (20, 80, "c/4/0/0")


def test_a_web_server_is_asked_for_headers_and_a_long_array_is_sampled(tmp_path, monkeypatch):
    begun(tmp_path / "X")
    with web_server(tmp_path) as (url, requests):
        assert noted(f"{url}/X")[:2] == (60, 60)
        assert ("HEAD", "/X/c/0/0") in requests
        assert not [path for verb, path in requests if verb == "GET" and "/c/0" in path]
        monkeypatch.setattr("dridge.sources.zarr_unwritten._SAMPLED", 2)
        requests.clear()
        assert "about 60 rows" in open_source(f"{url}/X", "X").notes()[0]
        assert {path for _, path in requests if "/c/" in path} == {
            f"/X/c/{key}" for key in ("0/0", "5/0", "5/1")
        }


def test_on_s3(tmp_path, monkeypatch):
    import s3fs

    begun(tmp_path / "X")
    begun(tmp_path / "sharded", shards=(40, 6))
    os.truncate(write(tmp_path / "empty", X, (20, 3), shards=(40, 6)) + "/c/1/0", 0)
    with s3_server() as s3:
        url = s3.upload(tmp_path, "d")
        s3.control("peak")
        assert noted(f"{url}/X") == (60, 60, "c/3/0")
        assert s3.control("peak") == 0  # no request named a chunk
        assert noted(f"{url}/sharded")[:2] == (60, 60)
        monkeypatch.setattr("dridge.sources.zarr_survey._MOST_LISTED", 0)
        assert noted(f"{url}/X")[:2] == noted(f"{url}/sharded")[:2] == (60, 60)
        with pytest.raises(ValueError, match=r"c/1/0.*damaged"):
            dridge.Ridge().fit(f"{url}/empty", y)
        lazy = MODEL.predict(f"{url}/X")
        s3fs.S3FileSystem(skip_instance_cache=True).rm(f"{url}/X", recursive=True)
        with pytest.raises(FileNotFoundError, match="moved or deleted"):
            lazy.compute()


@layouts
def test_an_empty_file_is_damage(tmp_path, options):
    path = write(tmp_path / "X", X, (20, 3), **options)
    key = "1.0" if "order" in options else "c/1/0"
    os.truncate(f"{path}/{key}", 0)
    shutil.make_archive(path, "zip", path)
    for place in (path, f"{path}.zip"):
        assert open_source(place, "X").notes() == ()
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
    refused = pytest.raises(ValueError, match=r"(c/3/0|3\.0|c/2/0).*never written")
    with refused:
        dridge.Ridge().fit(array.with_config({"read_missing_chunks": False}), y)
    with zarr.config.set({"array.read_missing_chunks": False}):
        lazy = MODEL.predict(tmp_path)
        allowed = array.with_config({"read_missing_chunks": True})
        model = dridge.Ridge(missing="drop").fit(allowed, y)
    with refused:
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
    coef, intercept = truth.ridge(values, y, 1.0)
    model = dridge.Ridge(solver=solver).fit(array, y)
    truth.assert_close(model.predict(tmp_path).compute(), values @ coef + intercept)
    assert noted(tmp_path) == (50, 30, "c/3/0")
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
