"""The families of generalised linear models, in terms of the linear predictor η.

Their functions take NumPy or CuPy arrays, and leave the rows' own weights to the caller.
"""

from abc import ABC, abstractmethod

import numpy as np

from dridge.core.arrays import Array, module_of

#: Beyond this η a working weight would be below 1e-30 or above 1e30, which is as good as 0 or ∞.
_FARTHEST = 69.0
#: Up to this η a sum of exp(η) is finite.
_LARGEST = 600.0
#: A working residual is kept below this by raising its weight, which leaves the gradient as it is.
_LONGEST_RESIDUAL = 1e6
_TINY = np.finfo(np.float64).tiny


class Family(ABC):
    name: str
    allowed: str  #: the values of y that it takes, in words
    dispersion: float | None = 1.0  #: None if it has to be estimated
    is_canonical = True  #: whether a row's curvature is the same whatever its y

    @abstractmethod
    def is_outside(self, y: Array) -> Array:
        """Which values of y it cannot take."""

    @abstractmethod
    def deviance(self, y: Array, eta: Array) -> Array:
        """Twice the log-likelihood that each row loses against a perfect fit."""

    @abstractmethod
    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Minus the first derivative of half the deviance by η, and the second."""

    @abstractmethod
    def start(self, y: Array, eta: Array) -> Array:
        """Where each row is first linearised, given its η under the intercept alone."""

    def gains_for_ever(self, y: Array, moves: Array) -> Array:
        """Which rows' deviance goes on falling, however far their η goes in these directions."""
        return (y == 0) & (moves < 0)

    def link(self, mean: Array) -> Array:
        return _log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def working(self, y: Array, eta: Array, *, expected: bool) -> tuple[Array, Array]:
        """The weight and the residual of each row in the least-squares fit that is a Newton step.

        With `expected` the weights are Fisher's, which standard errors and REML are defined by.
        """
        score, curvature = self.slopes(y, eta)
        if expected and not self.is_canonical:
            curvature = module_of(y).ones(curvature.shape)  # as it is for the one such family
        weights = np.maximum(curvature, abs(score) / _LONGEST_RESIDUAL)
        return weights, score / weights


class Binomial(Family):
    """The logit link."""

    name = "binomial"
    allowed = "a share from 0 to 1, with the number of trials as sample_weight"

    def is_outside(self, y: Array) -> Array:
        return (y < 0) | (y > 1)

    def gains_for_ever(self, y: Array, moves: Array) -> Array:
        return y == (moves > 0)

    def link(self, mean: Array) -> Array:
        return _log(mean) - _log(1 - mean)

    def mean(self, eta: Array) -> Array:
        odds = np.exp(-abs(eta))  # of the less likely outcome
        return np.where(eta > 0, 1.0, odds) / (1 + odds)

    def deviance(self, y: Array, eta: Array) -> Array:
        loss = np.log1p(np.exp(-abs(eta))) + ((eta > 0) - y) * eta
        if ((y > 0) & (y < 1)).any():  # even a perfect fit loses something on a share
            loss += y * _log(y) + (1 - y) * _log(1 - y)
        return 2 * loss

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        odds = np.exp(_within_reach(eta))
        failure = 1 / (1 + odds)
        success = odds * failure
        return y * failure - (1 - y) * success, success * failure

    def start(self, y: Array, eta: Array) -> Array:
        return eta


class Poisson(Family):
    """The log link."""

    name = "poisson"
    allowed = "0 or more"

    def is_outside(self, y: Array) -> Array:
        return y < 0

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (y * (_log(y) - eta) + (np.exp(np.minimum(eta, _LARGEST)) - y))

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(_within_reach(eta))
        return y - mean, mean

    def start(self, y: Array, eta: Array) -> Array:
        """A large count says more of its mean than the intercept does, and a small one less."""
        return np.log1p(y) - np.log1p(np.exp(-_within_reach(eta)))


class Gamma(Family):
    """The log link."""

    name = "gamma"
    allowed = "above 0"
    dispersion = None
    is_canonical = False

    def is_outside(self, y: Array) -> Array:
        return y <= 0

    def deviance(self, y: Array, eta: Array) -> Array:
        gap = _log(y) - eta
        return 2 * (np.expm1(np.minimum(gap, _LARGEST)) - gap)

    def slopes(self, y: Array, eta: Array) -> tuple[Array, Array]:
        ratio = np.exp(_within_reach(_log(y) - eta))
        return ratio - 1, ratio

    def start(self, y: Array, eta: Array) -> Array:
        return _log(y)


FAMILIES = {family.name: family for family in (Poisson(), Gamma(), Binomial())}


def _log(values: Array) -> Array:
    """It is finite at 0, so that 0 · log 0 is 0."""
    return np.log(np.maximum(values, _TINY))


def _within_reach(eta: Array) -> Array:
    return np.maximum(np.minimum(eta, _FARTHEST), -_FARTHEST)
