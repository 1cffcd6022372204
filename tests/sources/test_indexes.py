"""Rows are paired by position, with a warning where pandas indexes would pair them otherwise."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dridge
from dridge.design.opening import open_aligned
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


@pytest.mark.parametrize("kind", INDEXES)
def test_labels_in_another_order_warn_and_are_paired_by_position(kind):
    index = INDEXES[kind]
    frame = pd.DataFrame(X, index)
    with pytest.warns(UserWarning, match=r"index of y .* row 4 .* y\.loc\[X\.index\]") as caught:
        model = dridge.Ridge().fit(frame, pd.Series(Y, index[ORDER]))
    assert [each.filename for each in caught] == [__file__]
    truth.assert_close(model.coef_, truth.ridge(X, Y, 1.0)[0])
    same = dridge.Ridge().fit(frame, pd.Series(Y, index[np.arange(N)]))
    truth.assert_close(same.coef_, model.coef_)


@pytest.mark.parametrize("role", ["sample_weight", "groups"])
def test_any_two_inputs_are_compared(role):
    other = pd.Series(np.arange(N) % 3 + 1, ORDER)
    with pytest.warns(UserWarning, match=f"index of {role} has the labels of that of y"):
        dridge.RidgeCV(cv=3).fit(X, pd.Series(Y), **{role: other})


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(N)[::-1], ORDER.astype(float), ORDER.astype(np.int32)]
)
def test_labels_are_compared_by_value(index):
    with pytest.warns(UserWarning, match="another order"):
        dridge.Ridge().fit(pd.DataFrame(X), pd.Series(Y, index))


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1, N + 1), 2 * ORDER, ORDER // 2, *list(INDEXES.values())[1:]]
)
def test_other_labels_say_nothing_of_the_order(index):
    model = dridge.Ridge().fit(pd.DataFrame(X), pd.Series(Y, index))
    truth.assert_close(model.coef_, truth.ridge(X, Y, 1.0)[0])


def test_a_swap_far_down_is_found():
    labels = np.arange(200_000)
    labels[[70_000, -1]] = labels[[-1, 70_000]]
    with pytest.warns(UserWarning, match="row 70,000 is 70000 in X but 199999 in y"):
        open_aligned({"X": pd.DataFrame(labels), "y": pd.Series(labels, labels)})


def test_from_pandas_sorts_one_input_and_not_the_other():
    table = pd.DataFrame(X, ORDER, list("abc")).assign(y=Y)
    lazy = 2 * dd.from_pandas(table, 3)[list("abc")].fillna(0)
    for y in (table["y"], dd.from_pandas(table["y"], 3, sort=False)):
        with pytest.warns(UserWarning, match=r"index of y .* sort_index"):
            dridge.Ridge().fit(lazy, y)
    model = dridge.Ridge().fit(lazy, table["y"].sort_index())
    truth.assert_close(model.coef_, truth.ridge(2 * X, Y, 1.0)[0])
