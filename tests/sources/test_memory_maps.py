"""A memory map gives the values that the user sees in it, whatever has become of its path."""

import os
import tempfile

import numpy as np
import pytest

import dridge
from dridge.sources import open_source
from tests import truth

X, y = truth.regression(300, 4)
COEF, _ = truth.ridge(X, y, 1.0)


def mapped(path, change=None, mode="r"):
    """A map of X, and its file then "replaced" or "deleted"."""
    np.save(path / "X.npy", X)
    array = np.load(path / "X.npy", mmap_mode=mode)
    if change == "replaced":
        np.save(path / "other.npy", X[::-1])
        os.replace(path / "other.npy", path / "X.npy")
    elif change == "deleted":
        os.remove(path / "X.npy")
    return array


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_file_that_has_changed(tmp_path, change):
    truth.assert_close(dridge.Ridge().fit(mapped(tmp_path, change), y).coef_, COEF)


def test_a_checkpoint_tells_the_old_map_from_the_new(tmp_path):
    old = mapped(tmp_path, "replaced")
    new = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert open_source(old, "X").fingerprint() != open_source(new, "X").fingerprint()


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_writes_that_were_not_flushed_are_read_and_kept(tmp_path, mode):
    array = mapped(tmp_path, mode=mode)
    array[:] = 2 * X
    model = dridge.Ridge().fit(array[::-1, 1:], y)
    truth.assert_close(model.coef_, truth.ridge(2 * X[::-1, 1:], y, 1.0)[0])
    np.testing.assert_array_equal(array, 2 * X)


def test_a_file_without_a_name():
    with tempfile.TemporaryFile() as file:
        array = np.memmap(file, X.dtype, "w+", offset=70_000, shape=X.shape, order="F")
    array[:] = X
    truth.assert_close(dridge.Ridge().fit(array, y).coef_, COEF)


def test_a_file_cut_short_is_an_error_and_no_crash(tmp_path):
    array = mapped(tmp_path)
    os.truncate(tmp_path / "X.npy", 200)
    with pytest.raises(ValueError, match=r"X\.npy.*cut short"):
        dridge.Ridge().fit(array, y)
