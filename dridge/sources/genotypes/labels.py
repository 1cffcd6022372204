"""The labels that genotypes have in any format."""

import numpy as np

from dridge.columns.schema import Coordinate, Schema
from dridge.core.arrays import Labels
from dridge.sources.common.base import Readable
from dridge.sources.genotypes.sample_ids import SampleIds

#: The names of the two dimensions, as VCF Zarr has them.
SAMPLES = "samples"
VARIANTS = "variants"


def labelled(counts: Readable, samples: SampleIds | None, variants: dict[str, Labels]) -> Readable:
    """`variants` has their "id", and what a model keeps so as to refuse other variants."""
    ids = variants.pop("id", None)
    if "contig" in variants and "position" in variants:
        ids = np.full(counts.shape[1], ".", object) if ids is None else ids
        for j in np.flatnonzero((ids == ".") | (ids == "")):
            ids[j] = f"{variants['contig'][j]}:{variants['position'][j]}"
    counts.row_ids = samples
    counts.row_dim = SAMPLES
    counts.schema = Schema(
        counts.shape[1],
        names=None if ids is None else tuple(ids.tolist()),
        dims=(VARIANTS,),
        sizes=counts.shape[1:],
        coordinates=tuple(Coordinate(key, (VARIANTS,), values) for key, values in variants.items()),
    )
    return counts
