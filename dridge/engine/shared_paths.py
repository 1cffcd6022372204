"""Work that writes files, which workers may do only where they share the client's directories."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from pickle import loads
from typing import Any, TypeVar

import cloudpickle

from dridge.core.options import current_options
from dridge.engine.cluster import distributed
from dridge.engine.placement import large_graphs
from dridge.engine.resources import find_resources

T = TypeVar("T")


def workers_can_write(client: distributed.Client, directory: str | Path) -> bool:
    """Whether every worker has this very directory, and as the same user. It is made if need be."""
    return workers_have(client, directory, os.W_OK)


def workers_have(client: distributed.Client, directory: str | Path, access: int) -> bool:
    """Whether every worker has this `access`, as in `os.access`, to a file made here."""
    os.makedirs(directory, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=directory, prefix=".") as mark:
        return holds_on_all(client, os.access, mark.name, access)


def holds_on_all(
    client: distributed.Client, holds: Callable[..., bool], *arguments: object
) -> bool:
    """Whether `holds(*arguments)` is true on every worker."""
    # A worker that dies meanwhile gives no answer.
    return all(client.run(holds, *arguments, on_error="ignore").values())


def write_on_workers(
    write: Callable[[T], Any], pieces: Sequence[T], scratch: str, sees_target: Callable[[], bool]
) -> list[Any]:
    """`write` of each piece, which reads `scratch`. It runs here unless all workers can run it."""
    client = find_resources(current_options()).client
    if (
        client is None
        or not workers_can_write(client, scratch)
        or not holds_on_all(client, sees_target)
    ):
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
