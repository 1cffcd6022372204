"""The values that a kernel model gives for each row: predictions, and their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

import numpy as np

from dridge.backends.triangular import solve_upper
from dridge.core.arrays import Array, Vector
from dridge.core.by_target import Lazy
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.engine import Task
from dridge.results.kernel import Expansion, KernelFit, KernelPosterior, LandmarkPosterior
from dridge.scans.coordinates import coordinates_bytes
from dridge.scans.influence import Leverage, Variances
from dridge.scans.predict import in_batches
from dridge.scans.rowwise import RowFunction, TileFunction, map_rows
from dridge.solvers.kernel.system import pseudo_inverses
from dridge.spectral.kernels import Tiles

#: From k(x, rows), which it may overwrite, and k(x, x) to the variance at a signal variance of 1.
_Variance = Callable[[Array, Array], Array]
#: Beyond this many, the work for each row no longer needs to make the tiles lower.
_MANY_ROWS = 2**14


def predict_by_kernel(data: Data, expansion: Expansion) -> Array | da.Array:
    """Shape (rows, t), as `map_rows` gives it."""
    if not isinstance(expansion.coef, Lazy):
        return map_rows(data, KernelPrediction(expansion))

    def of_batch(targets: slice) -> RowFunction:
        coef = expansion.coef.part(targets)
        return KernelPrediction(
            replace(expansion, coef=coef, intercept=expansion.intercept[targets])
        )

    return in_batches(data, expansion.coef, of_batch)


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
        expansion = self.expansion
        tiles = Tiles(expansion.kernel, task.backend, task.workspace)
        rows = tiles.points(expansion.rows)
        coef = tiles.xp.asarray(np.ascontiguousarray(expansion.coef))
        intercept = tiles.xp.asarray(expansion.intercept)
        evaluate = self._evaluator(task, tiles, rows, coef, intercept)
        return lambda X, Y, weights: tiles.on_finite_rows(evaluate, X, expansion.rows[0])

    def _evaluator(
        self, task: Task, tiles: Tiles, rows: Array, coef: Array, intercept: Array
    ) -> Callable[[Array], Array]:
        return lambda points: tiles.times(points, rows, coef) + intercept


class KernelPredictionWithStd(KernelPrediction):
    """The predictions, and beside them the posterior standard deviations of the function."""

    def __init__(self, fit: KernelFit, alpha: Vector) -> None:
        super().__init__(fit.expansion)
        self.fit = fit
        self.alpha = alpha
        copies = 3
        self.task_bytes += 3 * fit.expansion.coef.nbytes
        if isinstance(fit.posterior, LandmarkPosterior):
            self.task_bytes += coordinates_bytes(fit.posterior.fit)
            copies = 8
        self.line_bytes += array_bytes(
            kernel=(copies, len(fit.expansion.rows)), stds=(2, self.width)
        )
        self.width *= 2

    def _evaluator(
        self, task: Task, tiles: Tiles, rows: Array, coef: Array, intercept: Array
    ) -> Callable[[Array], Array]:
        xp = tiles.xp
        signal = xp.asarray(self.fit.signal_variance)
        posterior = self.fit.posterior
        assert posterior is not None
        if isinstance(posterior, LandmarkPosterior):
            variance = _landmark_variance(posterior, self.alpha, task)
        else:
            variance = _exact_variance(posterior, self.alpha, xp)

        def evaluate(points: Array) -> Array:
            similar = tiles.matrix(points, rows)
            mean = similar.dot(coef) + intercept
            unit = xp.maximum(variance(similar, tiles.diagonal(points)), 0)
            return xp.hstack([mean, xp.sqrt(unit * signal)])

        return evaluate


def _whitened(rows: Array, lower: Array) -> Array:
    """rows · L⁻ᵀ."""
    return solve_upper(lower.T, rows.T, "T").T


def _exact_variance(posterior: KernelPosterior, alpha: Vector, xp: ModuleType) -> _Variance:
    """k(x, x) − kᵀ(K + αW⁻¹)⁻¹k. With an intercept: that of the centred kernel, plus α/Σw."""
    total = posterior.weights.sum()
    weights = xp.asarray(posterior.weights)
    means = None if posterior.means is None else xp.asarray(posterior.means)
    of_intercept = xp.asarray(alpha / total)
    if posterior.values is None:
        factor = xp.asarray(posterior.lower)
        inverses = xp.ones((len(weights), 1))
    else:
        factor = xp.asarray(posterior.vectors)
        inverses = xp.asarray(pseudo_inverses(posterior.values, alpha))

    def variance(similar: Array, own: Array) -> Array:
        own = own[:, None]
        if means is not None:
            similar -= means
            gaps = similar.dot(weights)[:, None] / total
            similar -= gaps
            own = own - 2 * gaps - means.dot(weights) / total + of_intercept
        similar *= xp.sqrt(weights)
        rotated = _whitened(similar, factor) if posterior.values is None else similar.dot(factor)
        return own - xp.square(rotated, out=rotated).dot(inverses)

    return variance


def _landmark_variance(posterior: LandmarkPosterior, alpha: Vector, task: Task) -> _Variance:
    """The variance of the linear model of the features, plus the prior's that they miss."""
    xp = task.backend.xp
    lower = xp.asarray(posterior.lower)
    # At α = 0 this share vanishes, and any other alpha keeps it from being 0 · ∞.
    leverage = Leverage(Variances(posterior.fit, np.where(alpha > 0, alpha, 1.0))).start(task)
    noise = xp.asarray(alpha)

    def variance(similar: Array, own: Array) -> Array:
        features = _whitened(similar, lower)
        missed = own - xp.einsum("ij,ij->i", features, features)
        return missed[:, None] + noise * leverage(features, None, None)

    return variance
