"""The path of a fit that chose alpha by iterating, and so has no decomposition."""

from dataclasses import KW_ONLY
from functools import partial
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BarycentricInterpolator

from dridge.core.arrays import Floats, Indices, Matrix, Vector
from dridge.core.by_target import axes
from dridge.core.errors import advice, warn
from dridge.core.records import record
from dridge.results.figures import Figures
from dridge.results.path import RidgePath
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


class SummedPath(RidgePath):
    """A path that has its `sums` along the grid with no decomposition."""

    def sums(self) -> PathSums:
        raise NotImplementedError

    def alphas_to_trace(self) -> Vector | None:
        """In ascending order. None if it takes a decomposition to find enough of them."""
        raise NotImplementedError

    @property
    def df(self) -> Vector:
        """Effective degrees of freedom at each alpha, not counting the intercept."""
        return self.sums().df.copy()

    @property
    def rss(self) -> Matrix:
        """The weighted residual sum of squares at each alpha."""
        return self._like_y(np.array(self.sums().rss), axis=1)

    @property
    def gcv(self) -> Matrix:
        """Generalised cross-validation, n·RSS/(n − k)², at each alpha."""
        return self._like_y(np.array(self.sums().gcv), axis=1)


@record
class IteratedPath(SummedPath):
    """The fit by `solver="cg"` along a grid of alphas. It is NaN where that did not converge.

    It has `rss`, estimates of `df` and `gcv`, and `coef` and `intercept` at `alphas` if those
    fitted the budget.
    """

    _: KW_ONLY
    _sums: PathSums
    _coefficients: PathCoefficients | None

    by_target = axes("_sums", "_coefficients")

    @property
    def _fit(self) -> NoReturn:
        refuse_decomposition("This", "cg")

    def sums(self) -> PathSums:
        return self._sums

    def _figures(self, alpha: Vector, n_contrasts: int) -> Figures:
        """`n_contrasts` is the number of rows, less one for an intercept."""
        sums = self._sums
        at = partial(interpolated, self.alphas)
        df = np.array([at(sums.df, own) for own in alpha])
        rss = np.array(list(map(at, np.asarray(sums.rss).T, alpha)))
        left = n_contrasts - df
        noise = rss / np.where(left > 0, left, np.nan)
        return Figures(df, rss, sums.y_squares, noise, sums.estimated)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._kept().coef.shape[1:]

    def _kept(self) -> PathCoefficients:
        if self._coefficients is None:
            raise ValueError(
                "The coefficients along the path were not kept. If the budget had no room for "
                "them, fit with a larger memory_limit or fewer alphas, or fit Ridge at one alpha. "
                + advice("A saved or pickled wide model needs {store_basis}.", store_basis=True)
            )
        return self._coefficients

    def _alphas(self, alpha: float | None) -> NDArray[np.float64]:
        alphas = super()._alphas(alpha)
        if alpha is not None and not np.isin(alphas, self._kept().alphas).all():
            raise ValueError(
                f'solver="cg" has coefficients only at those of path_.alphas where it converged, '
                f"and not at {alpha!r}. Fit Ridge at that alpha."
            )
        return alphas

    def alphas_to_trace(self) -> Vector:
        return np.sort(self._kept().alphas)

    def _spread(self) -> Vector:
        return self._kept().spread

    def _trace(self, alphas: Vector, target: int, columns: Indices) -> tuple[Vector, Matrix]:
        df = [interpolated(self.alphas, self._sums.df, alpha) for alpha in alphas]
        kept = self._kept()
        places = [np.argmax(kept.alphas == alpha) for alpha in alphas]
        return np.array(df), kept.coef[:, target][np.ix_(places, columns)]

    def _check_accuracy(self, alphas: Vector) -> None:
        kept = self._kept()
        error = kept.errors[np.isin(kept.alphas, alphas)].max(initial=0)
        if error > kept.tolerance:
            warn(
                f"These coefficients of the path may be {describe(error)}, since the iteration "
                "stopped once the criterion was known. "
                + advice("{store_basis} waits for them, up to max_iter.", store_basis=True)
            )

    def _at(self, alpha: float, targets: Indices) -> tuple[Matrix, Vector]:
        kept = self._kept()
        if alpha not in kept.alphas:
            unknown = np.full(len(targets), np.nan)
            return unknown[:, None], unknown
        at = np.argmax(kept.alphas == alpha)
        return kept.coef[at, targets], kept.intercept[at, targets]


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
