"""Chunks that were never written, which a store reads as its fill value.

zarr does not write a chunk that holds only that value, so such a chunk is either true data or a
sign that the writing was cut short. It is noticed when it is read, and judged by the written chunks
in the same columns. Those are read for the purpose, so that the verdict depends on the store alone.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Sequence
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

#: The search of some columns for the fill value reads no more than so much, evenly spread.
_SEARCHED_BYTES = 2**31
_SEARCHED_CHUNKS = 2**14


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
    def is_absent(self, place: Place) -> bool:
        """Whether this chunk was never written."""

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
            if self.all_pass or self._is_plausible.get(top) or not self.is_absent(place):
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
        most = count_within(_SEARCHED_BYTES, self.array.dtype, chunk=shape_of(self.box(top)))
        seen: Mask = np.zeros((), bool)
        for row in np.linspace(0, n_chunks - 1, min(n_chunks, most, _SEARCHED_CHUNKS)).tolist():
            seen = seen | self._is_fill(self._written_rows(self._in_row(top, round(row)))).any(0)
            if seen.all():
                return True
        return False

    def _written_rows(self, place: Place) -> Array:
        """The values of a chunk, with its rows first, as far as they were written.

        Writing that stops inside a chunk leaves its other rows filled, which is no evidence.
        """
        values = np.moveaxis(self.array[self.box(place)], self.axis, 0)
        used = np.flatnonzero(~self._is_fill(values).reshape(len(values), -1).all(axis=1))
        if not len(used):
            return values[:0] if self.is_absent(place) else values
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
        next_and_last = (self._in_row(place, later[0]), self._in_row(place, later[-1]))
        return reached if all(map(self.is_absent, next_and_last)) else values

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
