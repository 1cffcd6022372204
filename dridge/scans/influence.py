"""The values for each row that follow from xᵀA⁻¹x: leverages, errors, leave-one-out residuals."""

import numpy as np

from dridge.core.arrays import Array, Spans, Vector, to_device, to_host
from dridge.core.errors import warn
from dridge.core.memory import array_bytes
from dridge.engine import Task
from dridge.scans.coordinates import Coordinates, coordinates_bytes
from dridge.scans.predict import Prediction
from dridge.scans.rowwise import Composite, RowFunction, TileFunction
from dridge.spectral.accuracy import NO_DIGITS, describe
from dridge.spectral.covariance import new_level_variance
from dridge.spectral.decomposition import Decomposition

#: A leverage nearer to 1 than this leaves too few digits of a residual.
_LEAST_GAP = 1e-7


class _FromBasis(RowFunction):
    """A is the penalised Gram matrix at `alpha`: each target's, or one that they share."""

    n_arrays: int  #: with a value for each alpha, that it works with

    def __init__(self, fit: Decomposition, alpha: Vector, unseen: Spans = ()) -> None:
        self.fit = fit
        self.alpha = alpha
        self.unseen = unseen
        self.width = len(alpha)
        p = len(fit.basis.scale)
        r = fit.spectrum.rank
        n_values = self.n_arrays * self.width
        self.line_bytes = array_bytes(rows=(4, p), coordinates=(3, r), values=n_values)
        self.task_bytes = coordinates_bytes(fit) + array_bytes(filters=(r, n_values))


class Variances(_FromBasis):
    """xᵀA⁻¹x. A row with no level in a span of `unseen` has a new one: a further column of A."""

    n_arrays = 6

    def start(self, task: Task) -> TileFunction:
        coordinates = Coordinates(self.fit, task.backend, task.workspace)
        distinct, which = np.unique(self.alpha, return_inverse=True)
        xp = task.backend.xp
        factors = xp.asarray(self.fit.spectrum.filter_factors(distinct).T)
        priors = {
            span: xp.asarray(new_level_variance(self.fit.basis, span, distinct))
            for span in self.unseen
        }

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            u, unpenalised = coordinates.load(X)
            found = unpenalised[:, None] + u**2 @ factors + coordinates.outside(distinct)
            for (start, stop), prior in priors.items():
                is_new = X[:, start:stop].sum(axis=1, keepdims=True) == 0
                found += xp.where(is_new, prior, 0.0)
            return found[:, which]

        return apply


class Leverage(Composite):
    """From the `Variances`."""

    name = "leverage"

    def derive(self, Y: Array | None, weights: Array | None, variances: Array) -> Array:
        return _weighted(variances, weights)


class PredictionWithStd(Composite):
    """The predictions, and beside them their posterior standard deviations."""

    def __init__(self, variances: RowFunction, noise: Vector, prediction: Prediction) -> None:
        super().__init__(variances, prediction)
        self.noise = noise
        self.width *= 2

    def derive(
        self, Y: Array | None, weights: Array | None, variances: Array, means: Array
    ) -> Array:
        return np.hstack([means, np.sqrt(to_device(self.noise, means) * variances)])


class PlainLooResiduals(Composite):
    """e / (1 − h), from the `Variances` and the `Prediction`.

    It stands for `LooResiduals` where there is no basis to judge its rounding by.
    """

    name = "loo residuals"

    def derive(self, Y: Array, weights: Array | None, variances: Array, means: Array) -> Array:
        gaps = 1 - _weighted(variances, weights)
        is_lost = gaps < _LEAST_GAP
        if is_lost.any():
            warn(
                "Some leave-one-out residuals are NaN, because their rows have a leverage near "
                "1, as the only row of an unpenalised level has."
            )
        return (Y - means) / np.where(is_lost, np.nan, gaps)


class LooResiduals(_FromBasis):
    """e / (1 − h), which for a training row is its residual when it is left out.

    Where least squares passes through every row, both are alpha times a sum that does not cancel.
    A row takes the form with the smaller estimated error, and a warning says if that is too large.
    A residual with no right digit is NaN.
    """

    name = "loo residuals"
    n_arrays = 16

    def start(self, task: Task) -> TileFunction:
        xp = task.backend.xp
        spectrum = self.fit.spectrum
        accuracy = self.fit.accuracy
        coordinates = Coordinates(self.fit, task.backend, task.workspace)
        d = spectrum.singular_values[:, None]
        z = spectrum.projections
        inverses = spectrum.inverses(self.alpha).T
        canonical = spectrum.canonical_coef(self.alpha)
        # How much rounding is magnified along each direction, squared.
        blur = (accuracy.reach[:, None] / d) ** 2
        squared = accuracy.squared
        size = accuracy.y_norms + np.linalg.norm(accuracy.reach[:, None] * canonical, axis=0)
        rss = spectrum.residual + ((self.alpha * inverses * z) ** 2).sum(axis=0)
        typical = (np.sqrt(rss) + 1e-3 * accuracy.y_norms) / np.sqrt(spectrum.n_samples)
        fitted, lost, inverses, factors, blur, size, typical = map(
            xp.asarray,
            (d * canonical, inverses * z, inverses, d**2 * inverses, blur, size, typical),
        )

        def spread(squares: Array, v: Array, weighting: Array) -> Array:
            """The error of Σ uv for each row, whose v² is summed with this `weighting`."""
            own = squares @ blur
            blurred = weighting @ (blur * v**2)
            return xp.sqrt(own * blurred if squared else own * (weighting @ v**2) + blurred)

        def apply(X: Array, Y: Array | None, weights: Array | None) -> Array:
            # A training row has no part outside V, whatever rounding would find there.
            u, unpenalised = coordinates.load(X)
            roots = 1.0 if weights is None else xp.sqrt(xp.asarray(weights))[:, None]
            squares = _weighted(u**2, weights)
            own_leverage = _weighted(unpenalised[:, None], weights)
            leverage = own_leverage + squares @ factors
            gaps = 1 - leverage
            residuals = coordinates.unexplained(Y) - u @ fitted
            found = residuals / xp.where(gaps == 0, np.nan, gaps)
            reach = xp.sqrt(squares @ (blur * factors**2))  # ‖A⁻¹x‖
            error = size * (xp.sqrt(abs(leverage)) + squared * reach)
            error += abs(roots * found) * (1 + (reach**2 if squared else 2 * reach))
            error /= abs(gaps)
            if spectrum.interpolates:
                below = squares @ inverses
                other = u @ lost / xp.where(below == 0, np.nan, below)
                of_above = spread(squares, lost, xp.ones(len(lost)))
                of_below = spread(squares, inverses, squares)
                scaled = abs(roots * other)
                error_estimate = (of_above + 2 * scaled * of_below) / below
                # What the unpenalised columns leave of a row is as rounded as their own share.
                length = squares.sum(axis=1, keepdims=True)
                error_estimate += scaled * xp.sqrt(own_leverage / length)
                # A row of U is no longer than 1, unless it is mostly rounding.
                better = (abs(gaps) < 1e-3) & ~(error < error_estimate) & (length < 1.001)
                found = xp.where(better, other, found)
                error = xp.where(better, error_estimate, error)
            error *= accuracy.noise / (abs(roots * found) + typical)
            # A row that is complete and has no residual has lost every digit.
            error = xp.where(xp.isfinite(residuals) & ~xp.isfinite(found), np.inf, error)
            worst = np.fmax.reduce(to_host(error), None, initial=0)
            if worst > accuracy.tolerance:
                warn(
                    f"Some leave-one-out residuals may be {describe(worst)}, because their rows "
                    "have a leverage near 1. Any with no right digit is NaN. A larger alpha mends "
                    "that, as does leaving out a row that is far from the others, far heavier, or "
                    "the only one of an unpenalised level."
                )
            return xp.where(error >= NO_DIGITS, np.nan, found)

        return np.errstate(divide="ignore", invalid="ignore")(apply)


def _weighted(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return values
    column = to_device(weights, values)[:, None]
    return np.where(column == 0, 0.0, values * column)
