"""Genotypes as PLINK's files, and as the VCF Zarr store that bio2zarr makes of those."""

import warnings

import numpy as np


def calls(n, p, *, gaps=0.05, seed=0):
    """Counts of allele 1, with NaN for a missing call."""
    rng = np.random.default_rng(seed)
    counts = rng.binomial(2, rng.uniform(0.1, 0.9, p), (n, p)).astype(np.float32)
    counts[rng.random((n, p)) < gaps] = np.nan
    return counts


def write_bed(path, counts, **properties):
    import bed_reader

    n, p = counts.shape
    usual = {
        "iid": [f"mouse{i}" for i in range(n)],
        "sid": [f"rs{j}" for j in range(p)],
        "chromosome": ["1"] * (p // 2) + ["X"] * (p - p // 2),
        "bp_position": 100 + 7 * np.arange(p),
        "allele_1": ["T"] * p,
        "allele_2": ["C"] * p,
    }
    bed_reader.to_bed(path, counts, {**usual, **properties})
    return path


def write_vcz(bed, **options):
    import bio2zarr.plink

    path = bed.with_suffix(f".{options.get('zarr_format', 2)}.vcz")
    with warnings.catch_warnings(action="ignore"):  # of dtypes that format 3 does not specify
        bio2zarr.plink.convert(bed.with_suffix(""), path, worker_processes=0, **options)
    return path
