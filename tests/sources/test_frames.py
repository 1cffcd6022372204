"""What is particular to pandas and Dask dataframes."""

import tracemalloc
from collections import Counter
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

import dridge
from tests import truth

FEATURES = ["a", "b", "c"]
held = pytest.mark.parametrize(
    "hold", [lambda f: f, lambda f: dd.from_pandas(f, npartitions=3)], ids=["pandas", "dask"]
)


@pytest.fixture
def frame():
    X, y = truth.regression(40, 3)
    return pd.DataFrame(X, columns=FEATURES).assign(y=y, w=truth.weights(40))


@pytest.mark.parametrize(
    "name", ["Ridge", "RidgeCV", "RidgeClassifierCV", "PCR", "KernelRidge", "KernelRidgeCV"]
)
def test_names_are_checked_as_scikit_learn_checks_them(name):
    check_dataframe_column_names_consistency(name, getattr(dridge, name)())


@held
def test_names_are_kept_and_checked(frame, hold):
    data = hold(frame)
    model = dridge.Ridge().fit(data[FEATURES], data["y"])
    assert model.feature_names_in_.tolist() == FEATURES
    with pytest.raises(ValueError, match="same order"):
        model.predict(data[["b", "a", "c"]])
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- w\n.*missing:\n- c\n"):
        model.predict(data[["a", "b", "w"]])
    with pytest.warns(UserWarning, match="X has no column names"):
        model.predict(frame[FEATURES].to_numpy())
    assert model.score(data[FEATURES], data["y"].rename("observed")) > 0.5


def test_targets_in_another_order_are_refused(frame):
    model = dridge.Ridge().fit(frame[FEATURES], frame[["y", "w"]])
    with pytest.raises(ValueError, match=r"columns of y .* another order"):
        model.score(frame[FEATURES], frame[["w", "y"]])


def test_numbered_columns_have_no_names(frame):
    model = dridge.Ridge().fit(frame[FEATURES], frame["y"])
    assert not hasattr(model.fit(pd.DataFrame(np.eye(40)), frame["y"]), "feature_names_in_")


@held
def test_nullable_and_boolean_columns_are_numbers(frame, hold):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.integers(0, n, 40) for n in (9, 2, 2, 200, 9, 2)]).astype(float)
    values[3, 0] = values[5, 1] = values[8, 4] = values[9, 5] = np.nan
    dtypes = ["Int64", "boolean", "bool", "uint8", "int32[pyarrow]", "bool[pyarrow]"]
    X = pd.DataFrame(values).astype("Int64").astype(dict(enumerate(dtypes)))
    X.columns = dtypes
    with pytest.raises(ValueError, match=r'NaN at row 3\b.*column 0 \("Int64"\)'):
        dridge.Ridge().fit(hold(X[:5]), frame["y"][:5])
    model = dridge.Ridge(missing="drop").fit(hold(X), frame["y"])
    used = ~np.isnan(values).any(axis=1)
    truth.assert_close(model.coef_, truth.ridge(values[used], frame["y"][used], 1.0)[0])


def test_objects_that_are_numbers_are_numbers():
    X = pd.DataFrame(
        {"d": [Decimal("1.5"), None, Decimal(2), Decimal(4)], "b": [True, 0.5, pd.NA, False]}
    )
    model = dridge.Ridge(missing="drop").fit(X, [1, 2, 3, 5])
    truth.assert_close(model.coef_, truth.ridge([[1.5, 1], [4, 0]], [1, 5], 1.0)[0])


@held
@pytest.mark.parametrize(
    ("column", "holds"),
    [
        (["1.5", "north"] * 20, "text"),
        (pd.date_range("2020", periods=40), "dates"),
        (pd.date_range("2020", periods=40, tz="UTC"), "dates"),
        (pd.period_range("2020", periods=40, freq="D"), "dates"),
        (pd.to_timedelta(range(40), unit="s"), "durations"),
    ],
)
def test_a_column_that_is_not_numbers_is_named(frame, hold, column, holds):
    data = hold(frame.assign(odd=column, town="Ur"))
    with pytest.raises(ValueError, match=rf'X, column 1 \("odd"\), holds {holds}.*: "town"'):
        dridge.Ridge().fit(data[["a", "odd", "town"]], data["y"])
    with pytest.raises(ValueError, match=rf'y, column 0 \("odd"\), holds {holds}'):
        dridge.Ridge().fit(data[FEATURES], data["odd"])


@pytest.mark.parametrize("reader", [pd.read_csv, dd.read_csv])
def test_a_csv_file_with_gaps_and_words(reader, tmp_path):
    lines = ["area,garden,price", "1.5,True,3", "2,,4", "4,False,5.5", ",,", "3,True,7"]
    (tmp_path / "d.csv").write_text("\n".join(lines))
    data = reader(tmp_path / "d.csv")
    model = dridge.Ridge(missing="drop").fit(data[["area", "garden"]], data["price"])
    truth.assert_close(model.coef_, truth.ridge([[1.5, 1], [4, 0], [3, 1]], [3, 5.5, 7], 1.0)[0])

    (tmp_path / "spoilt.csv").write_text("\n".join([*lines, '"1,200.5",True,9']))
    data = reader(tmp_path / "spoilt.csv")
    with pytest.raises(ValueError, match=r'\("area"\), holds text.*row 5 has "1,200.5".*thousands'):
        model.fit(data[["area", "garden"]], data["price"])


def test_the_word_among_numbers_is_shown(frame):
    X = frame[FEATURES].astype(object)
    X.iloc[17, 2] = "n.a."
    with pytest.raises(ValueError, match=r'\("c"\), holds text.*row 17 has "n\.a\."'):
        dridge.Ridge().fit(X, frame["y"])


@held
@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_groups_may_be_text(frame, hold, dtype):
    towns = np.random.default_rng(0).choice(["Ur", "Uruk", "Kish", "Nippur", "Lagash"], 40)
    data = hold(frame.assign(town=pd.Series(towns, dtype=dtype)))
    model = dridge.RidgeCV([2.0], cv=3).fit(data[FEATURES], data["y"], groups=data["town"])
    X, y = frame[FEATURES].to_numpy(), frame["y"].to_numpy()
    expected = truth.cv_error(X, y, 2.0, list(GroupKFold(3).split(X, y, towns)))
    truth.assert_close(model.cv_errors_, [expected])


@held
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_class_labels_may_be_text(frame, hold, dtype):
    labels = np.where(frame["y"] > frame["y"].median(), "high", "low")
    data = hold(frame.assign(label=pd.Series(labels, dtype=dtype)))
    model = dridge.RidgeClassifierCV([2.0]).fit(data[FEATURES], data["label"])
    assert model.classes_.tolist() == ["high", "low"]
    coef, _ = truth.ridge(frame[FEATURES], np.where(labels == "low", 1, -1), 2.0)
    truth.assert_close(model.coef_.ravel(), coef)


@pytest.mark.parametrize(("cv", "passes"), [("gcv", 1), (4, 2)])
def test_one_lazy_frame_is_read_once_in_each_pass(frame, cv, passes):
    reads, asked = Counter(), set()

    def read(i, _, columns=None):
        reads[i] += 1
        asked.update(columns)
        return frame.assign(unused=0)[10 * i : 10 * i + 10][columns]

    lazy = dd.from_map(read, range(4), args=[cv], meta=frame.assign(unused=0)[:0])
    lazy = lazy[lazy["w"] > 0]
    model = dridge.RidgeCV([2.0], cv=cv).fit(lazy[FEATURES].fillna(0), 2 * lazy["y"], lazy["w"])
    assert reads == dict.fromkeys(range(4), passes)
    assert asked == {*FEATURES, "y", "w"}
    coef, _ = truth.ridge(frame[FEATURES], 2 * frame["y"], 2.0, frame["w"])
    truth.assert_close(model.coef_, coef)


def test_a_frame_is_read_once_where_X_needs_all_of_its_columns(frame):
    reads = Counter()

    def read(i, columns=None):
        reads[i] += 1
        return frame[20 * i : 20 * i + 20][columns or frame.columns]

    lazy = dd.from_map(read, range(2), meta=frame[:0])
    model = dridge.Ridge().fit(lazy.map_partitions(lambda part: part[FEATURES]), lazy["y"])
    assert reads == {0: 1, 1: 1}
    truth.assert_close(model.coef_, truth.ridge(frame[FEATURES], frame["y"], 1.0)[0])


@pytest.mark.parametrize(
    "options",
    [{}, {"split_row_groups": True}, {"filesystem": "arrow"}, {"filters": [("w", ">", 0)]}],
    ids=str,
)
def test_parquet_files_however_they_are_read(frame, options, tmp_path):
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path, row_group_size=6)
    kept = frame[frame["w"] > 0] if "filters" in options else frame
    coef, intercept = truth.ridge(kept[FEATURES], kept["y"], 1.0)
    whole, X, y = (
        dd.read_parquet(tmp_path, columns=columns, **options) for columns in (None, FEATURES, ["y"])
    )
    for given in ((X, y), (whole[FEATURES], whole["y"])):
        predicted = dridge.Ridge().fit(*given).predict(given[0])
        truth.assert_close(predicted, given[0].compute() @ coef + intercept)


@pytest.mark.parametrize("filtered", [False, True])
def test_parquet_partitions_over_the_budget_are_refused(filtered, tmp_path):
    pd.DataFrame(np.ones((400_000, 8)), columns=[*"abcdefgy"]).to_parquet(tmp_path / "d.parquet")
    lazy = dd.read_parquet(tmp_path / "d.parquet")
    lazy = lazy.dropna() if filtered else lazy
    with dridge.set_options(memory_limit="60MB"), pytest.raises(ValueError, match="budget is 60"):
        dridge.Ridge().fit(lazy.drop(columns="y"), lazy["y"])


def test_a_shuffled_frame_keeps_its_rows_together(frame):
    lazy = dd.from_pandas(frame.assign(key=np.arange(40) % 7), npartitions=5)
    lazy = lazy.merge(dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=3), on="key")
    model = dridge.Ridge().fit(lazy[FEATURES], lazy["y"], 2)
    truth.assert_close(model.coef_, truth.ridge(frame[FEATURES], frame["y"], 0.5)[0])


def test_files_that_list_their_columns_in_different_orders(frame):
    parts = [frame[FEATURES][:20], frame[FEATURES[::-1]][20:]]
    X = dd.from_map(lambda i: parts[i], [0, 1], meta=parts[0][:0], enforce_metadata=False)
    model = dridge.Ridge().fit(X, frame["y"])
    truth.assert_close(model.coef_, truth.ridge(frame[FEATURES], frame["y"], 1.0)[0])


def test_a_frame_that_is_filtered_to_nothing_has_no_rows(frame):
    lazy = dd.from_pandas(frame, npartitions=3).query("w < 0")
    with pytest.raises(ValueError, match="X has no rows"):
        dridge.Ridge().fit(lazy[FEATURES], lazy["y"])


def test_frames_that_are_filtered_differently_are_refused(frame):
    lazy = dd.from_pandas(frame, npartitions=3)
    with pytest.raises(ValueError, match=r"rows in X but \d+ in y|X has 40 rows but y has"):
        dridge.Ridge().fit(lazy[FEATURES], lazy["y"][lazy["w"] > 0])


def test_a_frame_of_mixed_dtypes_is_neither_copied_whole_nor_changed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 99, (210_000, 24)))
    X = X.astype({0: "Int64", 1: "float32", 2: "bool", 3: "Float64"})
    y, before = X[5] + rng.normal(size=len(X)), X.copy()
    model = dridge.Ridge().fit(X[:99], y[:99])
    tracemalloc.start()
    with dridge.set_options(memory_limit="20MB"):
        model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 < X.size * 8 / 2
    assert X.equals(before)
