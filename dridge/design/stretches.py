"""A set of rows held as its stretches, whose size does not depend on how long they are."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Indices, Mask
from dridge.design.positions import Positions, places_in_range


@dataclass(frozen=True)
class Stretches:
    #: The start and the stop of each stretch in turn. They never fall, and a stretch may be empty.
    edges: Indices

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(np.diff(self.edges)[::2].sum())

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
            return Stretches(places_in_range(positions, self.edges))
        if (positions[1:] >= positions[:-1]).all():
            return Stretches(np.searchsorted(positions, self.edges))
        changes = np.diff(self.contains(positions), prepend=False, append=False)
        return Stretches(np.flatnonzero(changes))

    def combined(self, other: "Stretches", keeps: np.ufunc) -> "Stretches":
        """The rows for which `keeps` is true of being in this set and of being in the other."""
        edges = np.sort(np.append(self.edges, other.edges), kind="stable")
        is_inside = keeps(self.contains(edges), other.contains(edges))
        return Stretches(edges[np.diff(is_inside, prepend=False)])
