"""Summaries merge only if they are of the same columns, before saving and after."""

import numpy as np
import pandas as pd
import pytest

import dridge
from tests import truth
from tests.kinds import dataset

X, Y = truth.regression(20, 4, 2)
FRAME, TARGETS = pd.DataFrame(X, columns=[*"abcd"]), pd.DataFrame(Y, columns=["u", "v"])
FIELD = dataset(X, Y, np.ones(20))["X"]


@pytest.fixture(params=["fresh", "loaded"])
def summarize(request, tmp_path):
    def summarize(*data):
        summary = dridge.summarize(*data)
        if request.param == "fresh":
            return summary
        dridge.save(summary, tmp_path / "summary.zarr", overwrite=True)
        return dridge.load(tmp_path / "summary.zarr")

    return summarize


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ((X, Y), (X[:, :3], Y), "columns of X.*first has 4 and the second 3"),
        ((X, Y), (X, Y[:, 0]), "columns of y.*first has 2 and the second 1"),
        ((FRAME, Y), (FRAME[[*"bacd"]], Y), "columns of X.*another order"),
        ((FRAME, Y), (FRAME.rename(columns={"b": "e"}), Y), 'adds "e" and lacks "b"'),
        ((X, TARGETS), (X, TARGETS[["v", "u"]]), "columns of y.*another order"),
        ((X, TARGETS["u"]), (X, TARGETS["v"]), 'columns of y.*adds "v" and lacks "u"'),
        ((FIELD, Y), (FIELD.sortby("lat"), Y), 'coordinate "lat" of X of the second summary'),
        ((FIELD, Y), (FIELD.transpose("time", "lon", "lat"), Y), "Transpose"),
    ],
)
def test_different_columns_are_refused(summarize, first, second, message):
    with pytest.raises(ValueError, match=message):
        summarize(*first) + summarize(*second)


@pytest.mark.parametrize(
    ("labelled", "other"), [(FRAME, FRAME[[*"dcba"]]), (FIELD, FIELD.sortby("lat"))]
)
def test_a_sum_keeps_the_labels_of_either_part(summarize, labelled, other):
    total = summarize(X[:8], Y[:8]) + summarize(labelled[8:], Y[8:])
    model = dridge.Ridge().fit_summary(total)
    truth.assert_close(model.coef_, truth.ridge(X, Y, 1.0)[0])
    with pytest.raises(ValueError, match="order"):
        total + summarize(other, Y)
    with pytest.raises(ValueError, match="order"):
        model.predict(other)


def test_a_vector_and_a_single_column_are_the_same_target(summarize):
    total = summarize(X[:8], Y[:8, 0]) + summarize(X[8:], Y[8:, :1])
    truth.assert_close(dridge.Ridge().fit_summary(total).coef_, truth.ridge(X, Y[:, 0], 1.0)[0])
