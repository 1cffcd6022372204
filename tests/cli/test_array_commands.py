"""The command on genotypes, `.npy` files, covariates and arrays whose samples are not first."""

import shlex

import bed_reader
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dridge
from dridge.cli import main
from tests import genetics, truth
from tests.cli.test_cli import run  # noqa: F401
from tests.design.test_means import filled
from tests.truth import assert_close

COUNTS, (C, y) = genetics.calls(20, 30), truth.regression(20, 2)
TRAITS = pd.DataFrame({"age": C[:, 0], "mass": C[:, 1], "sex": np.resize(list("fm"), 20), "y": y})
DENSE = np.hstack([C, filled(COUNTS)])
COEF, INTERCEPT = truth.ridge(DENSE, y, 2.0, penalty_factor=np.r_[0, 0, np.ones(30)])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    genetics.write_bed(tmp_path / "cohort.bed", COUNTS)
    TRAITS.to_csv("traits.csv", index=False)
    TRAITS[["age", "mass"]].to_parquet("own.parquet")
    np.save("C.npy", C)
    np.save("y.npy", y)


@pytest.mark.parametrize(
    ("fitting", "new"),
    [
        ("cohort.bed y.npy --covariates C.npy", "C.npy"),
        ("cohort.2.vcz y.npy --covariates own.parquet", "traits.csv"),
        ("cohort.bed traits.csv --target y --covariates age,mass", "own.parquet"),
    ],
)
def test_genotypes_with_covariates(run, tmp_path, fitting, new):  # noqa: F811
    if "vcz" in fitting:
        genetics.write_vcz(tmp_path / "cohort.bed")
    assert_close(run(f"fit {fitting} --alpha 2 --missing mean -o m.zarr --json")["coef"], COEF)
    run(f"predict m.zarr {fitting.split()[0]} --covariates {new} -o p.zarr")
    assert_close(zarr.load("p.zarr"), DENSE @ COEF + INTERCEPT)
    assert main(shlex.split("predict m.zarr cohort.bed -o q.zarr")) == 2


def test_covariates_of_a_table_are_not_penalised(run):  # noqa: F811
    line = "fit traits.csv --target y --features sex --categorical sex --covariates age --alpha 9"
    dense = pd.get_dummies(TRAITS["sex"]).assign(age=C[:, 0]).to_numpy(float)
    expected = truth.ridge(dense, y, 9.0, penalty_factor=np.array([1, 1, 0]))[0]
    assert_close(run(f"{line} --json")["coef"], expected)


def test_sample_dim_applies_to_each_array_that_has_it(run):  # noqa: F811
    data = {"X": (("lat", "time"), C.T), "Y": (("site", "time"), [y, -y])}
    xr.Dataset(data, {"lat": [5, 6]}).to_zarr("d.zarr", consolidated=False)
    np.save("T.npy", C.T)
    coef, intercept = truth.ridge(C, y, 1.0)
    facts = run("fit d.zarr/X d.zarr/Y --sample-dim time --alpha 1 --json")
    assert_close(facts["coef"], [coef, -coef])
    assert facts["feature_names"] == ["lat=5", "lat=6"]
    run("summarize T.npy y.npy --sample-dim -1 -o s.zarr")
    run("fit s.zarr --alpha 1 -o m.zarr")
    run("predict m.zarr d.zarr/X --sample-dim time -o p.zarr")
    assert_close(zarr.load("p.zarr"), C @ coef + intercept)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit cohort.bed y.npy", "--missing mean"),
        ("fit cohort.bed traits.csv", "--target"),
        ("fit cohort.bed traits.csv --target y --covariates aeg", 'nearest it has: "age"'),
        ("fit cohort.bed traits.csv --target y --covariates y", "both --target and --covariates"),
        ("fit traits.csv --target y --sample-dim 1", "is for arrays"),
        ("fit C.npy y.npy --covariates own.parquet -o own.parquet --overwrite", "overlaps"),
        ("summarize C.npy y.npy --missing mean -o s.zarr", "'mean' is not one of"),
    ],
)
def test_refusals(capsys, line, message):
    assert main(shlex.split(line)) != 0
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("column", ["IID", "mouse"])
def test_traits_and_covariates_are_matched_by_id(run, column):  # noqa: F811
    labelled = TRAITS.assign(**{column: [f"mouse{i}" for i in range(20)]})
    labelled[2:].sample(frac=1, random_state=0).to_csv("traits.csv", index=False)
    labelled[[column, "age", "mass"]][1:][::-1].to_csv("own.csv", index=False)
    dense = np.hstack([C[2:], filled(COUNTS[2:])])
    coef, intercept = truth.ridge(dense, y[2:], 2.0, penalty_factor=np.r_[0, 0, np.ones(30)])
    for own in ("age,mass", "own.csv"):
        line = f"fit cohort.bed traits.csv --target y --covariates {own} --alpha 2 --missing mean"
        facts = run(f"{line} -o m.zarr --overwrite --json")
        assert_close(facts["coef"], coef)
        assert any("2 of the 20 samples" in note for note in facts["notes"])
    run("predict m.zarr cohort.bed --covariates own.csv -o p.csv")
    written = pd.read_csv("p.csv", index_col="IID")["prediction"]
    assert list(written.index) == list(labelled[column])
    assert list(written.isna()) == [True] + [False] * 19
    assert_close(written[2:], dense @ coef + intercept)


def test_a_time_axis_that_is_last_is_refused_with_the_flag_that_mends_it(run, capsys):  # noqa: F811
    data = {"X": (("lat", "time"), C.T), "Y": (("lat", "time"), [y, -y])}
    xr.Dataset(data, {"time": range(2001, 2021)}).to_zarr("d.zarr", consolidated=False)
    assert main(shlex.split("fit d.zarr/X d.zarr/Y")) == 1
    assert "--sample-dim time" in capsys.readouterr().err
    assert run("fit d.zarr/X d.zarr/Y --sample-dim time --json")["n_samples"] == 20


def test_a_file_of_covariates_may_have_a_factor_and_ids_stay_as_typed(run):  # noqa: F811
    ids = {"FID": "f", "IID": [f"m{i}" for i in range(20)]}
    bed_reader.to_bed("own.bed", COUNTS, {"fid": ["f"] * 20, "iid": ids["IID"]})
    TRAITS[["y"]].assign(**ids)[::-1].to_csv("y.csv", index=False)
    TRAITS[["sex"]].assign(**ids).to_csv("sex.csv", index=False)
    line = "fit own.bed y.csv --target y --covariates sex.csv --categorical sex --alpha 2"
    dense = np.c_[TRAITS["sex"] == "m", filled(COUNTS)]
    coef, _ = truth.ridge(dense, y, 2.0, penalty_factor=np.r_[0, np.ones(30)])
    assert_close(run(f"{line} --missing mean --json")["coef"], np.r_[0, coef])


def test_a_column_of_the_table_y_may_be_categorical_beside_an_array(run):  # noqa: F811
    line = "fit C.npy traits.csv --target y --groups sex --cv 2 --json"
    assert run(f"{line} --categorical sex")["coef"] == run(line)["coef"]


def test_json_has_the_range_of_alphas_and_says_what_is_unusual_of_a_model(run):  # noqa: F811
    facts = run("fit C.npy y.npy --alphas 1e-9,1e-3,1,1e9 --json")
    assert facts["alpha_range"] == [1e-9, 1e9]
    assert not {"positive", "edited"} & facts.keys()
    model = dridge.Ridge(positive=True).fit(C, y)
    model.intercept_ += 1
    dridge.save(model, "m.zarr")
    facts = run("show m.zarr --json")
    assert facts["positive"] is facts["edited"] is True
