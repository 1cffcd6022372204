"""The covariance of the coefficients, for a noise variance of 1.

The scaled coefficients are uncorrelated along V, with variances 1/(d² + α) under the posterior
and d²/(d² + α)² over repeated samples. A direction that no row has keeps the prior's variance 1/α
under the posterior, and is never moved by a sample. The unpenalised coefficients add the
covariance of least squares. `Basis.to_data_units`, the matrix T below, carries it all back to
the user's columns.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix, Vector, spans
from dridge.core.memory import array_bytes
from dridge.spectral.basis import Basis, RotatedBasis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.spectrum import Spectrum
from dridge.spectral.sums import column_squares
from dridge.summaries.gram import mirrored

KINDS = ("posterior", "sampling")

#: The values in a block of working space.
_BLOCK = 2**19
#: A squared length that is a smaller share than this is not found by subtraction.
_CANCELS = 1e-4
#: A share below this is rounding, where it decides between a finite and an infinite variance.
_ROUNDING = 1e-16
_ROUNDED_PRODUCT = 1e-12


def canonical_variances(spectrum: Spectrum, alphas: Vector, kind: str) -> Matrix:
    """The variances along V. Shape (a, r)."""
    inverses = spectrum.inverses(alphas)
    return inverses if kind == "posterior" else inverses * spectrum.filter_factors(alphas)


def covariance_bytes(fit: Decomposition, targets: int) -> int:
    """The peak memory of `Covariance.matrix`, and of a result for each of so many targets."""
    p = len(fit.basis.scale)
    copies = 5 if isinstance(fit.basis, RotatedBasis) else 1
    block = min(max(_BLOCK, p), p * p)
    return array_bytes(
        matrices=(targets + copies, p, p), basis=(p, fit.spectrum.rank), blocks=(8, block)
    )


class Covariance:
    """Only `matrix` makes anything of shape (p, p)."""

    def __init__(self, fit: Decomposition) -> None:
        self.spectrum = fit.spectrum
        self.basis = fit.basis
        self.vectors = fit.basis.require_vectors("A covariance")
        self.unpenalised = fit.basis.unpenalised
        self.p = len(self.vectors)
        #: Whether V spans all the penalised columns.
        self.is_complete = self.spectrum.rank == self.p - len(self.unpenalised)

    def variances(self, alphas: Vector, kind: str) -> Matrix:
        """The variance of each coefficient. Shape (a, p)."""
        found = self.variances_along(canonical_variances(self.spectrum, alphas, kind))
        if kind == "posterior":
            if not self.is_complete:
                found += [_prior(*self._outside_squares, alpha) for alpha in alphas]
            found[:, self.unpenalised[unidentified(self.basis).diagonal() != 0]] = np.inf
        return found

    def variances_along(self, canonical: Matrix) -> Matrix:
        """The same for any estimate that lies along V, with these variances there."""
        basis = self.basis
        found = np.empty((len(canonical), self.p))
        for block in _blocks(*self.vectors.shape):
            found[:, block] = canonical @ self.vectors[block].T ** 2
        found *= basis.inverse_scale**2
        moved = basis.whitener @ (basis.coupling @ self.vectors)
        found[:, self.unpenalised] = canonical @ moved.T**2 + column_squares(basis.whitener.T)
        return found

    def intercept_variance(self, canonical: Vector, prior_alpha: float | None = None) -> float:
        """The variance of ȳ − x̄·b. With `prior_alpha`, directions that no row has count too."""
        basis = self.basis
        along_q, scaled = basis.from_data_units(basis.x_mean.value)
        variance = 1 / basis.x_mean.weight + along_q @ along_q
        variance += canonical @ (scaled @ self.vectors) ** 2
        if prior_alpha is not None:
            if not self.is_complete:
                variance += _prior((self._outside(scaled) ** 2).sum(), scaled @ scaled, prior_alpha)
            shifts = basis.x_mean.value[self.unpenalised] / unpenalised_norms(basis)
            variance += _prior(((unidentified(basis) @ shifts) ** 2).sum(), shifts @ shifts, 0.0)
        return float(variance)

    def matrix(self, alpha: float, kind: str) -> Matrix:
        """Shape (p, p). Where nothing bounds a direction, the entries that it touches are ±∞."""
        directions = self.basis.directions
        canonical = canonical_variances(self.spectrum, np.array([alpha]), kind)
        if kind == "posterior" and not self.is_complete:
            found = self._outside_matrix(directions, alpha)
        else:
            found = np.zeros((self.p, self.p))
        for block in _blocks(self.p, self.p):
            found[block] += directions[block] * canonical @ directions.T
        unpenalised = np.ix_(self.unpenalised, self.unpenalised)
        found[unpenalised] += self.basis.whitener @ self.basis.whitener.T
        if kind == "posterior":
            null = unidentified(self.basis)
            found[unpenalised] = np.where(null != 0, np.copysign(np.inf, null), found[unpenalised])
        return mirrored(found)  # rounding leaves the triangles a little apart

    def _outside(self, rows: Matrix) -> Matrix:
        """What V does not span of `rows`. The second projection removes the first's rounding."""
        for _ in range(2):
            rows = rows - rows @ self.vectors @ self.vectors.T
        return rows

    def _delicate_rows(self) -> Iterator[tuple[Indices, Matrix]]:
        """The columns whose part outside V is not 1 − ‖Vⱼ‖² to rounding, with their rows of T."""
        basis = self.basis
        is_unpenalised = basis.scale == 0
        delicate = np.flatnonzero((1 - column_squares(self.vectors.T) < _CANCELS) | is_unpenalised)
        for block in _blocks(len(delicate), self.p):
            columns = delicate[block]
            rows = np.where(columns[:, None] == np.arange(self.p), basis.inverse_scale, 0)
            whitener = basis.whitener[np.isin(self.unpenalised, columns)]
            moved = -whitener @ basis.coupling
            moved[is_rounding(moved, whitener, basis.coupling)] = 0
            rows[is_unpenalised[columns]] = moved
            yield columns, rows

    @cached_property
    def _outside_squares(self) -> tuple[Vector, Vector]:
        """The diagonals of T (I − VVᵀ) Tᵀ and of T Tᵀ."""
        whole = self.basis.inverse_scale**2
        outside = (1 - column_squares(self.vectors.T)) * whole
        for columns, rows in self._delicate_rows():
            whole[columns] = column_squares(rows.T)
            outside[columns] = column_squares(self._outside(rows).T)
        return outside, whole

    def _outside_matrix(self, directions: Matrix, alpha: float) -> Matrix:
        """T (I − VVᵀ) Tᵀ / α, given the `directions` TV."""
        found = -directions @ directions.T
        for columns, rows in self._delicate_rows():
            found[:, columns] = self.basis.to_data_units(self._outside(rows).T)
            found[columns] = found[:, columns].T
        outside, whole = self._outside_squares
        np.fill_diagonal(found, outside)
        if alpha > 0:
            found /= alpha
            return found
        lengths = np.sqrt(np.where(outside > _ROUNDING * whole, outside, np.inf))
        for row, length in zip(found, lengths, strict=True):
            is_touched = abs(row) > np.sqrt(_ROUNDING) * length * lengths
            row[:] = np.where(is_touched, np.copysign(np.inf, row), 0.0)
        return found


class _RotatedCovariance(Covariance):
    """That of θ, carried to b = Tθ. A coefficient that an unbounded θ enters is unbounded."""

    def __init__(self, fit: Decomposition, rotation: Matrix) -> None:
        super().__init__(replace(fit, basis=fit.basis.inner))
        self.rotation = rotation

    def variances(self, alphas: Vector, kind: str) -> Matrix:
        return np.array([self.matrix(alpha, kind).diagonal().copy() for alpha in alphas])

    def matrix(self, alpha: float, kind: str) -> Matrix:
        inner = super().matrix(alpha, kind)
        T = self.rotation
        unbounded = T[:, np.isinf(inner.diagonal())]
        inner[np.isinf(inner)] = 0
        found = mirrored(T @ inner @ T.T)
        touched = column_squares(unbounded.T) > _ROUNDING * column_squares(T.T)
        along = unbounded[touched]
        found[np.ix_(touched, touched)] = np.copysign(np.inf, along @ along.T)
        return found


def covariance_of(fit: Decomposition) -> Covariance:
    if isinstance(fit.basis, RotatedBasis):
        return _RotatedCovariance(fit, fit.basis.rotation)
    return Covariance(fit)


def is_rounding(values: Array, left: Array, right: Array) -> Array:
    """Which entries are within the rounding of the product of `left` and `right`."""
    sizes = np.sqrt((left**2).sum(axis=1, keepdims=True) * (right**2).sum(axis=0))
    return abs(values) < _ROUNDED_PRODUCT * sizes


def new_level_variance(basis: Basis, span: tuple[int, int], alphas: Vector) -> Vector:
    """The prior variance of a further level in `span`; NaN unless the others share a prior."""
    scales = basis.scale[slice(*span)]
    if isinstance(basis, RotatedBasis) or np.ptp(scales) > 0:
        return np.full(len(alphas), np.nan)
    with np.errstate(divide="ignore"):
        return 1 / (alphas * scales[0] ** 2)


def unpenalised_norms(basis: Basis) -> Vector:
    """The unpenalised columns' norms, up to a factor, and 1 for a column of zeros."""
    squares = basis.mean_squares[basis.unpenalised]
    return np.sqrt(np.where(squares > 0, squares, 1.0))


def is_identified(basis: Basis) -> bool:
    """Whether the rows settle every unpenalised coefficient."""
    count, rank = basis.whitener.shape
    return rank + len(basis.references) == count


def unidentified(basis: Basis) -> Matrix:
    """The projector on the null space of the unpenalised columns, each divided by its norm.

    A reference level has no part in it, since its coefficient is 0 by definition.
    """
    count = len(basis.whitener)
    if is_identified(basis):
        return np.zeros((count, count))
    null = null_projector(basis.whitener, unpenalised_norms(basis))
    references = np.flatnonzero(np.isin(basis.unpenalised, basis.references))
    null[references, references] = 0
    return null


def null_projector(whitener: Matrix, norms: Vector) -> Matrix:
    """On the null space of the columns that have this `whitener`, each divided by its norm."""
    spanned = np.linalg.qr(whitener * norms[:, None])[0]
    null = np.eye(len(norms)) - spanned @ spanned.T
    return np.where(abs(null) > 1e-12, null, 0.0)


def _prior(outside: Vector, whole: Vector, alpha: float) -> Vector:
    """The variance of what lies outside V. Without a penalty nothing bounds it."""
    return outside / alpha if alpha > 0 else np.where(outside > _ROUNDING * whole, np.inf, 0.0)


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    return spans(n_rows, max(_BLOCK // max(width, 1), 1))
