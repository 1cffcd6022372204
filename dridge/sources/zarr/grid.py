"""Where a zarr array is cut into chunks and shards, on a regular or a rectilinear grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from dridge.core.edges import Edges, edges_of


@dataclass(frozen=True)
class StoreGrid:
    stored: tuple[Edges, ...]  #: of what has a key in the store: shards, or else chunks
    chunks: tuple[Edges, ...]  #: of what is decoded at a time
    is_sharded: bool

    @classmethod
    def of(cls, array: zarr.Array) -> "StoreGrid":
        metadata: dict[str, Any] = array.metadata.to_dict()
        if metadata["zarr_format"] == 2:
            lengths = metadata["chunks"]
            codecs = []
        else:
            grid = metadata["chunk_grid"]["configuration"]
            codecs = metadata["codecs"]
            lengths = grid["chunk_shapes" if "chunk_shapes" in grid else "chunk_shape"]
        stored = tuple(map(_edges, lengths, array.shape))
        if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
            return cls(stored, stored, is_sharded=False)
        lengths = codecs[0]["configuration"]["chunk_shape"]
        return cls(stored, tuple(map(_edges, lengths, array.shape)), is_sharded=True)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """The greatest length of a chunk in each dimension."""
        return tuple(e.step if isinstance(e, range) else int(np.diff(e).max()) for e in self.chunks)


def _edges(lengths: int | Sequence[int | Sequence[int]], size: int) -> Edges:
    """`lengths` is one for all chunks, or a list in which a pair is a length and its repeats."""
    if isinstance(lengths, int):
        step = max(lengths, 1)
        return range(0, size + step, step)
    runs = ([each] if isinstance(each, int) else [each[0]] * each[1] for each in lengths)
    return edges_of(length for run in runs for length in run)
