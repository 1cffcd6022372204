"""What the passes of a solver that holds no matrix share: their tiles, and their cost."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from scipy.sparse import issparse

from dridge.backends import Backend
from dridge.core.arrays import Array, to_host
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Task
from dridge.engine.kept import Kept, KeptTiles
from dridge.engine.layouts import LONG_TILE, tile_lines
from dridge.engine.passes import Final, Partial
from dridge.selection.folds import Folds


class ShiftedTile(NamedTuple):
    """A tile. A part that a pass has no use for may be None."""

    X: Array
    Y: Array
    weights: Array
    numbers: Array  #: the position of each row in the input
    train: Array  #: how often each split trains on each row, shape (rows, splits)
    test: Array

    @property
    def nbytes(self) -> int:
        X = self.X
        parts = [X.data, X.indices, X.indptr] if issparse(X) else [X]
        return sum(each.nbytes for each in (*parts, *self[1:]) if each is not None)


class VectorPass(RowPass[Partial, Final]):
    """Works on `count` vectors as long as a row of X."""

    takes_sparse = True
    #: Sparse tiles are joined until they have this many values for each column, which is when
    #: they outweigh the work that is done for each column.
    joined = 2
    #: Where it reads kept tiles: the most rows that a dense one has, and that any has.
    _kept_lines: tuple[int, int] | None = None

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

    def on(self, kept: Kept, dense_lines: int, lines: int) -> Self:
        """The same pass over tiles that have been kept."""
        other = copy.copy(self)
        other.sources = {"X": kept}
        other.reading_bytes = 0
        other.folds = None
        other._kept_lines = dense_lines, lines
        return other

    def cost(self, backend: Backend) -> Cost:
        p = self.p
        t = self.t
        is_sparse = self.is_sparse
        row = array_bytes(values=p)
        vectors = array_bytes(vectors=(p, self.count))
        line = array_bytes(products=(2, self.count), y=(2, t), uses=(2, self.n_splits))
        task = vectors + array_bytes(of_columns=(16 if is_sparse else 4, p))
        shared = vectors + array_bytes(centre=(2, p))
        if self.folds is not None:
            shared += self.folds.nbytes
        if self._kept_lines is not None:
            dense, lines = self._kept_lines
            task += dense * row + line * lines
            return Cost(0, max(dense, 1), result=vectors, task=task, shared=shared)
        if is_sparse:
            task += line * (self.most_joined + LONG_TILE)
        # A sparse tile takes a fixed time to cut, whatever it holds.
        tile = 2**16 if is_sparse else tile_lines(backend, p + t)
        return Cost(row + line, tile, result=vectors, task=task, shared=shared)

    @property
    def most_joined(self) -> int:
        """No further tile is joined to this many rows."""
        return self.joined * self.p // 8 + 1

    def tiles(self, task: Task) -> Iterator[Any]:
        piece = task.windows["X"]
        if isinstance(piece, KeptTiles):
            upload = task.backend.uploader(task.workspace)
            task.counts["kept"] += 1
            for rows in piece.tiles:
                yield ShiftedTile(*upload(rows.X, rows.Y), *rows[2:])
            return
        waiting: list[ShiftedTile] = []
        size = lines = 0
        for tile in super().tiles(task):
            rows = self._rows(tile)
            if not issparse(rows.X):
                yield rows
                continue
            waiting.append(ShiftedTile(rows.X, *map(copy.copy, rows[1:])))
            size = size + rows.X.nnz
            lines = lines + len(tile)
            if size >= self.joined * self.p or lines >= self.most_joined:
                yield _joined(waiting)
                waiting = []
                size = 0
                lines = 0
        if waiting:
            yield _joined(waiting)

    def _rows(self, tile: Tile) -> ShiftedTile:
        numbers = tile.rows
        uses: list[Any] = [None, None]
        if self.folds is not None:
            splits = self.folds.splits_of(
                numbers, None if tile.groups is None else to_host(tile.groups)
            )
            uses = [np.column_stack(each) for each in zip(*splits, strict=True)]
        return ShiftedTile(tile.X, tile.Y, tile.weights, numbers, *uses)


def _joined(tiles: list[ShiftedTile]) -> ShiftedTile:
    if len(tiles) == 1:
        return tiles[0]
    X, *others = zip(*tiles, strict=True)
    parts = [None if each[0] is None else np.concatenate(each) for each in others]
    return ShiftedTile(scipy.sparse.vstack(X, format="csr"), *parts)
