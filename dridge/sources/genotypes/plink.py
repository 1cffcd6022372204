"""PLINK's .bed of calls, beside its .bim of variants and its .fam of samples."""

import math
import sys
from array import array
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np

from dridge.backends import Workspace
from dridge.columns.schema import LEAST_PLOIDY, Schema
from dridge.core.arrays import Array, Labels, shifted
from dridge.core.errors import counted, printable
from dridge.core.memory import array_bytes
from dridge.sources.arrays.mapped_files import FileView, MappedFiles
from dridge.sources.common.base import Readable, Region
from dridge.sources.common.derived import Derived, Transposed
from dridge.sources.common.files import stamp_of
from dridge.sources.genotypes.labels import labelled
from dridge.sources.genotypes.sample_ids import SampleIds

#: A .bed starts with one of these, and goes on with a line of calls for each variant or sample.
_BY_VARIANT = b"\x6c\x1b\x01"
_BY_SAMPLE = b"\x6c\x1b\x00"
#: It gives each call two bits, the lowest first.
_CODES_IN_BYTE = (np.arange(256)[:, None] >> [0, 2, 4, 6]) & 3
_COUNTS_IN_BYTE = np.array([2, np.nan, 1, 0], np.float32)[_CODES_IN_BYTE]


def open_bed(bed: Path, name: str) -> Readable:
    bim = bed.with_suffix(".bim")
    fam = bed.with_suffix(".fam")
    for needed in (bed, bim, fam):
        if not needed.is_file():
            raise FileNotFoundError(
                f'{name}: there is no file at "{printable(needed)}". PLINK\'s .bed, .bim and .fam '
                "must lie side by side, on a disk."
            )
    try:
        variants = _variants_in(bim)
        samples = _samples_in(fam)
        counts = _counts_in(bed, len(samples.iid), len(variants["id"]), name)
    except ValueError as error:
        raise ValueError(
            f'{name}: "{printable(bed)}" does not agree with its .bim and .fam, or one of them is '
            f"damaged: {printable(error)}. Write the three again."
        ) from None
    return labelled(counts, samples, variants)


def _fields_in(path: Path, counts: Container[int]) -> Iterator[list[str]]:
    """Those of each line that is not blank. With another count, they would be mistaken."""
    with open(path, encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            fields = line.split()
            if len(fields) in counts:
                yield fields
            elif fields:
                found = counted(len(fields), "field")
                raise ValueError(f"line {number:,} of the {path.suffix} has {found}, not 6")


def _samples_in(fam: Path) -> SampleIds:
    # Some programs add further traits to the sixth field.
    ids = [fields[:2] for fields in _fields_in(fam, range(6, sys.maxsize))]
    fid, iid = np.array(ids, str).reshape(-1, 2).T
    return SampleIds(iid, None if (fid == "0").all() else fid, np.arange(len(iid)))


def _variants_in(bim: Path) -> dict[str, Labels]:
    """Equal texts are one object, and a long allele does not widen the others."""
    ids = []
    contigs = []
    alleles = []
    other_alleles = []
    positions = array("d")
    # PLINK 2 may leave out the genetic distance, which is third.
    for contig, variant, *_, position, allele, other_allele in _fields_in(bim, (5, 6)):
        ids.append(variant)
        contigs.append(sys.intern(contig))
        alleles.append(sys.intern(allele))
        other_alleles.append(sys.intern(other_allele))
        positions.append(float(position))
    return {
        "id": np.array(ids, object),
        "contig": np.array(contigs, object),
        "position": np.array(positions).astype(np.int32),
        "allele": np.array(alleles, object),
        "other_allele": np.array(other_alleles, object),
        LEAST_PLOIDY: np.full(len(positions), 2, np.int8),  # a haploid call is stored twice
    }


def _counts_in(bed: Path, n_samples: int, n_variants: int, name: str) -> Readable:
    with open(bed, "rb") as file:
        header = file.read(len(_BY_VARIANT))
    if header not in (_BY_VARIANT, _BY_SAMPLE):
        raise ValueError("it does not start as a .bed does")
    is_by_variant = header == _BY_VARIANT
    n_lines, n_calls = (n_variants, n_samples) if is_by_variant else (n_samples, n_variants)
    line_bytes = math.ceil(n_calls / 4)
    whole = np.memmap(bed, np.uint8, "r")
    expected = len(header) + n_lines * line_bytes
    if len(whole) != expected:
        raise ValueError(
            f"it has {len(whole):,} bytes, where {counted(n_samples, 'sample')} and "
            f"{counted(n_variants, 'variant')} take {expected:,}"
        )
    lines = FileView(whole[len(header) :].reshape(n_lines, line_bytes), whole, stamp_of(bed))
    counts = _BedCounts(MappedFiles([lines], name, np.uint8), n_calls)
    return Transposed(counts) if is_by_variant else counts


class _BedCounts(Derived):
    """The `n_calls` in each of the `lines` of a .bed, looked up a byte at a time."""

    def __init__(self, lines: Readable, n_calls: int) -> None:
        super().__init__(lines, lines.shape[0], Schema(n_calls), np.float32, (1, 1))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        shape = (n_rows, n_columns // 4 + 2)
        looking_up = array_bytes(np.intp, places=shape) + array_bytes(
            np.float32, counts=(*shape, 4)
        )
        return self.stored.read_bytes(*shape) + looking_up

    def stored_region(self, rows: slice, columns: slice) -> Region:
        return rows, slice(columns.start // 4, math.ceil(columns.stop / 4))

    def derive(self, stored: Array, region: Region, workspace: Workspace) -> Array:
        counts = workspace.buffer(self.key, (*stored.shape, 4), np.float32)
        _COUNTS_IN_BYTE.take(stored, axis=0, out=counts, mode="wrap")
        _, columns = region
        return counts.reshape(len(stored), -1)[:, shifted(columns, -4 * (columns.start // 4))]
