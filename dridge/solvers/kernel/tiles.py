"""Passes over the tiles of a kernel matrix. It is symmetric, so only the lower half is made."""

import math
from collections.abc import Iterator

import numpy as np

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Matrix, spans, to_host
from dridge.core.memory import array_bytes
from dridge.engine import Cost, Executor, Pass, Task
from dridge.engine.passes import Final, Partial
from dridge.sources.common.base import Readable
from dridge.spectral.kernels import Kernel, Tiles, tile_bytes, tile_side

_Tile = tuple[slice, slice, Array]  #: its rows, its columns and its values


class _Numbers(Readable):
    """0, 1, 2 and so on, as an input that the engine can share out among its tasks."""

    def __init__(self, count: int) -> None:
        super().__init__("tiles", count, Schema(1), np.int64, (1, 1))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return array_bytes(self.dtype, numbers=n_rows)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return np.arange(rows.start, rows.stop)[:, None]

    def fingerprint(self) -> str:
        return str(self.shape)


class _OverTiles(Pass[Partial, Final]):
    """For rows of this `shape`, and a result of t columns."""

    name = "kernel tiles"

    def __init__(self, executor: Executor, shape: tuple[int, int], t: int = 0) -> None:
        bands = math.ceil(shape[0] / tile_side(executor.backend))
        super().__init__({"tiles": _Numbers(bands * (bands + 1) // 2)})
        self.shape = shape
        self.t = t
        self.is_sent = executor.resources.client is not None

    def cost(self, backend: Backend) -> Cost:
        n, p = self.shape
        t = self.t
        side = tile_side(backend)
        points = array_bytes(points=(n, p + 2))
        product = array_bytes(product=(n, t))
        return Cost(
            line=array_bytes(number=1),
            tile=16,
            result=product,
            task=points + tile_bytes(backend, p) + array_bytes(products=(2, side, t)),
            shared=points + product if self.is_sent else 0,
            work=array_bytes(tile=(side, side)),
        )

    def start(self, task: Task, kernel: Kernel, X: Matrix, matrix: Matrix) -> None:
        self.kernel = kernel
        self.X = X
        self.matrix = matrix

    def tiles(self, task: Task) -> Iterator[_Tile]:
        tiles = Tiles(self.kernel, task.backend, task.workspace)
        bands = list(spans(len(self.X), tiles.side))
        # X is prepared a band at a time, and once for all the tasks that a thread runs.
        points: dict[int, Array] = task.workspace.notes.setdefault("points", {})
        for _, blocks in task.tiles():
            for number in blocks["tiles"][:, 0].tolist():
                i = (math.isqrt(8 * number + 1) - 1) // 2
                j = number - i * (i + 1) // 2
                for band in {i, j} - points.keys():
                    points[band] = tiles.points(self.X[bands[band]])
                yield bands[i], bands[j], tiles.tile(points[i], points[j])


class BuildKernelMatrix(_OverTiles[int, int]):
    """Its tasks write k(X, X) into the caller's matrix, so they must run in this process."""

    total = 0

    def add(self, tile: _Tile) -> None:
        rows, columns, values = tile
        values = to_host(values)
        self.matrix[columns, rows] = values.T
        self.matrix[rows, columns] = values


class MultiplyKernel(_OverTiles[Matrix, Matrix]):
    """k(X, X) times a matrix, from tiles that are made, used twice and thrown away."""

    def start(self, task: Task, kernel: Kernel, X: Matrix, matrix: Matrix) -> None:
        xp = task.backend.xp
        super().start(task, kernel, X, xp.asarray(np.ascontiguousarray(matrix)))
        self.total = xp.zeros(matrix.shape)

    def identity(self, *arguments: object) -> object:
        return arguments[-1]

    def add(self, tile: _Tile) -> None:
        rows, columns, values = tile
        self.total[rows] += values.dot(self.matrix[columns])
        if rows != columns:
            self.total[columns] += values.T.dot(self.matrix[rows])

    def result(self) -> Matrix:
        return to_host(self.total)
