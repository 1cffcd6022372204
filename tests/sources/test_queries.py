"""A query gives its rows in no fixed order, so all that belongs together comes from one run."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dridge
from tests import truth

X, Y = truth.regression(200, 3)
FEATURES = list("abc")
ROWS = pd.DataFrame(X, columns=FEATURES).assign(y=Y, key=range(200))
COEF, INTERCEPT = truth.ridge(X, Y, 1.0)


@pytest.fixture(params=["polars", "duckdb"])
def query(request):
    library = pytest.importorskip(request.param)
    if request.param == "polars":
        return library.from_pandas(ROWS).lazy().group_by("key").mean()
    return library.connect().from_df(ROWS).order("random()")


def test_a_query_is_paired_only_with_its_own_run(query):
    bare, t = query.select(*FEATURES), dridge.table(query)
    pairs = [
        (bare, query.select("y")),
        (bare, Y),
        (t[FEATURES], dridge.table(query)["y"]),
        ({"u": t["a"], "v": bare}, t["y"]),
        (dridge.select(query, columns=FEATURES), dridge.select(query, columns=["y"])),
    ]
    for pair in pairs:
        with pytest.raises(ValueError, match=r"same run.*one t = dridge\.table\(query\)"):
            dridge.Ridge().fit(*pair)
    truth.assert_close(dridge.Ridge().fit(t[FEATURES], t["y"]).coef_, COEF)
    result = query.collect() if hasattr(query, "collect") else query.df()
    truth.assert_close(dridge.Ridge().fit(result[FEATURES], result["y"].to_numpy()).coef_, COEF)


def test_a_bare_query_is_not_predicted(query):
    bare = query.select(*FEATURES)
    model = dridge.Ridge().fit(ROWS[FEATURES], Y)
    for given in (bare, dridge.select(bare, rows=slice(9))):
        for method in (model.predict, model.leverage):
            with pytest.raises(ValueError, match=r"X is a query.*dridge\.table\(query\)"):
                method(given)


def check_columns_come_back(t):
    predicted = dridge.Ridge().fit(ROWS[FEATURES], Y).predict(t[FEATURES])
    for keys in (np.asarray(t["key"]), pa.table(t[["key", "y"]])["key"].to_numpy()):
        truth.assert_close(predicted, X[keys] @ COEF + INTERCEPT)
    truth.assert_close(np.asarray(t[FEATURES]), X[keys])


def test_the_table_of_a_query_gives_its_columns_in_the_order_of_its_predictions(query):
    check_columns_come_back(dridge.table(query))


def test_any_table_gives_its_columns_in_the_order_of_its_predictions(tmp_path):
    rows = ROWS[::-1].reset_index(drop=True)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    dd.from_pandas(rows, 9).to_parquet(tmp_path / "parts")
    sample = dd.read_parquet(tmp_path / "parts").sample(frac=0.5, random_state=0)
    stream = pa.table(rows).to_reader()
    for source in (rows, tmp_path / "rows.csv", tmp_path / "parts", sample, stream):
        check_columns_come_back(dridge.table(source))
