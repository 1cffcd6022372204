"""Reads through zarr, and tells data from what zarr puts in the place of data that is lost."""

from itertools import pairwise, product
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest
from zarr.storage import StorePath

from dridge.core.errors import printable
from dridge.sources.common.absent import Box
from dridge.sources.zarr.absent import AbsentZarrChunks
from dridge.sources.zarr.grid import starts
from dridge.sources.zarr.opening import (
    UNKNOWN_CODEC,
    codec_error,
    has_gone,
    reads_missing_chunks,
)
from dridge.sources.zarr.store_internals import sync


class CheckedArray:
    """The zarr array that was passed as the argument `name`, with its samples along `axis`."""

    def __init__(self, array: zarr.Array, name: str, axis: int, *, decoded: bool = True) -> None:
        self.array = array
        self.name = name
        self.absent = AbsentZarrChunks(array, name, axis, decoded=decoded)
        self.grid = self.absent.grid

    def read(self, box: Box) -> NDArray[Any]:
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
        filled = self._maybe_filled(block, box)
        if filled:
            self._check_present()
            if self.grid.sharding is not None:
                self._refuse_empty_shards(filled)
        self.absent.check_block(box, block)
        return block

    def _maybe_filled(self, block: NDArray[Any], box: Box) -> set[tuple[int, ...]]:
        """The stored objects whose part of `block` begins with the fill value."""
        corners = list(map(starts, self.grid.stored, box))
        offsets = [np.subtract(at, span.start) for at, span in zip(corners, box, strict=True)]
        first = block[np.ix_(*offsets)]
        filled = (first != first) | (first == self.absent.fill)
        return {
            self.grid.stored_at([at[i] for at, i in zip(corners, index, strict=True)])
            for index in np.argwhere(filled)
        }

    def _check_present(self) -> None:
        if has_gone(self.array):
            raise FileNotFoundError(
                f'{self.name} is at "{printable(self.array.store_path)}", which this worker cannot '
                "see. If it was moved or deleted, put it back: lazy results read it when they are "
                "computed. For a cluster, put it in object storage, or where every worker mounts "
                "it at the same path."
            )

    def _refuse_empty_shards(self, places: set[tuple[int, ...]]) -> None:
        for key in map(self._key, sorted(places)):
            first = _first_byte(key)
            if first is not None and not len(first):
                raise ValueError(
                    f'{self.name}: the shard "{printable(key)}" is empty, with no index of its '
                    "chunks. It is damaged; rewrite it."
                )

    def _name_unreadable_chunk(self, box: Box) -> None:
        """Read the box's chunks one at a time, to report the first that fails."""
        spans = [
            [slice(a, b) for a, b in pairwise([*starts(edges, span), span.stop])]
            for edges, span in zip(self.grid.chunks, box, strict=True)
        ]
        for piece in product(*spans):
            try:
                self.array[piece]
            except Exception as error:
                raise self._unreadable(piece, error) from error

    def _unreadable(self, piece: Box, error: Exception) -> Exception:
        key = self._key(self.grid.stored_at([span.start for span in piece]))
        place = f'the chunk "{printable(key)}" (rows {piece[0].start:,} to {piece[0].stop - 1:,})'
        failure = f"{self.name}: cannot read {place}: {printable(error)}."
        try:
            is_absent = _first_byte(key) is None
        except Exception:  # each kind of store has errors of its own
            return OSError(f"{failure} Check access to it.")
        if is_absent and not reads_missing_chunks(self.array):
            return ValueError(
                f"{self.name}: {place} was never written, and zarr's read_missing_chunks is False. "
                "Write it, or set that option to True to read it as the fill value."
            )
        return ValueError(f"{failure} It may be damaged; rewrite it.")

    def _key(self, place: tuple[int, ...]) -> StorePath:
        return self.array.store_path / self.array.metadata.encode_chunk_key(place)


def _first_byte(key: StorePath) -> Any:
    """None if there is no such object, and a buffer of no bytes if it is empty."""
    return sync(key.get(byte_range=RangeByteRequest(0, 1)))
