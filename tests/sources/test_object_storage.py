"""zarr arrays on a real S3 server, and behind other fsspec URLs."""

import pytest
import zarr
from zarr.storage import FsspecStore

import dridge
from dridge.sources import open_source
from tests import truth
from tests.internals import cut_tiles
from tests.object_store import most_at_once
from tests.stores import write

X, y = truth.regression(1200, 8)
COEF, _ = truth.ridge(X, y, 1.0)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    write(path / "X", X, (100, 8))
    write(path / "sharded", X, (300, 4), shards=(600, 8))
    write(path / "old", X, (500, 8), zarr_format=2, order="F")
    write(path / "y", y, (700,))
    return path


@pytest.fixture(scope="module")
def url(s3, local):
    return s3.upload(local, "data")


@pytest.mark.parametrize("name", ["X", "sharded", "old"])
def test_a_url(url, name):
    model = dridge.Ridge().fit(f"{url}/{name}", f"{url}/y")
    truth.assert_close(model.coef_, COEF)
    truth.assert_close(model.predict(f"{url}/{name}").compute(), model.predict(X))


def test_another_kind_of_url(local):
    truth.assert_close(dridge.Ridge().fit(f"file://{local}/X", y).coef_, COEF)


def test_urls_and_opened_stores_on_a_cluster(s3, url, client_with_s3):
    store = FsspecStore.from_url(f"{url}/X", storage_options=s3.options, read_only=True)
    for given in (f"{url}/X", store, zarr.open_array(store, mode="r")):
        model = dridge.Ridge().fit(given, f"{url}/y")
        truth.assert_close(model.coef_, COEF)
        assert "2 workers" in repr(model.plan_)


def test_reads_overlap(s3, url, monkeypatch):
    cut_tiles(monkeypatch, 100)
    source = open_source(f"{url}/X", "X")
    with s3.metered(delay=0.5) as requests:
        plan = dridge.Ridge().fit(source, y).plan_.passes[0]
    assert (plan.n_tasks, plan.blocks[0]) == (1, 100)
    assert most_at_once([request for request in requests if "/X/c/" in request.path]) >= 4


def test_errors_name_the_object(s3, url):
    with pytest.raises(FileNotFoundError, match="s3://bucket/data/Z"):
        dridge.Ridge().fit(f"{url}/Z", y)
    with s3.denying("X/c/7/"), pytest.raises(OSError, match=r"c/7/0.*Check access"):
        dridge.Ridge().fit(f"{url}/X", y)


def test_a_checkpoint_would_see_a_rewritten_object(s3, local):
    url = s3.upload(local / "X", "changing")
    before = open_source(url, "X").fingerprint()
    assert open_source(url, "X").fingerprint() == before
    zarr.open_array(url, storage_options=s3.options)[550, 2] = 0
    assert open_source(url, "X").fingerprint() != before


def test_a_denied_array_is_named(s3, url):
    with s3.denying("data/X"), pytest.raises(PermissionError, match=r"s3://bucket/data/X.*denied"):
        dridge.Ridge().fit(f"{url}/X", y)
