"""zarr arrays, on disk or in object storage."""

import hashlib
import math
from collections.abc import Iterator

import zarr
from dask.base import tokenize
from zarr.storage import MemoryStore

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Readable, Region, matrix_shape
from dridge.sources.common.object_storage import read_ahead
from dridge.sources.common.sliced import SlicedSource
from dridge.sources.common.transposed import Transposed
from dridge.sources.zarr.checked import CheckedArray
from dridge.sources.zarr.direct import DirectReader
from dridge.sources.zarr.opening import is_remote
from dridge.sources.zarr.stamps import stamps

#: From a remote store, this many bytes of blocks are fetched ahead of their use, at most
#: `_MOST_AHEAD` blocks and at least two.
_AHEAD_BYTES = 2**25
_MOST_AHEAD = 8


class ZarrSource(Readable):
    def __init__(
        self, array: zarr.Array, name: str, axis: int = 0, *, flatten: bool = False
    ) -> None:
        """The samples are along `axis`, though the rows of this source are those of the array.

        With `flatten` it is genotype calls, which have their samples along the second dimension
        and a short third one, and are read in whole runs of that.
        """
        self.depth = array.shape[2] if flatten else 1
        shape = (array.shape[0], array.shape[1] * self.depth) if flatten else array.shape
        self.array = array
        self.checked = CheckedArray(array, name, 1 if flatten else axis, decoded=not flatten)
        height, width, depth = (*self.checked.grid.chunk_shape, 1, 1)[:3]
        chunk_shape = (height, width * self.depth)
        super().__init__(name, shape[0], matrix_shape(shape, name), array.dtype, chunk_shape)
        down, across = (*self.checked.grid.chunks, range(2))[:2]
        self.chunk_edges = (down, [edge * self.depth for edge in across] if flatten else across)
        self.direct = None
        if depth == self.depth:
            self.direct = DirectReader.for_array(array, self.checked.absent.check)
        self.remote = is_remote(array.store)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        height, width = self.chunk_shape
        block = array_bytes(self.dtype, block=(n_rows, n_columns))
        chunk = array_bytes(self.dtype, chunk=self.chunk_shape)
        touched = chunk * math.ceil(n_rows / height) * math.ceil(n_columns / width)
        if self.direct is None:  # zarr holds several chunks, each both encoded and decoded
            one = 2 * block + 3 * touched
        else:  # chunks as wide as the block are decoded straight into it
            in_place = n_rows >= height and n_columns == width
            one = block + (touched if self.remote else chunk) + (0 if in_place else chunk)
        return one * (self._blocks_ahead(block) + 1) if self.remote else one

    def _blocks_ahead(self, block_bytes: int) -> int:
        return min(max(_AHEAD_BYTES // max(block_bytes, 1), 2), _MOST_AHEAD)

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        if not self.remote or not regions:
            return super().blocks(regions, workspace)
        cells = max((r.stop - r.start) * (c.stop - c.start) for r, c in regions)
        ahead = self._blocks_ahead(array_bytes(self.dtype, block=cells))
        return read_ahead(lambda region: self.read(*region, Workspace()), regions, ahead)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        if self.direct is not None:
            try:
                return self.direct.read(rows, columns, workspace, self.key)
            except MemoryError:
                raise
            except Exception:  # zarr reads it, or fails too, and there the chunk is named
                pass
        across = slice(columns.start // self.depth, columns.stop // self.depth)
        block = self.checked.read((rows, across, slice(0, self.depth))[: self.array.ndim])
        return block.reshape(len(block), columns.stop - columns.start)

    def fingerprint(self) -> str:
        # A listing and the first and last chunks stand in for the contents, which take a pass.
        rows, columns = self.shape
        height, width = self.chunk_shape
        corners = [
            (slice(0, min(height, rows)), slice(0, min(width, columns))),
            tuple(slice(self.edge_before(i, n - 1), n) for i, n in enumerate(self.shape)),
        ]
        samples = [tokenize(self.sample(corner[0], corner[1])) for corner in corners]
        store = "" if isinstance(self.array.store, MemoryStore) else str(self.array.store_path)
        listing = hashlib.sha256()
        for entry in stamps(self.array.store_path):
            listing.update(repr(entry).encode())
        layout = (self.shape, str(self.dtype), self.chunk_shape)
        return tokenize(store, layout, samples, listing.hexdigest())


def open_stored_along(array: zarr.Array, name: str, axis: int) -> Readable:
    """The stored numbers of a zarr array, with its rows along this `axis`."""
    if array.ndim > 2:
        return _Cube(array, name, axis)
    return Transposed(ZarrSource(array, name, axis)) if axis else ZarrSource(array, name)


class _Cube(SlicedSource):
    """A zarr array of three dimensions or more."""

    def __init__(self, array: zarr.Array, name: str, axis: int) -> None:
        self.checked = CheckedArray(array, name, axis)
        super().__init__(array, name, self.checked.grid.chunk_shape, axis=axis)

    def read_box(self, box: tuple[slice, ...]) -> Array:
        return self.checked.read(box)
