"""Arrays that lie in local files, which are mapped afresh for each block."""

import mmap
import os
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from dask.base import tokenize
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.core.arrays import Array, spans
from dridge.core.edges import edges_of, overlaps
from dridge.core.errors import printable
from dridge.core.memory import array_bytes, count_within
from dridge.sources.common.files import require_visible, stamp_of
from dridge.sources.common.sliced import Box, SlicedSource

#: The kernel maps a file's pages in runs of up to this size around the one that is touched.
_FAULT_BYTES = 2**21
#: What stays in memory of a map while `copy_out` reads it.
RESIDENT_BYTES = 4 * _FAULT_BYTES


class FileView:
    """Where the values of a `view` of the `whole` of a memory map lie in its file."""

    def __init__(self, view: Array, whole: np.memmap, stamp: tuple[int, int]) -> None:
        self.path = os.path.abspath(str(whole.filename))
        self.stamp = stamp
        self.offset = whole.offset + view.ctypes.data - whole.ctypes.data
        self.shape = view.shape
        self.dtype = view.dtype
        self.strides = view.strides

    def __dask_tokenize__(self) -> object:
        return self.path, self.stamp, self.offset, self.shape, str(self.dtype), self.strides

    def mapped(self, name: str) -> Array:
        """The view, in a new map that is its `base`. The file is unmapped with the last view."""
        require_visible(self.path, name)
        with open(self.path, "rb") as file:
            if stamp_of(file.fileno()) != self.stamp:
                raise ValueError(
                    f'{name}: "{printable(self.path)}" is gone or has changed since it was opened: '
                    "the file there has another size or time. Leave it as it is while it is read; "
                    "for a cluster, put it on storage that every worker mounts at the same path."
                )
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, mapping, self.offset, self.strides)


class MappedFiles(SlicedSource):
    """The rows of each file follow those of the last. Thousands of them hold nothing open."""

    def __init__(self, files: Sequence[FileView], name: str, dtype: DTypeLike) -> None:
        self.files = files
        self.starts = edges_of(file.shape[0] for file in files)
        joined = SimpleNamespace(shape=(self.starts[-1], *files[0].shape[1:]))
        super().__init__(joined, name, dtype)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        copies = 3 if len(self.sizes) > 1 else 1  # a box may have to be flattened, and then joined
        return array_bytes(self.dtype, block=(copies, n_rows, n_columns)) + RESIDENT_BYTES

    def read_box(self, box: Box, workspace: Workspace) -> Array:
        rows, *across = box
        block = None
        for number, own, part in overlaps(self.starts, rows):
            whole = self.files[number].mapped(self.name)
            view = whole[own, *across]
            if block is None:
                block = workspace.buffer_like(self.key, view, self.dtype, rows.stop - rows.start)
            copy_out(view, whole.base, block[part])
        return block

    def fingerprint(self) -> str:
        return tokenize(self.files)


def address_of(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def copy_out(view: Array, mapping: mmap.mmap, out: Array) -> None:
    """Copy a `view` of `mapping` to `out`, so that the pages read do not stay resident."""
    gaps = np.where(np.greater(view.shape, 1), np.abs(view.strides), 1)
    view = view.swapaxes(gaps.argmax(), 0)
    out = out.swapaxes(gaps.argmax(), 0)
    origin = address_of(mapping)
    # Each span is a short stretch of the file.
    for span in spans(len(view), count_within(_FAULT_BYTES, np.uint8, gap=gaps.max())):
        out[span] = view[span]
        if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
            # The map is shared with its file, so no write is lost. Other threads keep their pages.
            low, high = (at - origin for at in byte_bounds(view[span]))
            start = max(low - low % mmap.PAGESIZE - _FAULT_BYTES, 0)
            mapping.madvise(mmap.MADV_DONTNEED, start, high + _FAULT_BYTES - start)
