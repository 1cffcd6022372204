"""What the passes of a solver that holds no matrix share: their tiles, and their cost."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.sparse import issparse

from dridge.backends import Backend
from dridge.core.arrays import Array, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Task
from dridge.engine.kept import Kept, KeptTiles
from dridge.engine.layouts import LONG_TILE, tile_lines
from dridge.engine.passes import Final, Partial
from dridge.selection.folds import Folds
from dridge.summaries.sparse import less_row

#: A sparse row takes at least as long as this many values.
_ROW_VALUES = 8


class SplitTile(NamedTuple):
    """A tile, and the splits that use its rows. A part that a pass has no use for may be None."""

    X: Array  #: a sparse one has had the pass's origin taken out
    Y: Array
    weights: Array
    numbers: Array  #: the position of each row in the input
    train: Array = None  #: how often each split trains on each row, shape (rows, splits)
    test: Array = None

    @property
    def nbytes(self) -> int:
        X = self.X
        parts = [X.data, X.indices, X.indptr] if issparse(X) else [X]
        return sum(each.nbytes for each in (*parts, *self[1:]) if each is not None)

    @property
    def weights_or_ones(self) -> Vector:
        return np.ones(len(self.numbers)) if self.weights is None else to_host(self.weights)


class VectorPass(RowPass[Partial, Final]):
    """Works on `count` vectors as long as a row of X, and on X less an `origin`."""

    takes_sparse = True
    #: Sparse tiles are joined until they have this many values for each column, which is when
    #: they outweigh the work that is done for each column.
    joined = 2
    copies = 1  #: of a dense tile, in float64
    origin = np.zeros(0)
    #: Where it reads kept tiles: the most rows that a dense one has, and that any has.
    _kept_heights: tuple[int, int] | None = None

    def __init__(self, data: Data, name: str, count: int, folds: Folds | None = None) -> None:
        super().__init__(data, groups=folds is not None and folds.groups is not None)
        self.name = name
        self.count = count
        self.p = data.features.width
        self.t = data.targets.width
        self.folds = folds
        self.n_splits = 0 if folds is None else folds.n_splits
        self.long_tiles = self.t <= 64
        self.is_sparse = data.X.sparse

    def on(self, kept: Kept, heights: tuple[int, int]) -> Self:
        """The same pass over tiles that have been kept."""
        other = copy.copy(self)
        other.sources = {"X": kept}
        other.reading_bytes = 0
        other.folds = None
        other._kept_heights = heights
        return other

    @property
    def result_bytes(self) -> int:
        return array_bytes(vectors=(self.p, self.count))

    @property
    def joined_height(self) -> int:
        """The most rows that a sparse tile has."""
        return self.joined * self.p // _ROW_VALUES + LONG_TILE

    def cost(self, backend: Backend) -> Cost:
        p = self.p
        row = array_bytes(values=(self.copies, p))
        line = array_bytes(products=(2, self.count), y=(2, self.t), uses=(2, self.n_splits))
        task = self.result_bytes + array_bytes(of_columns=(16 if self.is_sparse else 4, p))
        shared = array_bytes(vectors=(p, self.count), centre=(2, p))
        if self.folds is not None:
            shared += self.folds.nbytes
        tile = tile_lines(backend, p + self.t)
        if self._kept_heights is not None:
            dense_height, tile = self._kept_heights
            task += row * dense_height + line * tile
            row = line = 0
        elif self.is_sparse:
            task += line * self.joined_height
            tile = 2**16  # a sparse tile takes a fixed time to cut, whatever it holds
        return Cost(row + line, tile, result=self.result_bytes, task=task, shared=shared)

    def tiles(self, task: Task) -> Iterator[Any]:
        window = task.windows["X"]
        if isinstance(window, KeptTiles):
            upload = task.backend.uploader(task.workspace)
            task.counts["kept"] += 1
            for tile in window.tiles:
                yield SplitTile(*upload(tile.X, tile.Y), *tile[2:])
            return
        waiting: list[SplitTile] = []
        n_values = 0
        for tile in map(self._with_splits, super().tiles(task)):
            if not issparse(tile.X):
                yield tile
                continue
            waiting.append(SplitTile(less_row(tile.X, self.origin), *map(copy.copy, tile[1:])))
            n_values += max(tile.X.nnz, _ROW_VALUES * len(tile.numbers))
            if n_values >= self.joined * self.p:
                yield _joined(waiting)
                waiting = []
                n_values = 0
        if waiting:
            yield _joined(waiting)

    def _with_splits(self, tile: Tile) -> SplitTile:
        uses = []
        if self.folds is not None:
            groups = None if tile.groups is None else to_host(tile.groups)
            uses = list(zip(*self.folds.splits_of(tile.rows, groups), strict=True))
        return SplitTile(tile.X, tile.Y, tile.weights, tile.rows, *map(np.column_stack, uses))


def _joined(tiles: list[SplitTile]) -> SplitTile:
    if len(tiles) == 1:
        return tiles[0]
    X, *others = zip(*tiles, strict=True)
    parts = [None if each[0] is None else np.concatenate(each) for each in others]
    return SplitTile(scipy.sparse.vstack(X, format="csr"), *parts)
