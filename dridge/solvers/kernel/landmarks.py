"""Landmarks: the pass that draws them from the rows, and the features that they give."""

import numpy as np
from numpy.typing import NDArray

from dridge.backends import Backend, Workspace
from dridge.backends.lapack import multiply_lower
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Matrix, to_host
from dridge.core.hashing import hashed
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.design.transformed import Transform
from dridge.engine import Cost, Task
from dridge.engine.layouts import tile_lines
from dridge.spectral.kernels import Kernel, Tiles, float_rows, on_finite_rows
from dridge.summaries.mean import Mean

#: The least keys so far in ascending order, their rows, Σ log w, how many are wanted, and X's mean.
Draw = tuple[NDArray[np.uint64], Matrix, float, int, Mean]


class DrawLandmarks(RowPass[Draw, Draw]):
    """Up to `count` of the rows that count, each as likely as any other, and Σ log w of all.

    They are those with the least hash of their position, so chunks and tasks have no say.
    """

    name = "landmarks"

    def __init__(self, data: Data, count: int) -> None:
        super().__init__(data)
        self.count = count
        self.p = data.X.shape[1]

    def cost(self, backend: Backend) -> Cost:
        result = array_bytes(rows=(self.count, self.p), keys=self.count)
        line = array_bytes(x=(3, self.p), keys=6) + array_bytes(bool, is_finite=(2, self.p))
        return Cost(line, tile_lines(backend, self.p), result=result, task=3 * result)

    def start(self, task: Task, seed: int) -> None:
        self.seed = seed
        self.xp = task.backend.xp
        self.finite = True
        keys = np.zeros(0, np.uint64)
        rows = np.zeros((0, self.p))
        self.total: Draw = (keys, rows, 0.0, self.count, Mean.of_nothing(self.p))

    def add(self, tile: Tile) -> None:
        X = float_rows(tile.X)
        keys = hashed(tile.rows, self.seed)
        best = np.arange(len(tile))
        # The features of a bad row are NaN, so later passes could not name its place.
        self.finite &= bool(self.xp.isfinite(X).all())
        if len(self.total[0]) == self.count:
            best = best[keys < self.total[0][-1]]
        log_weights = 0.0 if tile.weights is None else float(np.log(tile.weights).sum())
        mean = Mean.of_nothing(self.p)
        if self.finite:
            mean = Mean.of_rows(X, tile.weights_or_ones).on_host()
        drawn = (keys[best], to_host(X[best]), log_weights, self.count, mean)
        self.total = self.merge(self.total, drawn)

    def result(self) -> Draw:
        return self.total

    def is_finite(self, result: Draw) -> bool:
        return self.finite

    @staticmethod
    def merge(a: Draw, b: Draw) -> Draw:
        keys = np.concatenate([a[0], b[0]])
        rows = np.concatenate([a[1], b[1]])
        best = np.argsort(keys, kind="stable")[: a[3]]
        return keys[best], rows[best], a[2] + b[2], a[3], a[4].merge(b[4])[0]


class LandmarkFeatures(Transform):
    """φ(x) = L⁻¹ k(landmarks, x), where LLᵀ is the landmarks' kernel matrix.

    It is given L's `inverse`, since multiplying by that is twice as fast as solving with L.
    """

    def __init__(
        self, kernel: Kernel, landmarks: Matrix, inverse: Matrix, backend: Backend
    ) -> None:
        self.kernel = kernel
        self.landmarks = landmarks
        self.inverse = inverse
        self.backend = backend
        m, p = landmarks.shape
        self.schema = Schema(m)
        self.on_gpu = backend.device == "cuda"
        self.line_bytes = array_bytes(features=(2, m), x=(3, p))
        self.shared_bytes = array_bytes(inverse=(m, m), landmarks=(3, m, p))

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        xp = self.backend.xp
        tiles = Tiles(self.kernel, self.backend, workspace)
        if "landmarks" not in workspace.notes:
            workspace.notes["landmarks"] = tiles.points(self.landmarks), xp.asarray(self.inverse)
        landmarks, inverse = workspace.notes["landmarks"]

        def features(rows: Array) -> Array:
            out = workspace.buffer("features", (len(rows), len(inverse)), np.float64, xp)
            tiles.fill(tiles.points(rows), landmarks, out)
            if self.on_gpu:
                return xp.dot(out, inverse.T)
            multiply_lower(out, inverse)
            return out

        return on_finite_rows(features, blocks[0], self.landmarks[0], xp)[:, columns]
