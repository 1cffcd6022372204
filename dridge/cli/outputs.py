"""Outputs are checked before any work starts, and appear only once they are complete."""

import fnmatch
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec

from dridge.core.errors import naming_full_disk, printable
from dridge.storage.places import OccupiedError, is_remote, local_path, refuse_existing
from dridge.storage.staging import flush, keep_permissions, move_into_place, scratch_beside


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


def check_shown(output: str, flag: str, suffixes: tuple[str, ...], overwrite: bool) -> None:
    """For a picture or a table that `dridge show` is to write."""
    path = local_path(output)
    if is_remote(output) or path.is_dir() or path.suffix.lower() not in suffixes:
        raise ValueError(
            f"{flag} takes a local file that ends in {', '.join(suffixes)}; got "
            f'"{printable(output)}".'
        )
    if path.exists():
        refuse_existing(output, overwrite)


@contextmanager
def staged(output: str) -> Iterator[Path]:
    """A path to write to, which takes the place of `output` if all goes well."""
    path = local_path(output)
    with naming_full_disk(output), scratch_beside(path) as scratch:
        new = scratch / f"new{Path(output).suffix}"
        yield new
        if path.is_dir():  # no rename replaces a directory that has files
            flush(new)
            keep_permissions(path, new)
            path.rename(scratch / "old")
        move_into_place(new, path)
