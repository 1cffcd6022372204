"""NumPy memory maps, such as `np.load(path, mmap_mode="r")` returns."""

import mmap
import os
from typing import Any

import numpy as np
from dask.base import tokenize
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike, NDArray

from dridge.backends import Workspace
from dridge.core.arrays import Array, spans
from dridge.core.errors import printable
from dridge.core.memory import array_bytes
from dridge.sources.arrays.memory import ArraySource, hash_of_values
from dridge.sources.common.base import Readable, Source, matrix_shape
from dridge.sources.common.files import require_visible, stamp_of
from dridge.sources.common.plain import plain_block

#: The kernel maps a file's pages in runs of up to this size around the one that is touched.
_FAULT_BYTES = 2**21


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
        schema = matrix_shape(array.shape, name)
        self.held = ArraySource(array, name)
        self.memmap = whole
        super().__init__(name, array.shape[0], schema, self.held.dtype, (1, 1))
        self.matrix = np.asarray(self.held.array)
        self.mapping: Any = whole.base
        self.extent = whole.offset + byte_bounds(self.matrix)[1] - whole.ctypes.data

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return mapped_bytes((n_rows, n_columns), self.matrix.dtype, self.dtype)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        self._check_length()
        return copied(self.matrix[rows, columns], self.mapping, workspace, self.key)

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
        if self.memmap.filename is None:
            return None
        path = os.path.abspath(self.memmap.filename)
        try:
            with (
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as afresh,
            ):
                if _file_behind(afresh) != _file_behind(self.mapping):
                    return None
                self.memmap.flush()  # for workers on other machines
                return _MappedFile(self, path, stamp_of(file.fileno()))
        except (OSError, ValueError):  # the file is gone or empty, or the system is not Linux
            return None


class _MappedFile(Readable):
    """A view of a file that each worker maps for itself."""

    lazy = False

    def __init__(self, source: MemoryMapSource, path: str, stamp: tuple[int, int]) -> None:
        super().__init__(source.name, source.shape[0], source.schema, source.dtype, (1, 1))
        matrix = source.matrix
        whole = source.memmap
        self.path = path
        self.stamp = stamp
        self.extent = source.extent
        self.offset = whole.offset + matrix.ctypes.data - whole.ctypes.data
        self.stored = matrix.dtype
        self.strides = matrix.strides

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return mapped_bytes((n_rows, n_columns), self.stored, self.dtype)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        mapping = self._map()  # unmapped with the last view of it
        view = np.ndarray(self.shape, self.stored, mapping, self.offset, self.strides)
        return copied(view[rows, columns], mapping, workspace, self.key)

    def _map(self) -> mmap.mmap:
        require_visible(self.path, self.name)
        with open(self.path, "rb") as file:
            if stamp_of(file.fileno()) != self.stamp:
                raise ValueError(
                    f'{self.name} is mapped from "{printable(self.path)}", but this worker finds a '
                    "file of another size or time there. Put the file on storage that every worker "
                    "mounts at the same path, and leave it unchanged while it is read."
                )
            return mmap.mmap(file.fileno(), self.extent, access=mmap.ACCESS_READ)

    def fingerprint(self) -> str:
        layout = (self.offset, self.strides, self.shape, str(self.stored))
        return tokenize(self.path, self.stamp, layout)


def _address(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def _file_behind(mapping: mmap.mmap) -> list[bytes]:
    """The device and inode of a mapped file. `mmap` keeps its descriptor to itself."""
    address = _address(mapping)
    with open("/proc/self/maps", "rb") as regions:
        for region in map(bytes.split, regions):
            start, stop = (int(at, 16) for at in region[0].split(b"-"))
            if start <= address < stop:
                return region[3:5]
    raise OSError("The map is not among those of the process.")


def mapped_bytes(shape: tuple[int, ...], stored: DTypeLike, given: DTypeLike) -> int:
    converted = 0 if given == stored else array_bytes(given, block=shape)
    return array_bytes(stored, copy=shape) + converted + 4 * _FAULT_BYTES


def copied(view: Array, mapping: mmap.mmap, workspace: Workspace, key: str) -> Array:
    """A copy of a view of `mapping`, made so that the pages read do not stay resident."""
    by_columns = abs(view.strides[0]) < abs(view.strides[1]) and view.shape[1] > 1
    if by_columns:
        block = workspace.buffer(key, view.shape[::-1], view.dtype).T
    else:
        block = workspace.buffer(key, view.shape, view.dtype)
    origin = _address(mapping)
    axis = 1 if by_columns else 0
    step = max(_FAULT_BYTES // max(abs(view.strides[axis]), 1), 1)
    for span in spans(view.shape[axis], step):  # each is a short stretch of the file
        piece = (slice(None), span) if by_columns else (span, slice(None))
        block[piece] = view[piece]
        if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
            # The map is shared with its file, so no write is lost. Other threads keep their pages.
            low, high = (at - origin for at in byte_bounds(view[piece]))
            start = max(low - low % mmap.PAGESIZE - _FAULT_BYTES, 0)
            mapping.madvise(mmap.MADV_DONTNEED, start, high + _FAULT_BYTES - start)
    return plain_block(block)
