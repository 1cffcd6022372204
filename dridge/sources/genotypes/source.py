"""`dridge.genotypes`: counts of alleles, from VCF Zarr or from PLINK's files."""

import os
from pathlib import Path
from typing import NoReturn

import numpy as np
import zarr

from dridge.columns.schema import Schema
from dridge.core.arrays import Location
from dridge.core.errors import printable
from dridge.sources.common.base import Source
from dridge.sources.common.derived import Transposed
from dridge.sources.genotypes.labels import SAMPLES, VARIANTS
from dridge.sources.genotypes.plink import open_bed
from dridge.sources.genotypes.vcf_zarr import open_vcf_zarr
from dridge.sources.zarr.opening import open_zarr_node, reading_metadata


class Genotypes:
    """Genotypes that have not been read. Made by `dridge.genotypes`."""

    def __init__(self, location: Location | zarr.Group) -> None:
        self.location = location

    def __repr__(self) -> str:
        return f'<dridge genotypes at "{printable(self.location)}">'

    def open(self, name: str, *, by_variants: bool = False) -> Source:
        if str(self.location).lower().endswith(".bed"):
            source = open_bed(Path(str(self.location)), name)
        else:
            with reading_metadata(name):
                source = open_vcf_zarr(open_zarr_node(self.location, name, "VCF Zarr store"), name)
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
        file beside its `.bim` and `.fam`, for the count of allele 1.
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
