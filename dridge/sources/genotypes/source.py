"""`dridge.genotypes`: counts of alleles, from VCF Zarr or from PLINK's files."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import zarr
from dask.base import tokenize

from dridge.backends import Workspace
from dridge.columns.schema import LEAST_PLOIDY, Coordinate, Schema
from dridge.core.arrays import Array, Labels, Location, spans
from dridge.core.errors import printable
from dridge.core.memory import MB, array_bytes
from dridge.sources.common.base import Readable, Region, Source
from dridge.sources.common.files import require_visible, stamp_of
from dridge.sources.genotypes.ploidy import least_ploidy
from dridge.sources.genotypes.sample_ids import SampleIds
from dridge.sources.genotypes.transposed import Transposed
from dridge.sources.zarr.checked import CheckedArray
from dridge.sources.zarr.opening import open_zarr_node, reading_metadata
from dridge.sources.zarr.source import ZarrSource

#: The names of the two dimensions, as VCF Zarr has them.
SAMPLES = "samples"
VARIANTS = "variants"
#: The bytes before a .bed's calls. The last is 1 if each variant's calls lie together.
_BED_HEADER = 3
#: A .bed gives each call two bits, the lowest first.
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
#: Calls are counted about this many at a time, in cache.
_STRIP = 2**15
_STRIP_BYTES = 2 * MB


class Genotypes:
    """Genotypes that have not been read. Made by `dridge.genotypes`."""

    def __init__(self, location: Location | zarr.Group) -> None:
        self.location = location

    def __repr__(self) -> str:
        return f'<dridge genotypes at "{printable(self.location)}">'

    def open(self, name: str, *, by_variants: bool = False) -> Source:
        if str(self.location).lower().endswith(".bed"):
            source = _open_bed(Path(str(self.location)), name)
        else:
            with reading_metadata(name):
                source = _open_vcz(open_zarr_node(self.location, name, "VCF Zarr store"), name)
        if not by_variants:
            return source
        turned = Transposed(source)
        samples = source.row_ids
        names = None if samples is None else tuple(samples.iid.tolist())
        turned.schema = Schema(
            source.shape[0], names=names, dims=(SAMPLES,), sizes=source.shape[:1]
        )
        turned.row_ids = source.schema.names and np.array(source.schema.names)
        turned.row_dim = VARIANTS
        return turned


def genotypes(path: Location | zarr.Group) -> Genotypes:
    """Lazy genotypes: a row for each sample and a column for each variant, labelled by their ids.

    A missing call is NaN, which `missing="mean"` fills in.

    Parameters
    ----------
    path : path, URL or zarr group
        A VCF Zarr store, for the count of alleles that are not the reference; or a PLINK `.bed`
        file beside its `.bim` and `.fam`, for the count of allele 1. That needs the extra
        "genetics".
    """
    if isinstance(path, str | os.PathLike) and "://" not in str(path):
        found = Path(path).expanduser().absolute()
        if not found.exists():
            raise FileNotFoundError(
                f'There is nothing at "{printable(path)}". Give the path of a VCF Zarr store, or '
                'of a PLINK file with its suffix ".bed".'
            )
        path = found
    return Genotypes(path)


def refuse_raw_calls(name: str) -> NoReturn:
    raise ValueError(
        f"{name} is the raw calls of a VCF Zarr store: each allele would be a column, and −1 would "
        "be taken for a number. Pass dridge.genotypes(path), with the path of the whole store."
    )


def _labelled(
    source: Readable, samples: SampleIds | None, ids: Labels | None, **along_variants: Labels | None
) -> Readable:
    """`along_variants` are kept with a model, so that other variants or alleles are refused."""
    known = {key: values for key, values in along_variants.items() if values is not None}
    if {"contig", "position"} <= known.keys():
        ids = np.full(source.shape[1], ".", object) if ids is None else ids
        for j in np.flatnonzero((ids == ".") | (ids == "")):
            ids[j] = f"{known['contig'][j]}:{known['position'][j]}"
    source.row_ids = samples
    source.row_dim = SAMPLES
    source.schema = Schema(
        source.shape[1],
        names=None if ids is None else tuple(ids.tolist()),
        dims=(VARIANTS,),
        sizes=source.shape[1:],
        coordinates=tuple(Coordinate(key, (VARIANTS,), values) for key, values in known.items()),
    )
    return source


def _open_vcz(group: Any, name: str) -> Readable:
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
    counts = _Calls(calls, name)
    along = {"contig": contigs, "position": read("variant_position", n_variants)}
    alleles = read("variant_allele", n_variants)
    if alleles is not None and alleles.shape[1:] == (2,):
        along.update(allele=alleles[:, 1], other_allele=alleles[:, 0])
    along[LEAST_PLOIDY] = least_ploidy(counts.checked, contigs)
    iid = read("sample_id", n_samples)
    samples = None if iid is None else SampleIds(iid.astype(str), None, np.arange(n_samples))
    return _labelled(Transposed(counts), samples, read("variant_id", n_variants), **along)


def _plain(values: Labels) -> Labels:
    """Text as Python's strings, so that one long allele does not widen all the others."""
    if values.dtype.kind == "S":
        values = values.astype(str)
    return values.astype(object) if values.dtype.kind in "OTU" else values


class _Calls(Readable):
    """Variants × samples. It is −1 for an allele that is missing, and −2 for none at all."""

    def __init__(self, calls: zarr.Array, name: str) -> None:
        self.checked = CheckedArray(calls, name, 1, decoded=False)
        self.alleles = ZarrSource(calls, name, checked=self.checked)
        n_variants, n_samples, self.ploidy = calls.shape
        height, width, _ = self.checked.chunk_shape
        super().__init__(name, n_variants, Schema(n_samples), np.float32, (height, width))
        self.remote = self.alleles.remote

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        counting = array_bytes(np.float32, counts=(n_rows, n_columns)) + _STRIP_BYTES
        return self.alleles.read_bytes(n_rows, n_columns * self.ploidy) + counting

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return next(self.blocks([(rows, columns)], workspace))

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        k = self.ploidy
        stored = [(rows, slice(k * each.start, k * each.stop)) for rows, each in regions]
        return (self._counts(block, workspace) for block in self.alleles.blocks(stored, workspace))

    def _counts(self, alleles: Array, workspace: Workspace) -> Array:
        shape = (len(alleles), alleles.shape[1] // self.ploidy)
        counts = workspace.buffer(self.key, shape, np.float32)
        alleles = np.ascontiguousarray(alleles)
        for rows in spans(len(alleles), max(_STRIP // shape[1], 1)):
            strip = alleles[rows]
            out = counts[rows]
            if self.ploidy == 2 and strip.itemsize == 1:  # each call is looked up as one number
                _diploid_counts().take(strip.view(np.uint16), out=out, mode="wrap")
            else:
                out[...] = _counted(strip.reshape(len(strip), -1, self.ploidy))
        return counts

    def fingerprint(self) -> str:
        return self.alleles.fingerprint()


def _counted(calls: Array) -> Array:
    return np.where((calls == -1).any(axis=-1), np.nan, (calls > 0).sum(axis=-1))


@cache
def _diploid_counts() -> Array:
    every_call = np.arange(2**16, dtype=np.uint16).view(np.int8).reshape(-1, 2)
    return _counted(every_call).astype(np.float32)


def _open_bed(path: Path, name: str) -> Readable:
    if find_spec("bed_reader") is None:
        raise ImportError('PLINK files need dridge\'s extra "genetics". Install that.')
    import bed_reader

    for needed in (path, path.with_suffix(".bim"), path.with_suffix(".fam")):
        if not needed.is_file():
            raise FileNotFoundError(
                f'{name}: there is no file at "{printable(needed)}". PLINK\'s .bed, .bim and .fam '
                "must lie side by side, on a disk."
            )
    try:
        along = _variants_in(path.with_suffix(".bim"))
        ids = along.pop("id")
        bed = bed_reader.open_bed(path, sid_count=len(ids))
        iid = bed.iid
        bed.read(np.s_[-1:, -1:], num_threads=1)  # which checks the file's length
    except ValueError as error:
        raise ValueError(
            f'{name}: "{printable(path)}" does not agree with its .bim and .fam, or one of them is '
            f"damaged. Write the three again. The reader says: {printable(error)}"
        ) from None
    fid = None if (bed.fid == "0").all() else bed.fid
    samples = SampleIds(iid, fid, np.arange(len(iid)))
    return _labelled(_Bed(path, (len(iid), len(ids)), name), samples, ids, **along)


def _variants_in(bim: Path) -> dict[str, Labels]:
    """What is known of each variant. bed-reader would take only tabs for separators."""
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


class _Bed(Readable):
    def __init__(self, path: Path, shape: tuple[int, int], name: str) -> None:
        super().__init__(name, shape[0], Schema(shape[1]), np.float32, (1, 1))
        self.path = path
        with open(path, "rb") as file:
            self.is_by_variant = file.read(_BED_HEADER)[-1] == 1

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        block = (n_rows, n_columns)
        return (
            array_bytes(np.float32, last=block, block=block)
            + array_bytes(np.uint8, stored=block)
            + array_bytes(np.int64, samples=self.shape[0], variants=self.shape[1])
        )

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        require_visible(self.path, self.name)
        if self.is_by_variant and rows == slice(0, self.shape[0]):
            return self._whole_variants(columns, workspace)
        if self.key not in workspace.notes:
            import bed_reader

            workspace.notes[self.key] = bed_reader.open_bed(self.path, *self.shape, num_threads=1)
        return workspace.notes[self.key].read((rows, columns), "float32", order="F")

    def _whole_variants(self, columns: slice, workspace: Workspace) -> Array:
        """A look-up of each byte's four calls is four times as fast as bed-reader."""
        n_samples = self.shape[0]
        n_variants = columns.stop - columns.start
        n_bytes = math.ceil(n_samples / 4)
        offset = _BED_HEADER + columns.start * n_bytes
        stored = np.fromfile(self.path, np.uint8, n_variants * n_bytes, offset=offset)
        counts = workspace.buffer(self.key, (n_variants * n_bytes, 4), np.float32)
        _COUNTS_IN_BYTE.take(stored, axis=0, out=counts, mode="wrap")
        return counts.reshape(n_variants, 4 * n_bytes)[:, :n_samples].T

    def fingerprint(self) -> str:
        return tokenize(str(self.path), stamp_of(self.path), self.shape)
