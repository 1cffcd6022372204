"""`dridge.genotypes`, on PLINK's files and on the stores that bio2zarr writes."""

import shutil

import numpy as np
import pandas as pd
import pytest
import zarr

import dridge
from dridge.backends import Workspace
from dridge.sources import open_source
from tests import genetics, truth
from tests.design.test_means import filled
from tests.truth import assert_close

COUNTS = genetics.calls(21, 40)
y = np.random.default_rng(1).normal(size=21)
IDS = [f"mouse{i}" for i in range(21)]


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    bed = genetics.write_bed(tmp_path_factory.mktemp("cohort") / "cohort.bed", COUNTS)
    chunks = {"variants_chunk_size": 9, "samples_chunk_size": 8}
    return {"bed": bed, **{k: genetics.write_vcz(bed, zarr_format=k, **chunks) for k in (2, 3)}}


def values(path):
    source = open_source(dridge.genotypes(path), "X")
    return source.read(*(slice(0, each) for each in source.shape), Workspace())


@pytest.mark.parametrize("form", ["bed", 2, 3])
def test_counts_and_labels(paths, form):
    np.testing.assert_array_equal(values(paths[form]), COUNTS)
    G = dridge.genotypes(paths[form])
    view = dridge.select(G, rows=IDS[:3:-1], columns=["rs31", "rs2", "rs9"])
    model = dridge.Ridge(missing="mean").fit(view, y[:3:-1])
    assert_close(model.coef_, truth.ridge(filled(COUNTS[:3:-1, [31, 2, 9]]), y[:3:-1], 1.0)[0])
    found = model.to_xarray()["coef"].sel(variants="rs31")
    assert (found, found["contig"], found["position"]) == (model.coef_[0], "X", 317)
    with pytest.raises(ValueError, match=r'NaN at row \d+, column \d+ \("rs\d+"\).*"mean"'):
        dridge.Ridge().fit(G, y)


def test_a_model_serves_both_formats_but_not_other_alleles(paths, tmp_path):
    model = dridge.Ridge(missing="mean").fit(dridge.genotypes(paths["bed"]), y)
    expected = filled(COUNTS) @ model.coef_ + model.intercept_
    assert_close(model.predict(dridge.genotypes(paths[2])), expected)
    flipped = genetics.write_bed(tmp_path / "other.bed", 2 - COUNTS, allele_1=["C"] * 40)
    with pytest.raises(ValueError, match='coordinate "allele"'):
        model.predict(dridge.genotypes(flipped))


@pytest.mark.parametrize("ploidy", [1, 2, 3, 4])
@pytest.mark.parametrize("depth", [1, 4])
def test_any_ploidy_with_several_alleles_gaps_and_padding(tmp_path, ploidy, depth):
    alleles = np.random.default_rng(0).integers(-2, 4, (11, 13, ploidy), np.int8)
    group = zarr.open_group(tmp_path / "calls.vcz", mode="w")
    group.create_array("call_genotype", data=alleles, chunks=(4, 5, min(depth, ploidy)))
    expected = np.where((alleles == -1).any(axis=2), np.nan, (alleles > 0).sum(axis=2))
    np.testing.assert_array_equal(values(tmp_path / "calls.vcz"), expected.T)


def test_samples_in_another_order_warn(paths, recwarn):
    G, traits = dridge.genotypes(paths[2]), pd.Series(y, IDS)[::-1]
    model = dridge.Ridge(missing="mean")
    with pytest.warns(UserWarning, match='row 0 is "mouse0" in X but "mouse20" in y'):
        model.fit(G, traits)
    recwarn.clear()
    model.fit(dridge.select(G, rows=traits.index), traits)
    assert not recwarn
    assert_close(model.coef_, truth.ridge(filled(COUNTS), y, 1.0)[0])


def test_the_raw_calls_are_not_silently_fitted(paths):
    with pytest.warns(UserWarning, match=r"dridge\.genotypes"):
        open_source(paths[2] / "call_genotype", "X")
    with pytest.raises(ValueError, match=r"dridge\.genotypes"):
        open_source(paths[2], "X")


def test_what_is_absent_or_damaged_is_named(paths, tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing at"):
        dridge.genotypes(tmp_path / "cohort.bed")
    bed = tmp_path / "cohort.bed"
    bed.write_bytes(paths["bed"].read_bytes()[:-6])
    with pytest.raises(FileNotFoundError, match=r"cohort\.bim"):
        values(bed)
    for suffix in (".bim", ".fam"):
        shutil.copy(paths["bed"].with_suffix(suffix), tmp_path)
    with pytest.raises(ValueError, match="does not agree"):
        values(bed)
    zarr.open_group(tmp_path / "empty.vcz", mode="w")
    with pytest.raises(ValueError, match="no VCF Zarr store"):
        values(tmp_path / "empty.vcz")
