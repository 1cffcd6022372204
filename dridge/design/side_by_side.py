"""The view of named blocks side by side. Each is read in its own chunks."""

import math
from bisect import bisect_right
from collections.abc import Mapping

import numpy as np
import scipy.sparse

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, dense, is_on_gpu, module_of
from dridge.core.edges import edges_of, overlaps
from dridge.core.memory import array_bytes
from dridge.design.transformed import Transform, Transformed, TransformedCursor, TransformedWindow
from dridge.engine.layouts import LONG_TILE, round_up
from dridge.sources import Source, Window
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.cursor import Cursor
from dridge.sources.common.sliced import SlicedSource

#: A block in memory up to this size goes to every worker whole, and so does not cut up the tasks.
_SMALL = 2**22
#: A block with less than this share of the largest one's bytes has no say in the width of panels.
_MINOR_SHARE = 1 / 8


class _Joining(Transform):
    keeps_sparse = True

    def __init__(self, blocks: Mapping[str, Source]) -> None:
        inputs = blocks.values()
        self.schema = Schema.of_blocks({key: each.schema for key, each in blocks.items()})
        self.dtype = np.result_type(*(each.dtype for each in inputs))
        self.on_gpu = any(each.on_gpu for each in inputs)
        self.dense_width = sum(each.shape[1] for each in inputs if not each.sparse)
        self.joins_sparse = 4 * self.dense_width < self.schema.width and not self.on_gpu
        if not self.joins_sparse:
            self.line_bytes = array_bytes(self.dtype, joined_row=self.schema.width)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        if len(blocks) == 1:
            return blocks[0]
        if self.joins_sparse:
            pieces = [scipy.sparse.csr_array(each, dtype=np.float64) for each in blocks]
            return scipy.sparse.hstack(pieces, format="csr")
        xp = module_of(*blocks)
        shape = (blocks[0].shape[0], columns.stop - columns.start)
        tile = workspace.buffer("joined", shape, np.result_type(*(b.dtype for b in blocks)), xp)
        at = 0
        for block in blocks:
            width = block.shape[1]
            tile[:, at : at + width] = block if is_on_gpu(block) else xp.asarray(dense(block))
            at += width
        return tile


class SideBySide(Transformed):
    """A panel of columns is of one block, as it is stored. A tile of rows joins them all."""

    transform: _Joining

    def __init__(self, name: str, blocks: Mapping[str, Source]) -> None:
        inputs = list(blocks.values())
        super().__init__(name, inputs, _Joining(blocks))
        self.starts = edges_of(each.shape[1] for each in inputs)
        bulk = max(inputs, key=lambda each: each.nbytes)
        # Tasks follow the bulk's chunks, or if it has none, those that other tasks compute.
        guides = [bulk, *(each for each in inputs if each.computed)]
        guide = next((each for each in guides if each.chunk_shape[0] > 1), bulk)
        self._guide_at = inputs.index(guide)
        # A few covariates must not cut all the other columns into panels as narrow as they are.
        major = [each for each in guides if each.nbytes >= _MINOR_SHARE * bulk.nbytes]
        width = next((each.chunk_shape[1] for each in major if each.chunk_shape[1] > 1), 1)
        self.chunk_shape = (guide.chunk_shape[0], width)
        self.sparse = any(each.sparse for each in inputs) and not self.on_gpu
        self.remote = bulk.remote
        self.library = next((each.library for each in inputs if each.library), None)
        self.row_labels = next((s.row_labels for s in inputs if s.row_labels is not None), None)
        #: For each block: the height of its chunks, and how many times the planned rows it may
        #: read to take them whole. A chunk that has all the columns is decoded whole anyway.
        self._row_chunks = []
        for each in inputs:
            height, width = each.chunk_shape
            slack = math.inf if width >= each.shape[1] else self.nbytes / each.nbytes
            self._row_chunks.append((1 if each is guide or each.computed else height, slack))

    @property
    def blocks(self) -> dict[str, Source]:
        return dict(zip(self.schema.by_block, self.inputs, strict=True))

    def over(self, inputs: list[Source]) -> "SideBySide":
        return SideBySide(self.name, dict(zip(self.blocks, inputs, strict=True)))

    @property
    def may_hold_nan(self) -> bool:
        return any(each.may_hold_nan for each in self.inputs)

    def working_bytes(self, axis: int) -> int:
        if axis:
            return max(each.working_bytes(1) for each in self.inputs)
        return super().working_bytes(0)

    def edge_before(self, axis: int, position: int) -> int:
        if not axis:
            return self.inputs[self._guide_at].edge_before(0, position)
        j = bisect_right(self.starts[:-1], position) - 1
        return self.starts[j] + self.inputs[j].edge_before(1, position - self.starts[j])

    def _rows_read(self, j: int, planned: int) -> int:
        """Of block j at a time: whole chunks of its own, unless those are too much."""
        height, slack = self._row_chunks[j]
        whole = round_up(planned, height)
        return whole if whole <= planned * slack else planned

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        if n_columns < self.shape[1]:  # each keeps its buffers when the next block is reached
            return sum(s.read_bytes(n_rows, min(n_columns, s.shape[1])) for s in self.inputs)
        total = sum(
            each.read_bytes(self._rows_read(j, n_rows), each.shape[1])
            for j, each in enumerate(self.inputs)
        )
        if not self.transform.joins_sparse:
            return total
        line = array_bytes(dense_blocks_as_csr=(5, self.transform.dense_width))
        line += 3 * self.nbytes // self.shape[0]  # the copies that stacking makes
        return total + min(n_rows, LONG_TILE) * line

    def needs(self, columns: slice) -> list[tuple[Source, slice]]:
        return [(self.inputs[j], own) for j, own, _ in overlaps(self.starts, columns)]

    def cursor(
        self, window: TransformedWindow, axis: int, length: int, workspace: Workspace
    ) -> Cursor:
        if axis:
            return _InTurn(window.inputs, length, workspace)
        lengths = [self._rows_read(j, length) for j, _, _ in overlaps(self.starts, window.columns)]
        return TransformedCursor(window, 0, lengths, workspace)

    def for_cluster(self, axis: int) -> Source:
        return self.over_any_new(
            [each if _is_small_and_held(each) else each.for_cluster(axis) for each in self.inputs]
        )


def _is_small_and_held(source: Source) -> bool:
    if source.inputs:
        return all(map(_is_small_and_held, source.inputs))
    is_held = isinstance(source, InMemory) and not isinstance(source, SlicedSource)
    return is_held and source.nbytes <= _SMALL


class _InTurn(Cursor):
    """Along the columns: the panels of one block, and then those of the next."""

    def __init__(self, windows: tuple[Window, ...], length: int, workspace: Workspace) -> None:
        self._later = ((each.shape[1], each.cursor(1, length, workspace)) for each in windows)
        self._start = self._stop = 0

    def ready(self, position: int) -> int:
        while position >= self._stop:
            width, self._cursor = next(self._later)
            self._start = self._stop
            self._stop += width
        return self._cursor.ready(position - self._start)

    def lines(self, start: int, stop: int) -> Array:
        return self._cursor.lines(start - self._start, stop - self._start)
