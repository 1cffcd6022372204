"""Reaching files under a URL in few round trips, and hiding the wait for the rest."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import fsspec.config
from fsspec import AbstractFileSystem

from dridge.core.errors import printable

T = TypeVar("T")
R = TypeVar("R")

#: The most requests that are under way together. s3fs would keep ten connections.
CONNECTIONS = 64


def storage_options(url: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """The options for fsspec to open `url` with. The user's own have the last word."""
    options = dict(given or {})
    if url.startswith(("s3://", "s3a://")):
        configured = {**fsspec.config.conf.get("s3", {}), **options}.get("config_kwargs") or {}
        options["config_kwargs"] = {"max_pool_connections": CONNECTIONS, **configured}
    return options


def fetch(filesystem: AbstractFileSystem, path: str, start: int, stop: int) -> bytes:
    """These bytes of a file, in one request that does not read ahead."""
    if not filesystem.async_impl:
        with filesystem.open(path, "rb", cache_type="none") as file:
            file.seek(start)
            return file.read(stop - start)
    found = filesystem.cat_file(path, start=start, end=stop)
    if len(found) > stop - start:
        raise ValueError(
            f'The server of "{printable(path)}" does not answer range requests, so each part would '
            "fetch the whole file. Download it first."
        )
    return found


def read_ahead(read: Callable[[T], R], items: Sequence[T], count: int) -> Generator[R, None, None]:
    """`read` of each item in order, with the next `count` under way on other threads."""
    pool = ThreadPoolExecutor(count, thread_name_prefix="dridge-read")
    # Requests start now, not at the first `next`, so that X's and y's are under way together.
    pending = deque(pool.submit(read, item) for item in items[:count])

    def in_order() -> Generator[R, None, None]:
        try:
            for item in items[count:]:
                result = pending.popleft().result()
                pending.append(pool.submit(read, item))
                yield result
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return in_order()
