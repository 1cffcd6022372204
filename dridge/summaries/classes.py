"""The statistics of classes coded as ±1, from each class's sum of rows.

With W the whole weight, and Wₖ and Sₖ the weight and the centred sum of rows of class k, its target
has the mean 2Wₖ/W − 1, the scatter 4Wₖ(W − Wₖ)/W, and the cross-products 2Sₖ. So a row costs p
additions, however many classes there are.
"""

import dataclasses

import numpy as np
from scipy.sparse import csr_array, issparse

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, Vector, to_host
from dridge.core.by_target import mapped, take
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.gram import Gram, outer
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import shift_full_columns
from dridge.summaries.sparse_gram import from_other_levels
from dridge.summaries.statistics import Statistics, Summarizer


class ClassSummarizer:
    """A Gram `Summarizer` whose Y is a column of class numbers. Number t is any other class.

    Rows are summed about the mean of at least half of the weight so far. That is within a standard
    deviation of the true mean, so the last correction cancels nothing.
    """

    def __init__(self, p: int, t: int, backend: Backend, workspace: Workspace) -> None:
        self._x = Summarizer("gram", p, 0, backend, workspace)
        self._backend = backend.with_precision("float64")
        self._workspace = workspace
        self._sums = backend.xp.zeros((t + 1, p))
        self._weights = np.zeros(t + 1)
        self._origin = backend.xp.zeros(p)
        self._allowed = 0.0  #: the weight up to which the origin serves

    def add(self, X: Array, Y: Array, weights: Array | None) -> None:
        self._x.add(X, Y[:, :0], weights)
        numbers = to_host(Y)[:, 0]
        backend = self._backend
        if np.isnan(numbers).any():  # the pass names the row
            self._weights += np.nan
            return
        codes = numbers.astype(np.intp)
        weights = np.ones(len(codes)) if weights is None else to_host(weights)
        added = np.bincount(codes, weights, len(self._weights))
        is_outgrown = self._weights.sum() + added.sum() > self._allowed
        if issparse(X):
            X, mean = shift_full_columns(X, weights)
            if is_outgrown:
                self._move(mean)
            present, at = np.unique(codes, return_inverse=True)
            sums = (csr_array((weights, (at, np.arange(len(at))))) @ X).toarray()
            self._sums[present] += sums + np.outer(added[present], mean.origin - self._origin)
        else:
            out = self._workspace.buffer("class rows", X.shape, np.float64, backend.xp)
            if is_outgrown:
                self._move(centre_tile(X, RowWeights(weights, len(X), backend), out, backend))
            backend.shift(X, self._origin, None, out)
            backend.add_by_class(self._sums, out, codes, weights)
        self._weights += added

    def _move(self, of_tile: Mean) -> None:
        """Move the origin to the mean of the rows so far and of a tile that is about to come."""
        weight = float(self._weights.sum())
        mean = of_tile
        if weight:
            mean, _ = Mean(weight, self._origin, self._sums.sum(axis=0) / weight).merge(of_tile)
            self._sums -= outer(self._weights, mean.value - self._origin, self._sums)
        self._origin = mean.value
        self._allowed = 2 * mean.weight

    def result(self) -> Statistics:
        of_x = self._x.result()
        own = self._weights
        total = own.sum() or 1.0
        t = len(own) - 1
        sums = to_host(self._sums)
        sums -= np.outer(own / total, sums.sum(axis=0))
        # A class with nearly all of the weight is known more precisely by the others.
        heaviest = int(np.argmax(own))
        is_heaviest = np.arange(t + 1) == heaviest
        others = np.where(is_heaviest, own[~is_heaviest].sum(), total - own)
        from_other_levels(slice(None), heaviest, sums)
        offset = 2 * np.where(is_heaviest, -others, own) / total
        return dataclasses.replace(
            of_x,
            y_mean=Mean(of_x.x_mean.weight, np.where(is_heaviest, 1.0, -1.0)[:t], offset[:t]),
            scatter=Gram(
                of_x.scatter.as_gram().xx,
                np.multiply(sums[:t].T, 2, order="C"),
                (4 * own * (others / total))[:t],
            ),
            targets=Schema(t),
        )


def recoded(statistics: Statistics, sources: Indices, signs: Vector) -> Statistics:
    """The same rows with other targets: each is one of the `sources` times its sign.

    A sign of 0 stands for a class that none of the rows has, whose target is always −1.
    """
    chosen = take(statistics, sources)
    # The squares of each target have one axis, and its products with X have two.
    scatter = mapped(lambda sums, _: sums * (signs if sums.ndim > 1 else signs**2), chosen.scatter)
    mean = chosen.y_mean
    mean = Mean(mean.weight, np.where(signs == 0, -1.0, mean.origin * signs), mean.offset * signs)
    return dataclasses.replace(chosen, scatter=scatter, y_mean=mean, targets=Schema(len(signs)))
