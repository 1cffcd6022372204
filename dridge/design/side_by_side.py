"""The view of named blocks side by side. Each is read in its own chunks."""

import dataclasses
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import scipy.sparse
from dask.base import tokenize

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, dense, is_on_gpu, module_of
from dridge.core.memory import array_bytes
from dridge.design.view import Handed, View
from dridge.engine.layouts import LONG_TILE, round_up
from dridge.sources import Source, Window
from dridge.sources.arrays.memory import InMemory
from dridge.sources.common.base import Region
from dridge.sources.common.cursor import Cursor
from dridge.sources.common.sliced import SlicedSource
from dridge.sources.common.tabular import field_spans

#: A block in memory up to this size goes to every worker whole, and so does not cut up the tasks.
_SMALL = 2**22
#: A block with less than this share of the largest one's bytes has no say in the width of panels.
_MINOR_SHARE = 1 / 8


class SideBySide(View):
    """A panel of columns is of one block, as it is stored. A tile of rows joins them all."""

    def __init__(self, name: str, blocks: Mapping[str, Source]) -> None:
        inputs = list(blocks.values())
        self.names = list(blocks)
        schema = Schema.of_blocks({k: s.schema for k, s in blocks.items()})
        self.starts = [0, *accumulate(each.shape[1] for each in inputs)]
        bulk = max(inputs, key=lambda each: each.nbytes)
        # Tasks follow the bulk's chunks, or if it has none, those that other tasks compute.
        guides = [bulk, *(each for each in inputs if each.computed)]
        guide = next((each for each in guides if each.chunk_shape[0] > 1), bulk)
        # A few covariates must not cut all the other columns into panels as narrow as they are.
        major = [each for each in guides if each.nbytes >= _MINOR_SHARE * bulk.nbytes]
        width = next((each.chunk_shape[1] for each in major if each.chunk_shape[1] > 1), 1)
        dtype = np.result_type(*(each.dtype for each in inputs))
        super().__init__(name, inputs, bulk.shape[0], schema, dtype, (guide.chunk_shape[0], width))
        self._bulk_at = inputs.index(bulk)
        self._guide_at = inputs.index(guide)
        self.on_gpu = any(each.on_gpu for each in inputs)
        self.sparse = any(each.sparse for each in inputs) and not self.on_gpu
        self.remote = bulk.remote
        self.dense_width = sum(each.shape[1] for each in inputs if not each.sparse)
        self.joins_sparse = self.sparse and 4 * self.dense_width < schema.width
        self.paces = [self._pace(each) for each in inputs]
        self.library = next((s.library for s in inputs if s.library is not None), None)
        self.row_labels = next((s.row_labels for s in inputs if s.row_labels is not None), None)

    @property
    def blocks(self) -> dict[str, Source]:
        return dict(zip(self.names, self.inputs, strict=True))

    @property
    def guide(self) -> Source:
        return self.inputs[self._guide_at]

    def over(self, inputs: list[Source]) -> "SideBySide":
        return SideBySide(self.name, dict(zip(self.names, inputs, strict=True)))

    def _pace(self, source: Source) -> "_Pace":
        if source is self.guide or source.computed:
            return _Pace(1, 1, False)
        height, width = source.chunk_shape
        return _Pace(height, self.nbytes / source.nbytes, width >= source.shape[1])

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.inputs)

    @property
    def may_hold_nan(self) -> bool:
        return any(each.may_hold_nan for each in self.inputs)

    def working_bytes(self, axis: int) -> int:
        if axis:
            return max(each.working_bytes(1) for each in self.inputs)
        joining = 0 if self.joins_sparse else array_bytes(self.dtype, joined_row=self.shape[1])
        return sum(each.working_bytes(0) for each in self.inputs) + joining

    def edge_before(self, axis: int, position: int) -> int:
        if not axis:
            return self.guide.edge_before(0, position)
        j = min(int(np.searchsorted(self.starts, position, "right")), len(self.inputs)) - 1
        return self.starts[j] + self.inputs[j].edge_before(1, position - self.starts[j])

    def edge_after(self, axis: int, position: int) -> int:
        if not axis:
            return self.guide.edge_after(0, position)
        j = int(np.searchsorted(self.starts, position, "right")) - 1
        return self.starts[j] + self.inputs[j].edge_after(1, position - self.starts[j])

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        if n_columns < self.shape[1]:  # each keeps its buffers when the next block is reached
            return sum(s.read_bytes(n_rows, min(n_columns, s.shape[1])) for s in self.inputs)
        paces = zip(self.inputs, self.paces, strict=True)
        total = sum(s.read_bytes(pace.length(n_rows), s.shape[1]) for s, pace in paces)
        if not self.joins_sparse:
            return total
        line = array_bytes(dense_blocks_as_csr=(5, self.dense_width))
        line += 3 * self.nbytes // self.shape[0]  # the copies that stacking makes
        return total + min(n_rows, LONG_TILE) * line

    def needs(self, rows: slice, columns: slice) -> list[list[Region]]:
        regions: list[list[Region]] = [[] for _ in self.inputs]
        for j, own, _ in field_spans(self.starts, columns):
            regions[j].append((rows, own))
        return regions

    def window(self, rows: slice, columns: slice, handed: list[Handed]) -> Window:
        read = [j for j, each in enumerate(handed) if each.windows]
        inputs = tuple(handed[j].windows[0] for j in read)
        paces = [self.paces[j] for j in read]
        corner = (rows.start, columns.start)
        return _SideBySideWindow(
            inputs[0].source, rows, columns, corner, view=self, paces=paces, inputs=inputs
        )

    def fingerprint(self) -> str:
        return str(tokenize([(key, each.fingerprint()) for key, each in self.blocks.items()]))

    def for_cluster(self, axis: int) -> Source:
        inputs = list(self.inputs)
        for j, block in enumerate(self.inputs):
            if j == self._bulk_at or not _is_small_and_held(block):
                inputs[j] = block.for_cluster(axis)
        return self._over_any_new(inputs)


def _is_small_and_held(source: Source) -> bool:
    if source.inputs:
        return all(map(_is_small_and_held, source.inputs))
    is_held = isinstance(source, InMemory) and not isinstance(source, SlicedSource)
    return is_held and source.nbytes <= _SMALL


@dataclasses.dataclass(frozen=True)
class _Pace:
    """How one block is read by rows: in whole chunks of its own, unless those are too much."""

    height: int
    slack: float  #: how many times as large as this block all of them are
    is_one_wide: bool  #: whether a chunk has all the columns, and so is decoded whole anyway

    def length(self, planned: int) -> int:
        whole = round_up(planned, self.height)
        return whole if self.is_one_wide or whole <= planned * self.slack else planned


@dataclasses.dataclass(frozen=True, kw_only=True)
class _SideBySideWindow(Window):
    view: SideBySide
    paces: list[_Pace]
    inputs: tuple[Window, ...]

    def cursor(self, axis: int, length: int, workspace: Workspace) -> Cursor:
        return _InTurn(self, length, workspace) if axis else _JoinedBlocks(self, length, workspace)


class _InTurn(Cursor):
    """Along the columns: the panels of one block, and then those of the next."""

    def __init__(self, window: _SideBySideWindow, length: int, workspace: Workspace) -> None:
        self._later = ((w.shape[1], w.cursor(1, length, workspace)) for w in window.inputs)
        self._start = self._stop = 0

    def ready(self, position: int) -> int:
        while position >= self._stop:
            width, self._cursor = next(self._later)
            self._start = self._stop
            self._stop = self._stop + width
        return self._cursor.ready(position - self._start)

    def lines(self, start: int, stop: int) -> Array:
        return self._cursor.lines(start - self._start, stop - self._start)


class _JoinedBlocks(Cursor):
    """Along the rows: the same rows of every block."""

    def __init__(self, window: _SideBySideWindow, length: int, workspace: Workspace) -> None:
        self._window = window
        self._workspace = workspace
        self._cursors = [
            each.cursor(0, pace.length(length), workspace)
            for each, pace in zip(window.inputs, window.paces, strict=True)
        ]

    def ready(self, position: int) -> int:
        return min(each.ready(position) for each in self._cursors)

    def lines(self, start: int, stop: int) -> Array:
        window = self._window
        pieces = [each.lines(start, stop) for each in self._cursors]
        if len(pieces) == 1:
            return pieces[0]
        if window.view.joins_sparse:
            return scipy.sparse.hstack(list(map(_as_csr, pieces)), format="csr")
        xp = module_of(*pieces)
        at = 0
        shape = (stop - start, window.shape[1])
        dtype = np.result_type(*(p.dtype for p in pieces))
        tile = self._workspace.buffer(window.view.key, shape, dtype, xp)
        for piece in pieces:
            width = piece.shape[1]
            tile[:, at : at + width] = piece if is_on_gpu(piece) else xp.asarray(dense(piece))
            at += width
        return tile


def _as_csr(piece: Array) -> Array:
    return scipy.sparse.csr_array(piece.astype(np.float64, copy=False))
