"""Chunks that were never written, which a store reads as its fill value.

zarr does not write a chunk that holds only that value, so such a chunk is either true data or a
sign that the writing was cut short. It is noticed when it is read, and judged by the written chunks
in the same columns. Those are read for the purpose, so that the verdict depends on the store alone.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from dask.utils import SerializableLock

from dridge.core.arrays import Array, Indices, Mask
from dridge.core.edges import Edges, overlaps
from dridge.core.errors import NeverWrittenError, advice, printable
from dridge.core.memory import count_within
from dridge.core.options import current_options
from dridge.sources.common.sliced import Box, shape_of

#: A chunk's place in the grid of chunks.
Place = tuple[int, ...]

#: Columns are searched for the fill value in runs of chunks, each of which is one read, so that a
#: remote store is asked for many chunks at once. Only so many runs are read, evenly spread.
_RUN_BYTES = 2**23
_RUN_CHUNKS = 64
_MOST_RUNS = 256
_SEARCHED_BYTES = 2**31


class AbsentChunks(ABC):
    """The check of one stored array, whose rows are along `axis`. It travels with the array."""

    def __init__(
        self,
        array: Any,
        name: str,
        edges: Sequence[Edges],
        fill: object,
        axis: int,
        *,
        is_missing: bool,
        is_packed: bool,
    ) -> None:
        """`is_missing` if the fill value is decoded as missing, `is_packed` if it is scaled."""
        self.array = array
        self.name = name
        self.edges = edges
        self.n_chunks = tuple(map(bisect_left, edges, array.shape))
        self.fill = fill
        self.axis = axis
        is_vector = math.prod(array.shape) == array.shape[axis]
        is_whole = array.dtype.kind in "biu" and not is_packed
        self.all_pass = (
            current_options().absent_chunks == "fill"
            or is_missing
            or fill != fill
            or (is_vector and is_whole)
        )
        #: Whether the fill value is plausible in some columns, by the place of their first chunk.
        self._is_plausible: dict[Place, bool] = {}
        self._lock = SerializableLock()

    @abstractmethod
    def absent_among(self, places: list[Place]) -> list[Place]:
        """Those of these chunks that were never written."""

    @abstractmethod
    def described(self, place: Place) -> str:
        """The chunk, as a message names it."""

    def box(self, place: Place) -> Box:
        spans = zip(self.edges, place, self.array.shape, strict=True)
        return tuple(slice(edges[i], min(edges[i + 1], size)) for edges, i, size in spans)

    def filled(self, index: Sequence[slice | Indices], block: Array) -> list[Place]:
        """The chunks whose part of `block`, which is `array[index]`, is all the fill value."""
        places = []
        for pieces in product(*map(_pieces, self.edges, index)):
            place, part = zip(*pieces, strict=True)
            values = block[part]
            # The first row settles most of them.
            if self._is_fill(values[:1]).all() and self._is_fill(values).all():
                places.append(place)
        return places

    def check(self, filled: Iterable[Place]) -> None:
        """Refuse any of these chunks that is absent, unless the fill value is plausible there."""
        for place in filled:
            top = self._in_row(place, 0)
            if self.all_pass or self._is_plausible.get(top) or not self.absent_among([place]):
                continue
            with self._lock:  # so that the threads of a process search once between them
                if top not in self._is_plausible:
                    self._is_plausible[top] = self._each_column_holds_fill(top)
            if not self._is_plausible[top]:
                raise NeverWrittenError(
                    f"{self.name}: {self.with_rows(place)} was never written. It would be read as "
                    f"the fill value, {printable(self.fill)}, which the written part of its "
                    "columns does not make plausible. If the writing was cut short, finish it. If "
                    "that value is the true data, use "
                    + advice("{absent_chunks}.", absent_chunks="fill")
                )

    def _is_fill(self, values: Array) -> Mask:
        return values == self.fill if self.fill == self.fill else values != values

    def _in_row(self, place: Place, row: int) -> Place:
        """The chunk that has the same columns in another row of chunks."""
        return (*place[: self.axis], row, *place[self.axis + 1 :])

    def _each_column_holds_fill(self, top: Place) -> bool:
        """Whether each column of the chunk `top` has the fill value in some written chunk."""
        n_chunks = self.n_chunks[self.axis]
        dtype = self.array.dtype
        chunk = shape_of(self.box(top))
        in_run = min(count_within(_RUN_BYTES, dtype, chunk=chunk), _RUN_CHUNKS)
        n_runs = math.ceil(n_chunks / in_run)
        most = min(count_within(_SEARCHED_BYTES, dtype, run=(in_run, *chunk)), _MOST_RUNS)
        seen: Mask = np.zeros((), bool)
        for run in np.linspace(0, n_runs - 1, min(n_runs, most)).tolist():
            rows = range(n_chunks)[round(run) * in_run :][:in_run]
            for values in self._written([self._in_row(top, row) for row in rows]):
                seen = seen | self._is_fill(values).any(axis=0)
            if seen.all():
                return True
        return False

    def _written(self, run: list[Place]) -> Iterator[Array]:
        """What was written of each of these chunks, which follow one another. Rows come first."""
        corners = zip(self.box(run[0]), self.box(run[-1]), strict=True)
        box = tuple(slice(first.start, last.stop) for first, last in corners)
        block = self.array[box]
        absent = self.absent_among(self.filled(box, block))
        block = np.moveaxis(block, self.axis, 0)
        pieces = overlaps(self.edges[self.axis], box[self.axis])
        for place, (_, _, rows) in zip(run, pieces, strict=True):
            if place not in absent:
                yield self._as_far_as_written(block[rows], place)

    def _as_far_as_written(self, values: Array, place: Place) -> Array:
        """Writing that stops inside a chunk leaves its other rows filled, which is no evidence."""
        used = np.flatnonzero(~self._is_fill(values).reshape(len(values), -1).all(axis=1))
        if not len(used):
            return values
        reached = values[: used[-1] + 1]
        # Weights and whole numbers, such as an indicator, do end in a run of zeros.
        may_be_cut_short = (
            len(reached) < len(values)
            and self.name != "sample_weight"
            and values.dtype.kind == "f"
            and not np.array_equal(values, values.round(), equal_nan=True)
        )
        later = range(place[self.axis] + 1, self.n_chunks[self.axis])
        if not (may_be_cut_short and later):
            return values
        next_and_last = [self._in_row(place, later[0]), self._in_row(place, later[-1])]
        return reached if self.absent_among(next_and_last) == next_and_last else values

    def with_rows(self, place: Place) -> str:
        """The chunk and its rows, as a message names them."""
        rows = self.box(place)[self.axis]
        return f"{self.described(place)} (rows {rows.start:,} to {rows.stop - 1:,})"


def _pieces(edges: Edges, index: slice | Indices) -> list[tuple[int, slice]]:
    """Each chunk that `index` passes through along a dimension, and its part of what is read."""
    if isinstance(index, slice):
        return [(number, part) for number, _, part in overlaps(edges, index)]
    numbers = np.searchsorted(edges, index, side="right") - 1
    cuts = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
    return [(int(numbers[start]), slice(start, stop)) for start, stop in pairwise(cuts)]
