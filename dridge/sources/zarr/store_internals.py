"""The private names of zarr and fsspec that dridge uses, kept to one file for when they change."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from zarr.core.sync import sync
from zarr.storage import FsspecStore

from dridge.sources.common.object_storage import CONNECTIONS

__all__ = ["describe_objects", "gather", "sync"]

R = TypeVar("R")


def gather(requests: Iterable[Awaitable[R]]) -> list[R]:
    """The answers to `requests`, which are awaited a few at a time on zarr's event loop."""

    async def everything() -> list[R]:
        in_flight = asyncio.Semaphore(CONNECTIONS)

        async def one(request: Awaitable[R]) -> R:
            async with in_flight:
                return await request

        # All must have ended before an error is raised, or a write could follow the clean-up.
        tasks = [asyncio.ensure_future(one(request)) for request in requests]
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]

    return sync(everything())


def describe_objects(store: FsspecStore, path: str) -> dict[str, dict[str, object]]:
    """What the file system's listing says of each object under `path`, by name."""
    return sync(store.fs._find(f"{store.path}/{path}".rstrip("/"), detail=True))
