"""A set of rows held as its stretches, whose size does not depend on how long they are."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Indices, Mask
from dridge.design.indexer import Positions


@dataclass(frozen=True)
class Stretches:
    #: The start and the stop of each stretch in turn. They never fall, and a stretch may be empty.
    edges: Indices

    @classmethod
    def none(cls) -> "Stretches":
        return cls(np.zeros(0, np.intp))

    @classmethod
    def between(cls, starts: Indices, stops: Indices) -> "Stretches":
        return cls(np.column_stack([starts, stops]).ravel())

    @property
    def count(self) -> int:
        """The number of rows."""
        return int((self.edges[1::2] - self.edges[::2]).sum())

    def contains(self, rows: Indices) -> Mask:
        return np.searchsorted(self.edges, rows, "right") % 2 == 1

    def mask(self, rows: slice) -> Mask:
        """`contains`, for successive rows."""
        first, last = np.searchsorted(self.edges, [rows.start, rows.stop], "right")
        lengths = np.diff(self.edges[first:last], prepend=rows.start, append=rows.stop)
        return np.repeat(np.arange(first, last + 1) % 2 == 1, lengths)

    def among(self, positions: Positions) -> "Stretches":
        """The places in `positions` that hold one of these rows."""
        if isinstance(positions, range):
            places = -((positions.start - self.edges) // positions.step)
            return Stretches(places.clip(0, len(positions)))
        if (positions[1:] >= positions[:-1]).all():
            return Stretches(np.searchsorted(positions, self.edges))
        changes = np.diff(self.contains(positions), prepend=False, append=False)
        return Stretches(np.flatnonzero(changes))

    def __or__(self, other: "Stretches") -> "Stretches":
        return self._joined(other, np.logical_or)

    def __sub__(self, other: "Stretches") -> "Stretches":
        return self._joined(other, np.greater)

    def _joined(self, other: "Stretches", keeps: np.ufunc) -> "Stretches":
        edges = np.sort(np.concatenate([self.edges, other.edges]), kind="stable")
        is_inside = keeps(self.contains(edges), other.contains(edges))
        return Stretches(edges[np.diff(is_inside, prepend=False)])
