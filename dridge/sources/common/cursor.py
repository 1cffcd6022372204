"""Reading a window from its start to its end, in pieces that need not follow its blocks."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from dridge.core.arrays import Array

if TYPE_CHECKING:
    from dridge.sources.common.base import Window


class Cursor:
    """Serves lines from successive blocks. Positions count from the window's start, and rise."""

    def __init__(self, blocks: Iterator[Array], axis: int) -> None:
        self._blocks = blocks
        self._axis = axis
        self._start = self._stop = 0

    def ready(self, position: int) -> int:
        """How many lines from `position` on can be had at once. It may read the next block."""
        while position >= self._stop:
            self._block = None  # or it would be held beside the next
            self._block = next(self._blocks)
            self._start = self._stop
            self._stop += self._block.shape[self._axis]
        return self._stop - position

    def lines(self, start: int, stop: int) -> Array:
        """Lines that are `ready`. They are valid until the next block is read."""
        block: Array = self._block
        if (start, stop) == (self._start, self._stop):
            return block
        span = slice(start - self._start, stop - self._start)
        return block[:, span] if self._axis else block[span]

    def pieces(self, span: slice) -> Iterator[Array]:
        """These lines, from one block after another."""
        start = span.start
        while start < span.stop:
            stop = min(start + self.ready(start), span.stop)
            yield self.lines(start, stop)
            start = stop


def same_length(windows: Mapping[str, "Window"], axis: int) -> int:
    """The lines of windows that lie side by side. Chunks of unknown length first meet here."""
    (first, window), *others = windows.items()
    for name, other in others:
        if other.shape[axis] != window.shape[axis]:
            raise ValueError(
                f"Partition {window.partition} has {window.shape[0]:,} rows in {first} but "
                f"{other.shape[0]:,} in {name}. Each needs one row for each sample; if they "
                "are only partitioned differently, call compute_chunk_sizes() on both."
            )
    return window.shape[axis]
