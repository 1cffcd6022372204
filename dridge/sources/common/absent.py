"""Chunks that were never written, which a store reads as its fill value.

zarr does not write a chunk that holds only that value, so such a chunk is either true data or a
sign that the writing was cut short. It is noticed when it is read, and judged by the written chunks
in the same columns. Those are read for the purpose, so that the verdict depends on the store alone.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.utils import SerializableLock
from numpy.typing import NDArray

from dridge.core.arrays import Indices, Mask
from dridge.core.edges import Edges, overlaps
from dridge.core.errors import NeverWrittenError, advice, printable
from dridge.core.memory import count_within
from dridge.core.options import current_options

Box = tuple[slice, ...]
#: What is read of an array: a slice or some positions for each dimension.
Index = Sequence[slice | Indices]
#: A chunk's place in the grid of chunks.
Place = tuple[int, ...]

#: Columns are searched for the fill value in runs of chunks, and in no more than so many runs.
_RUN_BYTES = 2**23
_RUN_CHUNKS = 64
_MOST_RUNS = 256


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
        is_missing: bool = False,
        is_packed: bool = False,
    ) -> None:
        """`is_missing` if the fill value is decoded as missing, `is_packed` if it is scaled."""
        self.array = array
        self.name = name
        self.edges = edges
        self.fill = fill
        self.axis = axis
        is_vector = math.prod(array.shape) == array.shape[axis]
        is_whole = array.dtype.kind in "biu" and not is_packed
        self.all_pass = bool(
            current_options().absent_chunks == "fill"
            or is_missing
            or fill != fill
            or (is_vector and is_whole)
        )
        self._verdicts: dict[Place, bool] = {}
        self._lock = SerializableLock()

    @abstractmethod
    def is_absent(self, places: list[Place]) -> list[bool]:
        """Which of these chunks, each of which reads as the fill value, were never written."""

    @abstractmethod
    def described(self, place: Place) -> str:
        """The chunk, as a message names it."""

    def check_block(self, index: Index, block: NDArray[np.generic]) -> None:
        if not self.all_pass:
            self.check_filled(self.filled(index, block))

    def check_filled(self, places: list[Place]) -> None:
        """Check those of these chunks, which read as the fill value, that were never written."""
        self.check(self._absent_among([place for place in places if not self._has_passed(place)]))

    def check(self, absent: Sequence[Place]) -> None:
        """Refuse these absent chunks, unless the fill value is plausible in their place."""
        for place in absent:
            if not self._has_passed(place) and not self._verdict(place):
                raise self._refusal(place)

    def box(self, place: Place) -> Box:
        spans = zip(self.edges, place, self.array.shape, strict=True)
        return tuple(slice(edges[i], min(edges[i + 1], size)) for edges, i, size in spans)

    def _absent_among(self, places: list[Place]) -> list[Place]:
        answers = self.is_absent(places) if places else []
        return [place for place, is_absent in zip(places, answers, strict=True) if is_absent]

    def filled(self, index: Index, block: NDArray[np.generic]) -> list[Place]:
        """The chunks whose part of `block` holds nothing but the fill value."""
        if not block.size:
            return []
        chunks, cuts = zip(*map(_pieces, self.edges, index, self.array.shape), strict=True)
        corners = block[np.ix_(*(each[:-1] for each in cuts))]
        found = []
        for at in np.argwhere(self._is_fill(corners)).tolist():
            part = block[tuple(slice(*each[i : i + 2]) for each, i in zip(cuts, at, strict=True))]
            # The first row settles most of them.
            if self._is_fill(part[:1]).all() and self._is_fill(part).all():
                found.append(tuple(each[i] for each, i in zip(chunks, at, strict=True)))
        return found

    def _is_fill(self, values: NDArray[np.generic]) -> Mask:
        return values == self.fill if self.fill == self.fill else values != values

    def _in_row(self, place: Place, row: int) -> Place:
        """The chunk that has the same columns in another row of chunks."""
        return (*place[: self.axis], row, *place[self.axis + 1 :])

    def _has_passed(self, place: Place) -> bool:
        return self.all_pass or self._verdicts.get(self._in_row(place, 0), False)

    def _verdict(self, place: Place) -> bool:
        top = self._in_row(place, 0)
        with self._lock:  # so that the threads of a process search once between them
            if top not in self._verdicts:
                self._verdicts[top] = self._each_column_holds_fill(top)
        return self._verdicts[top]

    def _each_column_holds_fill(self, top: Place) -> bool:
        """Whether each column of the chunk `top` has the fill value in some written chunk."""
        n_chunks = bisect_left(self.edges[self.axis], self.array.shape[self.axis])
        shape = tuple(span.stop - span.start for span in self.box(top))
        step = min(count_within(_RUN_BYTES, self.array.dtype, chunk=shape), _RUN_CHUNKS)
        n_runs = math.ceil(n_chunks / step)
        spread = np.linspace(0, n_runs - 1, min(n_runs, _MOST_RUNS)).round().astype(int)
        seen: Mask = np.zeros((), bool)
        for first in (step * spread).tolist():
            for values in self._written(top, range(first, min(first + step, n_chunks)), n_chunks):
                seen = seen | (values == self.fill).any(axis=0)
            if seen.all():
                return True
        return False

    def _written(self, top: Place, rows: range, n_chunks: int) -> list[NDArray[np.generic]]:
        """The values of the written chunks in these `rows` of chunks, with their rows first."""
        edges = self.edges[self.axis]
        box = list(self.box(top))
        start = edges[rows.start]
        box[self.axis] = slice(start, min(edges[rows.stop], self.array.shape[self.axis]))
        block = np.asarray(self.array[tuple(box)])
        absent = {place[self.axis] for place in self._absent_among(self.filled(box, block))}
        block = np.moveaxis(block, self.axis, 0)
        found = []
        for row in rows:
            if row not in absent:
                values = block[edges[row] - start : edges[row + 1] - start]
                found.append(values[: self._rows_reached(values, top, row, n_chunks)])
        return found

    def _rows_reached(
        self, values: NDArray[np.generic], top: Place, row: int, n_chunks: int
    ) -> int:
        """Writing that stops inside a chunk leaves its other rows filled, which is no evidence.

        Weights and whole numbers, such as an indicator, do end in a run of zeros.
        """
        used = np.flatnonzero((values != self.fill).reshape(len(values), -1).any(axis=1))
        if not len(used) or used[-1] + 1 == len(values) or row + 1 == n_chunks:
            return len(values)
        if self.name == "sample_weight" or values.dtype.kind != "f":
            return len(values)
        if np.array_equal(values, values.round(), equal_nan=True):
            return len(values)
        later = [self._in_row(top, row + 1), self._in_row(top, n_chunks - 1)]
        return used[-1] + 1 if all(self.is_absent(later)) else len(values)

    def _refusal(self, place: Place) -> NeverWrittenError:
        rows = self.box(place)[self.axis]
        return NeverWrittenError(
            f"{self.name}: {self.described(place)} (rows {rows.start:,} to {rows.stop - 1:,}) was "
            f"never written. It would be read as the fill value, {printable(self.fill)}, which "
            "the written part of its columns does not make plausible. If the writing was cut "
            "short, finish it. If that value is the true data, use "
            + advice("{absent_chunks}.", absent_chunks="fill")
        )


def _pieces(edges: Edges, index: slice | Indices, size: int) -> tuple[list[int], list[int]]:
    """The chunks that `index` passes through along a dimension, and where it is cut by them."""
    if isinstance(index, slice) and index.step in (None, 1):
        pieces = list(overlaps(edges, slice(*index.indices(size))))
        return [i for i, _, _ in pieces], [0, *(place.stop for _, _, place in pieces)]
    positions = np.arange(*index.indices(size)) if isinstance(index, slice) else index % size
    if isinstance(edges, range):
        chunks = positions // edges.step
    else:
        chunks = np.searchsorted(edges, positions, side="right") - 1
    firsts = np.flatnonzero(np.diff(chunks, prepend=-1))
    return chunks[firsts].tolist(), [*firsts.tolist(), len(chunks)]
