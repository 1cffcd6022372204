"""Where a dridge file can be: in a directory, in a zip file or under a URL.

Each save puts its arrays in a group with a new name, and then replaces the one document that
names the group. Whenever it stops, a reader finds the whole of the old file or of the new one.
"""

import errno
import os
import re
import shutil
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from dridge.core.arrays import Location
from dridge.core.errors import advice, naming_denial, printable
from dridge.sources.common.object_storage import CONNECTIONS, storage_options
from dridge.sources.common.temporary import new_directory
from dridge.sources.zarr.opening import open_zip
from dridge.storage.layout import Manifest, manifest_in
from dridge.storage.staging import (
    TOKEN,
    flush,
    keep_permissions,
    make_directory_like,
    move_into_place,
    new_token,
    remove_abandoned,
    scratch_beside,
)

ROOT = "zarr.json"
_GROUP = f"arrays-{TOKEN}"

#: Writes the arrays to a store, given the name of their group, and returns the root's metadata.
Fill = Callable[[Store, str], bytes]


class OccupiedError(FileExistsError, ValueError):
    """Something is in the way of a file that is to be written."""


def refuse_existing(location: str, overwrite: bool) -> None:
    """For an earlier result at this `location`, which only `overwrite` replaces."""
    if not overwrite:
        replacing = advice("Pass {overwrite} to replace it.", overwrite=True)
        raise OccupiedError(f'"{printable(location)}" already exists. ' + replacing)


class Place(ABC):
    """The file that the user has `given`, which is called `key` on the file system `files`."""

    n_readers = 1  #: so many arrays are read at once

    def __init__(self, given: str, files: fsspec.AbstractFileSystem, key: str) -> None:
        self.given = given
        self.shown = f'"{printable(given)}"'
        self.files = files
        self.key = key

    @abstractmethod
    def store(self) -> Store:
        """To read the file through, in a `with` statement."""

    @abstractmethod
    def write(self, fill: Fill) -> None: ...

    def exists(self) -> bool:
        self.files.invalidate_cache()
        return self.files.exists(self.key)

    def _is_vacant(self) -> bool:
        """Whether there is nothing here, or only what a killed save left."""
        keys = self.files.ls(self.key, detail=False) if self.exists() else []
        return all(re.fullmatch(f".*/{_GROUP}/?", key) and key != self.key for key in keys)

    def _root(self) -> bytes | None:
        """The root's `zarr.json`, if there is one."""
        try:
            return self.files.cat_file(f"{self.key}/{ROOT}")
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A directory for results on their way here, which is removed afterwards."""
        directory, remove = new_directory("targets")
        try:
            yield directory
        finally:
            remove()

    def manifest(self) -> Manifest | None:
        """None if this is no dridge file. A ValueError if it is too damaged to tell."""
        with naming_denial(self.given):
            root = self._root()
        return None if root is None else manifest_in(root)

    def group(self) -> str | None:
        """The name of the group that has the arrays of the file which is here now."""
        manifest = self.manifest()
        name = "" if manifest is None else str(manifest.get("group"))
        return name if re.fullmatch(_GROUP, name) else None

    def is_ours(self) -> bool:
        try:
            return self.manifest() is not None
        except ValueError:
            return False

    @contextmanager
    def unpacking(self) -> Iterator[None]:
        """Turns any sign of a damaged container into a ValueError."""
        yield

    def check_writable(self, overwrite: bool) -> None:
        with naming_denial(self.given):
            if self.is_ours():
                refuse_existing(self.given, overwrite)
            elif not self._is_vacant():
                raise OccupiedError(
                    f"{self.shown} exists and is not a dridge file, so it is never replaced. "
                    "Name another path, or remove it yourself."
                )

    def check_free_for_fit(self) -> None:
        """A fit replaces an earlier model, but a summary may be all that is left of its rows."""
        self.check_writable(overwrite=True)
        manifest = self.manifest()
        if manifest is not None and manifest.get("class") == "Summary":
            raise OccupiedError(
                f"{self.shown} holds a summary, which out= never replaces. Name another path, or "
                "remove it yourself."
            )


def place_of(location: Location) -> Place:
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise ValueError(f"path must be a path or a URL; got {printable(repr(location))[:80]}.")
    given = os.fspath(location)
    if is_remote(given):
        return Remote(given)
    path = local_path(given)
    zipped = path.is_file() or (path.suffix.lower() == ".zip" and not path.is_dir())
    return Zipped(given, path) if zipped else Directory(given, path)


def is_remote(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def local_path(location: str) -> Path:
    """Resolved, so that a link goes on pointing at the file that was replaced."""
    return Path(location.removeprefix("file://")).expanduser().resolve()


def _new_group() -> str:
    return f"arrays-{new_token()}"


class _Local(Place):
    def __init__(self, given: str, path: Path) -> None:
        super().__init__(given, fsspec.filesystem("file"), path.as_posix())
        self.path = path

    def exists(self) -> bool:
        return self.path.exists()  # fsspec would answer False where access is denied

    @contextmanager
    def scratch(self) -> Iterator[str]:
        # The system's temporary directory is often small, or lies in memory.
        with scratch_beside(self.path) as directory:
            yield str(directory)

    def _fill_new(self, directory: Path, fill: Fill) -> None:
        group = _new_group()
        root = fill(LocalStore(directory / group), group)
        (directory / ROOT).write_bytes(root)


class Directory(_Local):
    def store(self) -> Store:
        return LocalStore(self.path, read_only=True)

    def write(self, fill: Fill) -> None:
        if self.exists():
            self._replace(fill)
            return
        with scratch_beside(self.path) as scratch:
            self._fill_new(scratch, fill)
            move_into_place(scratch, self.path)

    def _replace(self, fill: Fill) -> None:
        # No system call that is portable swaps two directories, so this one is changed from within.
        group = self.path / _new_group()
        try:
            make_directory_like(group, self.path / ROOT)
            (group / "root.partial").write_bytes(fill(LocalStore(group), group.name))
            flush(group)
            earlier = self.group()
            if earlier is not None:
                keep_permissions(self.path / earlier, group)
            move_into_place(group / "root.partial", self.path / ROOT)
        except BaseException:
            if self.group() != group.name:
                shutil.rmtree(group, ignore_errors=True)
            raise
        if earlier is not None:
            shutil.rmtree(self.path / earlier, ignore_errors=True)
        remove_abandoned(self.path, _GROUP)


class Zipped(_Local):
    def _root(self) -> bytes | None:
        if not self.exists():
            return None
        if self.path.suffix.lower() != ".zip" and not zipfile.is_zipfile(self.path):
            return None
        with self.unpacking(), zipfile.ZipFile(self.path) as archive:
            return archive.read(ROOT) if ROOT in archive.namelist() else None

    @contextmanager
    def unpacking(self) -> Iterator[None]:
        # A changed header can name any decompressor, encryption or offset, each with its own error.
        try:
            yield
        except Exception as error:
            of_system = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
            if of_system or isinstance(error, MemoryError | FileNotFoundError):
                raise
            raise ValueError(error) from error

    def store(self) -> Store:
        return open_zip(self.path)

    def write(self, fill: Fill) -> None:
        with scratch_beside(self.path) as scratch:
            loose = scratch / "loose"
            packed = scratch / "packed.zip"
            self._fill_new(loose, fill)
            with zipfile.ZipFile(packed, "w") as archive:
                for file in sorted(loose.rglob("*")):
                    if file.is_file():
                        archive.write(file, file.relative_to(loose))
            move_into_place(packed, self.path)


class Remote(Place):
    """An object store, where writing one key either happens or does not."""

    n_readers = CONNECTIONS

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        if self.url.lower().endswith(".zip"):
            raise ValueError(f'"{printable(url)}": a zipped dridge file must be on a local disk.')
        self.options = storage_options(self.url)
        super().__init__(url, *fsspec.url_to_fs(self.url, **self.options))

    def store(self) -> Store:
        return FsspecStore.from_url(self.url, self.options, read_only=True)

    def write(self, fill: Fill) -> None:
        group = _new_group()
        root = fill(FsspecStore.from_url(f"{self.url}/{group}", self.options), group)
        earlier = self.group()
        self.files.pipe_file(f"{self.key}/{ROOT}", root)
        if earlier is not None:
            self.files.invalidate_cache()
            with suppress(OSError):  # the new file is whole, whatever becomes of the old arrays
                self.files.rm(f"{self.key}/{earlier}", recursive=True)
