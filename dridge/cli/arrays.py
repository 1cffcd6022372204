"""From a path to an input that is no table: zarr, `.npy` files or genotypes."""

import re

import dridge
from dridge.cli.given import Given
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


def features(given: Given) -> Input:
    X = dridge.genotypes(given.data) if _is_genotypes(given.data) else given.data
    return X if given.sample_dim is None else dridge.select(X, sample_dim=_dimension(given))


def sample_ids(given: Given) -> SampleIds | None:
    """The ids of the rows of X, if they are genotyped samples."""
    if not _is_genotypes(given.data):
        return None
    ids = along(dridge.genotypes(given.data), "X", True, _dimension(given)).row_ids
    return ids if isinstance(ids, SampleIds) else None


def _dimension(given: Given) -> str | int | None:
    """--sample-dim as a name, or as the number of an axis."""
    text = given.sample_dim
    return int(text) if text and re.fullmatch("-?[0-9]+", text) else text


def other_array(given: Given, location: str, name: str) -> Input:
    """One that is not X. Its rows are along --sample-dim if it has a dimension of that name."""
    if given.sample_dim is None or is_named_as_array(location):
        return location
    with reading_metadata(name):
        has_it = given.sample_dim in dimension_names(open_zarr(location, name))
    return dridge.select(location, sample_dim=given.sample_dim) if has_it else location
