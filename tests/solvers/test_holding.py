"""The dual computes a lazy X once, where the budget could hold it."""

import dask.array as da
import numpy as np
import pytest

import dridge
from tests import truth
from tests.truth import assert_close

X, Y = truth.regression(40, 50_000)


def noted(log):
    def note(block):
        with open(log, "a") as file:
            file.write("x")
        return block

    return da.from_array(X, (10, -1)).map_blocks(note, meta=np.empty((0, 0)))


@pytest.mark.each_once
@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize("model", [dridge.Ridge(5.0), dridge.RidgeCV([5.0], cv=3)], ids=repr)
def test_each_chunk_is_computed_once(where, model, tmp_path, request):
    if where == "cluster":
        request.getfixturevalue("client")
    model.fit(noted(tmp_path / "log"), Y)
    assert (tmp_path / "log").read_text() == "xxxx"
    Z = X - X.mean(axis=0)
    assert_close(model.coef_, Z.T @ np.linalg.solve(Z @ Z.T + 5 * np.eye(40), Y - Y.mean()), 1e-9)


def test_without_room_it_is_computed_for_each_pass(tmp_path):
    with dridge.set_options(memory_limit="45MB"):
        model = dridge.Ridge(5.0).fit(noted(tmp_path / "log"), Y)
    assert len((tmp_path / "log").read_text()) >= 8
    assert_close(model.coef_, dridge.Ridge(5.0).fit(X, Y).coef_)
