"""Saving to a real S3 server, and loading from it."""

import numpy as np
import pytest

import dridge
from tests import truth
from tests.clusters import forked_cluster
from tests.object_store import round_trips

X, y = truth.regression(60, 8, 2)
#: Long enough that the server has answered all of one round of requests before the next ends.
DELAY = 0.5


@pytest.fixture
def url(s3, tmp_path):
    return s3.upload(tmp_path, f"{tmp_path.name}/model")


def test_a_small_model_takes_few_round_trips(s3, url):
    model = dridge.RidgeCV(cv=3).fit(X, y)
    with s3.metered(DELAY) as saving:
        dridge.save(model, url)
    with s3.metered(DELAY) as replacing:
        dridge.save(model, url, overwrite=True)
    with s3.metered(DELAY) as loading:
        loaded = dridge.load(url)
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert max(map(round_trips, (saving, replacing, loading))) <= 10


def test_workers_write_many_targets_to_object_storage(url):
    X, y = truth.regression(60, 40, 9000)
    with forked_cluster() as cluster, cluster.get_client():
        dridge.RidgeCV().fit(X, y, out=url)
    truth.assert_close(dridge.load(url).coef_, dridge.RidgeCV().fit(X, y).coef_)


def test_a_denied_file_is_named(s3, url):
    model = dridge.Ridge().fit(X, y)
    dridge.save(model, url)
    for key in ("model/zarr.json", "model/arrays-"):
        with s3.denying(key):
            with pytest.raises(PermissionError, match=f'"{url}" is denied'):
                dridge.load(url)
            with pytest.raises(PermissionError, match=f'"{url}" is denied'):
                dridge.save(model, url, overwrite=True)
    assert np.array_equal(dridge.load(url).coef_, model.coef_)
