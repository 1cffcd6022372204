"""The pass that gives values for each row: at once for data in memory, and lazily otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from dridge.arrays import Array, to_host
from dridge.backends import Backend
from dridge.design.data import Data
from dridge.design.rows import RowRule
from dridge.engine import Cost, Pass, Runner, Task
from dridge.engine.layouts import tile_lines

#: From a tile's X and Y (on the device, as stored) and weights (on either side) to its results.
TileFunction = Callable[[Array, Array | None, Array | None], Array]


class RowFunction(ABC):
    """Gives `width` float64 values for each row. A row with a NaN must give NaN."""

    name = "predict"
    takes_sparse = False
    width: int
    line_bytes = 0  #: working memory for each row of a tile
    task_bytes = 0  #: the memory that `start` takes

    @abstractmethod
    def start(self, task: Task) -> TileFunction:
        """Get ready for the tiles of one task."""


class MapRows(Pass):
    """Every row gets a value, whether or not it counts. Only one that counts can be bad."""

    def __init__(self, data: Data, function: RowFunction) -> None:
        super().__init__(data.sources)
        self.rule, self.function, self.on_gpu = RowRule(data), function, data.X.on_gpu
        self.name, self.takes_sparse = function.name, function.takes_sparse
        self.long_tiles = function.width <= 64

    def cost(self, backend: Backend) -> Cost:
        X, function = self.sources["X"], self.function
        output = function.width * backend.dtype.itemsize
        return Cost(
            function.line_bytes + 16 * function.width,
            tile_lines(backend, max(function.line_bytes // 8, X.shape[1])),
            task=function.task_bytes,
            output=output if X.lazy else 0,
            shared=0 if X.lazy or X.on_gpu else output * X.shape[0],
            work=function.line_bytes,
            lazy=X.lazy,
        )

    def start(self, task: Task, whole: Array | None = None) -> None:
        """The values go into the task's part of `whole`, or else are its result."""
        backend, first = task.backend, task.windows["X"].corner[0]
        self.windows, self.is_lazy = task.windows, whole is None
        if whole is None:
            xp = backend.xp if self.on_gpu else np
            self.out = xp.empty((task.length, self.function.width), backend.dtype)
        else:
            self.out = whole[first : first + task.length]
        self.apply, self.upload = self.function.start(task), backend.uploader(task.workspace)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        weights = self.rule.weights(self.windows, offset, blocks)
        X, Y = self.upload(blocks["X"], blocks.get("y"))
        values = self.apply(X, Y, weights).astype(self.out.dtype, copy=False)
        values = values if self.on_gpu else to_host(values)
        if not np.isfinite(values).all():
            self.rule.refuse_bad_value(self.windows, offset, blocks)
        self.out[offset : offset + len(values)] = values

    def result(self) -> Any:
        return self.out if self.is_lazy else 0


def runner_for(data: Data) -> Runner:
    """Data that this process holds is quicker to work on here than to send to a cluster."""
    return Runner.start(data.sources.values(), here=not any(s.lazy for s in data.sources.values()))


def map_rows(data: Data, function: RowFunction) -> Any:
    """The function's values, shape (rows, width): a Dask array if X is lazy, else as X is held."""
    data = data.with_row_count()
    runner = Runner.start(data.sources.values(), here=not data.X.lazy)
    step = runner.plan(MapRows(data, function))
    step.need.require()
    if data.X.lazy:
        return step.lazy(function.width)
    xp = runner.backend.xp if data.X.on_gpu else np
    out = xp.empty((data.X.shape[0], function.width), runner.backend.dtype)
    step.run(out)
    return out
