"""Local files, which each worker opens for itself."""

import os

from dridge.core.arrays import Location
from dridge.core.errors import printable


def stamp_of(file: Location | int) -> tuple[int, int]:
    """What changes when a file is written. It is given by its path or its descriptor."""
    found = os.stat(file)
    return found.st_size, found.st_mtime_ns


def require_visible(path: Location, name: str) -> None:
    if not os.path.isfile(path):
        raise FileNotFoundError(
            f'{name} is in "{printable(path)}", which this worker cannot see. '
            "Put the file on storage that every worker mounts at the same path."
        )
