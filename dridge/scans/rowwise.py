"""The pass that gives values for each row: at once for data in memory, and lazily otherwise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Mask, Matrix, dense, spans, to_host
from dridge.core.memory import array_bytes, count_within
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.design.imputed import unfilled
from dridge.design.reading import rows_of
from dridge.design.rows import RowRule
from dridge.design.unknown import incomplete_rows, unknown_cells
from dridge.engine import Cost, Executor, Pass, Task
from dridge.engine.layouts import tile_lines

#: From a tile's X and Y (on the device, as stored) and weights (on either side) to its results.
TileFunction = Callable[[Array, Array | None, Array | None], Array]

#: Rows with unknown lags are made dense, about this many values at a time.
_FILLED_VALUES = 2**18


class RowFunction(ABC):
    """Gives `width` float64 values for each row. A row with a NaN must give NaN."""

    name = "predict"
    takes_sparse = False
    width: int
    line_bytes = 0  #: working memory for each row of a tile
    task_bytes = 0  #: the memory that `start` takes

    def tile_width(self, p: int) -> int:
        """The values that each row of a tile takes, where X has p columns."""
        return max(count_within(self.line_bytes, value=1), p)

    @abstractmethod
    def start(self, task: Task) -> TileFunction:
        """Get ready for the tiles of one task."""

    def has_values(self, Y: Array) -> Mask | None:
        """Which rows it has values for, if not for all. The others may hold anything."""
        return None

    def training_means(self, Y: Array) -> Matrix | None:
        """What stands for each row's unknown lags, if that is not the same for all."""
        return None


class _UnknownLags:
    """Puts the training means in the cells of X whose lag is unknown."""

    def __init__(self, data: Data) -> None:
        # Where there are weights, such a row has a weight of 0, and its cells have no effect.
        is_weighted = "sample_weight" in data.sources
        self.cells = [] if is_weighted else list(unknown_cells(unfilled(data.X)))
        self.means = data.x_mean
        self.nbytes = sum(rows.edges.nbytes + columns.nbytes for rows, columns in self.cells)
        if self.cells and (self.means is None or len(self.means) == 0):
            raise ValueError(
                "Some rows of X have unknown lags, and this model was saved without the training "
                "means that stand for them. Fit it again on lagged data, or pass fill=0 to lagged "
                "if it was fitted to lags padded with zeros."
            )

    def filled(self, X: Array, rows: Indices, first_column: int, means: Matrix | None) -> Matrix:
        """A dense copy of X, which holds these `rows` of the input from a `first_column` on."""
        assert self.means is not None
        if means is None:
            means = np.broadcast_to(self.means, (len(rows), len(self.means)))
        found = dense(X).astype(np.float64)
        for stretches, columns in self.cells:
            own = columns[(columns >= first_column) & (columns < first_column + X.shape[1])]
            is_unknown = stretches.contains(rows)
            found[np.ix_(is_unknown, own - first_column)] = means[np.ix_(is_unknown, own)]
        return found


class MapRows(Pass[Array, Array]):
    """Every row gets a value, whether or not it counts. Only one that counts can be bad.

    A row with unknown lags gets the values at the training means, and NaN in the `blank` ones.
    """

    def __init__(self, data: Data, function: RowFunction, blank: slice = slice(0)) -> None:
        super().__init__(data.sources)
        self.rule = RowRule(data)
        self.function = function
        self.on_gpu = data.X.on_gpu
        self.name = function.name
        self.takes_sparse = function.takes_sparse
        self.unknown = _UnknownLags(data)
        self.incomplete = incomplete_rows(map(unfilled, data.sources.values()))
        self.blank = blank
        self.batch = max(_FILLED_VALUES // data.X.shape[1], 1)
        self.long_tiles = function.width <= 64

    def cost(self, backend: Backend) -> Cost:
        X = self.sources["X"]
        function = self.function
        output = array_bytes(backend.dtype, values=function.width)
        shared = self.unknown.nbytes
        if not (X.lazy or X.on_gpu):
            shared += output * X.shape[0]
        filled_rows = min(self.batch, self.incomplete.count) if self.unknown.cells else 0
        return Cost(
            function.line_bytes + array_bytes(values=(2, function.width)),
            tile_lines(backend, function.tile_width(X.shape[1])),
            task=function.task_bytes + array_bytes(filled=(3, filled_rows, X.shape[1])),
            output=output if X.lazy else 0,
            shared=shared,
            work=function.line_bytes,
            lazy=X.lazy,
        )

    def start(self, task: Task, whole: Array | None = None) -> None:
        """The values go into the task's part of `whole`, or else are its result."""
        backend = task.backend
        first = task.windows["X"].corner[0]
        self.windows = task.windows
        self.is_lazy = whole is None
        if whole is None:
            xp = backend.xp if self.on_gpu else np
            self.out = xp.empty((task.length, self.function.width), backend.dtype)
        else:
            self.out = whole[first : first + task.length]
        self.apply = self.function.start(task)
        self.upload = backend.uploader(task.workspace)
        self.xp = backend.xp

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        weights = self.rule.weights(self.windows, offset, blocks)
        X, Y = self.upload(blocks["X"], blocks.get("y"))
        values = self._values(X, Y, weights)
        if not np.isfinite(values).all():
            has_values = self.function.has_values(blocks.get("y"))
            counted = {} if has_values is None else {"sample_weight": has_values[:, None]}
            self.rule.refuse_bad_value(self.windows, offset, {**blocks, **counted})
        self.out[offset : offset + len(values)] = values
        if len(self.incomplete.edges):
            self._redo_incomplete(offset, blocks["X"], blocks.get("y"))

    def _values(self, X: Array, Y: Array | None, weights: Array | None) -> Array:
        values = self.apply(X, Y, weights).astype(self.out.dtype, copy=False)
        return values if self.on_gpu else to_host(values)

    def _redo_incomplete(self, offset: int, X: Array, Y: Array | None) -> None:
        """Correct the values of those rows of a tile that have unknown lags."""
        first_row, first_column = self.windows["X"].corner
        start = first_row + offset
        rows = np.flatnonzero(self.incomplete.mask(slice(start, start + X.shape[0])))
        if self.unknown.cells:
            for batch in spans(len(rows), self.batch):
                some = rows[batch]
                own = rows_of(Y, some)
                means = self.function.training_means(own)
                filled = self.unknown.filled(X[some], start + some, first_column, means)
                self.out[offset + some] = self._values(self.xp.asarray(filled), own, None)
        self.out[offset + rows, self.blank] = np.nan

    def result(self) -> Array:
        return self.out if self.is_lazy else 0


def executor_for(data: Data) -> Executor:
    """Data that this process holds is quicker to work on here than to send to a cluster."""
    return Executor.start(
        data.sources.values(), here=not any(s.lazy for s in data.sources.values())
    )


def map_rows(data: Data, function: RowFunction, blank: slice = slice(0)) -> Array | da.Array:
    """The function's values, shape (rows, width): a Dask array if X is lazy, else as X is held.

    The `blank` values are NaN for a row with unknown lags.
    """
    data = data.with_row_count()
    executor = Executor.start(data.sources.values(), here=not data.X.lazy)
    step = executor.plan(MapRows(data, function, blank))
    step.memory.require()
    if data.X.lazy:
        return step.lazy(function.width)
    xp = executor.backend.xp if data.X.on_gpu else np
    out = xp.empty((data.X.shape[0], function.width), executor.backend.dtype)
    step.run(out)
    return out
