"""Dask frames that `get_dummies` has made much wider than what is read."""

import re
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dridge
from tests import truth


def towns(n_rows, n_towns):
    rng = np.random.default_rng(0)
    town = pd.Categorical(rng.integers(0, n_towns, n_rows), range(n_towns)).rename_categories(str)
    return pd.DataFrame({"a": rng.normal(size=n_rows), "town": town, "y": rng.normal(size=n_rows)})


@pytest.mark.parametrize(
    "encode",
    [
        lambda library, frame: library.get_dummies(frame[["a", "town"]]),
        lambda library, frame: library.get_dummies(frame).drop(columns=["y", "unused"]),
        lambda library, frame: library.concat([frame.a, library.get_dummies(frame.town)], axis=1),
    ],
)
def test_dummies_of_parquet_files_with_an_unused_column(encode, tmp_path):
    table = towns(50, 4).astype({"town": object}).assign(unused=1.0)
    dd.from_pandas(table, 3).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path).categorize("town")
    model = dridge.Ridge(solver="dual").fit(encode(dd, frame), frame["y"])
    X = encode(pd, table)[model.feature_names_in_]
    truth.assert_close(model.coef_, truth.ridge(X, table["y"], 1.0)[0])


def test_dummies_of_a_split_without_a_seed_are_counted_in_the_same_draw():
    table = towns(200, 4).assign(unused=0)
    table["y"] = 3 * table["a"]
    frame = dd.from_pandas(table, 4)[["a", "town", "y"]].random_split([0.5, 0.5])[0]
    model = dridge.Ridge(1e-3, solver="dual").fit(dd.get_dummies(frame[["a", "town"]]), frame["y"])
    assert model.coef_[0] == pytest.approx(3, abs=1e-3)


def peak_and_refusal(X, y, limit):
    refusal = None
    tracemalloc.start()
    try:
        with dridge.set_options(memory_limit=limit):
            dridge.Ridge().fit(X, y)
    except ValueError as error:
        refusal = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak, refusal


@pytest.mark.parametrize(("reader", "width"), [("parquet", 2100), ("csv", 300)])
def test_dummies_over_the_budget_are_refused_before_they_are_built(reader, width, tmp_path):
    table = towns(40_000, width)
    getattr(table, f"to_{reader}")(tmp_path / "d", index=False)
    frame = getattr(dd, f"read_{reader}")(tmp_path / "d")
    frame = frame[frame["a"] < 3].astype({"town": str}).astype({"town": table["town"].dtype})
    peak, refusal = peak_and_refusal(dd.get_dummies(frame[["a", "town"]]), frame["y"], "20MB")
    assert peak < 20e6
    assert int(re.search(r'memory_limit="(\d+)MB"', refusal)[1]) * 1e6 > 8 * 39_000 * width


def test_the_limit_that_a_refusal_names_suffices(tmp_path):
    towns(16_000, 100).to_csv(tmp_path / "d.csv", index=False)
    frame = dd.read_csv(tmp_path / "d.csv").astype({"town": pd.CategoricalDtype(range(100))})
    X, y = dd.get_dummies(frame[["a", "town"]]), frame["y"]
    named = int(re.search(r'memory_limit="(\d+)MB"', peak_and_refusal(X, y, "20MB")[1])[1])
    peak, refusal = peak_and_refusal(X, y, f"{named}MB")
    assert refusal is None
    assert peak < named * 1e6
