"""Work that writes files, which workers may do only where they share the client's directories."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from pickle import loads
from typing import Any, TypeVar

import cloudpickle
import dask.array as da
import distributed
import zarr
from dask.array.utils import meta_from_array
from zarr.storage import LocalStore

from dridge.core.errors import printable
from dridge.core.options import current_options
from dridge.engine.placement import large_graphs
from dridge.engine.resources import find_resources

T = TypeVar("T")


def workers_can_write(client: distributed.Client, directory: str | Path) -> bool:
    """Whether every worker has this very directory, and as the same user. It is made if need be."""
    return _workers_have(client, directory, os.W_OK)


def _workers_have(client: distributed.Client, directory: str | Path, access: int) -> bool:
    os.makedirs(directory, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=directory, prefix=".") as mark:
        return _on_all(client, os.access, mark.name, access)


def _on_all(client: distributed.Client, holds: Callable[..., bool], *arguments: object) -> bool:
    # A worker that dies meanwhile gives no answer.
    return all(client.run(holds, *arguments, on_error="ignore").values())


def write_on_workers(
    write: Callable[[T], Any], pieces: Sequence[T], scratch: str, sees_target: Callable[[], bool]
) -> list[Any]:
    """`write` of each piece, which reads `scratch`. It runs here unless all workers can run it."""
    client = find_resources(current_options()).client
    if client is None or not workers_can_write(client, scratch) or not _on_all(client, sees_target):
        return list(map(write, pieces))
    with large_graphs():
        sent = client.submit(loads, cloudpickle.dumps(write), pure=False)
    futures = client.map(_apply, pieces, function=sent, key=f"dridge-write-{sent.key}")
    try:
        return client.gather(futures)
    finally:
        client.cancel([sent, *futures])


def _apply(piece: T, function: Callable[[T], Any]) -> Any:
    return function(piece)


class Predictions(da.Array):
    """A Dask array whose `to_zarr` writes where the caller means, or refuses.

    Dask lets each worker follow a path by itself. Chunks that go astray then read as zeros.
    """

    def persist(self, **options: Any) -> Any:
        return with_safe_writing(super().persist(**options))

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
    if not directory.is_absolute() and not _on_all(client, os.path.samefile, ".", os.getcwd()):
        raise ValueError(
            f'The store "{printable(directory)}" is opened by a relative path, and the workers '
            "run in another directory. Open it by its absolute path."
        )
    directory = directory.absolute()
    existing = next(each for each in (directory, *directory.parents) if each.is_dir())
    if not _workers_have(client, existing, os.F_OK):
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


def with_safe_writing(values: object) -> Any:
    if not isinstance(values, da.Array):
        return values
    return Predictions(values.dask, values.name, values.chunks, meta=meta_from_array(values))
