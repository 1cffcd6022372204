"""How much of a result rounding may have spoiled.

Errors are relative, and measured with each coefficient times its column's norm, so that they do
not depend on the columns' units. They are first-order estimates of a typical error with some
margin, not worst-case bounds.
"""

import math
from functools import partial, reduce
from itertools import starmap
from typing import NamedTuple, Self

import numpy as np

from dridge.core.arrays import Floats, Matrix, Vector
from dridge.core.by_target import axes, in_tiles
from dridge.core.records import record
from dridge.linalg.rounding import ROUNDING
from dridge.spectral.spectrum import Spectrum

#: The relative error that a fit aims to stay within, by the precision that the user asked for.
TOLERANCE = {"float64": 1e-8, "float32": 1e-3}
#: A result whose estimated error is this large has no digit that can be trusted.
NO_DIGITS = 0.1

_NOISE = ROUNDING[True, "float64"].noise


class ErrorEstimate(NamedTuple):
    """An estimated error, and what would have caused it."""

    error: float
    cause: str = "the columns are nearly dependent, or the fit is nearly perfect"


@record
class Accuracy:
    squared: bool  #: whether the factor was a Gram or kernel matrix, not a QR
    noise: float
    tolerance: float
    reach: Vector  #: the size of each of V's directions in the norm above, shape (r,)
    y_norms: Vector  # (t,)
    #: The part of Xᵀy along directions taken for null, where rounding does not explain it. (t,)
    leftover: Vector
    #: The squared reach of the null directions; 0 if there are none.
    null_reach: float
    #: The error of the unpenalised coefficients, which no alpha lessens.
    floor: float

    by_target = axes("y_norms", "leftover")

    @classmethod
    def of_regular(
        cls, tolerance: float, reach: Vector, y_norms: Vector, floor: float = _NOISE
    ) -> Self:
        """That of a Gram matrix in float64, any null directions of which are known exactly."""
        return cls(True, _NOISE, tolerance, reach, y_norms, np.zeros_like(y_norms), 0.0, floor)

    def condition(self, spectrum: Spectrum) -> float:
        """The condition number of the columns, each scaled to norm 1."""
        return float((self.reach / spectrum.singular_values).max(initial=1))

    def error(self, spectrum: Spectrum, alphas: Vector, *, of_rss: bool = True) -> Matrix:
        """The error of the coefficients, or of the RSS if that is larger. Shape (a, t)."""
        reach = self.reach[..., None, :]
        rss = spectrum.rss(alphas)
        damped = reach * spectrum.inverses(alphas)
        gains = (spectrum.singular_values[..., None, :] * damped) ** 2
        inverse = np.sqrt(spectrum.sum_of((reach * damped) ** 2))  # ‖A⁻¹‖
        coef = np.sqrt(spectrum.weighted_squares(gains))
        both = coef + self.y_norms
        size = judged_against(coef, self.y_norms, inverse if spectrum.rank else 1.0)
        hidden = 2 * self.leftover
        if self.squared:
            error = gram_error(self.noise, self.tolerance, spectrum.rank, inverse, both)
            # A Gram cannot tell a null direction from a tiny one. Only alpha makes that harmless.
            hidden = np.maximum(hidden, self.noise / 100 * size)
        else:
            pseudoinverse = np.sqrt(spectrum.sum_of(gains))  # ‖A⁻¹Xᵀ‖
            error = self.noise * (pseudoinverse * both + inverse * np.sqrt(rss))
        error = ratio(error, size) + ratio(hidden * self.null_reach, size * alphas[:, None])
        if of_rss and self.squared and not spectrum.interpolates:
            error = np.maximum(error, ratio(self.noise * both**2, rss))
        return error + self.floor

    def worst(self, spectrum: Spectrum, alphas: Vector, *, of_rss: bool = True) -> Vector:
        """The largest error of any target at each alpha. It falls as alpha grows."""

        def of_tile(accuracy: Accuracy, tile: Spectrum) -> Vector:
            error = partial(accuracy.error, tile, of_rss=of_rss)
            return tile.in_batches(lambda some: error(some).max(axis=1, initial=0), alphas)

        return reduce(np.maximum, starmap(of_tile, in_tiles(self, spectrum)))

    def worst_at(self, spectrum: Spectrum, alpha: float) -> float:
        """The largest `error` of any target at one alpha."""
        return self.worst(spectrum, np.array([alpha]))[0]


def judged_against(coef: Floats, y_norms: Vector, inverse: Floats | float) -> Floats:
    """The coefficients' norm, or that of a faint signal's where they are all but zero."""
    return np.maximum(coef, 1e-3 * y_norms * np.minimum(inverse, 1))


def gram_error(
    noise: float, tolerance: float, rank: int, inverse: Floats | float, sizes: Floats
) -> Floats:
    """ε ‖A⁻¹‖ (‖b‖ + ‖y‖), the error of coefficients that come from cross-products."""
    # Each coefficient gets a share of the error, however small it is itself. In float64 one of a
    # hundredth of their norm is held to the tolerance too.
    share = max(100 / math.sqrt(max(rank, 1)), 1) if tolerance == TOLERANCE["float64"] else 1
    return share * noise * inverse * sizes


def ratio(error: Matrix | float, size: Matrix) -> Matrix:
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(error > 0, error / size, 0.0)


def describe(error: float) -> str:
    """An estimated error, to follow "may be"."""
    return "wrong in every digit" if error >= NO_DIGITS else f"off by a relative {error:.0e}"
