"""PLINK's .bed of calls, beside its .bim of variants and its .fam of samples."""

import math
import sys
from pathlib import Path

import numpy as np

from dridge.backends import Workspace
from dridge.columns.schema import LEAST_PLOIDY, Schema
from dridge.core.arrays import Array, Labels, shifted
from dridge.core.errors import printable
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
#: Text is kept as Python's strings, so that one long allele does not widen all the others.
_BIM_FIELDS = [
    ("contig", object),
    ("id", object),
    ("position", float),
    ("allele", object),
    ("other_allele", object),
]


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
        ids = np.loadtxt(fam, object, comments=None, usecols=(0, 1), ndmin=2, encoding="utf-8-sig")
        counts = _counts_in(bed, len(ids), len(variants["id"]), name)
    except ValueError as error:
        raise ValueError(
            f'{name}: "{printable(bed)}" does not agree with its .bim and .fam, or one of them is '
            f"damaged ({printable(error)}). Write the three again."
        ) from None
    fid, iid = ids.T.astype(str)
    samples = SampleIds(iid, None if (fid == "0").all() else fid, np.arange(len(iid)))
    return labelled(counts, samples, variants)


def _variants_in(bim: Path) -> dict[str, Labels]:
    table = np.loadtxt(
        bim,
        _BIM_FIELDS,
        comments=None,
        converters={0: sys.intern},  # so that equal contigs are one object
        usecols=(0, 1, -3, -2, -1),  # PLINK 2 may leave out the genetic distance, which is third
        ndmin=1,
        encoding="utf-8-sig",
    )
    variants = {key: table[key].copy() for key, _ in _BIM_FIELDS}
    variants["position"] = variants["position"].astype(np.int32)
    variants[LEAST_PLOIDY] = np.full(len(table), 2, np.int8)  # a haploid call is stored twice
    return variants


def _counts_in(bed: Path, n_samples: int, n_variants: int, name: str) -> Readable:
    whole = np.memmap(bed, np.uint8, "r")
    header = whole[:3].tobytes()
    if header == _BY_VARIANT:
        return Transposed(_Lines(whole, n_variants, n_samples, name))
    if header == _BY_SAMPLE:
        return _Lines(whole, n_samples, n_variants, name)
    raise ValueError("it does not start as a .bed does")


class _Lines(Derived):
    """The counts in the lines of the `whole` of a .bed, looked up a byte at a time."""

    def __init__(self, whole: np.memmap, n_lines: int, n_calls: int, name: str) -> None:
        lines = whole[3:].reshape(n_lines, math.ceil(n_calls / 4))  # or a ValueError
        stored = MappedFiles(
            [FileView(lines, whole, stamp_of(str(whole.filename)))], name, np.uint8
        )
        super().__init__(stored, n_lines, Schema(n_calls), np.float32, (1, 1))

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
