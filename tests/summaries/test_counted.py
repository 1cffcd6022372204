"""Counting levels gives the statistics of the dense matrix, however the rows are cut."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dridge
from dridge.backends import CpuBackend, Workspace
from dridge.columns.fields import Field
from dridge.columns.schema import Schema
from dridge.results.summary import statistics_of
from dridge.summaries.counted import CodedColumns, CountingSummarizer
from tests import internals, truth
from tests.tables import CATEGORICAL, FEATURES, by_hand, houses
from tests.truth import assert_close


def counted(sizes, coded, Y, w, cuts):
    """A size of 0 is a column of numbers."""
    fields = [Field(None, levels=np.arange(size) if size else None) for size in sizes]
    columns = CodedColumns.of(Schema.of_table(fields))
    summarizer = CountingSummarizer(columns, Y.shape[1], CpuBackend(), Workspace())
    for rows in np.split(np.arange(len(Y)), sorted(cuts)):
        summarizer.add(coded[rows], Y[rows], None if w is None else w[rows])
    return summarizer.result()


def assert_is_of(found, sizes, coded, Y, w):
    """Each product is judged against the norms of its two columns."""
    blocks = [
        np.eye(k)[x.astype(int)] if k else x[:, None] for k, x in zip(sizes, coded.T, strict=True)
    ]
    both = np.hstack([*blocks, Y]).astype(np.longdouble)
    p, w = both.shape[1] - Y.shape[1], np.ones(len(Y)) if w is None else w
    origin = both[np.argmax(w)].copy()
    offset = np.average(both - origin, 0, w)
    centred = both - origin - offset
    products = (centred.T * w) @ centred
    norms = np.sqrt(np.diagonal(products))
    error = abs(np.hstack([found.scatter.xx, found.scatter.xy]) - products[:p])
    # A mean is rounded relative to its origin, which may be a row √n spreads away.
    assert (error <= max(2e-14, 2.2e-16 * len(Y) ** 0.5) * np.outer(norms[:p], norms)).all()
    assert_close(found.x_mean.value, (origin + offset)[:p], 1e-14)


@given(
    sizes=st.lists(st.sampled_from([0, 0, 1, 2, 5, 40]), min_size=1, max_size=6).filter(any),
    cuts=st.sets(st.integers(1, 59), max_size=4),
    skew=st.sampled_from([1, 30]),
    weighted=st.booleans(),
    order=st.sampled_from("CF"),
    t=st.integers(0, 2),
)
def test_any_columns_and_tiles(sizes, cuts, skew, weighted, order, t):
    rng = np.random.default_rng(len(cuts))
    columns = [np.floor(k * rng.random(60) ** skew) if k else rng.normal(1e8, 1, 60) for k in sizes]
    coded, Y = np.array(np.transpose(columns), order=order), rng.normal(-1e6, 2, (60, t))
    w = 10 ** rng.uniform(-3, 3, 60) if weighted else None
    assert_is_of(counted(sizes, coded, Y, w, cuts), sizes, coded, Y, w)


def test_long_tiles_of_equal_weights_with_an_outlier_first():
    rng, n, sizes = np.random.default_rng(0), 60_000, [3, 0, 2]
    coded = np.column_stack([np.arange(n) * 3 // n, np.arange(n) + 1e9, np.arange(n) == 7])
    Y, w = rng.normal(size=(n, 1)), np.full(n, 0.1)
    Y[0] = 1e6
    assert_is_of(counted(sizes, coded, Y, w, [20_000, 40_000]), sizes, coded, Y, w)


def test_no_indicator_is_ever_made(monkeypatch):
    internals.forbid(monkeypatch, "make indicators")
    frame = houses()
    t = dridge.table(frame, categorical=CATEGORICAL)
    blocks = {"area": frame.area.to_numpy(), "a": t[["town", "look"]], "b": t[["floor"]]}
    for X, cv in [(t[FEATURES], "gcv"), (t[FEATURES], 3), (blocks, 3)]:
        model = dridge.RidgeCV([1.0], cv=cv).fit(X, t["price"])
        assert_close(model.coef_, truth.ridge(by_hand(frame)[0], frame.price, 1.0)[0])


@pytest.mark.both_devices
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
@pytest.mark.parametrize("features", [FEATURES, CATEGORICAL])
def test_on_either_device(features, precision, tolerance):
    frame = houses()
    t = dridge.table(frame, categorical=CATEGORICAL)
    with dridge.set_options(precision=precision):
        ours = statistics_of(dridge.summarize(t[features], t["price"], t["weight"]))
    dense = statistics_of(dridge.summarize(by_hand(frame, features)[0], frame.price, frame.weight))
    assert_close(ours.scatter.xx, dense.scatter.xx, tolerance)
    assert_close(ours.scatter.xy, dense.scatter.xy, tolerance)


@pytest.mark.parametrize("cv", ["gcv", 3])
def test_a_null_is_named_in_any_tile(cv):
    X = pd.DataFrame({"k": pd.Categorical(["a", "b", "a", None, "a", "a"])})
    with pytest.raises(ValueError, match=r'NaN at row 3, column 0 \("k"\)'):
        dridge.RidgeCV(cv=cv).fit(X, np.arange(6.0))
