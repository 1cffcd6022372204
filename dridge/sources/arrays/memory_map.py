"""NumPy memory maps, such as `np.load(path, mmap_mode="r")` returns."""

import mmap
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.errors import printable
from dridge.core.memory import array_bytes
from dridge.sources.arrays.mapped_files import (
    RESIDENT_BYTES,
    FileView,
    MappedFiles,
    address_of,
    copy_out,
)
from dridge.sources.arrays.memory import ArraySource, hash_of_values
from dridge.sources.common.base import Readable, Source
from dridge.sources.common.files import stamp_of


def shared_map(array: object) -> np.memmap | None:
    """The whole map that `array` is a view of, if a file holds the very same values."""
    if np.ma.isMaskedArray(array):
        return None
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) and array.mode != "c" else None


class MemoryMapSource(Readable):
    """Read through the user's own map, whatever its path has come to mean since."""

    lazy = False

    def __init__(self, array: NDArray[np.generic], whole: np.memmap, name: str) -> None:
        self.held = ArraySource(np.asarray(array), name)
        super().__init__(name, len(array), self.held.schema, self.held.dtype, (1, 1))
        self.view = array
        self.memmap = whole
        self.mapping: Any = whole.base
        self.extent = whole.offset + byte_bounds(array)[1] - whole.ctypes.data

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return array_bytes(self.dtype, block=(n_rows, n_columns)) + RESIDENT_BYTES

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        self._check_length()
        view = self.held.array[rows, columns]
        block = workspace.buffer_like(self.key, view, self.dtype)
        copy_out(view, self.mapping, block)
        return block

    def _check_length(self) -> None:
        # Touching a page beyond the end of the file would kill the process.
        if self.mapping.size() < self.extent:
            raise ValueError(
                f'{self.name} is mapped from "{printable(self.memmap.filename)}", which has been '
                "cut short since. Map it again."
            )

    def for_cluster(self, axis: int) -> Source:
        self._check_length()
        return self._by_path() or self.held.for_cluster(axis)

    def fingerprint(self) -> str:
        by_path = self._by_path()
        return hash_of_values(self) if by_path is None else by_path.fingerprint()

    def _by_path(self) -> Source | None:
        """The same values as workers find them, if the path is known to lead to the mapped file."""
        try:
            with (
                open(self.memmap.filename or "", "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as afresh,
            ):
                if _file_behind(afresh) != _file_behind(self.mapping):
                    return None
                self.memmap.flush()  # for workers on other machines
                view = FileView(self.view, self.memmap, stamp_of(file.fileno()))
        except (OSError, ValueError):  # the file is gone or empty, or the system is not Linux
            return None
        source = MappedFiles([view], self.name, self.dtype)
        source.schema = self.schema
        source.lazy = False
        return source


def _file_behind(mapping: mmap.mmap) -> list[bytes]:
    """The device and inode of a mapped file. `mmap` keeps its descriptor to itself."""
    address = address_of(mapping)
    with open("/proc/self/maps", "rb") as regions:
        for region in map(bytes.split, regions):
            start, stop = (int(at, 16) for at in region[0].split(b"-"))
            if start <= address < stop:
                return region[3:5]
    raise OSError("The map is not among those of the process.")
