"""The view of X with each NaN as its column's mean.

The means are found just before X is first read, so a fit that is refused has not read it.
"""

from __future__ import annotations

from typing import Self

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Vector, is_on_gpu, to_device
from dridge.core.memory import array_bytes
from dridge.design.means import find_means
from dridge.design.transformed import Transform, Transformed
from dridge.engine import Executor
from dridge.sources import Source


class Filling(Transform):
    """All the forms of one view share it, so the means are found once."""

    keeps_sparse = True
    reads_rows = False
    first_column = 0

    def __init__(self, schema: Schema, means: Vector | None) -> None:
        self.schema = schema
        self.means = means  #: NaN for a column that was never present, which is 0 throughout
        self.shared_bytes = array_bytes(means=schema.width)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        assert self.means is not None
        (block,) = blocks
        means = self.means[columns]
        is_unused = np.isnan(means)
        absent = np.isnan(block.data if issparse(block) else block)
        if not is_unused.any() and not absent.any():
            return block
        if issparse(block):
            entries = block.tocoo().astype(np.float64)
            entries.sum_duplicates()
            entries.data = np.where(np.isnan(entries.data), means[entries.col], entries.data)
            entries.data[is_unused[entries.col]] = 0
            return entries.asformat(block.format)
        if is_on_gpu(block):
            fills = to_device(np.nan_to_num(means), block)
            return np.where(absent | to_device(is_unused, block), fills, block)
        filled = workspace.buffer_like("imputed", block, np.float64)
        filled[...] = block
        np.copyto(filled, means, where=absent)
        filled[:, is_unused] = 0
        return filled


class Imputed(Transformed):
    transform: Filling

    def __init__(self, X: Source, weights: Source | None, filling: Filling) -> None:
        """If the `filling` has no means, they are those of X under these `weights`."""
        super().__init__(X.name, [X], filling)
        self.weights = weights
        self.row_dim = X.row_dim

    @property
    def X(self) -> Source:
        return self.inputs[0]

    @property
    def may_hold_nan(self) -> bool:
        return False

    def over(self, inputs: list[Source]) -> Imputed:
        return Imputed(inputs[0], self.weights, self.transform)

    def for_tasks(self) -> Self:
        other = super().for_tasks()
        other.weights = None
        return other

    def working_bytes(self, axis: int) -> int:
        width = self.shape[1 - axis]
        filling = array_bytes(filled=width) + array_bytes(bool, masks=(2, width))
        return self.X.working_bytes(axis) + filling

    def prepare(self, executor: Executor, axis: int) -> None:
        if self.transform.means is None:
            self.transform.means = find_means(executor, self.X, self.weights, axis)

    def fingerprint(self) -> str:
        return f"mean-{self.X.fingerprint()}"

    def for_cluster(self, axis: int) -> Source:
        other = self.over([self.X.for_cluster(axis)])
        if self.weights is not None and self.transform.means is None:
            other.weights = self.weights.for_cluster(0)  # a worker may have to find the means
        return other


def unfilled(X: Source) -> Source:
    """X as it is before any NaN is filled in."""
    return X.X if isinstance(X, Imputed) else X


def means_of(X: Source) -> Vector | None:
    """Those that X has been filled in with, if it has."""
    return X.transform.means if isinstance(X, Imputed) else None
