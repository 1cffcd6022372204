"""Landmarks: the pass that draws them from the rows, and the features that they give."""

import numpy as np
from numpy.typing import NDArray

from dridge.backends import Backend, Workspace
from dridge.backends.lapack import multiply_lower
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Matrix, to_host
from dridge.core.hashing import hashed
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.design.transformed import Transform
from dridge.engine import Cost, Task
from dridge.engine.layouts import tile_lines
from dridge.spectral.kernels import Kernel, Tiles, float_rows
from dridge.summaries.mean import Mean


@record
class Draw:
    """Up to `count` of some rows: those with the least keys."""

    count: int
    keys: NDArray[np.uint64]
    rows: Matrix
    log_weights: float  #: Σ log w of all the rows
    mean: Mean  #: of all the rows

    def __add__(self, other: "Draw") -> "Draw":
        keys = np.append(self.keys, other.keys)
        best = np.argsort(keys, kind="stable")[: self.count]
        rows = np.vstack([self.rows, other.rows])[best]
        mean, _ = self.mean.merge(other.mean)
        return Draw(self.count, keys[best], rows, self.log_weights + other.log_weights, mean)


class DrawLandmarks(RowPass[Draw, Draw]):
    """Up to `count` of the rows that count, each as likely as any other.

    A row's key is the hash of its position, so chunks and tasks have no say.
    """

    name = "landmarks"

    def __init__(self, data: Data, count: int) -> None:
        super().__init__(data)
        self.count = count
        self.p = data.X.shape[1]

    def cost(self, backend: Backend) -> Cost:
        result = array_bytes(rows=(self.count, self.p), keys=self.count)
        line = array_bytes(x=(3, self.p), keys=6)
        return Cost(line, tile_lines(backend, self.p), result=result, task=3 * result)

    def start(self, task: Task, seed: int) -> None:
        self.seed = seed
        no_rows = np.zeros((0, self.p))
        self.total = Draw(self.count, np.zeros(0, np.uint64), no_rows, 0.0, Mean.of_nothing(self.p))

    def add(self, tile: Tile) -> None:
        X = float_rows(tile.X)
        weights = tile.weights_or_ones
        keys = hashed(tile.rows, self.seed)
        best = np.arange(len(tile))
        if len(self.total.keys) == self.count:
            best = best[keys < self.total.keys[-1]]
        mean = Mean.of_rows(X, weights).on_host()
        self.total += Draw(
            self.count, keys[best], to_host(X[best]), float(np.log(weights).sum()), mean
        )

    def is_finite(self, result: Draw) -> bool:
        # The features of a bad row are NaN, so later passes could not name its place.
        return bool(np.isfinite(result.mean.value).all())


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
        tiles = Tiles(self.kernel, self.backend, workspace)
        if "landmarks" not in workspace.notes:
            workspace.notes["landmarks"] = (
                tiles.points(self.landmarks),
                tiles.xp.asarray(self.inverse),
            )
        landmarks, inverse = workspace.notes["landmarks"]

        def features(points: Array) -> Array:
            similar = tiles.matrix(points, landmarks)
            if self.on_gpu:
                return similar.dot(inverse.T)
            multiply_lower(similar, inverse)
            return similar

        return tiles.on_finite_rows(features, blocks[0], self.landmarks[0])[:, columns]
