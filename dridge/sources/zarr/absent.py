"""Tells which chunks of a zarr array were never written."""

import base64
import dataclasses
from bisect import bisect_right
from typing import Any

import numpy as np
import zarr
from numpy.typing import ArrayLike

from dridge.core.errors import printable
from dridge.sources.common.absent import AbsentChunks, Place
from dridge.sources.common.packing import MISSING_CODES, SCALING
from dridge.sources.zarr.grid import StoreGrid
from dridge.sources.zarr.opening import dimension_names


class AbsentZarrChunks(AbsentChunks):
    def __init__(self, array: zarr.Array, name: str, axis: int, *, decoded: bool) -> None:
        """`decoded` if the reader goes on to apply the array's attributes to its numbers."""
        self.grid = StoreGrid.of(array)
        super().__init__(
            array,
            name,
            self.grid.chunks,
            fill_of(array),
            axis,
            is_missing=decoded and _fill_is_missing_code(array),
            is_packed=any(key in array.attrs for key in SCALING),
        )

    def is_absent(self, places: list[Place]) -> list[bool]:
        """Only an absent chunk changes with the fill value, whatever the shards and the codecs."""
        other = _another_value(self.fill, self.array.dtype)
        metadata = dataclasses.replace(self.array.metadata, fill_value=other)
        twin = zarr.Array(zarr.AsyncArray(metadata, self.array.store_path))
        twin = twin.with_config(self.array.config)
        corners = [tuple(slice(s.start, s.start + 1) for s in self.box(each)) for each in places]
        pairs = ((twin[corner], corner) for corner in corners)
        return [bool(found == other) and bool(self.array[at] != other) for found, at in pairs]

    def key_of(self, place: Place) -> str:
        """What a chunk, or the shard that holds it, is called below the array."""
        spans = zip(self.grid.stored, self.box(place), strict=True)
        stored = tuple(bisect_right(edges, span.start) - 1 for edges, span in spans)
        return self.array.metadata.encode_chunk_key(stored)

    def described(self, place: Place) -> str:
        key = self.array.store_path / self.key_of(place)
        what = "a chunk of the shard" if self.grid.is_sharded else "the chunk"
        return f'{what} "{printable(key)}"'


def fill_of(array: zarr.Array) -> ArrayLike:
    if array.fill_value is not None:
        return array.fill_value
    return "" if array.dtype.kind in "OT" else np.zeros((), array.dtype)[()]


def _another_value(fill: object, dtype: np.dtype[np.generic]) -> ArrayLike:
    return np.array(int(fill != np.array(1).astype(dtype))).astype(dtype)[()]


def _fill_is_missing_code(array: zarr.Array) -> bool:
    if array.metadata.zarr_format == 2 and dimension_names(array):
        return array.fill_value is not None  # which is where xarray keeps the code in that format
    for key in MISSING_CODES:
        code: Any = array.attrs.get(key, [])
        if isinstance(code, str) and key == "_FillValue" and dimension_names(array):
            code = np.frombuffer(base64.b64decode(code), "<f8") if array.dtype.kind == "f" else []
        if np.isin(fill_of(array), np.asarray(code, array.dtype)):
            return True
    return False
