"""From a path, a pattern or a URL to the Parquet or CSV files that it stands for."""

import glob
import re
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
from dask.utils import natural_sort_key
from fsspec.implementations.local import LocalFileSystem

from dridge.errors import printable
from dridge.sources.tables.objects import ArrowOrigin
from dridge.sources.tables.origin import PARQUET_SUFFIXES, Origin, is_csv
from dridge.sources.tables.parquet import ParquetStore


def open_files(location: str, options: dict[str, Any]) -> Origin:
    options = dict(options)
    filesystem, path = fsspec.url_to_fs(location, **options.pop("storage_options", None) or {})
    filesystem.invalidate_cache()
    base, paths = _listed(filesystem, path)
    if not paths:
        raise FileNotFoundError(f'There is nothing at "{printable(location)}". Check the path.')
    remote = None if isinstance(filesystem, LocalFileSystem) else filesystem
    parquet = [each for each in paths if each.lower().endswith(PARQUET_SUFFIXES)]
    if not parquet and (texts := list(filter(is_csv, paths))):
        from dridge.sources.tables.csv import CsvOrigin

        return CsvOrigin(location, texts, remote, options)
    options = {"partitioning": "hive", "partition_base_dir": base, **options}
    try:
        dataset = ds.dataset(parquet or paths, format="parquet", filesystem=remote, **options)
        return ArrowOrigin(ParquetStore(dataset))
    except (pa.ArrowInvalid, pa.ArrowTypeError, TypeError) as error:
        raise ValueError(
            f'"{printable(location)}" cannot be read as Parquet: {printable(error).rstrip(".")}. '
            "A CSV file needs a name that ends in .csv, .tsv or .txt."
        ) from None


def _listed(filesystem: Any, path: str) -> tuple[str, list[str]]:
    """The directory below which names may be partitions, and the files, with 9 before 10."""
    if filesystem.isfile(path):
        return path.rpartition("/")[0], [path]
    if glob.has_magic(path) and not filesystem.isdir(path):
        base = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        roots = filesystem.glob(path, detail=True)
    else:
        base, roots = path.rstrip("/"), {path: {"type": "directory"}}
    found: set[str] = set()
    for root, about in roots.items():
        found.update(filesystem.find(root) if about["type"] != "file" else [root])
    # Writers keep marks, checksums and unfinished parts under names that start with . or _.
    hidden = re.compile(r"/(\.|_[^/=]*(/|$))")
    kept = (each for each in found if not hidden.search(each.removeprefix(base)))
    return base, sorted(kept, key=natural_sort_key)
