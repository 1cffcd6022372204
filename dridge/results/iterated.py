"""The path of a fit that chose alpha by iterating, and so has no decomposition."""

from dataclasses import KW_ONLY
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import BarycentricInterpolator

from dridge.core.arrays import Floats, Indices, Matrix, Vector
from dridge.core.by_target import axes
from dridge.core.errors import advice, warn
from dridge.core.records import record
from dridge.results.path import RidgePath, TargetChoice, checked_alphas, checked_targets
from dridge.spectral.accuracy import describe

#: The path is interpolated through so many of its points.
_POINTS = 7


@record
class PathSums:
    """What was found at each alpha. It is NaN where the iteration did not converge."""

    df: Vector  #: not counting the intercept
    rss: Matrix  # (a, t)
    gcv: Matrix  # (a, t)
    y_squares: Vector  #: each target's weighted sum of squares about its mean
    estimated: str  #: a sentence on the probes, and on the standard error that they leave

    by_target = axes("rss", "gcv", "y_squares")


@record
class PathCoefficients:
    alphas: Vector
    coef: NDArray[np.float64]  # (alphas, t, p)
    intercept: Matrix  # (alphas, t)
    errors: Vector  #: the estimated relative error at each alpha
    tolerance: float
    spread: Vector  #: each column's standard deviation, or the size of one that is constant

    by_target = axes("intercept", coef=1)


@record
class IteratedPath(RidgePath):
    """The fit by `solver="cg"` along a grid of alphas. It is NaN where that did not converge.

    It has `df`, `rss` and `gcv`, and `coef` and `intercept` at `alphas` if those fitted the budget.
    """

    _: KW_ONLY
    _sums: PathSums
    _coefficients: PathCoefficients | None

    by_target = axes("_sums", "_coefficients")

    @property
    def _fit(self) -> NoReturn:
        refuse_decomposition("This", "cg")

    @property
    def df(self) -> Vector:
        """Effective degrees of freedom at each alpha, not counting the intercept. An estimate."""
        return self._sums.df.copy()

    @property
    def rss(self) -> Matrix:
        """The weighted residual sum of squares at each alpha."""
        return self._like_y(np.array(self._sums.rss), axis=1)

    @property
    def gcv(self) -> Matrix:
        """Generalised cross-validation, n·RSS/(n − k)², at each alpha. An estimate."""
        return self._like_y(np.array(self._sums.gcv), axis=1)

    def coef(
        self, alpha: float | None = None, *, targets: ArrayLike | slice | None = None
    ) -> Matrix:
        """Coefficients at one of `alphas` or at all, with axes (alpha, target, column)."""
        return self._pick(self._kept().coef, alpha, targets)

    def intercept(
        self, alpha: float | None = None, *, targets: ArrayLike | slice | None = None
    ) -> Floats:
        """The intercepts that go with `coef`, with axes (alpha, target)."""
        return self._pick(self._kept().intercept, alpha, targets)[()]

    def _kept(self) -> PathCoefficients:
        if self._coefficients is None:
            raise ValueError(
                "The coefficients along the path were not kept. If the budget had no room for "
                "them, fit with a larger memory_limit or fewer alphas, or fit Ridge at one alpha. "
                + advice("A saved or pickled wide model needs {store_basis}.", store_basis=True)
            )
        return self._coefficients

    def _pick(self, values: Floats, alpha: float | None, targets: TargetChoice) -> Floats:
        kept = self._kept()
        chosen = self._targets(targets)
        alphas = self.alphas if alpha is None else checked_alphas(alpha, "alpha")
        matches = alphas.reshape(-1, 1) == kept.alphas
        if alpha is not None and not matches.any(axis=1).all():
            raise ValueError(
                f'solver="cg" has coefficients only at those of path_.alphas where it converged, '
                f"and not at {alpha!r}. Fit Ridge at that alpha."
            )
        error = kept.errors[matches.any(axis=0)].max()
        if error > kept.tolerance:
            warn(
                f"These coefficients of the path may be {describe(error)}, since the iteration "
                "stopped once the criterion was known. "
                + advice("{store_basis} waits for them, up to max_iter.", store_basis=True)
            )
        found = np.full((alphas.size, chosen.size, *values.shape[2:]), np.nan)
        for asked, at in zip(*np.nonzero(matches), strict=True):
            found[asked] = values[at, chosen.ravel()]
        return found.reshape(alphas.shape + chosen.shape + values.shape[2:])

    def _targets(self, targets: TargetChoice) -> Indices:
        count = self._sums.rss.shape[1]
        everything = self._like_y(np.arange(count), axis=0)
        return everything if targets is None else checked_targets(targets, count)


def interpolated(alphas: Vector, values: NDArray[np.float64], alpha: float) -> Floats:
    """`values`, which have a first axis of `alphas`, at one alpha on that grid or within it."""
    if alpha in alphas or not values.size:
        return values[np.argmax(alphas == alpha)]
    is_known = ~np.isnan(values.reshape(len(alphas), -1)).any(axis=1)
    steps = np.log(alphas / alpha)
    near = np.argsort(np.where(is_known, abs(steps), np.inf))[: min(is_known.sum(), _POINTS) or 1]
    finite = np.isfinite(values[near]).all(axis=0)  # a constant target's REML is −∞ everywhere
    found = BarycentricInterpolator(steps[near], np.where(finite, values[near], 0), rng=0)(0.0)
    return np.where(finite, found, values[near[0]])


def refuse_decomposition(purpose: str, solver: str) -> NoReturn:
    raise ValueError(
        f'{purpose} needs a decomposition, which solver="{solver}" does not make. '
        + advice('Fit with {solver}, "tsqr" or "dual".', solver="gram")
    )
