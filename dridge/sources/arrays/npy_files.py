"""`.npy` files given by a path, a directory or a pattern. The rows of each follow the last's."""

import glob
import math
import os
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.utils import natural_sort_key

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Input
from dridge.core.edges import edges_of, overlaps
from dridge.core.errors import printable
from dridge.sources.arrays.memory_map import copied, mapped_bytes
from dridge.sources.common.base import Readable
from dridge.sources.common.files import stamp_of
from dridge.sources.common.sliced import boxes


def find_npy_files(location: Input, name: str) -> list[str]:
    """The files, with part-2 before part-10. Empty if `location` is something else."""
    if not isinstance(location, str | os.PathLike) or "://" in str(location):
        return []
    path = os.path.abspath(os.path.expanduser(location))
    if os.path.isdir(path):
        found = glob.glob(os.path.join(glob.escape(path), "*.npy"))
    elif path.lower().endswith(".npy"):
        found = [path] if os.path.isfile(path) else glob.glob(path, recursive=True)
        if not found:
            raise FileNotFoundError(
                f'{name}: there is no file at "{printable(location)}". Check the path.'
            )
    else:
        return []
    # By name first, so that part-01 and part-1 come in one order on every machine.
    return sorted(sorted(found), key=natural_sort_key)


class NpyFiles(Readable):
    """Each read maps its files afresh, so thousands of them hold nothing open."""

    def __init__(self, paths: list[str], name: str, axis: int = 0) -> None:
        """The rows go along this `axis` of every file, and the other axes are flattened."""
        self.paths = paths
        self.name = name
        self.axis = axis
        self.stamps = list(map(stamp_of, paths))
        shapes = []
        dtypes = []
        for path in paths:
            array = map_npy(path, name)
            shapes.append(array.shape)
            dtypes.append(array.dtype)
        across = [(len(shape), shape[:axis] + shape[axis + 1 :]) for shape in shapes]
        for path, shape, others, dtype in zip(paths, shapes, across, dtypes, strict=True):
            if others != across[0] or _kind(dtype) != _kind(dtypes[0]):
                raise ValueError(
                    f'{name}: "{printable(path)}" has shape {shape} and dtype {dtype}, but '
                    f'"{printable(paths[0])}" has {shapes[0]} and {dtypes[0]}. The files of one '
                    "input may differ only in their rows: narrow the pattern."
                )
        self.ndim, self.sizes = across[0]
        self.starts = edges_of(shape[axis] for shape in shapes)
        schema = Schema(math.prod(self.sizes), min(self.ndim, 2))
        super().__init__(name, self.starts[-1], schema, np.result_type(*set(dtypes)), (1, 1))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        copies = 1 if len(self.paths) == 1 and self.ndim <= 2 else 3
        return mapped_bytes((copies, n_rows, n_columns), self.dtype, self.dtype)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        files = list(overlaps(self.starts, rows))
        if len(files) == 1:
            number, own, _ = files[0]
            return self._read_file(number, own, columns, workspace).astype(self.dtype, copy=False)
        shape = (rows.stop - rows.start, columns.stop - columns.start)
        block = workspace.buffer((self.key, "joined"), shape, self.dtype)
        for number, own, place in files:
            block[place] = self._read_file(number, own, columns, workspace)
        return block

    def _read_file(self, number: int, rows: slice, columns: slice, workspace: Workspace) -> Array:
        path = self.paths[number]
        if not os.path.isfile(path) or stamp_of(path) != self.stamps[number]:
            raise ValueError(
                f'{self.name}: "{printable(path)}" is gone or has changed since it was opened. '
                "Leave it as it is while it is read; for a cluster, put it on storage that every "
                "worker mounts at the same path."
            )
        whole = map_npy(path, self.name)
        array = np.moveaxis(np.asarray(whole), self.axis, 0)[rows]
        if self.ndim <= 2 or array[0].flags.c_contiguous:
            matrix = array.reshape(len(array), -1) if self.ndim != 2 else array
            return copied(matrix[:, columns], whole.base, workspace, self.key)
        found = boxes(columns.start, columns.stop, self.sizes)
        return np.hstack([array[:, *box].reshape(len(array), -1) for box in found])

    def fingerprint(self) -> str:
        return str(tokenize(self.paths, self.stamps, self.axis))


def map_npy(path: str, name: str) -> Any:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(
            f'{name}: "{printable(path)}" is not a complete .npy file of numbers or text. Write '
            f"it again with numpy.save. NumPy says: {printable(error)}"
        ) from None
    if array.ndim == 0:
        raise ValueError(f'{name}: "{printable(path)}" holds one value, and no rows. Leave it out.')
    return array


def _kind(dtype: np.dtype[np.generic]) -> str:
    return "f" if dtype.kind in "biu" else dtype.kind
