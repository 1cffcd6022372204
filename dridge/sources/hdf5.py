"""h5py datasets."""

import os
from typing import Any

from dask.base import tokenize

from dridge.arrays import Array
from dridge.errors import printable
from dridge.sources.base import Source, matrix_shape
from dridge.sources.refusals import refuse_cube
from dridge.sources.sliced import SlicedSource


class HDF5Source(SlicedSource):
    """Read a block at a time. Workers open the file for themselves."""

    # A lazy result would outlive the `with` block that keeps the file open.
    lazy = False

    def __init__(self, dataset: Any, name: str, axis: int | None = None) -> None:
        """Only with an `axis` for its rows may it have more than two dimensions."""
        if not dataset:
            raise ValueError(f"{name} is a dataset of an HDF5 file that is closed. Keep it open.")
        if axis is None:
            refuse_cube(dataset, dataset.shape or (), name)
            matrix_shape(dataset.shape or (), name)
        super().__init__(dataset, name, dataset.chunks, axis=axis or 0)
        self.path, self.member = os.path.abspath(dataset.file.filename), dataset.name

    def for_cluster(self, axis: int) -> Source:
        if self.array.file.mode != "r" or not os.path.isfile(self.path):
            raise ValueError(
                f"{self.name} is in an HDF5 file that is open for writing or is not on disk, so "
                'workers cannot read it. Close it, and open it again by its path with mode "r".'
            )
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "array": None}

    def read_box(self, box: tuple[slice, ...]) -> Array:
        if self.array is not None:
            return self.array[box]
        import h5py

        if not os.path.isfile(self.path):
            raise FileNotFoundError(
                f'{self.name} is in "{printable(self.path)}", which this worker cannot see. '
                "Put the file on storage that every worker mounts at the same path."
            )
        # Opened for each block, since a worker that kept it open would keep it locked.
        with h5py.File(self.path, "r") as file:
            return file[self.member][box]

    def fingerprint(self) -> str:
        changed = os.stat(self.path).st_mtime_ns if os.path.isfile(self.path) else None
        return tokenize(self.path, self.member, changed, super().fingerprint())
