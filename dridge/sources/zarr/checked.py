"""Reads through zarr, and tells data from what zarr puts in the place of data that is lost."""

import base64
import dataclasses
from bisect import bisect_right
from collections.abc import Sequence, Sized
from itertools import chain, product
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.storage import StorePath

from dridge.core.arrays import Array
from dridge.core.edges import Edges, edges_of, overlaps
from dridge.core.errors import printable
from dridge.sources.common.absent import AbsentChunks, Place
from dridge.sources.common.packing import MISSING_CODES, SCALING
from dridge.sources.common.sliced import Box
from dridge.sources.zarr.opening import (
    UNKNOWN_CODEC,
    codec_error,
    dimension_names,
    has_gone,
    reads_missing_chunks,
)
from dridge.sources.zarr.store_internals import gather, sync


class CheckedArray(AbsentChunks):
    """The zarr array that was passed as the argument `name`, with its samples along `axis`."""

    def __init__(self, array: zarr.Array, name: str, axis: int, *, decoded: bool) -> None:
        """`decoded` if the reader goes on to apply the array's attributes to its numbers."""
        metadata: dict[str, Any] = array.metadata.to_dict()
        if metadata["zarr_format"] == 2:
            lengths = metadata["chunks"]
        else:
            grid = metadata["chunk_grid"]["configuration"]
            lengths = grid["chunk_shapes" if "chunk_shapes" in grid else "chunk_shape"]
        #: Of what has a key in the store: the shards, or else the chunks.
        self.stored_edges = list(map(_edges, lengths, array.shape))
        #: How the shards are laid out, if it has any.
        self.sharding = None
        match metadata:
            case {"codecs": [{"name": "sharding_indexed", "configuration": sharding}]}:
                self.sharding = sharding
                lengths = sharding["chunk_shape"]
        edges = list(map(_edges, lengths, array.shape))
        #: The greatest length of a chunk in each dimension.
        self.chunk_shape = tuple(map(_longest, edges))
        fill = array.fill_value
        if fill is None:
            fill = "" if array.dtype.kind in "OT" else np.zeros((), array.dtype)[()]
        is_missing = decoded and _is_missing_code(fill, array)
        is_packed = any(key in array.attrs for key in SCALING)
        super().__init__(array, name, edges, fill, axis, is_missing=is_missing, is_packed=is_packed)

    def read(self, box: Box) -> Array:
        try:
            block = np.asarray(self.array[box])
        except MemoryError:
            raise
        except UNKNOWN_CODEC as error:  # those of numcodecs are looked up when first used
            raise codec_error(self.name, error) from None
        except Exception:
            self._check_present()
            self._name_unreadable_chunk(box)
            raise
        # zarr reads a store that has gone, and some releases an empty shard, as the fill value.
        filled = self.filled(box, block)
        if filled:
            self._check_present()
            if self.sharding:
                self._refuse_empty_shards(filled)
        self.check(filled)
        return block

    def absent_among(self, places: list[Place]) -> list[Place]:
        """Only an absent chunk changes with the fill value, whatever the shards and the codecs."""
        zero, one = np.arange(2).astype(self.array.dtype)
        other = zero if self.fill == one else one
        suspects = self._starting_with(other, places, fill=other)
        written = self._starting_with(other, suspects, fill=self.array.fill_value)
        return [place for place in suspects if place not in written]

    def _starting_with(self, value: object, places: list[Place], fill: object) -> list[Place]:
        """Those chunks whose first value is `value`, if the array is read with this `fill`."""
        metadata = dataclasses.replace(self.array.metadata, fill_value=fill)
        twin = zarr.AsyncArray(metadata, self.array.store_path, self.array.config)
        corners = (tuple(slice(s.start, s.start + 1) for s in self.box(each)) for each in places)
        firsts = gather(map(twin.getitem, corners))
        return [place for place, first in zip(places, firsts, strict=True) if first == value]

    def described(self, place: Place) -> str:
        what = "a chunk of the shard" if self.sharding else "the chunk"
        return f'{what} "{printable(self.array.store_path / self._key(place))}"'

    def _key(self, place: Place) -> str:
        """What a chunk, or the shard that holds it, is called below the array."""
        spans = zip(self.stored_edges, self.box(place), strict=True)
        stored = tuple(bisect_right(edges, span.start) - 1 for edges, span in spans)
        return self.array.metadata.encode_chunk_key(stored)

    def _check_present(self) -> None:
        if has_gone(self.array):
            raise FileNotFoundError(
                f'{self.name} is at "{printable(self.array.store_path)}", which this worker cannot '
                "see. If it was moved or deleted, put it back: lazy results read it when they are "
                "computed. For a cluster, put it in object storage, or where every worker mounts "
                "it at the same path."
            )

    def _refuse_empty_shards(self, places: list[Place]) -> None:
        for key in dict.fromkeys(map(self._key, places)):
            shard = self.array.store_path / key
            first = _first_byte(shard)
            if first is not None and not len(first):
                raise ValueError(
                    f'{self.name}: the shard "{printable(shard)}" is empty, with no index of its '
                    "chunks. It is damaged; rewrite it."
                )

    def _name_unreadable_chunk(self, box: Box) -> None:
        """Read the box's chunks one at a time, to report the first that fails."""
        for pieces in product(*map(overlaps, self.edges, box)):
            place = tuple(number for number, _, _ in pieces)
            try:
                self.array[self.box(place)]
            except Exception as error:
                raise self._unreadable(place, error) from error

    def _unreadable(self, place: Place, error: Exception) -> Exception:
        chunk = self.with_rows(place)
        failure = f"{self.name}: cannot read {chunk}: {printable(error)}."
        try:
            is_absent = _first_byte(self.array.store_path / self._key(place)) is None
        except Exception:  # each kind of store has errors of its own
            return OSError(f"{failure} Check access to it.")
        if is_absent and not reads_missing_chunks(self.array):
            return ValueError(
                f"{self.name}: {chunk} was never written, and zarr's read_missing_chunks is False. "
                "Write it, or set that option to True to read it as the fill value."
            )
        return ValueError(f"{failure} It may be damaged; rewrite it.")


def _edges(lengths: int | Sequence[int | Sequence[int]], size: int) -> Edges:
    """`lengths` is one for all chunks, or a list in which a pair is a length and its repeats."""
    if isinstance(lengths, int):
        step = max(lengths, 1)
        return range(0, size + step, step)
    runs = ([each] if isinstance(each, int) else [each[0]] * each[1] for each in lengths)
    return edges_of(chain.from_iterable(runs))


def _longest(edges: Edges) -> int:
    return edges.step if isinstance(edges, range) else int(np.diff(edges).max())


def _is_missing_code(fill: Any, array: zarr.Array) -> bool:
    """Whether the array's attributes say that its `fill` value stands for a missing one."""
    is_xarrays = dimension_names(array)
    if is_xarrays and array.metadata.zarr_format == 2:
        return array.fill_value is not None  # which is where xarray keeps the code in that format
    for key in MISSING_CODES:
        code: Any = array.attrs.get(key, [])
        if is_xarrays and key == "_FillValue" and isinstance(code, str):
            code = np.frombuffer(base64.b64decode(code), "<f8") if array.dtype.kind == "f" else []
        if fill in np.asarray(code, array.dtype):
            return True
    return False


def _first_byte(key: StorePath) -> Sized | None:
    """None if there is no such object, and a buffer of no bytes if it is empty."""
    return sync(key.get(byte_range=RangeByteRequest(0, 1)))
