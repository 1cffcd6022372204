"""`dridge.genotypes`, on PLINK's files and on the stores that bio2zarr writes."""

import shutil

import numpy as np
import pytest
import xarray as xr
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


@pytest.mark.parametrize("n", [20, 21, 22, 23])
@pytest.mark.parametrize("major", ["SNP", "individual"])
def test_a_bed_may_have_any_number_of_samples_and_either_layout(tmp_path, n, major):
    from bed_reader import create_bed

    counts = genetics.calls(n, 40)
    with create_bed(tmp_path / "a.bed", *counts.shape, major=major) as writer:
        for line in counts.T if major == "SNP" else counts:
            writer.write(line)
    np.testing.assert_array_equal(values(tmp_path / "a.bed"), counts)
    source = open_source(dridge.genotypes(tmp_path / "a.bed"), "X")
    for block in np.s_[3:9, 5:6], np.s_[4:8, 7:40], np.s_[17:n, 0:13]:
        np.testing.assert_array_equal(source.read(*block, Workspace()), counts[block])


@pytest.mark.parametrize("form", ["bed", 3])
def test_the_variants_may_be_the_rows(paths, form):
    X = dridge.select(dridge.genotypes(paths[form]), sample_dim="variants")
    model = dridge.Ridge(missing="mean").fit(X, np.arange(40.0))
    assert_close(model.coef_, truth.ridge(filled(COUNTS.T), np.arange(40.0), 1.0)[0])
    assert list(model.feature_names_in_) == IDS


def test_a_bim_file_may_have_spaces_between_its_fields(paths, tmp_path):
    bed = genetics.write_bed(tmp_path / "spaced.bed", COUNTS)
    bim = bed.with_suffix(".bim")
    bim.write_text(bim.read_text().replace("\t", "  "))
    model = dridge.Ridge(missing="mean").fit(dridge.genotypes(bed), y)
    coef, intercept = truth.ridge(filled(COUNTS), y, 1.0)
    assert_close(model.predict(dridge.genotypes(paths["bed"])), filled(COUNTS) @ coef + intercept)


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


def test_another_second_allele_is_refused_after_saving(paths, tmp_path):
    others = genetics.write_bed(tmp_path / "other.bed", COUNTS, allele_2=["C"] * 39 + ["G"])
    model = dridge.Ridge(missing="mean").fit(dridge.genotypes(paths[2]), y)
    dridge.save(model, tmp_path / "model")
    for path in (others, genetics.write_vcz(others)):
        with pytest.raises(ValueError, match=r'"other_allele" of X is G at position 39.*select'):
            dridge.load(tmp_path / "model").predict(dridge.genotypes(path))
    same = np.arange(40) < 39
    model.fit(dridge.select(dridge.genotypes(paths[2]), columns=same), y)
    predicted = model.predict(dridge.select(dridge.genotypes(others), columns=same))
    assert_close(predicted, filled(COUNTS)[:, :39] @ model.coef_ + model.intercept_)


def test_haploid_calls_must_be_counted_as_the_model_counted_them(tmp_path):
    def stored(name, counts, n_haploid):
        bed = genetics.write_bed(tmp_path / f"{name}.bed", counts)
        store = genetics.write_vcz(bed, variants_chunk_size=30, samples_chunk_size=8)
        if n_haploid:
            zarr.open_array(store / "call_genotype", mode="r+")[20:, -n_haploid:, 1] = -2
        return dridge.genotypes(bed), dridge.genotypes(store)

    def reloaded(G):
        dridge.save(dridge.Ridge().fit(G, y), tmp_path / "model", overwrite=True)
        return dridge.load(tmp_path / "model")

    counts = genetics.calls(21, 40, gaps=0)
    counts[:11, 20:] = 1  # females, on the X chromosome
    counts[11:, 20:] = 2 * (counts[11:, 20:] > 0)
    bed, doubled = stored("doubled", counts, 0)
    _, haploid = stored("haploid", counts, 10)
    _, females = stored("females", counts[:11], 0)
    for fitted, new in [(bed, haploid), (doubled, haploid), (haploid, bed), (haploid, doubled)]:
        model = reloaded(fitted)
        with pytest.raises(ValueError, match=r"at position 20.*haploid call counts 0 or 1"):
            model.predict(new)
        assert_close(model.predict(females), counts[:11] @ model.coef_ + model.intercept_)
    model = reloaded(dridge.select(bed, columns=np.arange(40) < 20))
    predicted = model.predict(dridge.select(haploid, columns=np.arange(40) < 20))
    assert_close(predicted, counts[:, :20] @ model.coef_ + model.intercept_)


def test_a_model_that_knows_only_the_counted_allele_still_predicts(paths):
    """As the files of formats 1 and 2 do."""
    ids = [f"rs{j}" for j in range(40)]
    coords = {"variants": ids, "allele": ("variants", ["T"] * 40)}
    X = xr.DataArray(COUNTS, coords, ("samples", "variants"))
    model = dridge.Ridge(missing="mean").fit(X, y)
    expected = filled(COUNTS) @ model.coef_ + model.intercept_
    assert_close(model.predict(dridge.genotypes(paths[2])), expected)


def test_the_raw_calls_are_refused(paths):
    path = paths[2] / "call_genotype"
    loaded = xr.DataArray(zarr.load(path), None, ("variants", "samples", "ploidy"), path.name)
    for calls in (path, zarr.open_array(path), loaded):
        for X in (calls, dridge.select(calls, sample_dim="samples")):
            with pytest.raises(ValueError, match=r"raw calls.*dridge\.genotypes"):
                dridge.Ridge().fit(X, y)
    with pytest.raises(ValueError, match=r"dridge\.genotypes"):
        open_source(paths[2], "X")


def test_a_file_that_has_gone_before_it_is_read_is_named(tmp_path):
    bed = genetics.write_bed(tmp_path / "cohort.bed", COUNTS)
    lazy = dridge.Ridge(missing="mean").fit(dridge.genotypes(bed), y).predict(dridge.genotypes(bed))
    bed.unlink()
    with pytest.raises(FileNotFoundError, match=r'cohort\.bed", which this worker cannot see'):
        lazy.compute()


@pytest.mark.parametrize(
    ("suffix", "old", "new", "cause"),
    [
        (".bim", b"sid2", b"sid 2", "line 2 of the .bim has 7 fields"),
        (".fam", b"0 iid3", b"iid3", "line 3 of the .fam has 5 fields"),
        (".bed", b"\x1b\x01", b"\x1b\x01\x00", "7 bytes, where 3 samples and 3 variants take 6"),
        (".bed", b"\x1b\x01", b"\x1b\x02", "does not start as a .bed does"),
    ],
)
def test_a_damaged_plink_file_is_refused_with_its_fault(tmp_path, suffix, old, new, cause):
    bed = tmp_path / "cohort.bed"
    pytest.importorskip("bed_reader").to_bed(bed, np.eye(3))
    damaged = bed.with_suffix(suffix)
    damaged.write_bytes(damaged.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        dridge.Ridge().fit(dridge.genotypes(bed), np.arange(3.0))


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
