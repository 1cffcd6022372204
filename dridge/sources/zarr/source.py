"""zarr arrays, on disk or in object storage."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress

import zarr
from dask.base import tokenize
from zarr.storage import LocalStore, MemoryStore, ZipStore

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.errors import NeverWrittenError
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Region
from dridge.sources.common.object_storage import read_ahead
from dridge.sources.common.sliced import Box, SlicedSource, moved_first, shape_of
from dridge.sources.zarr.checked import CheckedArray
from dridge.sources.zarr.direct import direct_reader
from dridge.sources.zarr.stamps import stamps

#: From a remote store, this many bytes of blocks are fetched ahead of their use, at most
#: `_MOST_AHEAD` blocks and at least two.
_AHEAD_BYTES = 2**25
_MOST_AHEAD = 8


class ZarrSource(SlicedSource):
    """The stored numbers of a zarr array."""

    def __init__(
        self, array: zarr.Array, name: str, axis: int = 0, checked: CheckedArray | None = None
    ) -> None:
        """Unless it is `checked` otherwise, the samples are its rows, which are to be decoded."""
        self.checked = checked or CheckedArray(array, name, axis, decoded=True)
        super().__init__(array, name, array.dtype, self.checked.chunk_shape, axis)
        down, *across = moved_first(self.checked.edges, axis)
        self.chunk_edges = (down, across[0] if array.ndim == 2 else None)
        self.direct = direct_reader(self.checked)
        self.remote = not isinstance(array.store, LocalStore | MemoryStore | ZipStore)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        if self.array.ndim <= 2:
            return self.box_bytes(n_rows, n_columns)
        return self._blocks_held(n_rows, n_columns) * super().read_bytes(n_rows, n_columns)

    def box_bytes(self, n_rows: int, n_columns: int) -> int:
        """The `read_bytes` of a block that is one box of the array, and is flat without a copy."""
        height = self.chunks[0]
        width = math.prod(self.chunks[1:])
        block = array_bytes(self.dtype, block=(n_rows, n_columns))
        chunk = array_bytes(self.dtype, chunk=self.chunks)
        touched = chunk * math.ceil(n_rows / height) * math.ceil(n_columns / width)
        if self.direct is None:  # zarr holds several chunks, each both encoded and decoded
            one = 2 * block + 3 * touched
        else:
            one = block + (touched if self.remote else chunk)
            # Chunks that are as wide as the block, as it is stored, are decoded straight into it.
            is_stacked = n_columns == width if self.axis == 0 else n_rows == height
            if not is_stacked or n_rows < height or n_columns < width:
                one += chunk
        return self._blocks_held(n_rows, n_columns) * one

    def _blocks_held(self, n_rows: int, n_columns: int) -> int:
        block = array_bytes(self.dtype, block=(n_rows, n_columns))
        return _blocks_ahead(block) + 1 if self.remote else 1

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        if not self.remote or not regions:
            return super().blocks(regions, workspace)
        largest = max(array_bytes(self.dtype, block=shape_of(region)) for region in regions)
        ahead = _blocks_ahead(largest)
        return read_ahead(lambda region: self.read(*region, Workspace()), regions, ahead)

    def read_box(self, box: Box, workspace: Workspace) -> Array:
        if self.direct is not None:
            try:
                return self.direct.read(box, workspace, self.key)
            except MemoryError:
                raise
            except Exception:  # zarr reads it, or fails too, and there the chunk is named
                pass
        return self.checked.read(box)

    def fingerprint(self) -> str:
        # A listing and the first and last chunks stand in for the contents, which take a pass.
        checked = self.checked
        ends = []
        for place in ((0,) * self.array.ndim, tuple(count - 1 for count in checked.n_chunks)):
            with suppress(NeverWrittenError):  # the call may not be using that chunk
                ends.append(tokenize(checked.read(checked.box(place))))
        store = "" if isinstance(self.array.store, MemoryStore) else str(self.array.store_path)
        listing = hashlib.sha256()
        for entry in stamps(self.array.store_path):
            listing.update(repr(entry).encode())
        layout = (self.array.shape, self.axis, str(self.dtype), self.chunks)
        return tokenize(store, layout, ends, listing.hexdigest())


def _blocks_ahead(block_bytes: int) -> int:
    return min(max(_AHEAD_BYTES // max(block_bytes, 1), 2), _MOST_AHEAD)
