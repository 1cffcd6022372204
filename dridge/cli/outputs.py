"""Refuses, before any work starts, an output that could not be written or would destroy data."""

import fnmatch
import os
import tempfile
from collections.abc import Iterable

import fsspec

from dridge.core.errors import printable
from dridge.storage.places import OccupiedError, is_remote, local_path


def canonical(location: str) -> str:
    """One spelling for each place, whatever links and dots lead to it."""
    if is_remote(location):
        files, path = fsspec.url_to_fs(location)
        return files.unstrip_protocol(path).rstrip("/")
    return local_path(location).as_posix()


def check_output(output: str, others: Iterable[str | None]) -> None:
    """Refuse an output that overlaps the command's other paths, or that cannot be created."""
    if not output:
        raise ValueError("The path of an output is empty.")
    written = canonical(output)
    for other in filter(None, others):
        read = canonical(other)
        if _within(written, read) or _within(read, written) or fnmatch.fnmatchcase(written, read):
            raise OccupiedError(
                f'The output "{printable(output)}" overlaps "{printable(other)}", which this '
                "command also uses. Name another path."
            )
    if is_remote(output):
        return
    parent = next(each for each in local_path(output).parents if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise OSError(
            f'"{printable(output)}" cannot be written in "{printable(parent)}": {error.strerror}.'
        ) from None


def _within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer.rstrip('/')}/")
