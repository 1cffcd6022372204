"""The statistics of classes coded as ±1, from each class's sum of rows.

With W the whole weight, and Wₖ and Sₖ the weight and the centred sum of rows of class k, its target
has the mean 2Wₖ/W − 1, the scatter 4Wₖ(W − Wₖ)/W, and the cross-products 2Sₖ. So a row costs p
additions, however many classes there are.
"""

import dataclasses

import numpy as np
import scipy.sparse

from dridge.backends import Backend, Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, Vector, to_host
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.sparse import shift_full_columns
from dridge.summaries.statistics import Statistics, Summarizer
from dridge.summaries.triangle import Triangle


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
        self._origin = np.zeros(p)
        self._sent = backend.xp.zeros(p)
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
        added = np.asarray(np.bincount(codes, weights, len(self._weights)), np.float64)
        if scipy.sparse.issparse(X):
            self._add_sparse(X, codes, weights, added)
        else:
            out = self._workspace.buffer("class rows", X.shape, np.float64, backend.xp)
            if self._is_outgrown(added):
                rows = RowWeights(weights, len(codes), backend)
                self._move(centre_tile(X, rows, out, backend).on_host())
            backend.shift(X, self._sent, None, out)
            backend.add_by_class(self._sums, out, codes, weights)
        self._weights += added

    def _add_sparse(self, X: Array, codes: Indices, weights: Vector, added: Vector) -> None:
        X, mean = shift_full_columns(X, weights)
        if self._is_outgrown(added):
            self._move(mean)
        present, at = np.unique(codes, return_inverse=True)
        sums = (scipy.sparse.csr_array((weights, (at, np.arange(len(at))))) @ X).toarray()
        self._sums[present] += sums + np.outer(added[present], mean.origin - self._origin)

    def _is_outgrown(self, added: Vector) -> bool:
        return bool(self._weights.sum() + added.sum() > self._allowed)

    def _move(self, of_tile: Mean) -> None:
        """Move the origin to the mean of the rows so far and of a tile that is about to come."""
        xp = self._backend.xp
        weight = float(self._weights.sum())
        offset = to_host(self._sums.sum(axis=0)) / (weight or 1)
        mean, _ = Mean(weight, self._origin, offset).merge(of_tile)
        if weight:
            self._sums -= xp.asarray(self._weights)[:, None] * xp.asarray(mean.value - self._origin)
        self._origin = mean.value
        self._sent = xp.asarray(mean.value)
        self._allowed = 2 * mean.weight

    def result(self) -> Statistics:
        of_x = self._x.result()
        own = self._weights
        sums = to_host(self._sums)
        assert isinstance(of_x.scatter, Gram)
        total = own.sum() or 1.0
        heaviest = int(np.argmax(own))
        t = len(own) - 1
        sums -= np.outer(own / total, sums.sum(axis=0))
        # A class with nearly all of the weight is known more precisely by the others.
        others = total - own
        is_heaviest = np.arange(t + 1) == heaviest
        others[heaviest] = own[~is_heaviest].sum()
        sums[heaviest] = 0
        sums[heaviest] = -sums.sum(axis=0)
        offset = 2 * np.where(is_heaviest, -others, own) / total
        return dataclasses.replace(
            of_x,
            y_mean=Mean(of_x.x_mean.weight, 2.0 * is_heaviest[:t] - 1, offset[:t]),
            scatter=Gram(
                of_x.scatter.xx,
                np.multiply(sums[:t].T, 2, order="C"),
                (4 * own * (others / total))[:t],
            ),
            targets=Schema(t),
        )


def recoded(statistics: Statistics, sources: Indices, signs: Vector) -> Statistics:
    """The same rows with other targets: each is one of the `sources` times its sign.

    A sign of 0 stands for a class that none of the rows has, whose target is always −1.
    """
    scatter = statistics.scatter
    mean = statistics.y_mean
    if not isinstance(scatter, Triangle):
        xy = scatter.xy[:, sources] * signs
        scatter = dataclasses.replace(scatter, xy=xy, yy=scatter.yy[sources] * signs**2)
    else:
        qty = scatter.qty[:, sources] * signs
        rss = scatter.rss[sources] * signs**2
        scatter = Triangle(scatter.r, qty, rss)
    origin = np.where(signs == 0, -1.0, mean.origin[sources] * signs)
    mean = Mean(mean.weight, origin, mean.offset[sources] * signs)
    return dataclasses.replace(statistics, scatter=scatter, y_mean=mean, targets=Schema(len(signs)))
