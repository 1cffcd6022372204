"""The Dask array that lazy predictions are. Importing this file imports `dask.array` and zarr."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Self

import dask.array as da
import zarr
from dask.array.utils import meta_from_array
from zarr.storage import LocalStore

from dridge.core.errors import printable
from dridge.core.options import current_options
from dridge.engine.cluster import distributed
from dridge.engine.resources import find_resources
from dridge.engine.shared_paths import holds_on_all, workers_have


class Predictions(da.Array):
    """A Dask array whose `to_zarr` writes where the caller means, or refuses.

    Dask lets each worker follow a path by itself. Chunks that go astray then read as zeros.
    """

    @classmethod
    def of(cls, values: da.Array) -> Self:
        return cls(values.dask, values.name, values.chunks, meta=meta_from_array(values))

    def persist(self, **options: Any) -> Any:
        return Predictions.of(super().persist(**options))

    def to_zarr(self, url: Any, *arguments: object, **options: Any) -> Any:
        if isinstance(url, str | os.PathLike) and "://" not in os.fspath(url):
            url = os.path.abspath(url)
        client = find_resources(current_options()).client
        directory = _local_directory(url)
        if client is not None and str(url).startswith("memory://"):
            raise ValueError(
                f'"{printable(url)}" is in the memory of this process, where workers cannot write. '
                "Name a path on a file system that they share with it, or another URL."
            )
        if client is not None and directory is not None:
            _check_shared(client, directory)
        return super().to_zarr(url, *arguments, **options)


def _check_shared(client: distributed.Client, directory: Path) -> None:
    if not directory.is_absolute() and not holds_on_all(client, os.path.samefile, ".", os.getcwd()):
        raise ValueError(
            f'The store "{printable(directory)}" is opened by a relative path, and the workers '
            "run in another directory. Open it by its absolute path."
        )
    directory = directory.absolute()
    existing = next(each for each in (directory, *directory.parents) if each.is_dir())
    if not workers_have(client, existing, os.F_OK):
        raise ValueError(
            f'Not all of the workers see the directory of "{printable(directory)}". Name a path '
            "on a file system that they share with this process, or a URL."
        )


def _local_directory(url: Any) -> Path | None:
    if isinstance(url, str):
        path = url.removeprefix("file://")
        return None if "://" in path else Path(path)
    store = url.store if isinstance(url, zarr.Array) else url
    return store.root if isinstance(store, LocalStore) else None
