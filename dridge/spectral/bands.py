"""What GCV and REML need where each band of columns has its own alpha, with its derivatives.

The columns Z are weighted and scaled, and what is not penalised is projected out of them and of y.
Derivatives are by ρ = log α of each band. Each evaluation is a Cholesky factor and its inverse.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from dridge.core.arrays import Indices, Matrix, Vector, spans
from dridge.core.by_target import first_rows, in_tiles, per_target, take
from dridge.core.collecting import collected
from dridge.linalg.roots import scaled
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.penalty import Penalty
from dridge.spectral.primal import PenalisedColumns
from dridge.spectral.sums import column_dots, column_squares
from dridge.summaries.gram import Gram, mirrored
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle

#: A band's columns lie anywhere, so taking them copies them: this many at a time.
_COPIED_COLUMNS = 32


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
        one_target = take(statistics, slice(1))
        one_target = replace(one_target, scatter=one_target.scatter.as_gram())
        columns = PenalisedColumns(one_target, penalty, keeps_constants=True)
        self.gram = scaled(columns.scatter, columns.own_scale)
        del columns.scatter
        self.band_of = band_of[columns.penalised]
        #: Times values for each column, it gives their sums over each band.
        self.bands = np.eye(band_of.max() + 1)[:, self.band_of]
        self.n_samples = columns.n_samples
        self.n_contrasts = columns.n_contrasts
        self.noise = columns.rounding.noise

        def of_targets(tile: Statistics) -> tuple[Matrix, Vector, Vector]:
            targets = columns.targets(_with_products(tile))
            return targets.cross / columns.own_scale[:, None], targets.squares, targets.norms**2

        self.cross, self.yy, self.y_squares = collected(of_targets, statistics, scratch=scratch)
        sizes = self.bands @ self.gram.diagonal()
        is_left = sizes > self.bands @ (columns.rounding.cutoff * columns.sizes) ** 2
        self.sizes = np.where(is_left, sizes, 0.0)
        self._work = np.empty_like(self.gram)

    def _factor(self, d: Matrix) -> Matrix | None:
        matrix = np.multiply(self.gram, d.T, out=self._work)
        matrix *= d
        return _factor_with_identity(matrix)

    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        d = alphas[self.band_of, None] ** -0.5
        inverse = _inverse(self._factor(d))
        found = np.zeros((len(alphas), len(alphas)))
        for cross, own in in_tiles(self.cross, weights):
            u = inverse @ (d * cross) * np.sqrt(own)
            for band, row in enumerate(found):
                columns = np.flatnonzero(self.band_of == band)
                moved = np.zeros_like(u)
                moved[columns] = u[columns]
                for run in spans(len(columns), _COPIED_COLUMNS):
                    moved -= inverse[:, columns[run]] @ u[columns[run]]
                row += self.bands @ column_dots(u.T, moved.T)
        return found

    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        d = alphas[self.band_of, None] ** -0.5
        lower = self._factor(d)
        if lower is None:
            return None
        log_determinant = 2 * np.log(lower.diagonal()).sum()

        def of_targets(cross: Matrix, yy: Vector) -> tuple[Vector, Matrix, Matrix | None]:
            right = d * cross
            u = _solved(lower, right)
            of_rss = 2 * self.bands @ (u * _solved(lower, u)) if slopes else None
            return yy - column_dots(u, right), self.bands @ u**2, of_rss

        total, penalties, of_rss = collected(of_targets, self.cross, self.yy, scratch=None)
        inverse = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
        diagonal = column_squares(inverse)
        df = self.bands @ (1 - diagonal)
        found = None
        if of_rss is not None:
            half = lapack.dlauum(inverse, lower=True, overwrite_c=True)[0]  # W's lower triangle
            squares = column_squares(half) + column_squares(half.T)
            found = of_rss, self.bands @ (diagonal + diagonal**2 - squares)
        rss = total - penalties.sum(axis=0)
        return Point(total, penalties, log_determinant, df, rss, self.n_contrasts - df.sum(), found)


def _with_products(tile: Statistics) -> Statistics:
    """With XᵀY in place of a triangle's QᵀY. XᵀX is left out, which every tile would repeat."""
    scatter = tile.scatter
    if not isinstance(scatter, Triangle):
        return tile
    return replace(
        tile, scatter=Gram(np.zeros((0, 0)), scatter.r.T @ scatter.qty, scatter.y_squares)
    )


class RowSystem(BandSystem):
    """From Q = (I + Σ K/α)⁻¹ with each band's K = ZZᵀ, and the residuals a = Q y."""

    rss_is_direct = True
    target_arrays = ("y", "y_squares")

    def __init__(self, fit: DualDecomposition, products: list[Matrix]) -> None:
        """`fit`, at any factors, gives the directions among the rows that are left to fit."""
        factor = fit.factor
        self.n_samples = fit.spectrum.n_samples
        self.n_contrasts = fit.spectrum.net_if_all_are().n_contrasts
        left = factor.left[:, : self.n_contrasts] * factor.root_weights[:, None]
        self.kernels = np.empty((len(products), self.n_contrasts, self.n_contrasts))
        for band, each in enumerate(products):
            self.kernels[band] = left.T @ each @ left
        self.y = first_rows(fit.coordinates, self.n_contrasts)
        self.noise = factor.rounding.noise
        self.y_squares = per_target(column_squares, self.y)
        sizes = np.einsum("gii->g", self.kernels)
        whole = np.array([factor.weights @ each.diagonal() for each in products])
        self.sizes = np.where(sizes > factor.rounding.cutoff**2 * whole, sizes, 0.0)

    def _factor(self, alphas: Vector) -> Matrix | None:
        return _factor_with_identity(np.einsum("g,gij->ij", 1 / alphas, self.kernels))

    def information(self, alphas: Vector, weights: Vector) -> Matrix:
        lower = self._factor(alphas)
        found = np.zeros((len(alphas), len(alphas)))
        for y, own in in_tiles(self.y, weights):
            fitted = self.kernels @ (_solved(lower, y) * np.sqrt(own))
            halves = np.array(
                [lapack.dtrtrs(lower, each, lower=True)[0].ravel() for each in fitted]
            )
            found += halves @ halves.T
        return found / np.outer(alphas, alphas)

    def at(self, alphas: Vector, *, slopes: bool) -> Point | None:
        lower = self._factor(alphas)
        if lower is None:
            return None
        log_determinant = 2 * np.log(lower.diagonal()).sum()
        inverse = _inverse(lower).T

        def traces(other: Matrix) -> Vector:
            return np.einsum("gij,ij->g", self.kernels, other) / alphas

        def of_targets(y: Matrix) -> tuple[Vector, Vector, Matrix, Matrix | None]:
            a = inverse @ y
            fitted = self.kernels @ a / alphas[:, None, None]
            of_rss = 2 * np.einsum("gij,ij->gj", fitted, inverse @ a) if slopes else None
            return column_dots(a, y), column_squares(a), np.einsum("gij,ij->gj", fitted, a), of_rss

        total, rss, penalties, of_rss = collected(of_targets, self.y, scratch=None)
        found = None if of_rss is None else (of_rss, traces(inverse.T @ inverse))
        return Point(
            total, penalties, log_determinant, traces(inverse), rss, inverse.trace(), found
        )


def _factor_with_identity(matrix: Matrix) -> Matrix | None:
    """L of LLᵀ = I + `matrix`, in its place and in Fortran's order."""
    matrix.reshape(-1)[:: len(matrix) + 1] += 1
    lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=True, overwrite_a=True)
    return None if failed else lower


def _solved(lower: Matrix | None, right: Matrix) -> Matrix:
    return lapack.dpotrs(lower, right, lower=True)[0]


def _inverse(lower: Matrix | None) -> Matrix:
    """That of LLᵀ, in the place of L."""
    return mirrored(lapack.dpotri(lower, lower=True, overwrite_c=True)[0])
