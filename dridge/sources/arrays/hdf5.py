"""h5py datasets."""

import copy
import math
import os
from typing import TYPE_CHECKING

import numpy as np
from dask.base import tokenize

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.errors import NeverWrittenError, advice, printable
from dridge.core.options import current_options
from dridge.sources.common.absent import AbsentChunks, Place
from dridge.sources.common.base import Readable, Source
from dridge.sources.common.files import require_visible, stamp_of
from dridge.sources.common.packing import Packing, decoded
from dridge.sources.common.sliced import Box, SlicedSource

if TYPE_CHECKING:
    import h5py


def open_hdf5(dataset: "h5py.Dataset", name: str, axis: int) -> Readable:
    packing = Packing.of(dataset.attrs, dataset.dtype, name)
    return decoded(_HDF5Source(dataset, name, axis, packing), packing)


class _HDF5Source(SlicedSource):
    """Read a block at a time. Workers open the file for themselves."""

    # A lazy result would outlive the `with` block that keeps the file open.
    lazy = False

    def __init__(self, dataset: "h5py.Dataset", name: str, axis: int, packing: Packing) -> None:
        super().__init__(dataset, name, dataset.dtype, dataset.chunks, axis)
        self.path = os.path.abspath(dataset.file.filename)
        self.member = dataset.name
        self.undeclared = missing_markers(dataset, name) - set(packing.codes)
        self.absent = absent_hdf5_chunks(dataset, name, axis, packing)

    def for_cluster(self, axis: int) -> Source:
        is_open = self.array is not None  # or else it has come from the client already
        if is_open and (self.array.file.mode != "r" or not os.path.isfile(self.path)):
            raise ValueError(
                f"{self.name} is in an HDF5 file that is open for writing or is not on disk, so "
                'workers cannot read it. Close it, and open it again by its path with mode "r".'
            )
        return self

    def __getstate__(self) -> dict[str, object]:
        absent = self.absent and self.absent.of(None)
        return {**super().__getstate__(), "array": None, "absent": absent}

    def read_box(self, box: Box, workspace: Workspace) -> Array:
        if self.array is not None:
            return self._checked(self.array, box)
        import h5py

        require_visible(self.path, self.name)
        # Opened for each block, since a worker that kept it open would keep it locked.
        with h5py.File(self.path, "r") as file:
            return self._checked(file[self.member], box)

    def _checked(self, dataset: "h5py.Dataset", box: Box) -> Array:
        block = dataset[box]
        if self.absent:
            absent = self.absent.of(dataset)
            absent.check(absent.filled(box, block))
        for fill in self.undeclared:
            if fill in block:
                row = box[self.axis].start + np.nonzero(block == fill)[self.axis].min()
                raise NeverWrittenError(
                    f"{self.name} has its dataset's fill value, {fill}, at row {row:,}. That is "
                    "what HDF5 gives where nothing was written. If it marks missing values, say so "
                    f'in the file, with {self.name}.attrs["_FillValue"] = {self.name}.fillvalue. '
                    "If it is the true data, use "
                    + advice("{absent_chunks}.", absent_chunks="fill")
                )
        return block

    def fingerprint(self) -> str:
        changed = stamp_of(self.path) if os.path.isfile(self.path) else None
        return tokenize(self.path, self.member, changed, super().fingerprint())


def missing_markers(dataset: "h5py.Dataset", name: str) -> set[float]:
    """The stored numbers that stand for no value, other than 0 and 1, which any data may have."""
    if dataset.dtype.kind not in "iuf" or current_options().absent_chunks == "fill":
        return set()
    markers = (*Packing.of(dataset.attrs, dataset.dtype, name).codes, dataset.fillvalue)
    return {each for each in markers if each == each} - {0, 1}


def absent_hdf5_chunks(
    dataset: "h5py.Dataset", name: str, axis: int, packing: Packing
) -> "_AbsentHDF5Chunks | None":
    """None if the file has all of the dataset or does not say, or if nothing would be refused."""
    if dataset.dtype.kind not in "biuf" or not dataset.size:
        return None
    lengths = dataset.chunks
    if lengths is None:
        if dataset.id.get_storage_size() or dataset.is_virtual or dataset.external:
            return None
        lengths = [2**10 if i < 2 else 1 for i in range(dataset.ndim)]
    edges = [range(0, size + n, n) for size, n in zip(dataset.shape, lengths, strict=True)]
    fill = dataset.fillvalue
    absent = _AbsentHDF5Chunks(
        dataset, name, edges, fill, axis, is_missing=fill in packing.codes, is_packed=packing.scales
    )
    is_complete = dataset.chunks and dataset.id.get_num_chunks() == math.prod(absent.n_chunks)
    return None if is_complete or absent.all_pass else absent


class _AbsentHDF5Chunks(AbsentChunks):
    def of(self, dataset: "h5py.Dataset") -> "_AbsentHDF5Chunks":
        """This check, with the verdicts that it has reached, for another opening of the dataset."""
        other = copy.copy(self)
        other.array = dataset
        return other

    def absent_among(self, places: list[Place]) -> list[Place]:
        if self.array.chunks is None:  # it is stored whole or not at all
            return places
        look_up = self.array.id.get_chunk_info_by_coord
        return [place for place in places if look_up(self._corner(place)).byte_offset is None]

    def described(self, place: Place) -> str:
        where = printable(f'"{self.array.name}" in "{self.array.file.filename}"')
        return f"the chunk at {self._corner(place)} of {where}"

    def _corner(self, place: Place) -> tuple[int, ...]:
        return tuple(span.start for span in self.box(place))
