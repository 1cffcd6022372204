"""How a VCF Zarr store counts the variants at which some samples are haploid.

A haploid call is 0 or 1 in VCF, and 0 or 2 in PLINK's files and in stores made from them. No
metadata says which, so one row of chunks is read for each sex chromosome, and one for the others.
"""

import re

import numpy as np
from numpy.typing import NDArray

from dridge.columns.schema import NO_PLOIDY
from dridge.core.arrays import Indices, Labels, spans
from dridge.sources.zarr.checked import CheckedArray

#: The names and numbers of the sex chromosomes and the mitochondrion, in PLINK and RefSeq too.
_MAY_BE_HAPLOID = re.compile(r"(chr)?([XYZW]|MT?|2[346])|NC_00002[34]\..*", re.IGNORECASE)
_MOST_VARIANTS = 1000
#: A sample may be haploid if less than this share of its calls with another allele are mixed.
_FEW_HETEROZYGOUS = 0.2


def least_ploidy(calls: CheckedArray, contigs: Labels | None) -> NDArray[np.int8]:
    """For each variant, the fewest alleles that a call on its contig has, or `NO_PLOIDY`."""
    found = np.full(calls.array.shape[0], NO_PLOIDY, np.int8)
    is_autosome = np.ones(len(found), bool)
    for contig in filter(_MAY_BE_HAPLOID.fullmatch, () if contigs is None else np.unique(contigs)):
        is_own = contigs == contig
        is_autosome &= ~is_own
        ploidy, may_have_males = _probe(calls, np.flatnonzero(is_own))
        if ploidy == 1 or may_have_males:
            found[is_own] = ploidy
    if is_autosome.any():
        found[is_autosome] = _probe(calls, np.flatnonzero(is_autosome))[0]
    return found


def _probe(calls: CheckedArray, variants: Indices) -> tuple[int, bool]:
    """The least ploidy in the middle of `variants`, and whether a sample is hardly heterozygous.

    The ends of a sex chromosome are diploid in everyone.
    """
    height, width = calls.chunk_shape[:2]
    middle = variants[len(variants) // 2]
    near = variants[variants // height == middle // height]
    near = near[abs(near - middle) <= _MOST_VARIANTS // 2]
    _, n_samples, depth = calls.array.shape
    least = depth + 1
    may_have_males = False
    for samples in spans(n_samples, width):
        block = calls.read((slice(int(near[0]), int(near[-1]) + 1), samples, slice(0, depth)))
        # Allele by allele, since NumPy is slow to reduce along a short last axis.
        alleles = np.moveaxis(block[near - near[0]], -1, 0).copy()
        is_called = (alleles != -1).all(axis=0)
        ploidies = (alleles >= 0).sum(axis=0, dtype=np.int8)
        least = ploidies[is_called & (ploidies > 0)].min(initial=least)
        is_mixed = is_called & (alleles[0] != alleles[-1])
        has_other = is_mixed | (is_called & (alleles[0] > 0))
        is_even = is_mixed.sum(axis=0) <= _FEW_HETEROZYGOUS * has_other.sum(axis=0)
        may_have_males |= (is_even & is_called.any(axis=0)).any()
        if least == 1:
            break
    return least if least <= depth else NO_PLOIDY, may_have_males
