"""h5py datasets."""

import copy
import math
import os
from typing import TYPE_CHECKING

import numpy as np
from dask.base import tokenize

from dridge.core.arrays import Array
from dridge.core.errors import NeverWrittenError, advice, printable
from dridge.core.options import current_options
from dridge.sources.common.absent import AbsentChunks, Box, Place
from dridge.sources.common.base import Readable, Source, matrix_shape
from dridge.sources.common.files import require_visible, stamp_of
from dridge.sources.common.packing import Packing, unpacked
from dridge.sources.common.refusals import refuse_cube
from dridge.sources.common.sliced import SlicedSource

if TYPE_CHECKING:
    import h5py


def open_hdf5(dataset: "h5py.Dataset", name: str, axis: int | None = None) -> Readable:
    """Only with an `axis` for its rows may it have more than two dimensions."""
    if not dataset:
        raise ValueError(f"{name} is a dataset of an HDF5 file that is closed. Keep it open.")
    if axis is None:
        refuse_cube(dataset, dataset.shape or (), name)
        matrix_shape(dataset.shape or (), name)
    packing = Packing.of(dataset.attrs, dataset.dtype, name)
    return unpacked(_HDF5Source(dataset, name, axis or 0, packing), packing)


class _HDF5Source(SlicedSource):
    """Read a block at a time. Workers open the file for themselves."""

    # A lazy result would outlive the `with` block that keeps the file open.
    lazy = False

    def __init__(
        self, dataset: "h5py.Dataset", name: str, axis: int, packing: Packing | None
    ) -> None:
        super().__init__(dataset, name, dataset.chunks, axis=axis)
        self.path = os.path.abspath(dataset.file.filename)
        self.member = dataset.name
        self.marker = _undeclared_marker(dataset, packing)
        self.absent = absent_hdf5_chunks(dataset, name, axis, packing)

    def for_cluster(self, axis: int) -> Source:
        if self.array is None:  # it has come from the client already
            return self
        if self.array.file.mode != "r" or not os.path.isfile(self.path):
            raise ValueError(
                f"{self.name} is in an HDF5 file that is open for writing or is not on disk, so "
                'workers cannot read it. Close it, and open it again by its path with mode "r".'
            )
        return self

    def __getstate__(self) -> dict[str, object]:
        absent = self.absent and self.absent.of(None)
        return {**super().__getstate__(), "array": None, "absent": absent}

    def read_box(self, box: Box) -> Array:
        if self.array is not None:
            return self._checked(self.array, box)
        import h5py

        require_visible(self.path, self.name)
        # Opened for each block, since a worker that kept it open would keep it locked.
        with h5py.File(self.path, "r") as file:
            return self._checked(file[self.member], box)

    def _checked(self, dataset: "h5py.Dataset", box: Box) -> Array:
        block = dataset[box]
        if self.absent is not None:
            self.absent.of(dataset).check_block(box, block)
        if self.marker is not None and self.marker in block:
            row = box[self.axis].start + int(np.nonzero(block == self.marker)[self.axis].min())
            raise NeverWrittenError(
                f"{self.name} has its dataset's fill value, {self.marker}, at row {row:,}. That is "
                "what HDF5 gives where nothing was written. If it marks missing values, say so "
                f'in the file, with {self.name}.attrs["_FillValue"] = {self.name}.fillvalue. If '
                "it is the true data, use " + advice("{absent_chunks}.", absent_chunks="fill")
            )
        return block

    def fingerprint(self) -> str:
        changed = stamp_of(self.path) if os.path.isfile(self.path) else None
        return tokenize(self.path, self.member, changed, super().fingerprint())


def _undeclared_marker(dataset: "h5py.Dataset", packing: Packing | None) -> float | None:
    """A fill value such as −9999, if no attribute says that it is missing, and else None."""
    if dataset.dtype.kind not in "iuf" or current_options().absent_chunks == "fill":
        return None
    fill = dataset.fillvalue
    declared = () if packing is None else packing.codes
    return None if fill != fill or fill in (0, 1, *declared) else fill


def missing_markers(dataset: "h5py.Dataset", name: str) -> list[float]:
    """The stored numbers that stand for no value, other than 0 and 1, which any data may have."""
    if current_options().absent_chunks == "fill":
        return []
    packing = Packing.of(dataset.attrs, dataset.dtype, name)
    declared = () if packing is None else packing.codes
    found = [*declared, _undeclared_marker(dataset, packing)]
    return [each for each in found if each is not None and each not in (0, 1)]


def absent_hdf5_chunks(
    dataset: "h5py.Dataset", name: str, axis: int, packing: Packing | None
) -> "_AbsentHDF5Chunks | None":
    """None if the file has all of the dataset, or does not say."""
    if dataset.dtype.kind not in "biuf" or not dataset.size:
        return None
    if dataset.chunks is None:
        if dataset.id.get_storage_size() or dataset.is_virtual or dataset.external:
            return None
        lengths = [min(size, 2**10) if i < 2 else 1 for i, size in enumerate(dataset.shape)]
    else:
        lengths = dataset.chunks
    edges = [range(0, size + n, n) for size, n in zip(dataset.shape, lengths, strict=True)]
    if dataset.chunks and dataset.id.get_num_chunks() == math.prod(len(e) - 1 for e in edges):
        return None
    is_missing = packing is not None and dataset.fillvalue in packing.codes
    is_packed = packing is not None and packing.scales
    return _AbsentHDF5Chunks(
        dataset, name, edges, dataset.fillvalue, axis, is_missing=is_missing, is_packed=is_packed
    )


class _AbsentHDF5Chunks(AbsentChunks):
    def of(self, dataset: "h5py.Dataset") -> "_AbsentHDF5Chunks":
        """This check, with the verdicts that it has reached, for another opening of the dataset."""
        other = copy.copy(self)
        other.array = dataset
        return other

    def is_absent(self, places: list[Place]) -> list[bool]:
        if self.array.chunks is None:  # it is stored whole or not at all
            return [True] * len(places)
        corners = (tuple(span.start for span in self.box(place)) for place in places)
        return [self.array.id.get_chunk_info_by_coord(at).byte_offset is None for at in corners]

    def described(self, place: Place) -> str:
        corner = tuple(span.start for span in self.box(place))
        where = f'"{printable(self.array.name)}" in "{printable(self.array.file.filename)}"'
        return f"the chunk at {corner} of {where}"
