"""Bad input is refused with its cause, its place and a remedy."""

import re
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from zarr.storage import ZipStore

import dridge
from tests import truth
from tests.stores import write

solvers = pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
X, Y = truth.regression(50, 6)


@pytest.fixture(params=["numpy", "zarr", "dask"])
def hold(request, tmp_path):
    return {
        "numpy": lambda a: a,
        "zarr": lambda a: write(tmp_path / "held", a, (8, 4)[: a.ndim]),
        "dask": lambda a: da.from_array(a, (8, 4)[: a.ndim]),
    }[request.param]


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@solvers
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_nan_and_infinity_are_placed(hold, solver, value, word):
    model, bad = dridge.Ridge(solver=solver), changed(X, (37, 5), value)
    in_X = f"X has {word} at row 37, column 5. Clean"
    with pytest.raises(ValueError, match=in_X):
        model.fit(hold(bad), Y)
    with pytest.raises(ValueError, match=rf"y has {word} at row 21\. "):
        model.fit(X, hold(changed(Y, 21, value)))
    with pytest.raises(ValueError, match=rf"sample_weight has {word} at row 9\. "):
        model.fit(X, Y, hold(changed(np.ones(50), 9, value)))
    with pytest.raises(ValueError, match=in_X):
        np.asarray(model.fit(X, Y).predict(hold(bad)))
    with pytest.raises(ValueError, match=in_X):
        model.score(hold(bad), Y)


def test_lengths_that_differ(hold):
    with pytest.raises(ValueError, match="X has 50 rows but y has 49"):
        dridge.Ridge().fit(hold(X), Y[1:])
    with pytest.raises(ValueError, match="X has 50 rows but sample_weight has 3"):
        dridge.Ridge().fit(X, Y, hold(np.ones(3)))


def test_no_rows(hold):
    with pytest.raises(ValueError, match="X has no rows"):
        dridge.Ridge().fit(hold(X[:0]), Y[:0])


@solvers
def test_negative_and_all_zero_weights(hold, solver):
    with pytest.raises(ValueError, match="sample_weight is negative at row 30: -2"):
        dridge.Ridge(solver=solver).fit(X, Y, hold(changed(np.ones(50), 30, -2)))
    # zarr writes no chunk that is all zeros.
    refused = pytest.raises(ValueError, match="Every sample weight is zero")
    with dridge.set_options(absent_chunks="fill"), refused:
        dridge.Ridge(solver=solver).fit(X, Y, hold(np.zeros(50)))


@pytest.mark.parametrize("alpha", [-1.0, np.nan])
def test_negative_alphas(alpha):
    for model in (dridge.Ridge(alpha), dridge.RidgeCV([1.0, alpha])):
        with pytest.raises(ValueError, match=f"alphas? must be.*{alpha:g}"):
            model.fit(X, Y)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        (complex, "Complex data not supported: X"),
        ("U8", "X holds text"),
        ("M8[s]", "X holds dates"),
    ],
)
def test_data_that_is_not_real_numbers(hold, dtype, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge().fit(hold(X.astype(int).astype(dtype)), Y)


def test_a_word_among_objects():
    with pytest.raises(ValueError, match=r"X cannot be read as an array of numbers.*'north'"):
        dridge.Ridge().fit(changed(X.astype(object), (3, 1), "north"), Y)


@solvers
def test_overflow(hold, solver):
    with pytest.raises(ValueError, match=r"squares of X.* overflow\. Divide"):
        dridge.Ridge(solver=solver).fit(hold(X * [1, 1, 1e170, 1, 1, 1]), Y)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X[:, 0], r"X is a vector.*X\[:, None\]"),
        (X.reshape(50, 2, 3), "X has 3 dimensions"),
        ([X[:25], X[25:]], "X is a list of 2-D arrays"),
        (X[:, :0], "X has 0 feature"),
    ],
)
def test_shapes(bad, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge().fit(bad, Y)


@pytest.mark.parametrize("path", ["absent.zarr/X", "absent.zip/X", "there.zip/Z"])
def test_a_missing_path_is_named_and_not_created(tmp_path, path):
    with ZipStore(tmp_path / "there.zip", mode="w") as store:
        zarr.open_group(store).create_array("X", data=X)
    with pytest.raises(FileNotFoundError, match=f"X: there is no zarr array at .*{path}"):
        dridge.Ridge().fit(tmp_path / path, Y)
    assert [each.name for each in tmp_path.iterdir()] == ["there.zip"]


@pytest.mark.parametrize(("file", "reader"), [("d.csv", "read_csv"), ("d.bed", "genotypes")])
def test_a_file_of_another_format_is_sent_to_its_reader(tmp_path, file, reader):
    (tmp_path / file).write_text("1,2\n")
    with pytest.raises(FileNotFoundError, match=reader):
        dridge.Ridge().fit(tmp_path / file, Y)


def test_an_unfinished_zip_file(tmp_path):
    with ZipStore(tmp_path / "d.zip", mode="w") as store:
        array = zarr.open_group(store).create_array("X", data=X)
        with pytest.raises(ValueError, match="close it first"):
            dridge.Ridge().fit(array, Y)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_lists_its_arrays(tmp_path, zarr_format):
    group = zarr.open_group(tmp_path / "d", mode="w", zarr_format=zarr_format)
    group.create_array("features", data=X)
    group.create_group("later").create_array("y", data=Y)
    for given in (group, tmp_path / "d"):
        with pytest.raises(ValueError, match=r'group, not an array.*"features", "later/y"'):
            dridge.Ridge().fit(given, Y)


def test_an_hdf5_group_or_closed_file(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        dataset = file.create_dataset("features", data=X)
        with pytest.raises(ValueError, match='X is a File of "features", not an array'):
            dridge.Ridge().fit(file, Y)
    with pytest.raises(ValueError, match="file that is closed"):
        dridge.Ridge().fit(dataset, Y)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", bytes.swapcase])
def test_a_damaged_chunk_is_named(tmp_path, damage):
    path = write(tmp_path / "X", X, (8, 4))
    chunk = Path(path, "c/3/1")
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(ValueError, match=r'X/c/3/1" \(rows 24 to 31\).*damaged'):
        dridge.Ridge().fit(path, Y)


def test_a_budget_too_small_says_what_would_do(hold):
    given = hold(X)
    with dridge.set_options(memory_limit="1MB"), pytest.raises(ValueError, match="budget") as error:
        dridge.Ridge().fit(given, Y)
    with dridge.set_options(memory_limit=re.search(r'limit="(\w+)"', str(error.value))[1]):
        truth.assert_close(dridge.Ridge().fit(given, Y).coef_, truth.ridge(X, Y, 1.0)[0])
