"""The command on tables: CSV, categorical columns, and predictions as files."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import dridge
from tests import truth
from tests.cli.test_cli import refused, run  # noqa: F401
from tests.elimination.common import panel
from tests.groups.test_cells import field
from tests.tables import arrow, by_hand, houses
from tests.truth import assert_close

# ruff: noqa: F811
HOUSES = houses()[["area", "town", "floor", "price"]].assign(id=[f"{i:03}" for i in range(90)])
DENSE, NAMES = by_hand(HOUSES, ["area", "town", "floor"])
COEF, INTERCEPT = truth.ridge(DENSE, HOUSES.price, 2.0)
FIT = "--target price --features area,town,floor --categorical town,floor --alpha 2 -o m.zarr"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HOUSES.to_csv("rows.csv", index=False)
    HOUSES.to_parquet("rows.parquet", row_group_size=25)


def read(path):
    return pd.read_csv(path, dtype={"id": str}) if path.endswith("csv") else pd.read_parquet(path)


@pytest.mark.each_once
@pytest.mark.parametrize("output", ["p.csv", "p.parquet"])
@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet"])
def test_from_a_table_to_a_file(data, output, run, refused):
    facts = run(f"fit {data} {FIT} --json")
    assert_close(pd.Series(facts["coef"], facts["feature_names"])[NAMES], COEF)
    line = f"predict m.zarr {data} --keep id,town -o {output}"
    run(line)
    assert "--overwrite" in refused(line)
    run(f"{line} --overwrite --std s{output}")
    written = read(output)
    assert list(written) == ["id", "town", "prediction"]
    assert (list(written.id), list(written.town)) == (list(HOUSES.id), list(HOUSES.town))
    assert_close(written.prediction, DENSE @ COEF + INTERCEPT)
    assert list(read(f"s{output}")) == ["id", "town", "std"]


def test_summaries_of_files_with_other_levels_merge(run):
    for i, part in enumerate([HOUSES[:30], HOUSES[30:]]):
        part.drop(columns="id").to_csv(f"{i}.csv", sep=";", decimal=",", index=False)
        flags = "--target price --categorical town,floor"
        run(f"summarize {i}.csv {flags} -o {i}.zarr")
    run("merge 0.zarr 1.zarr -o both.zarr")
    facts = run("fit both.zarr --alpha 2 --json")
    assert_close(pd.Series(facts["coef"], facts["feature_names"])[NAMES], COEF)


def test_kept_text_stays_text(run):
    texts = ["=1+1", "@x", 'a,"b"\nc', "-3.5", "+cmd", "é"] * 15
    HOUSES.assign(id=texts).to_parquet("new.parquet")
    run(f"fit rows.parquet {FIT}")
    run("predict m.zarr new.parquet --keep id -o p.parquet")
    assert list(read("p.parquet").id) == texts
    run("predict m.zarr new.parquet --keep id -o p.csv")
    with Path("p.csv").open(encoding="utf-8", newline="") as file:
        found = [row[0] for row in csv.reader(file)][1:7]
    assert found == ["'=1+1", "'@x", 'a,"b"\nc', "-3.5", "'+cmd", "é"]


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary(), pa.large_string(), pa.json_()])
def test_kept_text_of_any_type_stays_text(kind, run):
    texts = pa.array(["=1+1", None, "é"] * 30).cast(kind)
    pq.write_table(arrow(HOUSES.drop(columns="id")).append_column("id", texts), "new.parquet")
    run(f"fit rows.parquet {FIT}")
    run("predict m.zarr new.parquet --keep id -o p.csv")
    assert list(read("p.csv").id[:3].fillna("")) == ["'=1+1", "", "é"]


def test_kept_cells_of_a_csv_file_stay_as_typed(run):
    HOUSES.assign(id=["NA", " 1.50", "007"] * 30).to_csv("new.csv")
    run(f"fit rows.parquet {FIT}")
    run("predict m.zarr new.csv --keep column0,id,area -o p.parquet")
    written = read("p.parquet")
    assert list(written.id[:3]) == ["NA", " 1.50", "007"]
    assert list(written.area) == list(map(str, HOUSES.area))
    assert_close(written.prediction, DENSE @ COEF + INTERCEPT)


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        (lambda text: text + "1,Total,,,\n", "--reader-option skipfooter=1"),
        (lambda text: text.replace("t3", "NA"), "--reader-option keep_default_na=false"),
        (lambda text: text.replace("t3", '"t3', 1), "--reader-option quotechar="),
    ],
)
def test_a_remedy_for_a_csv_file_is_a_flag_that_works(change, flag, run, refused):
    Path("odd.csv").write_text(change(Path("rows.csv").read_text()))
    assert flag in refused(f"fit odd.csv {FIT}")
    assert run(f"fit odd.csv {FIT} {' '.join(shlex.split(flag))} --json")["n_samples"] == 90


def test_refusals_name_flags_and_spare_the_users_files(run, refused):
    assert "--categorical town" in refused("fit rows.csv --target price")
    assert 'nearest it has: "town"' in refused("fit rows.csv --target price --categorical twon")
    run(f"fit rows.csv {FIT}")
    assert ".parquet or .csv" in refused("predict m.zarr rows.csv --keep id -o p.zarr", 2)
    assert "never replaced" in refused("predict m.zarr rows.csv -o rows.parquet --overwrite")


def test_a_fit_is_reported_where_its_decomposition_would_not_fit(run):
    rng = np.random.default_rng(0)
    pd.DataFrame({"k": np.arange(2400) % 800, "y": rng.normal(size=2400)}).to_parquet("k.parquet")
    text = run("fit k.parquet --target y --categorical k --alpha 1 --memory-limit 50MB")
    assert "k=" in text
    assert "no degrees of freedom" in text


def test_bands(run, refused):
    line = "fit rows.csv --target price --features area,town,floor --categorical town,floor"
    t = dridge.table(HOUSES, categorical=["town", "floor"])
    X, y = t[["area", "town", "floor"]], t["price"]
    facts = run(f"{line} --bands -o m.zarr --json")
    assert facts["band_names"] == ["other", "town", "floor"]
    assert_close(facts["band_variance"], dridge.BandedRidgeCV().fit(X, y).variances_, 1e-5)
    assert "Bands" in run("show m.zarr --plot m.svg")
    facts = run(f"{line} --bands a,b,b --cv 3 --candidates 4 --json")
    model = dridge.BandedRidgeCV(["a", "b", "b"], cv=3, candidates=4).fit(X, y)
    assert_close(facts["band_alpha"], model.alpha_)
    assert "--bands" in refused(f"{line} --alpha 1 --bands", 2)
    assert "needs --bands" in refused(f"{line} --candidates 3", 2)


@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet"])
def test_a_model_for_each_group(data, run, refused):
    facts = run(f"fit {data} --target price --features area --by town --alpha 2 -o m.zarr --json")
    run(f"predict m.zarr {data} -o p.csv")
    for town, coef in zip(facts["groups"]["town"], facts["coef"], strict=True):
        rows = HOUSES[HOUSES.town == town]
        expected, intercept = truth.ridge(rows[["area"]], rows.price, 2.0)
        assert_close(coef, expected)
        assert_close(read("p.csv").prediction[rows.index], rows[["area"]] @ expected + intercept)
    assert run("show m.zarr --json")["coef"] == facts["coef"]
    assert "no column" in refused(f"fit {data} --target price --by shop")
    assert "no --bands" in refused(f"fit {data} --target price --by town --bands", status=2)
    assert "model[key]" in refused("show m.zarr --plot m.png")
    assert "no standard deviations" in refused(f"predict m.zarr {data} -o q.csv --std s.csv")


def test_a_model_for_each_cell(run, refused):
    X, y = (each.fillna(0) for each in field())
    xr.Dataset({"X": X, "y": y}).to_zarr("s.zarr", zarr_format=2, consolidated=False)
    run("fit s.zarr/X s.zarr/y --by lat,lon --sample-dim time --alpha 2 -o m.zarr")
    assert "need a zarr array" in refused("predict m.zarr s.zarr/X -o p.csv")
    run("predict m.zarr s.zarr/X -o p.zarr")
    coef, intercept = truth.ridge(X[:, 1, 2], y[:, 1, 2], 2.0)
    assert_close(zarr.open_array("p.zarr")[:, 1, 2], X[:, 1, 2].values @ coef + intercept)


@pytest.mark.parametrize("output", ["t.csv", "t.parquet"])
def test_show_writes_the_table_of_coefficients(output, run, refused):
    rows, y = panel(3000, workers=1500)
    rows.rename(columns={"z": "=z"}).assign(y=y).to_parquet("panel.parquet")
    run("fit panel.parquet --target y --alpha 0 -o m.zarr")
    expected = dridge.Ridge(0).fit(rows, y).coef_table()
    assert f"Written to {output}" in run(f"show m.zarr --table {output}")
    written = read(output)
    assert list(written["name"][:3]) == ["x", "'=z" if output == "t.csv" else "=z", "firm=0"]
    assert_close(written.drop(columns="name"), expected)
    assert "--overwrite" in refused(f"show m.zarr --table {output}")
    run(f"show m.zarr --table {output} --levels --overwrite")
    assert len(read(output)) == 2 + 1500 + 12
    assert ".csv, .parquet" in refused("show m.zarr --table t.xlsx")
    assert "needs --table" in refused("show m.zarr --levels", 2)
    dridge.save(dridge.PCR(1).fit(DENSE, HOUSES.price), "pcr.zarr")
    assert "no table of coefficients" in refused("show pcr.zarr --table other.csv")
