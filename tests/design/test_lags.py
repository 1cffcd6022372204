"""`dridge.lagged` against the matrix built by hand. `test_unknown_lags.py` has its default."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import dridge
from tests import truth
from tests.internals import cut_tiles
from tests.stores import counted
from tests.truth import assert_close

X, y = truth.regression(26, 3)
HOLDERS = [
    np.asarray,
    np.asfortranarray,
    scipy.sparse.csr_array,
    pd.DataFrame,
    lambda a: da.from_array(a, (4, 2)),
]


def by_hand(X, lags, groups=None, fill=0.0):
    n, p = X.shape
    groups, found = np.zeros(n) if groups is None else groups, np.full((n, len(lags), p), fill)
    for i in range(n):
        for k, lag in enumerate(lags):
            first, last = sorted((i, i - lag))
            if first >= 0 and last < n and len(set(groups[first : last + 1])) == 1:
                found[i, k] = X[i - lag]
    return found.reshape(n, -1)


@pytest.mark.filterwarnings("ignore:The groups of lagged interleave")
@given(
    st.sampled_from(HOLDERS),
    st.lists(st.integers(-5, 7) | st.sampled_from([-40, 25, 26]), min_size=1, max_size=4)
    | st.integers(-4, 3).map(lambda first: range(first, first + 3)),
    st.none() | st.integers(1, 12),
    st.sampled_from(["gram", "dual", "cg"]),
    st.integers(1, 26),
    st.sampled_from([0.0, 2.5]),
)
def test_any_lags_runs_and_tiles(hold, lags, run, solver, tile, fill):
    groups = None if run is None else np.array(["a", "b"])[np.arange(26) // run % 2]
    view = dridge.lagged(hold(X), lags, groups=groups, fill=fill)
    dense = by_hand(X, lags, groups, fill)
    coef, intercept = truth.ridge(dense, y, 1.0)
    with pytest.MonkeyPatch.context() as patch:
        cut_tiles(patch, tile)
        model = dridge.Ridge(solver=solver).fit(view, y)
        assert_close(model.predict(view), dense @ coef + intercept, 1e-8)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)


def test_lags_and_selections_compose():
    backwards = dridge.select(X, rows=slice(None, None, -1), columns=[2, 0])
    inner = dridge.lagged(backwards, [0, 3], fill=0)
    later = dridge.select(inner, rows=slice(4, None), columns=[1, 2, 3])
    view = dridge.lagged(later, [1, -1], fill=0)
    dense = by_hand(by_hand(X[::-1][:, [2, 0]], [0, 3])[4:, 1:], [1, -1])
    assert_close(dridge.Ridge().fit(view, y[4:]).coef_, truth.ridge(dense, y[4:], 1.0)[0])


def test_a_nan_reaches_only_the_rows_that_lag_it():
    gaps = X.copy()
    gaps[[0, 25], 1] = np.nan
    model = dridge.Ridge(missing="drop").fit(dridge.lagged(gaps, [2, 3], fill=0), y)
    assert model.n_dropped_ == 2
    with pytest.raises(ValueError, match=r"row 2, column 1 \(lag=2, feature\[1\]\)"):
        dridge.Ridge().fit(dridge.lagged(gaps, [2, 3], fill=0), y)


def test_whole_numbers_take_a_fill_that_is_not_whole():
    counts = np.arange(26, dtype=np.int8)[:, None] % 7
    model = dridge.Ridge().fit(dridge.lagged(counts, [1, 2], fill=-0.5), y)
    assert_close(model.coef_, truth.ridge(by_hand(counts, [1, 2], fill=-0.5), y, 1.0)[0])


def test_a_vector_is_one_column_and_names_are_kept():
    assert_close(
        dridge.Ridge().fit(dridge.lagged(y, [1, 2], fill=0), y).coef_,
        truth.ridge(by_hand(y[:, None], [1, 2]), y, 1.0)[0],
    )
    model = dridge.Ridge().fit(dridge.lagged(pd.DataFrame(X, columns=list("abc")), [4, 1]), y)
    assert model.to_xarray()["coef"].sel(lag=1, feature="b") == model.coef_[4]
    with pytest.raises(ValueError, match='coordinate "lag"'):
        model.predict(dridge.lagged(pd.DataFrame(X, columns=list("abc")), [1, 4]))


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_a_categorical_column_is_lagged_as_its_indicators(solver):
    frame = pd.DataFrame({"x": X[:, 0], "event": pd.Categorical(np.resize(list("aabca"), 26))})
    groups = np.arange(26) // 10
    dense = by_hand(pd.get_dummies(frame).to_numpy(float), [0, 2], groups)
    model = dridge.Ridge(solver=solver).fit(dridge.lagged(frame, [0, 2], groups=groups, fill=0), y)
    coef, intercept = truth.ridge(dense, y, 1.0)
    assert_close(model.coef_, coef)
    assert list(model.coef_names_[3:6]) == ["event[lag=0]=c", "x[lag=2]", "event[lag=2]=a"]
    new = dridge.lagged(frame[:2].astype({"event": str}), [0, 2], fill=0)
    assert_close(model.predict(new), dense[:2] @ coef + intercept)


def test_no_lag_is_stored_and_chunks_are_read_about_once(tmp_path):
    long, target = truth.regression(40_000, 4)
    store = counted(tmp_path / "X", long, (5000, 4))
    model = dridge.Ridge().fit(X, y)
    tracemalloc.start()
    model.fit(dridge.lagged(store, range(50)), target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * long.nbytes / 3
    assert store.passes <= 3  # a chunk may be shared by two tasks, and lagged into a third


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lags": []}, "whole numbers"),
        ({"lags": [0.5]}, "whole numbers"),
        ({"lags": [1], "fill": np.nan}, "finite number"),
        ({"lags": [1], "fill": "mean"}, "finite number"),
        ({"lags": [1], "groups": np.zeros(25)}, "26 rows but the groups of X has 25"),
        ({"lags": [1], "groups": np.zeros((26, 2))}, "one value for each row"),
        ({"lags": [1], "groups": np.r_[np.zeros(25), np.nan]}, "missing at row 25"),
    ],
)
def test_bad_lags_and_groups_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge().fit(dridge.lagged(X, **arguments), y)


@pytest.mark.parametrize(
    ("shape", "chunks", "n_lags", "columns"),
    [
        ((50, 4), (10, 3), 3, [0, 1, 8]),
        # Mistaken for the later ones, the first two pieces would still have four columns in all.
        ((50, 8), (10, 4), 5, [2, 3, 4, 5, 18, 36, 37, 38]),
    ],
)
def test_parts_of_a_dask_chunk_that_start_together_are_kept_apart(shape, chunks, n_lags, columns):
    values, target = truth.regression(*shape)
    lags = list(range(n_lags))
    view = dridge.lagged(da.from_array(values, chunks), lags, fill=0)
    model = dridge.Ridge().fit(dridge.select(view, columns=columns), target)
    assert_close(model.coef_, truth.ridge(by_hand(values, lags)[:, columns], target, 1.0)[0])
