"""The mean of each column over the rows where it is present, and the pass that finds them."""

from typing import Any

import numpy as np
from scipy.sparse import issparse, sparray

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.data import Data
from dridge.design.rows import RowRule
from dridge.engine import Cost, Executor, Pass, Task
from dridge.sources import Source, aligned


@record
class PresentSums:
    """Sums from one of each column's own values, so that a constant's mean is that constant."""

    origin: Vector
    total: Vector  #: Σ w (x − origin)
    weight: Vector  #: Σ w

    @property
    def means(self) -> Vector:
        """NaN for a column that is never present."""
        with np.errstate(invalid="ignore"):
            return self.origin + self.total / self.weight

    def __add__(self, other: "PresentSums") -> "PresentSums":
        origin = np.where(self.weight > 0, self.origin, other.origin)
        total = self.total + other.total + other.weight * (other.origin - origin)
        return PresentSums(origin, total, self.weight + other.weight)


def _sums(block: Array, weights: Vector | None, workspace: Workspace) -> PresentSums:
    origin = np.fmax.reduce(block, axis=0) if len(block) else np.zeros(block.shape[1])
    origin = np.where(np.isnan(origin), 0, origin).astype(np.float64)
    absent = np.isnan(block)
    shifted = workspace.buffer_like("imputed", block, np.float64)
    shifted[...] = block
    shifted -= origin
    np.copyto(shifted, 0, where=absent)
    if weights is None:
        present = len(block) - absent.view(np.uint8).sum(axis=0, dtype=np.uint32)
        return PresentSums(origin, shifted.sum(axis=0), present.astype(np.float64))
    total = weights.dot(shifted)
    shifted[...] = ~absent
    return PresentSums(origin, total, weights.dot(shifted))


def _sparse_sums(block: sparray, weights: Vector | None) -> PresentSums:
    """Of a tile, which is float64 and has no entry twice."""
    n, p = block.shape
    entries = block.tocoo()
    weights = np.ones(n) if weights is None else weights
    present = ~np.isnan(entries.data)
    values = entries.data[present]
    columns = entries.col[present]
    own = weights[entries.row[present]]
    is_full = np.bincount(entries.col, minlength=p) == n
    origin = np.zeros(p)  # which any column that is not full holds
    origin[columns] = np.where(is_full[columns], values, 0)
    total = np.bincount(columns, own * (values - origin[columns]), p)
    stored = np.bincount(columns, own, p)
    absent = np.bincount(entries.col[~present], weights[entries.row[~present]], p)
    weight = np.where(is_full, stored, np.maximum(weights.sum() - absent, stored))
    return PresentSums(origin, total.astype(np.float64), weight)


def find_means(executor: Executor, X: Source, weights: Source | None, axis: int) -> Vector:
    """By a pass along this `axis`. A row counts by its weight alone, whatever y lacks."""
    sources = aligned({"X": X} if weights is None else {"X": X, "sample_weight": weights})
    data = Data(sources, drop_missing=True)
    if not axis:
        return executor.plan(_SumRows(data)).run().means
    values = None
    if weights is not None:
        reader = executor if weights.lazy else executor.here("cpu")
        values = np.concatenate(reader.plan(_Weights(data.only("sample_weight"))).run())
    return np.concatenate(executor.plan(_AveragePanels(data.only("X"))).run(values))


class _Checked(Pass[Any, Any]):
    """A pass that names a bad value."""

    total: Any = ()

    def __init__(self, data: Data) -> None:
        super().__init__(data.sources)
        self.rule = RowRule(data)


class _Weights(_Checked):
    """Gives all the weights, in pieces."""

    name = "read sample_weight"

    def cost(self, backend: Backend) -> Cost:
        return Cost(array_bytes(copies_of_weight=2), 2**16, output=array_bytes(weight=1))

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        self.total += (to_host(self.rule.weights(self.task.windows, *tile)),)


class _OverPresent(_Checked):
    name = "column means"
    takes_sparse = True

    def cost(self, backend: Backend) -> Cost:
        n, p = self.sources["X"].shape
        across = n if self.axis else p
        tile = max(2**19 // across, 16)
        line = array_bytes(copies=(3, across)) + array_bytes(bool, masks=(2, across))
        if self.axis:
            return Cost(
                line, tile, shared=array_bytes(weights=n), finish=array_bytes(pieces=p, means=p)
            )
        sums = array_bytes(origin=p, total=p, weight=p)
        return Cost(line, tile, result=sums, task=3 * sums)

    def sums(self, block: Array, weights: Vector | None, at: tuple[int, int]) -> PresentSums:
        """Over the rows whose weight is positive, of a block `at` a row and a column."""
        counted = None
        kept = block if issparse(block) else to_host(block)
        if weights is not None and not (weights > 0).all():
            counted = weights > 0
            kept = kept[counted]
            weights = weights[counted]
        with np.errstate(invalid="ignore", over="ignore"):
            if issparse(kept):
                sums = _sparse_sums(kept, weights)
            else:
                sums = _sums(kept, weights, self.task.workspace)
        if not np.isfinite(sums.total).all():
            self.rule.check("X", self.task.windows["X"], block, at, counted)
            raise ValueError("The sums of X overflow. Divide it by a large constant.")
        return sums


class _SumRows(_OverPresent):
    def start(self, task: Task) -> None:
        self.total = PresentSums(*np.zeros((3, task.windows["X"].shape[1])))

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        weights = self.rule.weights(self.task.windows, offset, blocks)
        weights = None if weights is None else to_host(weights)
        self.total += self.sums(blocks["X"], weights, (offset, 0))


class _AveragePanels(_OverPresent):
    """Gives the means in pieces."""

    axis = 1

    def start(self, task: Task, weights: Vector | None) -> None:
        self.weights = weights

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        self.total += (self.sums(blocks["X"], self.weights, (0, offset)).means,)
