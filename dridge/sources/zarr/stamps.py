"""What the listing of a zarr store says of its files, by which a checkpoint sees a change."""

import os
from collections.abc import Iterator

from zarr.storage import FsspecStore, LocalStore, StorePath

from dridge.sources.common.files import stamp_of
from dridge.sources.zarr.store_internals import describe_objects

#: What the listings of object stores call the things that change when an object is rewritten.
_STAMPS = ("size", "ETag", "etag", "generation", "mtime", "LastModified", "last_modified")


def stamps(place: StorePath) -> Iterator[tuple[str | int, ...]]:
    """The name, size and time or tag of each file under `place`, where the store can list them."""
    store = place.store
    if isinstance(store, LocalStore):
        for directory, below, names in os.walk(store.root / place.path):
            below.sort()
            for name in sorted(names):
                path = os.path.join(directory, name)
                yield path, *stamp_of(path)
    elif isinstance(store, FsspecStore) and "http" not in store.fs.protocol:
        # A web server is listed by following the links of its pages, which need not tell all.
        objects = describe_objects(store, place.path)
        for name in sorted(objects):
            yield name, *(str(objects[name].get(stamp)) for stamp in _STAMPS)
