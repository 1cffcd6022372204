"""A dimension that is cut into pieces: chunks, row groups, files, or the fields of a table."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

#: Where each piece starts, and then the end of the dimension or a place beyond it.
Edges = Sequence[int]


def edges_of(lengths: Iterable[int]) -> list[int]:
    return [0, *accumulate(lengths)]


def overlaps(edges: Edges, span: slice) -> Iterator[tuple[int, slice, slice]]:
    """For each piece that `span` meets: its number, the part of it, and where that is in `span`."""
    for i in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        start = max(span.start, edges[i])
        stop = min(span.stop, edges[i + 1])
        if stop > start:
            own = slice(start - edges[i], stop - edges[i])
            yield i, own, slice(start - span.start, stop - span.start)
