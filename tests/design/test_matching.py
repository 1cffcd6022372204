"""Traits and covariates are matched to genotypes by id, against fits to rows matched by NumPy."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.model_selection import GroupKFold, PredefinedSplit

import dridge
from tests import genetics, truth
from tests.truth import assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 24
COUNTS = genetics.calls(N, 30, gaps=0).astype(float)
AGE, Y = np.random.default_rng(1).normal(size=(2, N))
IDS = np.array([f"mouse{i}" for i in range(N)])
#: The samples that have traits, in the order of the traits.
SOME = np.random.default_rng(2).permutation(N)[:20]
KEPT = np.sort(SOME)
COEF = truth.ridge(COUNTS[KEPT], Y[KEPT], 1.0)[0]
TRAITS = pd.DataFrame({"age": AGE, "y": Y, "cage": np.arange(N) % 4}, pd.Index(IDS, name="mouse"))


@pytest.fixture
def cohort(tmp_path):
    def write(iid=IDS, **properties):
        iid = list(map(str, iid))
        path = genetics.write_bed(tmp_path / "cohort.bed", COUNTS, iid=iid, **properties)
        return dridge.genotypes(path)

    return write


def check(G, y, expected=COEF):
    assert_close(dridge.Ridge().fit(G, y).coef_, expected)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Index(IDS),
        pd.CategoricalIndex(IDS),
        pd.Index(1_000_000 + np.arange(N)),
        pd.Index(np.arange(1, N + 1), name="animal"),
        pd.Index(np.arange(1, N + 1), dtype="Int64", name="animal"),
    ],
)
def test_ids_may_be_text_or_numbers(cohort, ids):
    G, y = cohort(ids), pd.Series(Y, ids).iloc[SOME]
    stranger = pd.Series([9.0], pd.Index([5000 if ids.dtype.kind == "i" else "x"], name=ids.name))
    model = dridge.Ridge().fit(G, pd.concat([stranger, y]))
    assert_close(model.coef_, COEF)
    assert model.n_samples_ == 20
    assert "4 of the 24 samples of X are left out" in str(dridge.report(model))
    check(dridge.select(G, rows=y.index), y.to_numpy())


def test_ids_that_lost_their_zeros_or_became_floats(cohort):
    G = cohort([f"{i:04}" for i in range(N)])
    check(G, pd.Series(Y, np.arange(N, dtype=float)).iloc[SOME])


def test_families_tell_samples_of_one_id_apart(cohort):
    fid, iid = np.arange(N) // 3 + 1, np.arange(N) % 3 + 1
    y = pd.Series(Y, pd.MultiIndex.from_arrays([fid, iid], names=["#FID", "IID"])).iloc[SOME]
    G = cohort(iid, fid=fid.astype(str))
    for given in (y, y.swaplevel(), y.rename_axis([None, None])):
        check(G, given)
    check(G, dridge.table(y.reset_index(name="y"))["y"])
    check(dridge.select(G, rows=y.index), y.to_numpy())
    with pytest.raises(ValueError, match=r"Several genotyped samples .* FID and IID"):
        check(G, y.droplevel(0))
    check(cohort([f"{f}_{i}" for f, i in zip(fid, iid, strict=True)]), y)
    check(cohort(), pd.Series(Y, pd.MultiIndex.from_arrays([fid, IDS])).iloc[SOME])


def test_any_labelled_input_is_matched(cohort, tmp_path):
    G, traits = cohort(), TRAITS.iloc[SOME]
    store = dridge.genotypes(genetics.write_vcz(G.location, samples_chunk_size=5))
    traits.to_csv(tmp_path / "traits.csv")
    traits.to_parquet(tmp_path / "traits.parquet")
    for y in (
        xr.DataArray(traits["y"]),
        xr.DataArray(Y[SOME], {"sample_id": ("samples", IDS[SOME])}, "samples"),
        dd.from_pandas(traits, 3).dropna()["y"],
        dridge.table(dd.read_csv(tmp_path / "traits.csv"))["y"],
        dridge.table(tmp_path / "traits.csv")["y"],
        dridge.table(tmp_path / "traits.parquet")["y"],
        dridge.table(pytest.importorskip("duckdb").from_df(traits.reset_index()))["y"],
        dridge.select(TRAITS["y"], rows=SOME),
    ):
        check(G, y)
    check(store, traits["y"])
    halves = {
        "first": dridge.select(G, columns=slice(15)),
        "second": dridge.select(store, columns=slice(15, None), rows=SOME),
    }
    check(halves, TRAITS["y"])


@pytest.mark.parametrize("solver", ["gram", "dual"])
@pytest.mark.parametrize("cv", [4, GroupKFold(4)], ids=["count", "splitter"])
def test_every_role_is_matched(cohort, cv, solver):
    X = {"own": TRAITS[["age"]][::-1], "snps": cohort()}
    weights = pd.Series(1.0 + np.arange(N) % 3, IDS)
    model = dridge.RidgeCV([1.0], cv=cv, solver=solver)
    model.fit(X, TRAITS["y"].iloc[SOME], weights.sort_index(), groups=TRAITS["cage"][::-1])
    rows = np.c_[AGE, COUNTS][KEPT], Y[KEPT], weights.to_numpy()[KEPT]
    expected = dridge.RidgeCV([1.0], cv=cv).fit(*rows, groups=KEPT % 4)
    assert_close(model.coef_, truth.ridge(*rows[:2], 1.0, rows[2])[0])
    assert_close(model.cv_errors_, expected.cv_errors_)
    assert_close(model.score(X, TRAITS["y"].iloc[SOME]), expected.score(*rows[:2]))


def test_results_are_in_the_order_of_the_genotypes_with_gaps_for_those_left_out(cohort):
    own = TRAITS[["cage"]].astype("category").iloc[SOME]
    X, dense = {"own": own, "snps": cohort()}, np.c_[np.eye(4)[np.arange(N) % 4], COUNTS][KEPT]
    coef, intercept = truth.ridge(dense, Y[KEPT], 1.0)
    predicted = np.asarray(dridge.Ridge().fit(X, TRAITS["y"]).predict(X))
    assert list(np.flatnonzero(~np.isnan(predicted))) == list(KEPT)
    assert_close(predicted[KEPT], dense @ coef + intercept)
    labels = TRAITS["y"].gt(0).map({True: "high", False: "low"})
    predicted = np.asarray(dridge.RidgeClassifier().fit(X, labels).predict(X))
    expected = dridge.RidgeClassifier().fit(dense, labels.iloc[KEPT]).predict(dense)
    assert list(predicted[KEPT]) == list(expected)
    assert list(np.delete(predicted, KEPT)) == [None] * 4


def test_rows_are_matched_on_a_cluster(cohort, client):
    check(cohort(), TRAITS["y"].iloc[SOME])


def test_row_numbers_are_not_taken_for_ids(cohort):
    G, y = cohort(range(1, N + 1)), pd.Series(Y)
    check(G, y, truth.ridge(COUNTS, Y, 1.0)[0])
    check(dridge.select(G, rows=SOME), y[SOME])
    with pytest.raises(ValueError, match=r"ids of samples or the numbers of rows.*rename_axis"):
        check(G, y[SOME])
    by_id = pd.Series(Y[SOME], SOME + 1)
    check(G, by_id.rename_axis("IID"))
    rows = by_id.rename_axis("animal").reset_index(name="y")
    with pytest.raises(ValueError, match=r'may have the ids .* "animal".*"IID"'):
        check(G, dridge.table(rows)["y"])
    check(G, dridge.table(rows.rename(columns={"animal": "IID"}))["y"])


def test_what_has_no_ids_is_not_paired_with_rows_that_moved(cohort):
    G, y = cohort(), TRAITS["y"].iloc[SOME]
    weights, splits = np.arange(1.0, 21), PredefinedSplit(np.arange(20) % 2)
    with pytest.raises(ValueError, match="sample_weight has no ids"):
        dridge.Ridge().fit(G, y, weights)
    for cv in (splits, list(splits.split())):
        with pytest.raises(ValueError, match="cv gives rows by position"):
            dridge.RidgeCV(cv=cv).fit(G, y)
    model = dridge.RidgeCV([1.0], cv=splits).fit(dridge.select(G, rows=y.index), y, weights)
    assert_close(model.coef_, truth.ridge(COUNTS[SOME], Y[SOME], 1.0, weights)[0])


def test_ids_that_are_all_foreign_or_repeated_are_refused(cohort):
    G, y = cohort(), TRAITS["y"]
    with pytest.raises(ValueError, match=r'No genotyped sample is in y.*"mouse0".*"MOUSE0"'):
        check(G, y.rename(str.upper))
    twice = y.iloc[[*SOME, SOME[0]]]
    with pytest.raises(ValueError, match=r"several rows with the id.*select"):
        check(G, twice)
    expected = truth.ridge(COUNTS[[*SOME, SOME[0]]], twice.to_numpy(), 1.0)[0]
    check(dridge.select(G, rows=twice.index), twice, expected)


def test_a_mask_of_samples_must_be_in_their_order(cohort):
    G, mask = cohort(), pd.Series(np.isin(np.arange(N), SOME), IDS)
    check(dridge.select(G, rows=mask), Y[KEPT])
    mask = mask.sort_index()
    with pytest.raises(ValueError, match=r"another order.*rows=mask\.index\[mask\]"):
        check(dridge.select(G, rows=mask), TRAITS["y"])
    check(dridge.select(G, rows=mask.index[mask]), TRAITS["y"])
