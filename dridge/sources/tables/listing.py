"""The files that a path, a pattern or a URL stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from dask.utils import natural_sort_key
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from dridge.core.errors import printable

#: Writers keep marks, checksums and unfinished parts under names that start with . or _.
_HIDDEN = re.compile(r"/(\.|_[^/=]*(/|$))")
#: Formats whose log says which of their files count: a pattern of the log, and a way to read them.
_LOGGED = {
    "a Delta table": ("_delta_log", "polars.scan_delta(path)"),
    "an Iceberg table": ("metadata/*.metadata.json", "polars.scan_iceberg(metadata_file)"),
    "a Hudi table": (".hoodie", "an Arrow table or stream from Hudi's reader"),
}


def is_local(filesystem: AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def location_of(filesystem: AbstractFileSystem, path: str) -> str:
    """The path, or the URL, by which the user knows a file."""
    return path if is_local(filesystem) else filesystem.unstrip_protocol(path)


def listed(filesystem: AbstractFileSystem, path: str) -> tuple[str, list[str]]:
    """The directory below which names may be partitions, and the files, with 9 before 10."""
    if filesystem.isfile(path):
        return path.rpartition("/")[0], [path]
    base, pattern = _split_at_pattern(filesystem, path.rstrip("/"))
    if is_local(filesystem):
        found = list(_on_disk(base, pattern))
    else:
        found = list(_in_storage(filesystem, base, pattern))
    _refuse_logged_tables(filesystem, base, found)
    kept = {each for each in found if not _HIDDEN.search(each.removeprefix(base))}
    paths = sorted(kept, key=natural_sort_key)
    return base, _once_each(paths) if is_local(filesystem) else paths


def opened(filesystem: AbstractFileSystem, path: str, fetched: int) -> BinaryIO:
    """A file to be read from its start. A remote one is `fetched` so many bytes at a time."""
    # Not every web server gives parts of a file, so there the size 0 asks for one stream.
    return filesystem.open(path, "rb", block_size=0 if "http" in filesystem.protocol else fetched)


def _split_at_pattern(filesystem: AbstractFileSystem, path: str) -> tuple[str, str]:
    """A directory that exists is no pattern, whatever brackets its name has."""
    names = path.split("/")
    for i, name in enumerate(names):
        if glob.has_magic(name) and not filesystem.isdir("/".join(names[: i + 1])):
            return "/".join(names[:i]), "/".join(names[i:])
    return path, ""


def _in_storage(filesystem: AbstractFileSystem, base: str, pattern: str) -> Iterator[str]:
    roots = {base: {"type": "directory"}}
    if pattern:
        roots = filesystem.glob(f"{base}/{pattern}", detail=True)
    for root, about in roots.items():
        found = [root] if about["type"] == "file" else filesystem.find(root)
        yield from (each for each in found if not each.endswith("/"))


def _on_disk(base: str, pattern: str) -> Iterator[str]:
    """fsspec neither enters linked directories nor reports those that it may not read."""
    matches = glob.glob(pattern, root_dir=f"{base}/", recursive=True) if pattern else [""]
    for match in matches:
        path = make_path_posix(f"{base}/{match}").rstrip("/")
        if os.path.lexists(path):
            yield from _walk(path, frozenset())


def _walk(path: str, above: frozenset[str]) -> Iterator[str]:
    if not os.path.isdir(path) or (above and _HIDDEN.search(path[path.rindex("/") :])):
        yield path
        return
    real = os.path.realpath(path)
    if real not in above:
        for name in os.listdir(path):
            yield from _walk(f"{path}/{name}", above | {real})


def _once_each(paths: list[str]) -> list[str]:
    """A file that a link leads to as well counts once, under its own name."""
    by_target: dict[str, str] = {}
    for path in paths:
        target = make_path_posix(os.path.realpath(path))
        if target not in by_target or path == target:
            by_target[target] = path
    return sorted(by_target.values(), key=natural_sort_key)


def _refuse_logged_tables(filesystem: AbstractFileSystem, base: str, paths: Iterable[str]) -> None:
    """The log may lie among the files, or above the folders of data and of partitions."""
    root = re.sub(r"(/data)?(/[^/]*=[^/]*)*$", "", base)
    for what, (log, reader) in _LOGGED.items():
        is_log = re.compile("/" + re.escape(log).replace(r"\*", "[^/]*") + "(/|$)")
        is_logged = any(map(is_log.search, paths))
        with suppress(OSError):  # the user may have no right to look above the data
            is_logged = is_logged or bool(filesystem.glob(f"{glob.escape(root)}/{log}"))
        if is_logged:
            raise ValueError(
                f'"{printable(base)}" holds files of {what}, which also keeps the rows that were '
                f"removed or replaced. Give dridge.table {reader}, or write that to Parquet."
            )
