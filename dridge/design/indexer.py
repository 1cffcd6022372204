"""Where the lines of a selection lie among the chunks of its input."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Array, Indices
from dridge.design.positions import Positions, as_indices, places_in_range
from dridge.sources import Source


class Piece(NamedTuple):
    """A stretch of a source that is read for some lines of a selection."""

    span: slice
    taken: Indices | None  #: the lines to take from it, or None for all


class Indexer:
    """Some lines of a source along one axis, with what its chunks mean for reading them."""

    def __init__(self, positions: Positions, source: Source, axis: int) -> None:
        self.positions = positions
        self.full = source.shape[axis]
        self.stored_chunk = source.chunk_shape[axis]
        self.is_run = isinstance(positions, range) and (positions.step == 1 or len(positions) < 2)
        #: Where the source's chunks start, unless any line of it can be read alone.
        self.stored_edges = None if self.stored_chunk == 1 else _edges(source, axis)
        #: Where among its own lines it goes on to another chunk, or None for anywhere.
        self.edges: Indices | None = None
        self.is_shuffled = False
        if isinstance(positions, range):
            if self.stored_edges is not None:
                self.edges = np.unique(places_in_range(positions, self.stored_edges))
        elif len(positions) and not is_at_hand(source):
            chunks = self._chunks(positions)
            steps = np.diff(chunks)
            # Any stretch of such lines takes a reading of most chunks, so stretches should be long.
            self.is_shuffled = np.abs(steps).sum() > 4 * np.ptp(chunks)
            if self.is_shuffled:
                self.edges = np.array([0, len(positions)])
            elif self.stored_edges is not None:
                self.edges = np.r_[0, np.flatnonzero(steps) + 1, len(positions)]
        self.chunk = 1 if self.edges is None else int(np.diff(self.edges).max(initial=1))

    def _chunks(self, positions: Array) -> Array:
        """The number of each one's chunk."""
        if self.stored_edges is None:
            return positions
        return np.searchsorted(self.stored_edges, positions, "right") - 1

    def reach(self, count: int) -> int:
        """The most lines of the source in the chunks that so many successive lines touch."""
        if self.is_run:
            return count
        if self.is_shuffled or self.edges is None:
            return self.full
        touched = np.searchsorted(self.edges, self.edges + count) - np.arange(len(self.edges)) + 1
        return min(int(touched.max()) * self.stored_chunk, self.full)

    def piece_lengths(self, count: int) -> tuple[int, int]:
        """For so many of its lines: the least to read at a time, and what takes whole chunks."""
        if self.is_run:
            return count, count
        least = min(2 * count, self.full)
        return least, max(least, min(self.stored_chunk, self.full))

    def pieces(self, own: slice, longest: int) -> Iterator[Piece]:
        """Those to read for these lines, in rising order. They skip the chunks that have none."""
        wanted = self.positions[own]
        if self.is_run:
            yield Piece(slice(wanted[0], wanted[-1] + 1), None)
            return
        rising = np.sort(as_indices(wanted), kind="stable")
        after_gaps: Indices | list[int] = []
        if self.stored_edges is not None:
            after_gaps = np.flatnonzero(np.diff(self._chunks(rising)) > 1) + 1
        for rest in np.split(rising, after_gaps):
            while len(rest):
                first = int(rest[0])
                count = np.searchsorted(rest, self._chunk_edge(first, first + longest))
                taken = rest[:count] - first
                is_all = taken[-1] + 1 == count and np.diff(taken).all()
                yield Piece(slice(first, int(rest[count - 1]) + 1), None if is_all else taken)
                rest = rest[count:]

    def order(self, own: slice) -> Indices | None:
        """What puts the lines of those pieces in the order asked for, unless they are in it."""
        wanted = self.positions[own]
        if isinstance(wanted, range) or (wanted[1:] >= wanted[:-1]).all():
            return None
        return np.argsort(np.argsort(wanted))

    def _chunk_edge(self, after: int, most: int) -> int:
        """The last edge of a chunk that is beyond `after` and up to `most`, or else `most`."""
        if self.stored_edges is None:
            return most
        edge = int(self.stored_edges[self._chunks(most)])
        return edge if edge > after else most


def is_at_hand(source: Source) -> bool:
    """Whether a block of it is a view that costs nothing, however large."""
    return not source.computed and source.read_bytes(*source.shape) == 0


def _edges(source: Source, axis: int) -> Indices:
    edges = [source.shape[axis]]
    while edges[-1]:
        edges.append(source.edge_before(axis, edges[-1] - 1))
    return np.array(edges[::-1])
