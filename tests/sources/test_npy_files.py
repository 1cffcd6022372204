"""A path, a directory or a pattern of `.npy` files, whose rows follow one another."""

import numpy as np
import pytest

import dridge
from tests import truth
from tests.truth import assert_close

X, y = truth.regression(30, 6)


@pytest.fixture
def parts(tmp_path):
    """Files whose numbers do not sort as text, in both orders, with an empty one among them."""
    for i, rows in enumerate(np.split(np.arange(30), [4, 4, 17]), 8):
        np.save(tmp_path / f"X-{i}.npy", np.asarray(X[rows], order="CF"[i % 2]))
        np.save(tmp_path / f"y-{i}.npy", y[rows])
    return tmp_path


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_a_pattern_gives_the_rows_in_the_order_of_its_numbers(parts, solver):
    model = dridge.Ridge(solver=solver).fit(parts / "X-*.npy", f"{parts}/y-*.npy")
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])
    assert_close(model.predict(parts / "X-11.npy").compute(), model.predict(X[17:]))


def test_files_that_do_not_belong_are_named(parts):
    with pytest.raises(ValueError, match=r'y-8\.npy" has shape \(4,\)'):
        dridge.Ridge().fit(parts, y)
    with pytest.raises(FileNotFoundError, match="no file at"):
        dridge.Ridge().fit(parts / "Z-*.npy", y)
    np.save(parts / "objects.npy", X.astype(object))  # which only pickle could read
    with pytest.raises(ValueError, match=r"not a complete \.npy file"):
        dridge.Ridge().fit(parts / "objects.npy", y)


def test_a_file_that_changes_before_it_is_read_is_named(parts):
    lazy = dridge.Ridge().fit(X, y).predict(parts / "X-*.npy")
    np.save(parts / "X-10.npy", X[:2])
    with pytest.raises(ValueError, match=r'X-10\.npy" is gone or has changed'):
        lazy.compute()
