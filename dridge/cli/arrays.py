"""From a path to an input that is no table: zarr, `.npy` files or genotypes."""

import re

import dridge
from dridge.core.arrays import Input
from dridge.sources.along import along
from dridge.sources.arrays.npy_files import find_npy_files
from dridge.sources.genotypes.sample_ids import SampleIds
from dridge.sources.zarr.opening import dimension_names, open_zarr, reading_metadata


def _is_genotypes(location: str) -> bool:
    return location.rstrip("/").lower().endswith((".bed", ".vcz", ".vcz.zip"))


def is_named_as_array(location: str) -> bool:
    """Whether it is one of the kinds that zarr's own files do not mark."""
    return _is_genotypes(location) or bool(find_npy_files(location, "DATA"))


def features(location: str, sample_dim: str | None) -> Input:
    X = dridge.genotypes(location) if _is_genotypes(location) else location
    return X if sample_dim is None else dridge.select(X, sample_dim=_dimension(sample_dim))


def samples_of(location: str, sample_dim: str | None) -> SampleIds | None:
    """The ids of the rows, if they are genotyped samples."""
    if not _is_genotypes(location):
        return None
    ids = along(dridge.genotypes(location), "X", True, _dimension(sample_dim)).row_ids
    return ids if isinstance(ids, SampleIds) else None


def _dimension(text: str | None) -> str | int | None:
    """A name, or the number of an axis."""
    return int(text) if text is not None and re.fullmatch("-?[0-9]+", text) else text


def other_array(location: str, name: str, sample_dim: str | None) -> Input:
    """One that is not X. Its rows are along `sample_dim` if it has a dimension of that name."""
    if sample_dim is None or is_named_as_array(location):
        return location
    with reading_metadata(name):
        has_it = sample_dim in dimension_names(open_zarr(location, name))
    return dridge.select(location, sample_dim=sample_dim) if has_it else location
