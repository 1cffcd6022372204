"""A dict of blocks gives what the matrix of them side by side gives."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold

import dridge
from dridge.design.opening import open_data
from tests import truth
from tests.internals import cut_tiles
from tests.stores import write
from tests.truth import assert_close

rng = np.random.default_rng(0)
A, B = rng.normal(size=(40, 3)), rng.integers(-3, 4, (40, 7)).astype(np.int8)
C = rng.normal(size=(40, 30)) * (rng.random((40, 30)) < 0.05)
y = A[:, 0] + B[:, 1] + rng.normal(size=40)
FRAME = pd.DataFrame({"age": A[:, 0], "sex": pd.Categorical(list("fmm") * 13 + ["x"])})
DUMMIES = pd.get_dummies(FRAME).to_numpy(float)
HOLDERS = [
    np.asarray,
    np.asfortranarray,
    scipy.sparse.csr_array,
    lambda a: da.from_array(a, (9, 2)),
    lambda a: da.from_array(a, (16, -1)).map_blocks(scipy.sparse.csr_array),
    pd.DataFrame,
    lambda a: dd.from_pandas(pd.DataFrame(a), npartitions=3),
]


@given(
    st.lists(st.sampled_from(HOLDERS), min_size=3, max_size=3),
    st.permutations([A, B, C]),
    st.sampled_from(["gram", "tsqr", "dual", "cg"]),
    st.integers(2, 40),
)
def test_blocks_of_any_kinds_in_any_order(holders, arrays, solver, tile):
    X = {key: hold(each) for key, hold, each in zip("abc", holders, arrays, strict=True)}
    coef, intercept = truth.ridge(np.hstack(arrays), y, 1.0)
    with pytest.MonkeyPatch.context() as patch:
        cut_tiles(patch, tile)
        model = dridge.Ridge(solver=solver).fit(X, y)
        predicted = model.predict(dict(reversed(X.items())))
    assert_close(model.coef_, coef, 1e-8)
    assert_close(predicted, np.hstack(arrays) @ coef + intercept, 1e-8)


def test_blocks_keep_their_dtype_chunks_and_sparsity(tmp_path):
    X = {"a": A, "b": write(tmp_path / "b", B, (40, 2)), "c": scipy.sparse.csr_array(C)}
    source = open_data(X, missing="raise", owner="Ridge").X
    cursor, kinds = source.whole().cursor(1, 2, dridge.backends.Workspace()), []
    for start in (0, 3, 5, 10):
        cursor.ready(start)
        panel = cursor.lines(start, start + 1)
        kinds.append((panel.dtype, scipy.sparse.issparse(panel)))
    assert kinds == [(np.float64, False), (np.int8, False), (np.int8, False), (np.float64, True)]
    assert [source.edge_before(1, j) for j in range(3, 10)] == [3, 3, 5, 5, 7, 7, 9]


@pytest.mark.parametrize("solver", ["gram", "dual"])
def test_penalty_factor_by_block_and_by_column(solver):
    X, dense = {"own": FRAME, "b": B, "z": A[:, 1]}, np.column_stack([DUMMIES, B, A[:, 1]])
    for given_factors, factors in [
        ({"z": 0, "b": 2}, [1] * 4 + [2] * 7 + [0]),
        ({"own": 3, "age": 0}, [0, 3, 3, 3] + [1] * 8),
        ({"own": {"sex": 5}, "b": np.arange(7)}, [1, 5, 5, 5, *range(7), 1]),
        (np.arange(10), [0, 1, 1, 1, *range(2, 10)]),
    ]:
        model = dridge.Ridge(penalty_factor=given_factors, solver=solver).fit(X, y)
        assert_close(model.coef_, dridge.Ridge(penalty_factor=factors).fit(dense, y).coef_, 1e-9)


def test_penalty_factor_by_the_columns_of_a_frame():
    for X, factors in ((FRAME, {"age": 0}), (pd.DataFrame(DUMMIES), {0: 0})):
        expected = dridge.Ridge(penalty_factor=[0, 1, 1, 1]).fit(DUMMIES, y).coef_
        assert_close(dridge.Ridge(penalty_factor=factors).fit(X, y).coef_, expected)


def test_names_say_which_block_where_that_is_needed():
    other = pd.DataFrame(A[:, :2], columns=["age", "dose"])
    model = dridge.Ridge().fit({"own": FRAME, "b": B[:, :2], "z": A[:, 1]}, y)
    assert list(model.coef_names_) == ["age", "sex=f", "sex=m", "sex=x", "b[0]", "b[1]", "z"]
    assert model.n_features_in_ == 5
    assert not hasattr(model, "feature_names_in_")
    model.fit({"now": other[["age"]], "then": other}, y)
    assert list(model.feature_names_in_) == ["now[age]", "then[age]", "then[dose]"]


def test_summaries_of_blocks_merge_with_other_levels():
    halves = [slice(0, 20), slice(20, 40)]
    parts = [({"b": B[rows], "own": FRAME[rows]}, y[rows]) for rows in halves]
    expected = truth.ridge(np.hstack([B, DUMMIES]), y, 1.0)[0]
    first, second = (dridge.summarize(*part) for part in parts)
    assert_close(dridge.Ridge().fit_summary(first + second).coef_, expected)
    assert_close(dridge.Ridge().partial_fit(*parts[0]).partial_fit(*parts[1]).coef_, expected)


def test_a_splitter_counts_rows_and_not_blocks():
    cv = KFold(3, shuffle=True, random_state=0)
    ours, plain = (dridge.RidgeCV(cv=cv).fit(X, y) for X in ({"a": A, "b": B}, np.hstack([A, B])))
    assert_close(ours.cv_errors_, plain.cv_errors_)
    assert_close(ours.predict(np.hstack([A, B])), plain.predict({"a": A, "b": B}))


@pytest.mark.parametrize(
    ("X", "factors", "message"),
    [
        ({}, None, "dict with no blocks"),
        ({1: A}, None, "block named 1"),
        ({"a": A, "b": B[1:]}, None, r'X\["a"\] has 40 rows but X\["b"\] has 39'),
        ({"a": A, "b": B[:, :0]}, None, r'X\["b"\] has 0 feature'),
        ({"a": {"b": A}}, None, "Only X may be a dict"),
        ({"a": A, "b": np.where(B[0, 0] == B, np.nan, B)}, None, 'row 0, block "b", column 0'),
        ({"a": A}, {"b": 0}, 'names "b", which is no block or column of X. X has "a"'),
        ({"a": A}, {"a": -1}, "at least 0"),
        (A, {"a": 0}, "X has no names"),
    ],
)
def test_bad_blocks_are_refused(X, factors, message):
    with pytest.raises(ValueError, match=message):
        dridge.Ridge(penalty_factor=factors).fit(X, y)


def test_later_blocks_must_be_those_of_the_fit():
    model = dridge.Ridge().fit({"a": A, "own": FRAME}, y)
    as_text = FRAME.astype({"sex": str})
    assert_close(model.predict({"own": as_text, "a": A}), model.predict({"a": A, "own": FRAME}))
    for X, message in [
        ({"a": A, "b": FRAME}, 'It adds "b" and lacks "own"'),
        ({"a": A[:, :2], "own": FRAME}, r'X\["a"\] has 2 features'),
        ({"a": A, "own": FRAME[["sex", "age"]]}, "another order"),
        (np.hstack([A, DUMMIES]), "same form each time"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X)
    model.fit({"a": A, "own": FRAME[["age"]]}, y)
    with pytest.warns(UserWarning, match=r'X\["own"\] has no column names'):
        model.predict({"a": A, "own": A[:, :1]})
