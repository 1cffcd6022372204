"""From a path, a pattern or a URL to a table of Parquet or CSV files."""

import re
from collections.abc import Callable
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
from fsspec import AbstractFileSystem

from dridge.core.errors import naming_denial, printable, quoted, warn
from dridge.sources.common.object_storage import storage_options
from dridge.sources.tables.formats import PARQUET_START, is_csv, is_parquet, suffix_of
from dridge.sources.tables.listing import is_local, listed, location_of, opened
from dridge.sources.tables.objects import ParquetOrigin
from dridge.sources.tables.origin import Origin
from dridge.sources.tables.parquet import ParquetStore
from dridge.sources.tables.partitions import PartitionColumns

_NOTES = re.compile(r"/(readme|licen[cs]e)(\.txt|\.md)?$", re.IGNORECASE)


def open_files(location: str, options: dict[str, Any]) -> Origin:
    options = dict(options)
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

        return CsvOrigin(filesystem, parts, PartitionColumns(base, parts), options)
    return _open_parquet(
        location, filesystem, options.pop("partition_base_dir", base), parts, options
    )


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


def _open_parquet(
    location: str,
    filesystem: AbstractFileSystem,
    base: str,
    paths: list[str],
    options: dict[str, Any],
) -> Origin:
    if not options:
        return ParquetOrigin(ParquetStore(filesystem, paths), PartitionColumns(base, paths))
    partitions = None
    if "partitioning" in options or "schema" in options:
        options = {"partitioning": "hive", "partition_base_dir": base, **options}
    else:
        partitions = PartitionColumns(base, paths)
    remote = None if is_local(filesystem) else filesystem
    try:
        with naming_denial(location):
            dataset = ds.dataset(paths, format="parquet", filesystem=remote, **options)
    except (pa.ArrowInvalid, pa.ArrowTypeError, TypeError) as error:
        raise ValueError(
            f'"{printable(location)}" cannot be read as Parquet: {printable(error).rstrip(".")}.'
        ) from None
    return ParquetOrigin(ParquetStore.of_dataset(dataset, whole_files=True), partitions)
