"""VCF Zarr stores, whose calls have an entry for each allele."""

from functools import cache
from typing import Any

import numpy as np
import zarr

from dridge.backends import Workspace
from dridge.columns.schema import LEAST_PLOIDY, Schema
from dridge.core.arrays import Array, Labels, spans
from dridge.core.errors import printable
from dridge.core.memory import MB, array_bytes
from dridge.sources.common.base import Readable, Region
from dridge.sources.common.derived import Derived, Transposed
from dridge.sources.common.sliced import shape_of
from dridge.sources.genotypes.labels import labelled
from dridge.sources.genotypes.ploidy import least_ploidy
from dridge.sources.genotypes.sample_ids import SampleIds
from dridge.sources.zarr.checked import CheckedArray
from dridge.sources.zarr.source import ZarrSource

#: Calls are counted about this many at a time, in cache.
_STRIP = 2**15
_STRIP_BYTES = 2 * MB


def open_vcf_zarr(group: Any, name: str) -> Readable:
    calls = group.get("call_genotype") if isinstance(group, zarr.Group) else None
    if not (isinstance(calls, zarr.Array) and calls.ndim == 3 and calls.dtype.kind == "i"):
        raise ValueError(
            f'{name}: "{printable(group.store_path)}" is no VCF Zarr store: it needs an array '
            '"call_genotype" of integers, variants × samples × ploidy. Give the path of the whole '
            "store, as vcf2zarr or plink2zarr wrote it."
        )

    def read(member: str, length: int | None) -> Labels | None:
        array = group.get(member)
        if not isinstance(array, zarr.Array):
            return None
        if length not in (None, array.shape[0]):
            raise ValueError(
                f'{name}: "{member}" has {array.shape[0]:,} entries, but "call_genotype" has shape '
                f"{calls.shape}. The store may have been written only in part: write it again."
            )
        return _plain(np.asarray(array[:, :2] if array.ndim == 2 else array[:]))

    n_variants, n_samples, _ = calls.shape
    contigs = read("variant_contig", n_variants)
    if contigs is not None:
        contig_names = read("contig_id", None)
        contigs = contigs.astype(str) if contig_names is None else contig_names[contigs]
    variants = {
        "id": read("variant_id", n_variants),
        "contig": contigs,
        "position": read("variant_position", n_variants),
    }
    alleles = read("variant_allele", n_variants)
    if alleles is not None and alleles.shape[1:] == (2,):
        variants.update(allele=alleles[:, 1], other_allele=alleles[:, 0])
    checked = CheckedArray(calls, name, 1, decoded=False)
    variants[LEAST_PLOIDY] = least_ploidy(checked, contigs)
    known = {key: values for key, values in variants.items() if values is not None}
    iid = read("sample_id", n_samples)
    samples = None if iid is None else SampleIds(iid.astype(str), None, np.arange(n_samples))
    return labelled(
        Transposed(_AlleleCounts(ZarrSource(calls, name, checked=checked))), samples, known
    )


def _plain(values: Labels) -> Labels:
    """Text as Python's strings, so that one long allele does not widen all the others."""
    if values.dtype.kind == "S":
        values = values.astype(str)
    return values.astype(object) if values.dtype.kind in "OTU" else values


class _AlleleCounts(Derived):
    """Variants × samples. Among the stored `alleles`, −1 is missing, and −2 is none at all."""

    stored: ZarrSource

    def __init__(self, alleles: ZarrSource) -> None:
        n_variants, n_samples, self.ploidy = alleles.array.shape
        height, width, _ = alleles.chunks
        super().__init__(alleles, n_variants, Schema(n_samples), np.float32, (height, width))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        counting = array_bytes(np.float32, counts=(n_rows, n_columns)) + _STRIP_BYTES
        return self.stored.box_bytes(n_rows, n_columns * self.ploidy) + counting

    def stored_region(self, rows: slice, columns: slice) -> Region:
        return rows, slice(self.ploidy * columns.start, self.ploidy * columns.stop)

    def derive(self, stored: Array, region: Region, workspace: Workspace) -> Array:
        counts = workspace.buffer(self.key, shape_of(region), np.float32)
        for rows in spans(len(counts), max(_STRIP // counts.shape[1], 1)):
            strip = np.ascontiguousarray(stored[rows])
            if self.ploidy == 2 and strip.itemsize == 1:  # each call is looked up as one number
                _diploid_counts().take(strip.view(np.uint16), out=counts[rows], mode="wrap")
            else:
                counts[rows] = _counted(strip.reshape(len(strip), -1, self.ploidy))
        return counts


def _counted(calls: Array) -> Array:
    return np.where((calls == -1).any(axis=-1), np.nan, (calls > 0).sum(axis=-1))


@cache
def _diploid_counts() -> Array:
    every_call = np.arange(2**16, dtype=np.uint16).view(np.int8).reshape(-1, 2)
    return _counted(every_call).astype(np.float32)
