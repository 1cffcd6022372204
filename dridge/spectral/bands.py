"""What GCV and REML need where each band of columns has its own alpha, with its derivatives.

The columns Z are weighted and scaled, and what is not penalised is projected out of them and of y.
Derivatives are by ρ = log α of each band. Each evaluation is a Cholesky factor and its inverse.
"""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from dridge.core.arrays import Indices, Matrix, Vector, spans
from dridge.core.by_target import first_rows, in_tiles, per_target, take
from dridge.core.collecting import collected
from dridge.linalg.roots import root_of_gram, whiten
from dridge.linalg.rounding import ROUNDING
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.penalty import Penalty
from dridge.summaries.gram import Gram, mirrored
from dridge.summaries.statistics import Statistics


class Point(NamedTuple):
    """The fit at one alpha for each of g bands."""

    total: Vector  #: the RSS plus the penalty, shape (t,)
    penalties: Matrix  #: α‖b‖² of each band, which is the derivative of `total`. (g, t)
    log_determinant: float  #: of I + Σ ZZᵀ/α
    df: Vector  #: of each band; minus the derivative of `log_determinant`
    rss: Vector
    residual_df: float
    #: The derivatives of those two, shapes (g, t) and (g,), if they were asked for.
    slopes: tuple[Matrix, Vector] | None
    df_error: Vector | float = 0.0  #: the standard error of `df`, if that is estimated


class BandSystem(ABC):
    n_samples: int
    n_contrasts: int  #: the rows, less what is fitted without a penalty
    sizes: Vector  #: each band's sum of squares; 0 if nothing of it varies
    y_squares: Vector
    noise: float  #: the relative rounding of the sums that it is made from
    rss_is_direct = False  #: whether its RSS and residual df are sums, and not differences
    target_arrays: tuple[str, ...]  #: the attributes whose last axis is the targets'

    def of_target(self, target: int) -> Self:
        one = copy.copy(self)
        for name in self.target_arrays:
            setattr(one, name, take(getattr(self, name), np.array([target])))
        return one

    @abstractmethod
    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        """None where rounding finds the system singular."""

    @abstractmethod
    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        """yᵀQ K_g Q K_h Q y for each two bands, summed over the targets with these `weights`.

        K_g is Z_g Z_gᵀ / α_g, and Q is (I + Σ K_g)⁻¹.
        """


class ColumnSystem(BandSystem):
    """From W = (I + D ZᵀZ D)⁻¹ with D = α^−½, and u = √α b = W D Zᵀy."""

    target_arrays = ("cross", "yy", "y_squares")

    def __init__(
        self, statistics: Statistics, penalty: Penalty, band_of: Indices, scratch: str | None
    ) -> None:
        mean = statistics.x_mean
        gram = take(statistics.scatter, slice(0, 1)).as_gram()
        scale = penalty.scale(gram.x_squares / mean.weight)
        if not penalty.fit_intercept:
            gram = gram.with_row(np.sqrt(mean.weight) * mean.value, np.zeros(1))
        xx = gram.xx
        norms = np.sqrt(gram.x_squares)
        unpenalised = np.flatnonzero((band_of < 0) & (norms > 0))
        unpenalised = np.setdiff1d(unpenalised, penalty.references(mean.value))
        own = np.argsort(band_of, kind="stable")[np.count_nonzero(band_of < 0) :]
        self.band_of = band_of[own]
        self.n_samples = statistics.n_samples
        self.starts = np.searchsorted(self.band_of, np.arange(band_of.max() + 1))
        rounding = ROUNDING[True, statistics.precision]
        n_contrasts = self.n_samples - penalty.fit_intercept
        whitener = whiten(
            root_of_gram(
                xx[np.ix_(unpenalised, unpenalised)], norms[unpenalised], rounding, n_contrasts
            ),
            norms[unpenalised],
        )
        coupling = whitener.T @ xx[np.ix_(unpenalised, own)]
        self.n_contrasts = n_contrasts - len(coupling)
        self.noise = rounding.noise
        self.gram = xx[np.ix_(own, own)]
        for rows in spans(len(own), 256):
            self.gram[rows] -= coupling[:, rows].T @ coupling
            self.gram[rows] /= scale[own[rows], None] * scale[own]

        def of_targets(tile: Statistics) -> tuple[Matrix, Vector, Vector]:
            xy, yy = _with_y(tile, penalty.fit_intercept)
            along = whitener.T @ xy[unpenalised]
            cross = (xy[own] - coupling.T @ along) / scale[own, None]
            return cross, yy - np.einsum("ij,ij->j", along, along), yy

        self.cross, self.yy, self.y_squares = collected(of_targets, statistics, scratch=scratch)
        sizes = self._by_band(np.diagonal(self.gram))
        is_left = sizes > rounding.cutoff**2 * self._by_band((norms[own] / scale[own]) ** 2)
        self.sizes = np.where(is_left, sizes, 0.0)
        self._work = np.empty_like(self.gram)

    def _by_band(self, values: Matrix) -> Matrix:
        return np.add.reduceat(values, self.starts)

    def _factor(self, d: Vector) -> Matrix | None:
        matrix = np.multiply(self.gram, d, out=self._work)
        matrix *= d[:, None]
        return _factor_with_identity(matrix)

    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        d = alphas[self.band_of] ** -0.5
        inverse = mirrored(lapack.dpotri(self._factor(d), lower=True, overwrite_c=True)[0])
        found = np.zeros((len(alphas),) * 2)
        for cross, own in in_tiles(self.cross, weights):
            u = inverse @ (d[:, None] * cross) * np.sqrt(own)
            found += np.diag(self._by_band(u * u).sum(axis=1))
            for band, columns in enumerate(map(slice, self.starts, [*self.starts[1:], None])):
                found[band] -= self._by_band(u * (inverse[:, columns] @ u[columns])).sum(axis=1)
        return found

    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        d = alphas[self.band_of] ** -0.5
        lower = self._factor(d)
        if lower is None:
            return None
        log_determinant = 2 * float(np.log(np.diagonal(lower)).sum())

        def of_targets(cross: Matrix, yy: Vector) -> tuple[Vector, Matrix, Matrix | None]:
            right = d[:, None] * cross
            u = lapack.dpotrs(lower, right, lower=True)[0]
            of_rss = (
                2 * self._by_band(u * lapack.dpotrs(lower, u, lower=True)[0]) if slopes else None
            )
            return yy - np.einsum("ij,ij->j", u, right), self._by_band(u * u), of_rss

        total, penalties, of_rss = collected(of_targets, self.cross, self.yy, scratch=None)
        inverse = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
        diagonal = np.einsum("ij,ij->j", inverse, inverse)
        df = self._by_band(1 - diagonal)
        found = None
        if of_rss is not None:
            half = lapack.dlauum(inverse, lower=True, overwrite_c=True)[0]  # W's lower triangle
            squares = np.einsum("ij,ij->j", half, half) + np.einsum("ij,ij->i", half, half)
            found = of_rss, self._by_band(diagonal + diagonal**2 - squares)
        rss = total - penalties.sum(axis=0)
        return Point(total, penalties, log_determinant, df, rss, self.n_contrasts - df.sum(), found)


def _with_y(statistics: Statistics, fit_intercept: bool) -> tuple[Matrix, Vector]:
    """Xᵀy and yᵀy, about the means if there is an intercept."""
    scatter = statistics.dense_scatter
    xy = scatter.xy if isinstance(scatter, Gram) else scatter.r.T @ scatter.qty
    if fit_intercept:
        return xy, scatter.y_squares
    weight = statistics.x_mean.weight
    y_mean = statistics.y_mean.value
    return xy + weight * np.outer(
        statistics.x_mean.value, y_mean
    ), scatter.y_squares + weight * y_mean**2


class RowSystem(BandSystem):
    """From Q = (I + Σ K/α)⁻¹ with each band's K = ZZᵀ, and the residuals a = Q y."""

    rss_is_direct = True
    target_arrays = ("y", "y_squares")

    def __init__(self, fit: DualDecomposition, products: list[Matrix]) -> None:
        """`fit`, at any factors, gives the directions among the rows that are left to fit."""
        spectrum = fit.spectrum
        factor = fit.factor
        if spectrum.removed is not None and spectrum.removed.targets.all():
            spectrum = spectrum.net()
        self.n_samples = spectrum.n_samples
        self.n_contrasts = spectrum.n_samples - spectrum.n_unpenalised
        left = factor.left[:, : self.n_contrasts] * factor.root_weights[:, None]
        self.kernels = [left.T @ each @ left for each in products]
        self.y = first_rows(fit.coordinates, self.n_contrasts)
        self.noise = factor.rounding.noise
        self.y_squares = per_target(lambda y: np.einsum("ij,ij->j", y, y), self.y)
        sizes = np.array([np.trace(each) for each in self.kernels])
        whole = np.array([factor.weights @ np.diagonal(each) for each in products])
        self.sizes = np.where(sizes > factor.rounding.cutoff**2 * whole, sizes, 0.0)

    def _factor(self, alphas: Vector) -> Matrix | None:
        matrix = np.zeros((self.n_contrasts,) * 2)
        for kernel, alpha in zip(self.kernels, alphas, strict=True):
            matrix += kernel / alpha
        return _factor_with_identity(matrix)

    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        lower = self._factor(alphas)
        found = np.zeros((len(alphas),) * 2)
        for y, own in in_tiles(self.y, weights):
            a = lapack.dpotrs(lower, y, lower=True)[0] * np.sqrt(own)
            halves = np.array(
                [lapack.dtrtrs(lower, each @ a, lower=True)[0].ravel() for each in self.kernels]
            )
            found += halves @ halves.T
        return found / np.outer(alphas, alphas)

    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        pairs = list(zip(self.kernels, alphas, strict=True))
        lower = self._factor(alphas)
        if lower is None:
            return None
        log_determinant = 2 * float(np.log(np.diagonal(lower)).sum())
        inverse = lapack.dpotri(lower, lower=True, overwrite_c=True)[0].T
        inverse += np.triu(inverse, 1).T

        def traces(other: Matrix) -> Vector:
            return np.array([np.vdot(kernel, other) / alpha for kernel, alpha in pairs])

        def of_targets(y: Matrix) -> tuple[Vector, Vector, Matrix, Matrix | None]:
            a = inverse @ y
            fitted = np.array([kernel @ a / alpha for kernel, alpha in pairs])
            of_rss = 2 * np.einsum("gij,ij->gj", fitted, inverse @ a) if slopes else None
            total = np.einsum("ij,ij->j", a, y)
            return total, np.einsum("ij,ij->j", a, a), np.einsum("gij,ij->gj", fitted, a), of_rss

        total, rss, penalties, of_rss = collected(of_targets, self.y, scratch=None)
        found = None if of_rss is None else (of_rss, traces(inverse.T @ inverse))
        residual_df = float(np.trace(inverse))
        return Point(total, penalties, log_determinant, traces(inverse), rss, residual_df, found)


def _factor_with_identity(matrix: Matrix) -> Matrix | None:
    """L of LLᵀ = I + `matrix`, in its place and in Fortran's order."""
    matrix.reshape(-1)[:: len(matrix) + 1] += 1
    lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=True, overwrite_a=True)
    return None if failed else lower
