"""A formula on every kind of table, on workers, under a budget, from a file and as a command."""

import pickle
import re
import sys

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone

import dridge
from tests import internals, memory
from tests.cli.test_cli import refused, run  # noqa: F401
from tests.formulas.common import mixed, sales
from tests.truth import assert_close

# ruff: noqa: F811

ROWS = sales().assign(unused=pd.Timestamp(0))
FORMULA = "log(y + 9) ~ s(x, k=6) + z * a + a:C(b) + re(shop) + re(shop, z) + offset(w / 9)"


@pytest.fixture(scope="module")
def expected():
    return mixed(FORMULA).fit(ROWS, sample_weight=ROWS["w"])


def parquet(path):
    for number, start in enumerate(range(0, len(ROWS), 150)):
        ROWS[start : start + 150].to_parquet(path / f"{number}.parquet", row_group_size=60)
    return dridge.table(path)


def csv(path):
    ROWS.to_csv(path / "rows.csv", sep=";", decimal=",", index=False)
    return dridge.table(path / "rows.csv")


TABLES = {
    "parquet": parquet,
    "csv": csv,
    "declared": lambda path: dridge.table(csv(path), categorical=["b", "x"]),
    "categories": lambda _: ROWS.astype({"a": "category", "b": "category"}),
    "arrow": lambda _: pa.table(ROWS),
    "dask": lambda _: dd.from_pandas(ROWS, 3),
    "filtered dask": lambda _: dd.from_pandas(ROWS, 3).query("x > 0"),
    "query": lambda _: dridge.table(duckdb.from_arrow(pa.table(ROWS))),
    "polars": lambda _: pytest.importorskip("polars").from_pandas(ROWS),
}


def assert_same(model, X, expected):
    assert list(model.coef_names_) == list(expected.coef_names_)
    assert_close(model.coef_, expected.coef_, 1e-7)
    assert_close(model.predict(X), expected.predict(ROWS), 1e-7)
    assert model.score(X) == pytest.approx(expected.score(ROWS))


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table(kind, expected, tmp_path):
    X = TABLES[kind](tmp_path)
    assert_same(mixed(FORMULA).fit(X, sample_weight=X["w"]), X, expected)
    assert_close(expected.predict(X), expected.predict(ROWS))


def test_some_rows_of_a_table(tmp_path):
    is_kept = (ROWS["shop"] != "s03").to_numpy()
    X = dridge.select(parquet(tmp_path), rows=is_kept)
    assert_close(mixed(FORMULA).fit(X).coef_, mixed(FORMULA).fit(ROWS[is_kept]).coef_, 1e-7)


@pytest.mark.parametrize("kind", ["parquet", "dask", "categories"])
def test_on_workers(kind, expected, client, tmp_path):
    X = TABLES[kind](tmp_path)
    assert_same(mixed(FORMULA).fit(X, sample_weight=X["w"]), X, expected)
    folded = dridge.RidgeCV(cv=3, formula="y ~ z * a + a:C(b)")
    assert_close(clone(folded).fit(X).coef_, folded.fit(ROWS).coef_, 1e-7)


def test_a_saved_model_takes_raw_rows_and_needs_no_parser(expected, tmp_path, monkeypatch):
    dridge.save(expected, tmp_path / "saved")
    written = mixed(FORMULA).fit(ROWS, sample_weight=ROWS["w"], out=tmp_path / "out")
    monkeypatch.setitem(sys.modules, "formulaic", None)
    monkeypatch.setitem(sys.modules, "dridge.formulas.algebra", None)
    for other in (dridge.load(tmp_path / "saved"), pickle.loads(pickle.dumps(expected)), written):
        assert other.get_params() == expected.get_params()
        assert str(dridge.report(other)) == str(dridge.report(expected))
        other.set_params(formula="y ~ x")
        assert_close(*(each.predict(ROWS, return_std=True) for each in (other, expected)), 0)


def test_a_checkpoint_resumes(tmp_path, monkeypatch, expected):
    internals.cut_tasks(monkeypatch, 4)
    internals.cut_tiles(monkeypatch, 50)
    (tmp_path / "rows").mkdir()
    X = parquet(tmp_path / "rows")
    with dridge.set_options(checkpoint=tmp_path / "saved"):
        with monkeypatch.context() as patch:
            internals.interrupt_after(patch, "save a task", 2)
            with pytest.raises(KeyboardInterrupt):
                mixed(FORMULA).fit(X, sample_weight=X["w"])
        with pytest.raises(ValueError, match="checkpoint"):
            mixed(FORMULA.replace("w / 9", "w / 8")).fit(X, sample_weight=X["w"])
        model = mixed(FORMULA).fit(X, sample_weight=X["w"])
    assert_same(model, X, expected)


def test_memory_stays_within_the_budget(tmp_path):
    rows = sales(200_000)
    rows["cell"] = np.arange(len(rows)) % 300
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=20_000)
    X = dridge.table(tmp_path / "rows.parquet")
    model = mixed("y ~ s(x) + s(z) + a:C(b) + re(shop, z) + re(cell)")
    whole = clone(model).fit(X)
    with dridge.set_options(memory_limit="40MB"):
        assert memory.peak_of(lambda: model.fit(X)) < 40e6
    assert_close(model.predict(rows[:99]), whole.predict(rows[:99]), 1e-6)


def test_a_refusal_names_the_term_and_a_limit_that_will_do():
    n = 300_000
    rows = pd.DataFrame({"a": np.arange(n) % 701, "b": np.arange(n) % 499, "y": np.arange(n) % 3})
    model = dridge.Ridge(formula="y ~ C(a):C(b)")
    with (
        dridge.set_options(memory_limit="5MB"),
        pytest.raises(ValueError, match=r"C\(a\):C\(b\)") as refusal,
    ):
        model.fit(rows)
    with dridge.set_options(memory_limit=re.search(r'limit="(.*?)"', str(refusal.value))[1]):
        assert len(model.fit(rows).coef_) == n


def test_the_command(run, refused, tmp_path, monkeypatch, expected):
    monkeypatch.chdir(tmp_path)
    ROWS.drop(columns="unused").to_csv("rows.csv", index=False)
    ROWS.drop(columns="y").to_parquet("new.parquet")
    run(f"fit rows.csv --formula '{FORMULA}' --weights w -o model.zarr")
    run("predict model.zarr new.parquet --keep shop -o predicted.csv")
    assert_close(pd.read_csv("predicted.csv")["prediction"], expected.predict(ROWS), 1e-7)
    run("show model.zarr --plot model.png --table table.csv")

    run("fit rows.csv --formula 'y ~ . - count' --weights w --by a --alpha 2 -o grouped.zarr")
    assert list(dridge.load("grouped.zarr").feature_names_in_) == ["x", "z", "b", "shop", "a"]

    counts = "count ~ s(x) + a + offset(log(w))"
    run(f"fit rows.csv --formula '{counts}' --family poisson -o counts.zarr")
    run("predict counts.zarr new.parquet -o counts.csv")
    means = dridge.GLMRidgeCV(formula=counts).fit(ROWS).predict(ROWS)
    assert_close(pd.read_csv("counts.csv")["prediction"], means, 1e-7)

    assert "--target" in refused("fit rows.csv --formula 'y ~ x' --target y", 2)
    assert "--alpha" in refused("fit rows.csv --formula 'y ~ s(x)' --alpha 1", 2)
    assert "y before a ~" in refused("fit rows.csv --formula 'x + z'", 2)
    assert 'nearest it has: "shop"' in refused("fit rows.csv --formula 'y ~ re(shops)'")
