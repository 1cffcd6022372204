"""`.npy` files given by a path, a directory or a pattern. The rows of each follow the last's."""

import glob
import os
from typing import Any

import numpy as np
from dask.utils import natural_sort_key

from dridge.core.arrays import Array, Input
from dridge.core.errors import printable
from dridge.sources.arrays.mapped_files import FileView, MappedFiles
from dridge.sources.common.base import Source
from dridge.sources.common.files import stamp_of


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


def open_npy_files(paths: list[str], name: str, axis: int = 0) -> Source:
    """The rows go along this `axis` of every file, and the other axes are flattened."""
    first = map_npy(paths[0], name)
    files = []
    for path in paths:
        stamp = stamp_of(path)
        array = map_npy(path, name)
        if _row_form(array, axis) != _row_form(first, axis):
            raise ValueError(
                f'{name}: "{printable(path)}" has shape {array.shape} and dtype {array.dtype}, but '
                f'"{printable(paths[0])}" has {first.shape} and {first.dtype}. The files of one '
                "input may differ only in their rows: narrow the pattern."
            )
        files.append(FileView(np.moveaxis(array, axis, 0), array, stamp))
    return MappedFiles(files, name, np.result_type(*{file.dtype for file in files}))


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


def _row_form(array: Array, axis: int) -> tuple[object, ...]:
    """What the files of one input must have in common."""
    kind = "f" if array.dtype.kind in "biu" else array.dtype.kind
    return kind, array.ndim, array.shape[:axis], array.shape[axis + 1 :]
