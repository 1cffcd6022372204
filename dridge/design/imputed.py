"""The view of X with each NaN as its column's mean.

The means are found just before X is first read, so a fit that is refused has not read it.
"""

import copy
import dataclasses
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from scipy.sparse import issparse

from dridge.backends import Workspace
from dridge.core.arrays import Array, Vector, module_of
from dridge.design.means import find_means, laid_out_like
from dridge.engine import Executor
from dridge.sources import Source, Window
from dridge.sources.common.base import Graph
from dridge.sources.common.cursor import Cursor


@dataclasses.dataclass
class _Filling:
    """What tasks are sent. All the forms of one view share it."""

    means: Vector | None  #: NaN for a column that was never present, which is 0 throughout


class Imputed(Source):
    def __init__(self, X: Source, weights: Source | None, means: Vector | None = None) -> None:
        """Without `means`, they are those of X under these `weights`."""
        super().__init__(X.name, X.shape[0], X.schema, np.float64, X.chunk_shape)
        self.weights = weights
        self.filling = _Filling(means)
        self._become(X)

    def _become(self, X: Source) -> "Imputed":
        self.X = X
        self.shape = X.shape
        self.chunk_shape = X.chunk_shape
        self.inputs = [X]
        for flag in ("computed", "counted", "lazy", "on_gpu", "sparse", "remote"):
            setattr(self, flag, getattr(X, flag))
        self.row_labels = X.row_labels
        self.row_dim = X.row_dim
        self.shared_bytes = X.shared_bytes + 8 * X.shape[1]
        self.key = f"mean-{X.key}"
        return self

    @property
    def nbytes(self) -> int:
        return self.X.nbytes

    @property
    def may_hold_nan(self) -> bool:
        return False

    def working_bytes(self, axis: int) -> int:
        width = self.shape[1 - axis]
        return self.X.working_bytes(axis) + 10 * width

    def edge_before(self, axis: int, position: int) -> int:
        return self.X.edge_before(axis, position)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return self.X.read_bytes(n_rows, n_columns)

    def edge_after(self, axis: int, position: int) -> int:
        return self.X.edge_after(axis, position)

    def prepare(self, executor: Executor, axis: int) -> None:
        if self.filling.means is None:
            self.filling.means = find_means(executor, self.X, self.weights, axis)

    def part(self, rows: slice, columns: slice, graph: Graph) -> Any:
        graph[self.key] = DataNode(self.key, self.filling.means)
        return Task(None, _window, TaskRef(self.key), self.X.part(rows, columns, graph))

    def fingerprint(self) -> str:
        return f"mean-{self.X.fingerprint()}"

    def collections(self) -> list[Any]:
        return self.X.collections()

    def for_cluster(self, axis: int) -> Source:
        other = copy.copy(self)._become(self.X.for_cluster(axis))
        if self.weights is not None and self.filling.means is None:
            other.weights = self.weights.for_cluster(0)  # a worker may have to find the means
        return other

    def with_row_count(self) -> Source:
        return copy.copy(self)._become(self.X.with_row_count())

    def wrap(self, result: Any, columns: Any) -> Any:
        return self.X.wrap(result, columns)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ImputedWindow(Window):
    stored: Window
    means: Vector

    def cursor(self, axis: int, length: int, workspace: Workspace) -> Cursor:
        return _Filled(self, axis, length, workspace)


def _window(means: Vector, stored: Window) -> Window:
    place = (stored.source, stored.rows, stored.columns, stored.corner, stored.partition)
    return _ImputedWindow(*place, stored=stored, means=means)


class _Filled(Cursor):
    def __init__(self, window: _ImputedWindow, axis: int, length: int, space: Workspace) -> None:
        self._axis = axis
        self._workspace = space
        self._stored = window.stored.cursor(axis, length, space)
        self._means = window.means[window.corner[1] :][: window.shape[1]]

    def ready(self, position: int) -> int:
        return self._stored.ready(position)

    def lines(self, start: int, stop: int) -> Array:
        means = self._means[start:stop] if self._axis else self._means
        return _filled(self._stored.lines(start, stop), means, self._workspace)


def _filled(block: Array, means: Vector, workspace: Workspace) -> Array:
    never = np.flatnonzero(np.isnan(means))
    if issparse(block):
        if not len(never) and not np.isnan(block.data).any():
            return block
        entries = block.tocoo().astype(np.float64)
        entries.sum_duplicates()
        fills = means[entries.col]
        entries.data = np.where(
            np.isnan(fills), 0, np.where(np.isnan(entries.data), fills, entries.data)
        )
        return entries.asformat(block.format)
    absent = np.isnan(block)
    xp = module_of(block)
    if not len(never) and not absent.any():
        return block
    if xp is not np:
        return xp.where(
            absent | xp.asarray(np.isnan(means)), xp.asarray(np.nan_to_num(means)), block
        )
    filled = laid_out_like(block, "imputed", workspace)
    filled[...] = block
    np.copyto(filled, means, where=absent)
    filled[:, never] = 0
    return filled


def unfilled(X: Source) -> Source:
    """X as it is before any NaN is filled in."""
    return X.X if isinstance(X, Imputed) else X


def means_of(X: Source) -> Vector | None:
    """Those that X has been filled in with, if it has."""
    return X.filling.means if isinstance(X, Imputed) else None
