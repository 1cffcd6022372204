"""The mean of each column over the rows where it is present, and the pass that finds them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse, sparray

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Mask, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.rows import RowRule
from dridge.engine import Cost, Executor, Pass, Task
from dridge.sources import Source, aligned


class PresentSums(NamedTuple):
    """Sums from one of each column's own values, so that a constant's mean is that constant."""

    origin: Vector
    total: Vector  #: Σ w (x − origin)
    weight: Vector  #: Σ w

    @property
    def means(self) -> Vector:
        """NaN for a column that is never present."""
        with np.errstate(invalid="ignore"):
            return self.origin + self.total / self.weight

    def merged(self, other: "PresentSums") -> "PresentSums":
        origin = np.where(self.weight > 0, self.origin, other.origin)
        total = self.total + other.total + other.weight * (other.origin - origin)
        return PresentSums(origin, total, self.weight + other.weight)


def sums_of(
    block: Array,
    weights: Vector | None,
    workspace: Workspace,
    refuse: Callable[[Mask | None], None],
) -> PresentSums:
    """Over the rows whose weight is positive. `refuse` names an infinity among those."""
    counted = None if weights is None or (weights > 0).all() else weights > 0
    kept = block if issparse(block) else to_host(block)
    if weights is not None and counted is not None:
        kept = kept[counted]
        weights = weights[counted]
    with np.errstate(invalid="ignore", over="ignore"):
        sums = _sparse_sums(kept, weights) if issparse(kept) else _sums(kept, weights, workspace)
    if not np.isfinite(sums.total).all():
        refuse(counted)
        raise ValueError("The sums of X overflow. Divide it by a large constant.")
    return sums


def _sums(block: Array, weights: Vector | None, workspace: Workspace) -> PresentSums:
    if not len(block):
        return PresentSums(*np.zeros((3, block.shape[1])))
    origin = np.fmax.reduce(block, axis=0).astype(np.float64)
    origin[np.isnan(origin)] = 0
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
    n, p = block.shape
    entries = block.tocoo(copy=True)
    entries.sum_duplicates()
    weights = np.ones(n) if weights is None else weights
    values = entries.data.astype(np.float64)
    columns = entries.col
    own = weights[entries.row]
    present = ~np.isnan(values)
    is_full = np.bincount(columns, minlength=p) == n
    origin = np.zeros(p)  # which any column that is not full holds
    origin[columns[present]] = values[present]
    origin[~is_full] = 0
    terms = np.where(present, own * (values - origin[columns]), 0)
    total = np.bincount(columns, terms, p).astype(np.float64, copy=False)
    stored = np.bincount(columns, np.where(present, own, 0), p)
    absent = np.bincount(columns, np.where(present, 0, own), p)
    weight = np.where(is_full, stored, np.maximum(weights.sum() - absent, stored))
    return PresentSums(origin, total, weight)


def find_means(executor: Executor, X: Source, weights: Source | None, axis: int) -> Vector:
    """By a pass along this `axis`. A row counts by its weight alone, whatever y lacks."""
    sources = aligned({"X": X} if weights is None else {"X": X, "sample_weight": weights})
    rule = RowRule(Data(sources, drop_missing=True))
    if not axis:
        return PresentSums(*executor.plan(_SumRows(sources, rule)).run()).means
    values = None
    if weights is not None:
        reader = executor if weights.lazy else executor.here("cpu")
        values = np.concatenate(reader.plan(_Weights(sources["sample_weight"], rule)).run())
    return np.concatenate(executor.plan(_AveragePanels(X, rule)).run(values))


_Vectors = tuple[Vector, ...]


class _OverPresent(Pass[_Vectors, _Vectors]):
    name = "column means"
    takes_sparse = True
    task: Task

    def __init__(self, sources: dict[str, Source], rule: RowRule) -> None:
        super().__init__(sources)
        self.rule = rule
        self.across = sources["X"].shape[1 - self.axis]

    def cost(self, backend: Backend) -> Cost:
        tile = max(2**19 // self.across, 16)
        p = self.sources["X"].shape[1]
        line = array_bytes(copies=(3, self.across)) + array_bytes(bool, masks=(2, self.across))
        if self.axis:
            weights = array_bytes(weights=self.across)
            return Cost(line, tile, shared=weights, finish=array_bytes(pieces=p, means=p))
        sums = array_bytes(origin=p, total=p, weight=p)
        return Cost(line, tile, result=sums, task=3 * sums)

    def sums_in(self, block: Array, weights: Vector | None, at: tuple[int, int]) -> PresentSums:
        refuse = partial(self.rule.check, "X", self.task.windows["X"], block, at)
        return sums_of(block, weights, self.task.workspace, refuse)


class _SumRows(_OverPresent):
    def start(self, task: Task) -> None:
        self.task = task
        self.sums = PresentSums(*np.zeros((3, self.across)))

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        offset, blocks = tile
        weights = self.rule.weights(self.task.windows, offset, blocks)
        weights = None if weights is None else to_host(weights)
        self.sums = self.sums.merged(self.sums_in(blocks["X"], weights, (offset, 0)))

    def result(self) -> _Vectors:
        return tuple(self.sums)

    @staticmethod
    def merge(a: _Vectors, b: _Vectors) -> _Vectors:
        return tuple(PresentSums(*a).merged(PresentSums(*b)))


class _AveragePanels(_OverPresent):
    """Gives the means in pieces."""

    axis = 1

    def __init__(self, X: Source, rule: RowRule) -> None:
        super().__init__({"X": X}, rule)

    def start(self, task: Task, weights: Vector | None) -> None:
        self.task = task
        self.weights = weights
        self.pieces: list[Vector] = []

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        self.pieces.append(self.sums_in(tile[1]["X"], self.weights, (0, tile[0])).means)

    def result(self) -> _Vectors:
        return (np.concatenate(self.pieces),)


class _Weights(Pass[_Vectors, _Vectors]):
    """Gives all the weights, checked, in pieces."""

    name = "read sample_weight"

    def __init__(self, weights: Source, rule: RowRule) -> None:
        super().__init__({"sample_weight": weights})
        self.rule = rule

    def cost(self, backend: Backend) -> Cost:
        return Cost(array_bytes(copies_of_weight=2), 2**16, output=array_bytes(weight=1))

    def start(self, task: Task) -> None:
        self.windows = task.windows
        self.pieces: list[Vector] = []

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        self.pieces.append(to_host(self.rule.weights(self.windows, *tile)))

    def result(self) -> _Vectors:
        return tuple(self.pieces)
