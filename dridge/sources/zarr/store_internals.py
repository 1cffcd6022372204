"""The private names of zarr and fsspec that dridge uses, kept to one file for when they change."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from zarr.core.sync import sync
from zarr.storage import FsspecStore

from dridge.sources.common.object_storage import CONNECTIONS

__all__ = ["describe_objects", "gather", "sync"]


def gather(request: Callable[[Any], Awaitable[Any]], items: Iterable[Any]) -> list[Any]:
    """The answer to `request` for each of `items`, awaited a few at a time on zarr's event loop."""

    async def everything() -> list[Any]:
        in_flight = asyncio.Semaphore(CONNECTIONS)

        async def one(item: Any) -> Any:
            async with in_flight:
                return await request(item)

        # All must have ended before an error is raised, or a write could follow the clean-up.
        answers = await asyncio.gather(*map(one, items), return_exceptions=True)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        return answers

    return sync(everything())


def describe_objects(store: FsspecStore, path: str) -> dict[str, dict[str, Any]]:
    """What the file system's listing says of each object under `path`, by name."""
    return sync(store.fs._find(f"{store.path}/{path}".rstrip("/"), detail=True))
