"""From a path, a pattern or a URL to a table of Parquet or CSV files."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
from fsspec import AbstractFileSystem

from dridge.core.errors import naming_denial, printable, quoted, warn
from dridge.sources.common.object_storage import storage_options
from dridge.sources.tables.arrow_origin import ArrowOrigin
from dridge.sources.tables.formats import PARQUET_START, is_csv, is_parquet, suffix_of
from dridge.sources.tables.listing import is_local, listed, location_of, opened
from dridge.sources.tables.origin import ColumnChoice, Form, Origin
from dridge.sources.tables.parquet import ParquetStore, store_of_dataset
from dridge.sources.tables.partitions import Partitions, find_partitions, typed_keys
from dridge.sources.tables.store import Store

_NOTES = re.compile(r"/(readme|licen[cs]e)(\.txt|\.md)?$", re.IGNORECASE)


def open_files(location: str, options: dict[str, Any]) -> Origin:
    """It takes its own `options` out of the dict, and gives the rest to the format's reader."""
    given = options.pop("storage_options", None)
    filesystem, path = fsspec.url_to_fs(location, **storage_options(location, given))
    filesystem.invalidate_cache()
    with naming_denial(location):
        base, paths = listed(filesystem, path)
    if not paths:
        raise FileNotFoundError(f'There is nothing at "{printable(location)}". Check the path.')
    parquet = [each for each in paths if _holds_parquet(filesystem, each)]
    parts = _parts(parquet, is_parquet) if parquet else _parts(paths, is_csv)
    _mention_left_out(parts, paths, parquet)
    if not parquet:
        from dridge.sources.tables.csv.origin import CsvOrigin

        return CsvOrigin(filesystem, parts, find_partitions(base, parts), options)

    base = options.pop("partition_base_dir", base)
    if "partitioning" in options or "schema" in options:
        options = {"partitioning": "hive", "partition_base_dir": base, **options}
        return ArrowOrigin(store_of_dataset(_dataset(location, filesystem, parts, options)))
    if options:
        parts = _dataset(location, filesystem, parts, options).files
    return _PartitionedParquet(ParquetStore(filesystem, parts), find_partitions(base, parts))


class _PartitionedParquet(ArrowOrigin):
    """It has the columns of all its files, and those that their directories name."""

    _store: ParquetStore

    def __init__(self, store: ParquetStore, partitions: Partitions) -> None:
        super().__init__(store)
        self._partitions = partitions
        self.names = tuple(dict.fromkeys([*store.names, *partitions]))

    def store(self, choice: ColumnChoice, forms: Mapping[str, Form]) -> Store:
        return self._store.with_keys(typed_keys(self._partitions, forms))


def _holds_parquet(filesystem: AbstractFileSystem, path: str) -> bool:
    if is_parquet(path) or is_csv(path):
        return is_parquet(path)
    location = location_of(filesystem, path)
    with naming_denial(location), opened(filesystem, path, len(PARQUET_START)) as file:
        return file.read(len(PARQUET_START)) == PARQUET_START


def _parts(paths: list[str], is_named: Callable[[str], bool]) -> list[str]:
    """Beside files that have the format's suffix, those with another suffix are no parts."""
    paths = [path for path in paths if not _NOTES.search(path)] or paths
    if not any(map(is_named, paths)):
        return paths
    return [path for path in paths if is_named(path) or not suffix_of(path)]


def _mention_left_out(parts: list[str], paths: list[str], parquet: list[str]) -> None:
    doubtful = sorted(set(parquet) - set(parts))
    if doubtful:
        raise ValueError(
            f"{quoted(doubtful, 3)} holds Parquet under another suffix, so it may be a part of the "
            "table or a copy of one. End its name in .parquet, or leave it out by a pattern."
        )
    others = sorted(set(paths) - set(parts))
    if others:
        warn(
            f"The table leaves out {quoted(others, 3)}, since its other files are "
            f"{'Parquet' if parquet else 'CSV'}. Give a pattern to say which files are meant.",
            UserWarning,
        )


def _dataset(
    location: str, filesystem: AbstractFileSystem, paths: list[str], options: dict[str, Any]
) -> ds.FileSystemDataset:
    remote = None if is_local(filesystem) else filesystem
    try:
        with naming_denial(location):
            return ds.dataset(paths, format="parquet", filesystem=remote, **options)
    except (pa.ArrowInvalid, TypeError) as error:
        raise ValueError(
            f'"{printable(location)}" cannot be read as Parquet: {printable(error).rstrip(".")}.'
        ) from None
