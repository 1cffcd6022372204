"""The pass that gives values for each row: at once for data in memory, and lazily otherwise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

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


class Composite(RowFunction):
    """Values that are worked out from those of the `inner` functions. It is shaped as the first."""

    n_arrays = 0  #: of the first's values, that it works with

    def __init__(self, *inner: RowFunction) -> None:
        first = inner[0]
        self.inner = inner
        self.width = first.width
        self.takes_sparse = first.takes_sparse
        self.line_bytes = first.line_bytes + array_bytes(values=(self.n_arrays, first.width))
        self.task_bytes = first.task_bytes

    def start(self, task: Task) -> TileFunction:
        started = [each.start(task) for each in self.inner]

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            return self.derive(Y, weights, *(each(X, Y, weights) for each in started))

        return apply

    @abstractmethod
    def derive(self, *arguments: Any, **unused: Any) -> Array:
        """Its values, from a tile's Y, its weights, and each inner function's values."""


class MapRows(Pass[Array, Array]):
    """Every row gets a value, whether or not it counts. Only one that counts can be bad.

    A row with unknown lags gets the values at the training means, and NaN in the `blank` ones.
    """

    total = 0  #: a task's values, unless they go into a whole

    def __init__(self, data: Data, function: RowFunction, blank: slice = slice(0)) -> None:
        super().__init__(data.sources)
        self.rule = RowRule(data)
        self.function = function
        self.blank = blank
        self.on_gpu = data.X.on_gpu
        self.name = function.name
        self.takes_sparse = function.takes_sparse
        self.long_tiles = function.width <= 64
        self.incomplete = incomplete_rows(map(unfilled, data.sources.values()))
        # Where there are weights, such a row has a weight of 0, and its cells have no effect.
        is_weighted = "sample_weight" in data.sources
        self.unknown = [] if is_weighted else list(unknown_cells(unfilled(data.X)))
        self.batch = max(_FILLED_VALUES // data.X.shape[1], 1)
        self.means: Any = data.x_mean
        if self.unknown and (self.means is None or len(self.means) == 0):
            raise ValueError(
                "Some rows of X have unknown lags, and this model was saved without the training "
                "means that stand for them. Fit it again on lagged data, or pass fill=0 to lagged "
                "if it was fitted to lags padded with zeros."
            )

    def cost(self, backend: Backend) -> Cost:
        X = self.sources["X"]
        n, p = X.shape
        function = self.function
        output = array_bytes(backend.dtype, values=function.width)
        shared = sum(rows.edges.nbytes + columns.nbytes for rows, columns in self.unknown)
        if not (X.lazy or X.on_gpu):
            shared += n * output
        filled_rows = min(self.batch, self.incomplete.count) if self.unknown else 0
        return Cost(
            function.line_bytes + array_bytes(values=(2, function.width)),
            tile_lines(backend, function.tile_width(p)),
            task=function.task_bytes + array_bytes(filled=(3, filled_rows, p)),
            output=output if X.lazy else 0,
            shared=shared,
            work=function.line_bytes,
            lazy=X.lazy,
        )

    def start(self, task: Task, whole: Array | None = None) -> None:
        """The values go into the task's part of `whole`, or else are its result."""
        backend = task.backend
        self.first_row, self.first_column = task.windows["X"].corner
        if whole is None:
            xp = backend.xp if self.on_gpu else np
            self.out = self.total = xp.empty((task.length, self.function.width), backend.dtype)
        else:
            self.out = whole[self.first_row :]
        self.apply = self.function.start(task)
        self.upload = backend.uploader(task.workspace)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        X = blocks["X"]
        Y = blocks.get("y")
        weights = self.rule.weights(self.task.windows, offset, blocks)
        X_sent, Y_sent = self.upload(X, Y)
        values = self._values(X_sent, Y_sent, weights)
        if not np.isfinite(values).all():
            has_values = self.function.has_values(Y)
            if has_values is not None:
                blocks = {**blocks, "sample_weight": has_values[:, None]}
            self.rule.refuse_bad_value(self.task.windows, offset, blocks)
        out = self.out[offset : offset + len(values)]
        out[...] = values
        if len(self.incomplete.edges):
            self._redo_incomplete(out, self.first_row + offset, X, Y)

    def _values(self, X: Array, Y: Array | None, weights: Array | None) -> Array:
        values = self.apply(X, Y, weights).astype(self.out.dtype, copy=False)
        return values if self.on_gpu else to_host(values)

    def _redo_incomplete(self, values: Array, start: int, X: Array, Y: Array | None) -> None:
        """Correct the `values` of those rows of a tile that have unknown lags."""
        rows = np.flatnonzero(self.incomplete.mask(slice(start, start + len(values))))
        for batch in spans(len(rows) if self.unknown else 0, self.batch):
            some = rows[batch]
            own = rows_of(Y, some)
            filled = self._filled(X[some], start + some, self.function.training_means(own))
            values[some] = self._values(self.task.backend.xp.asarray(filled), own, None)
        values[rows, self.blank] = np.nan

    def _filled(self, X: Array, rows: Indices, means: Matrix | None) -> Matrix:
        """A dense copy of these `rows` of the input, with the means where a lag is unknown."""
        first = self.first_column
        if means is None:
            means = np.broadcast_to(self.means, (len(rows), len(self.means)))
        found = dense(X).astype(np.float64)
        for stretches, columns in self.unknown:
            own = columns[(columns >= first) & (columns < first + X.shape[1])]
            is_unknown = stretches.contains(rows)
            found[np.ix_(is_unknown, own - first)] = means[np.ix_(is_unknown, own)]
        return found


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
    if data.X.lazy:
        return step.lazy(function.width)
    step.memory.require()
    xp = executor.backend.xp if data.X.on_gpu else np
    out = xp.empty((data.X.shape[0], function.width), executor.backend.dtype)
    step.run(out)
    return out
