"""Rows are paired by position, and refused where their labels would pair them otherwise."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.model_selection import cross_val_score, train_test_split

import dridge
from tests import truth

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 30
X, Y = truth.regression(N, 3)
ORDER = np.r_[0:4, N - 1 : 3 : -1]
INDEXES = {
    "range": pd.RangeIndex(N),
    "text": pd.Index([f"row{i}" for i in range(N)]),
    "dates": pd.date_range("2020", periods=N, tz="UTC"),
    "repeats": pd.Index(np.arange(N) // 2),
    "gaps": pd.Index([np.nan, *range(1, N)]),
    "levels": pd.MultiIndex.from_product([range(N // 2), ["p", "q"]]),
    "categories": pd.CategoricalIndex(range(N)),
    "mixed": pd.Index(["total", *range(1, N)]),
}


COEF = truth.ridge(X, Y, 1.0)[0]
FRAME = pd.DataFrame(X, pd.date_range("2020", periods=N, name="day"), list("abc"))
SERIES = pd.Series(Y, FRAME.index, name="y")


def refused(pattern=""):
    return pytest.raises(ValueError, match=f"same label at different rows.*{pattern}")


def check(X, y, expected=COEF):
    truth.assert_close(dridge.Ridge().fit(X, y).coef_, expected)


@pytest.mark.parametrize("kind", INDEXES)
def test_labels_in_another_order_are_refused(kind):
    index = INDEXES[kind]
    frame, y = pd.DataFrame(X, index), pd.Series(Y[ORDER], index[ORDER])
    with refused("row 4 .*" + ("one frame" if kind == "repeats" else r"y\.loc\[X\.index\]")):
        dridge.Ridge().fit(frame, y)
    if index.is_unique:
        check(frame, y.loc[frame.index])
    check(frame, y.to_numpy(), truth.ridge(X, Y[ORDER], 1.0)[0])
    check(frame, pd.Series(Y, index[np.arange(N)]))


def test_rows_that_were_dropped_apart_or_shifted_are_refused():
    frame, y = pd.DataFrame(X).drop(3), pd.Series(Y).drop(20)
    with refused(r'row 3 is "4" in X but "3" in y.*X\.align\(y, "inner", axis=0\)'):
        dridge.Ridge().fit(frame, y)
    both = np.delete(np.arange(N), [3, 20])
    check(*frame.align(y, "inner", axis=0), truth.ridge(X[both], Y[both], 1.0)[0])
    with refused("forecast"):
        dridge.Ridge().fit(FRAME[:-1], SERIES[1:])


HOLDERS = {
    "pandas": lambda data, path: data,
    "xarray": lambda data, path: xr.DataArray(data),
    "xarray unnamed": lambda data, path: xr.DataArray(data.rename_axis(None)),
    "store": lambda data, path: stored(data, path),
    "table": lambda data, path: picked(data, dridge.table(pd.DataFrame(data))),
    "parquet": lambda data, path: picked(data, dridge.table(parquet(data, path))),
    "dask": lambda data, path: dd.from_pandas(data, 3, sort=False),
    "dask parquet": lambda data, path: picked(data, dd.read_parquet(parquet(data, path))),
    "select": lambda data, path: dridge.select(data[::-1], rows=slice(None, None, -1)),
    "lagged": lambda data, path: dridge.lagged(data, [0]),
    "text": lambda data, path: data.set_axis(data.index.astype(str)),
    "periods": lambda data, path: data.to_period("D"),
}


def stored(data, path):
    xr.DataArray(data).to_dataset(name="values").to_zarr(path, zarr_format=2, consolidated=False)
    return path / "values"


def parquet(data, path):
    pd.DataFrame(data).to_parquet(path)
    return path


def picked(data, table):
    return table["y"] if data.ndim == 1 else table


@pytest.mark.parametrize("kind", HOLDERS)
def test_every_kind_of_input_has_its_labels_compared(kind, tmp_path):
    hold, moved = HOLDERS[kind], SERIES.iloc[ORDER]
    given = hold(FRAME, tmp_path / "X")
    for pair in [(given, moved), ({"all": given}, moved), (FRAME, hold(moved, tmp_path / "y"))]:
        with refused("row 4 "):
            dridge.Ridge().fit(*pair)
    with pytest.raises(ValueError, match="row 4"):
        dridge.Ridge().fit(given, hold(moved, tmp_path / "other"))
    check(given, SERIES)
    check(given, hold(SERIES, tmp_path / "same"))


def test_xarray_is_compared_by_any_coordinate_that_pandas_names():
    days = xr.DataArray(X, {"day": ("sample", FRAME.index)}, ("sample", "feature"))
    pairs = pd.MultiIndex.from_product([range(N // 2), ["p", "q"]], names=["unit", "arm"])
    stacked = xr.DataArray(X, xr.Coordinates.from_pandas_multiindex(pairs, "row"), ("row", "x"))
    for given, y in [(days, SERIES), (stacked, pd.Series(Y, pairs).swaplevel())]:
        with refused("sel in xarray"):
            dridge.Ridge().fit(given, y.iloc[ORDER])
        check(given, y)
    given = xr.DataArray(FRAME.iloc[ORDER])
    check(given.sel(day=SERIES.index), SERIES)
    check(*xr.align(given, xr.DataArray(SERIES)))
    with refused():
        dridge.Ridge().fit(given, xr.DataArray(SERIES.rename_axis(None)))


def test_every_role_and_method_is_compared():
    moved = pd.Series(np.arange(N) % 3 + 1, FRAME.index[ORDER])
    model, classifier = dridge.Ridge().fit(FRAME, Y), dridge.RidgeClassifier().fit(FRAME, Y > 0)
    methods = [model.score, model.leverage, model.loo_residuals, model.partial_fit]
    for method in [*methods, classifier.score, dridge.summarize, dridge.KernelRidge().fit]:
        with refused():
            method(FRAME, moved)
    for role in ("sample_weight", "groups"):
        with refused(f"in y but .* in {role}"):
            dridge.RidgeCV(cv=3).fit(X, SERIES, **{role: moved})
    for values, y in [(FRAME, Y), (X, SERIES)]:
        with refused():
            dridge.Ridge().fit(dridge.lagged(values, [0], groups=moved), y)
    blocks = {"u": FRAME[["a"]], "v": FRAME[["b", "c"]]}
    with refused(r'X\["v"\]\.loc\[X\["u"\]\.index\]'):
        dridge.Ridge().fit(blocks, Y).predict({**blocks, "v": blocks["v"][::-1]})


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(N)[::-1], ORDER.astype(float), ORDER.astype(np.int32)]
)
@pytest.mark.parametrize("count", [pd.RangeIndex(N), np.arange(N)])
def test_a_count_is_held_against_a_reordering_of_itself(count, index):
    with refused():
        dridge.Ridge().fit(pd.DataFrame(X, count), pd.Series(Y, index))


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1, N + 1), 2 * ORDER, ORDER // 2, *list(INDEXES.values())[1:]]
)
@pytest.mark.parametrize("count", [pd.RangeIndex(N), np.arange(N)])
def test_a_count_says_nothing_of_other_labels(count, index):
    check(pd.DataFrame(X, count), pd.Series(Y, index))


def test_labels_that_the_inputs_do_not_share_say_nothing():
    check(FRAME, SERIES.set_axis(FRAME.index[ORDER] + pd.Timedelta(days=N)))


def test_the_habits_of_scikit_learn_work():
    train, _, y, _ = train_test_split(pd.DataFrame(X), pd.Series(Y), random_state=0)
    expected = truth.ridge(train.to_numpy(), y.to_numpy(), 1.0)[0]
    check(train, y, expected)
    check(pd.DataFrame(train.to_numpy()), y, expected)  # as a scaler leaves it
    assert cross_val_score(dridge.Ridge(), train, y, cv=2, error_score="raise").min() > 0


def test_a_swap_far_down_is_found():
    labels = np.arange(200_000)
    labels[[70_000, -1]] = labels[[-1, 70_000]]
    with refused('row 70,000 is "70000" in X but "199999" in y'):
        dridge.Ridge().fit(pd.DataFrame(labels), pd.Series(labels, labels))


def test_dask_sorts_one_input_and_not_the_other():
    table = pd.DataFrame(X, ORDER, list("abc")).assign(y=Y)
    lazy = dd.from_pandas(table, 3)[list("abc")]
    indexed = dd.from_pandas(table.reset_index(), 3).set_index("index")[list("abc")]
    for given in (lazy.fillna(0), lazy.dropna(), indexed):
        for y in (table["y"], dd.from_pandas(table["y"], 3, sort=False)):
            with refused("sort_index"):
                dridge.Ridge().fit(given, y)
        check(given, table["y"].sort_index())


def test_the_row_numbers_of_partitions_are_no_labels(tmp_path):
    dd.from_pandas(FRAME, 3).to_csv(tmp_path / "*.csv", index=False)
    lazy, kept = dd.read_csv(tmp_path / "*.csv"), X[:, 0] > X[:, 0].mean()
    expected = truth.ridge(X[kept], Y[kept], 1.0)[0]
    check(lazy[lazy["a"] > X[:, 0].mean()], pd.Series(Y)[kept], expected)
