"""The values that a kernel model gives for each row: predictions, and their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Array, Vector
from dridge.core.by_target import Lazy
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.engine import Task
from dridge.linalg.whitener import Whitener, whitener_bytes
from dridge.results.kernel import Expansion, KernelFit, KernelPosterior, LandmarkPosterior
from dridge.scans.coordinates import coordinates_bytes
from dridge.scans.influence import Leverage, Variances
from dridge.scans.predict import in_batches
from dridge.scans.rowwise import RowFunction, TileFunction, map_rows
from dridge.solvers.kernel.system import pseudo_inverses
from dridge.spectral.kernels import Tiles, on_finite_rows

#: From k(x, rows), which it may overwrite, and k(x, x) to the variance at a signal variance of 1.
_Variance = Callable[[Array, Array], Array]
#: Beyond this many, the work for each row no longer needs to make the tiles lower.
_MANY_ROWS = 2**14


def predict_by_kernel(data: Data, expansion: Expansion) -> Array | da.Array:
    """Shape (rows, t), as `map_rows` gives it."""
    coef = expansion.coef
    if not isinstance(coef, Lazy):
        return map_rows(data, KernelPrediction(expansion))

    def of_batch(targets: slice) -> RowFunction:
        own = replace(expansion, coef=coef.part(targets), intercept=expansion.intercept[targets])
        return KernelPrediction(own)

    return in_batches(data, coef, of_batch)


class KernelPrediction(RowFunction):
    def __init__(self, expansion: Expansion) -> None:
        self.expansion = expansion
        self.width = len(expansion.intercept)
        n, p = expansion.rows.shape
        # The row of the kernel is never held, but the engine takes this for the work too.
        self.line_bytes = array_bytes(kernel=min(n, _MANY_ROWS), x=(4, p), values=(2, self.width))
        if expansion.kernel.name == "precomputed":
            given = int(expansion.rows[-1, 0]) + 1
            self.line_bytes += array_bytes(x=(2, given)) + array_bytes(bool, is_finite=given)
        self.task_bytes = array_bytes(rows=(3, n, p), coef=(2, n, self.width))

    def start(self, task: Task) -> TileFunction:
        rows = self.expansion.rows
        tiles = Tiles(self.expansion.kernel, task.backend, task.workspace)
        evaluate = self._evaluator(task, tiles, tiles.points(rows))
        return lambda X, Y, weights: on_finite_rows(
            lambda finite: evaluate(tiles.points(finite)), X, rows[0], tiles.xp
        )

    def _evaluator(self, task: Task, tiles: Tiles, rows: Array) -> Callable[[Array], Array]:
        coef = tiles.xp.asarray(np.ascontiguousarray(self.expansion.coef))
        intercept = tiles.xp.asarray(self.expansion.intercept)
        return lambda points: tiles.times(points, rows, coef) + intercept


class KernelPredictionWithStd(KernelPrediction):
    """The predictions, and beside them the posterior standard deviations of the function."""

    def __init__(self, fit: KernelFit, alpha: Vector) -> None:
        super().__init__(fit.expansion)
        assert fit.posterior is not None
        self.posterior = fit.posterior
        self.alpha = alpha
        self.signal_variance = fit.signal_variance
        n = len(self.expansion.rows)
        copies = 2
        self.task_bytes += whitener_bytes(n) + 3 * self.expansion.coef.nbytes
        if isinstance(self.posterior, LandmarkPosterior):
            self.task_bytes += coordinates_bytes(self.posterior.fit)
            copies = 7
        self.line_bytes += array_bytes(kernel=(copies, n), stds=(2, self.width))
        self.width = 2 * self.width

    def _evaluator(self, task: Task, tiles: Tiles, rows: Array) -> Callable[[Array], Array]:
        xp = tiles.xp
        expansion = self.expansion
        coef, intercept, signal = map(
            xp.asarray, (expansion.coef, expansion.intercept, self.signal_variance)
        )
        if isinstance(self.posterior, LandmarkPosterior):
            variance = _landmark_variance(self.posterior, self.alpha, task)
        else:
            variance = _exact_variance(self.posterior, self.alpha, task)

        def evaluate(points: Array) -> Array:
            out = task.workspace.buffer("kernel", (len(points), len(rows)), np.float64, xp)
            similar = tiles.fill(points, rows, out)
            mean = xp.dot(similar, coef) + intercept
            unit = xp.maximum(variance(similar, tiles.diagonal(points)), 0)
            return xp.hstack([mean, xp.sqrt(unit * signal)])

        return evaluate


def _exact_variance(posterior: KernelPosterior, alpha: Vector, task: Task) -> _Variance:
    """k(x, x) − kᵀ(K + αW⁻¹)⁻¹k. With an intercept: that of the centred kernel, plus α/Σw."""
    xp = task.backend.xp
    total = posterior.weights.sum()
    roots = xp.asarray(np.sqrt(posterior.weights))
    shares = xp.asarray(posterior.weights / total)
    means = None if posterior.means is None else xp.asarray(posterior.means)
    of_intercept = xp.asarray(np.zeros_like(alpha) if means is None else alpha / total)
    whiten = None
    vectors = None
    if posterior.lower is not None:
        whiten = Whitener(posterior.lower, task.backend, task.workspace)
        inverses = xp.ones((len(roots), 1))
    else:
        assert posterior.values is not None
        vectors = xp.asarray(posterior.vectors)
        inverses = xp.asarray(pseudo_inverses(posterior.values, alpha))

    def variance(similar: Array, own: Array) -> Array:
        if means is not None:
            similar -= means
            gaps = xp.dot(similar, shares)
            similar -= gaps[:, None]
            own = own - 2 * gaps - xp.dot(means, shares)
        similar *= roots
        rotated = xp.dot(similar, vectors) if whiten is None else whiten(similar)
        return own[:, None] + of_intercept - xp.dot(xp.square(rotated, out=rotated), inverses)

    return variance


def _landmark_variance(posterior: LandmarkPosterior, alpha: Vector, task: Task) -> _Variance:
    """The variance of the linear model of the features, plus the prior's that they miss."""
    xp = task.backend.xp
    whiten = Whitener(posterior.lower, task.backend, task.workspace)
    # At α = 0 this share vanishes, and any other alpha keeps it from being 0 · ∞.
    leverage = Leverage(Variances(posterior.fit, np.where(alpha > 0, alpha, 1.0))).start(task)
    noise = xp.asarray(alpha)

    def variance(similar: Array, own: Array) -> Array:
        features = whiten(similar)
        missed = own - xp.einsum("ij,ij->i", features, features)
        return missed[:, None] + noise * leverage(features, None, None)

    return variance
