"""Local files that appear whole or not at all, even if the process or the machine dies."""

import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: What `new_token` gives.
TOKEN = "[0-9a-f]{16}"

#: What is younger than this may belong to a writer that is still running, here or on another host.
_ABANDONED_SECONDS = 24 * 3600


def new_token() -> str:
    return secrets.token_hex(8)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A new hidden directory on the file system of `target`, which is removed afterwards."""
    stem = f".{target.name[:48]}."  # short enough to leave room for the rest in any encoding
    scratch = target.with_name(f"{stem}{new_token()}.partial")
    make_directory_like(scratch, target)
    try:
        remove_abandoned(target.parent, rf"{re.escape(stem)}{TOKEN}\.partial")
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def make_directory_like(directory: Path, replaced: Path) -> None:
    """A new directory, closed to those who cannot read the file that it is to help replace."""
    mode = 0o777
    if replaced.exists():
        if not replaced.stat().st_mode & stat.S_IRGRP:
            mode &= ~stat.S_IRWXG
        if not replaced.stat().st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
    directory.mkdir(mode, parents=True)


def keep_permissions(old: Path, new: Path) -> None:
    """Give `new` the permissions of `old`, if that exists.

    Within a directory, the files get those of its zarr.json, and the directories its own.
    """
    if not old.exists() or old.is_dir() != new.is_dir():
        return
    for each in (*new.rglob("*"), new):
        model = old / "zarr.json" if old.is_dir() and each.is_file() else old
        if model.exists():
            _copy_permissions(model, each)


def _copy_permissions(old: Path, new: Path) -> None:
    earlier = old.stat()
    if hasattr(os, "chown"):
        for owner in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
            with suppress(OSError):  # it takes a member of that group, and root
                os.chown(new, *owner)
    with suppress(OSError):  # some mounts have no permissions to set
        shutil.copystat(old, new)  # which takes access lists too, and the times
        os.utime(new)
        if new.stat().st_gid != earlier.st_gid:  # what one group was allowed, another is not
            new.chmod(stat.S_IMODE(earlier.st_mode) & ~stat.S_IRWXG)


def remove_abandoned(directory: Path, pattern: str) -> None:
    """Remove the directories that killed writers left long ago."""
    for entry in directory.iterdir():
        if re.fullmatch(pattern, entry.name):
            with suppress(OSError):  # another writer may be removing it too
                if entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(entry)


def flush(path: Path) -> None:
    """Put a file, or a directory and all in it, on the disk. Some report being full only now."""
    for each in (*path.rglob("*"), path):
        _fsync(each)


def move_into_place(finished: Path, target: Path) -> None:
    """Rename in one step, and not before what is renamed is on the disk. Permissions stay."""
    keep_permissions(target, finished)
    flush(finished)
    finished.replace(target)
    _fsync(target.parent)


def _fsync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
