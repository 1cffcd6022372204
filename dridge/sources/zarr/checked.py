"""Reads through zarr, and tells data from what zarr puts in the place of data that is lost."""

from collections.abc import Sized
from itertools import product

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest
from zarr.storage import StorePath

from dridge.core.edges import overlaps
from dridge.core.errors import printable
from dridge.sources.common.absent import Box, Place
from dridge.sources.zarr.absent import AbsentZarrChunks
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

    def read(self, box: Box) -> NDArray[np.generic]:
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
        filled = self.absent.filled(box, block)
        if filled:
            self._check_present()
            if self.grid.is_sharded:
                self._refuse_empty_shards(filled)
        self.absent.check_filled(filled)
        return block

    def _check_present(self) -> None:
        if has_gone(self.array):
            raise FileNotFoundError(
                f'{self.name} is at "{printable(self.array.store_path)}", which this worker cannot '
                "see. If it was moved or deleted, put it back: lazy results read it when they are "
                "computed. For a cluster, put it in object storage, or where every worker mounts "
                "it at the same path."
            )

    def _refuse_empty_shards(self, places: list[Place]) -> None:
        for name in dict.fromkeys(map(self.absent.key_of, places)):
            key = self.array.store_path / name
            first = _first_byte(key)
            if first is not None and not len(first):
                raise ValueError(
                    f'{self.name}: the shard "{printable(key)}" is empty, with no index of its '
                    "chunks. It is damaged; rewrite it."
                )

    def _name_unreadable_chunk(self, box: Box) -> None:
        """Read the box's chunks one at a time, to report the first that fails."""
        for pieces in product(*map(overlaps, self.grid.chunks, box)):
            place = tuple(number for number, _, _ in pieces)
            try:
                self.array[self.absent.box(place)]
            except Exception as error:
                raise self._unreadable(place, error) from error

    def _unreadable(self, place: Place, error: Exception) -> Exception:
        key = self.array.store_path / self.absent.key_of(place)
        rows = self.absent.box(place)[0]
        chunk = f'the chunk "{printable(key)}" (rows {rows.start:,} to {rows.stop - 1:,})'
        failure = f"{self.name}: cannot read {chunk}: {printable(error)}."
        try:
            is_absent = _first_byte(key) is None
        except Exception:  # each kind of store has errors of its own
            return OSError(f"{failure} Check access to it.")
        if is_absent and not reads_missing_chunks(self.array):
            return ValueError(
                f"{self.name}: {chunk} was never written, and zarr's read_missing_chunks is False. "
                "Write it, or set that option to True to read it as the fill value."
            )
        return ValueError(f"{failure} It may be damaged; rewrite it.")


def _first_byte(key: StorePath) -> Sized | None:
    """None if there is no such object, and a buffer of no bytes if it is empty."""
    return sync(key.get(byte_range=RangeByteRequest(0, 1)))
