"""The covariance of the coefficients, for a noise variance of 1.

The scaled coefficients are uncorrelated along V, with variances 1/(d² + α) under the posterior
and d²/(d² + α)² over repeated samples. A direction that no row has keeps the prior's variance 1/α
under the posterior, and is never moved by a sample. The unpenalised coefficients add the
covariance of least squares. `Basis.to_data_units`, the matrix T below, carries it all back to
the user's columns.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix, Vector, spans
from dridge.core.memory import array_bytes
from dridge.spectral.basis import Basis, RotatedBasis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.spectrum import Spectrum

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
        self.complete = self.spectrum.rank == self.p - len(self.unpenalised)
        self._inverse_scale = self.basis.inverse_scale

    def variances(self, alphas: Vector, kind: str) -> Matrix:
        """The variance of each coefficient. Shape (a, p)."""
        found = self.variances_along(canonical_variances(self.spectrum, alphas, kind))
        if kind == "posterior":
            if not self.complete:
                outside, whole = self._outside_squares()
                found += [_prior(outside, whole, alpha) for alpha in alphas]
            found[:, self.unpenalised[np.diagonal(unidentified(self.basis)) != 0]] = np.inf
        return found

    def variances_along(self, canonical: Matrix) -> Matrix:
        """The same for any estimate that lies along V, with these variances there."""
        found = np.empty((len(canonical), self.p))
        for block in _blocks(self.p, self.spectrum.rank):
            found[:, block] = canonical @ (self.vectors[block] ** 2).T
        found *= self._inverse_scale**2
        moved = self.basis.whitener @ (self.basis.coupling @ self.vectors)
        found[:, self.unpenalised] = canonical @ (moved**2).T + (self.basis.whitener**2).sum(axis=1)
        return found

    def intercept_variance(self, canonical: Vector, prior_alpha: float | None = None) -> float:
        """The variance of ȳ − x̄·b. With `prior_alpha`, directions that no row has count too."""
        mean = self.basis.x_mean.value
        whitened = mean[self.unpenalised] @ self.basis.whitener
        scaled = mean * self._inverse_scale - whitened @ self.basis.coupling
        variance = 1 / self.basis.x_mean.weight + whitened @ whitened
        variance += canonical @ (scaled @ self.vectors) ** 2
        if prior_alpha is None:
            return float(variance)
        if not self.complete:
            variance += _prior((self._outside(scaled) ** 2).sum(), scaled @ scaled, prior_alpha)
        shifts = mean[self.unpenalised] / unpenalised_norms(self.basis)
        unbounded = _prior(((unidentified(self.basis) @ shifts) ** 2).sum(), shifts @ shifts, 0.0)
        return float(variance + unbounded)

    def matrix(self, alpha: float, kind: str) -> Matrix:
        """Shape (p, p). Where nothing bounds a direction, the entries that it touches are ±∞."""
        directions = self.basis.to_data_units(self.vectors)
        canonical = canonical_variances(self.spectrum, np.array([alpha]), kind)[0]
        has_prior = kind == "posterior" and not self.complete
        found = self._outside_matrix(directions, alpha) if has_prior else np.zeros((self.p,) * 2)
        for block in _blocks(self.p, self.p):
            found[block] += (directions[block] * canonical) @ directions.T
        unpenalised = np.ix_(self.unpenalised, self.unpenalised)
        found[unpenalised] += self.basis.whitener @ self.basis.whitener.T
        if kind == "posterior":
            null = unidentified(self.basis)
            found[unpenalised] = np.where(null != 0, np.copysign(np.inf, null), found[unpenalised])
        for block in _blocks(self.p, self.p):  # rounding leaves the triangles a little apart
            square = found[block, block]
            found[block, block] = np.triu(square) + np.triu(square, 1).T
            found[block.stop :, block] = found[block, block.stop :].T
        return found

    def _rows_of_t(self, columns: Indices) -> Matrix:
        """How these coefficients depend on the scaled ones. Shape (columns, p)."""
        rows = np.zeros((len(columns), self.p))
        rows[np.arange(len(columns)), columns] = self._inverse_scale[columns]
        is_unpenalised = self.basis.scale[columns] == 0
        whitener = self.basis.whitener[np.searchsorted(self.unpenalised, columns[is_unpenalised])]
        moved = -whitener @ self.basis.coupling
        moved[is_rounding(moved, whitener, self.basis.coupling)] = 0
        rows[is_unpenalised] = moved
        return rows

    def _outside(self, rows: Matrix) -> Matrix:
        """What V does not span of `rows`. The second projection removes the first's rounding."""
        for _ in range(2):
            rows = rows - (rows @ self.vectors) @ self.vectors.T
        return rows

    def _shares(self) -> tuple[Vector, Indices]:
        """1 − ‖Vⱼ‖², and the columns whose part outside V that does not give."""
        shares = 1 - np.einsum("ij,ij->i", self.vectors, self.vectors)
        return shares, np.flatnonzero((shares < _CANCELS) | (self.basis.scale == 0))

    def _outside_squares(self) -> tuple[Vector, Vector]:
        """The diagonals of T (I − VVᵀ) Tᵀ and of T Tᵀ."""
        shares, delicate = self._shares()
        whole = self._inverse_scale**2
        outside = shares * whole
        for block in _blocks(len(delicate), self.p):
            rows = self._rows_of_t(delicate[block])
            whole[delicate[block]] = (rows**2).sum(axis=1)
            outside[delicate[block]] = (self._outside(rows) ** 2).sum(axis=1)
        return outside, whole

    def _outside_matrix(self, directions: Matrix, alpha: float) -> Matrix:
        """T (I − VVᵀ) Tᵀ / α, given the `directions` TV."""
        found = np.empty((self.p, self.p))
        for block in _blocks(self.p, self.p):
            found[block] = -directions[block] @ directions.T
        delicate = self._shares()[1]
        for block in _blocks(len(delicate), self.p):
            columns = delicate[block]
            found[:, columns] = self.basis.to_data_units(self._outside(self._rows_of_t(columns)).T)
            found[columns] = found[:, columns].T
        outside, whole = self._outside_squares()
        np.fill_diagonal(found, outside)
        if alpha > 0:
            found /= alpha
            return found
        lengths = np.sqrt(np.where(outside > _ROUNDING * whole, outside, np.inf))
        for block in _blocks(self.p, self.p):
            touched = abs(found[block]) > np.sqrt(_ROUNDING) * np.outer(lengths[block], lengths)
            found[block] = np.where(touched, np.copysign(np.inf, found[block]), 0.0)
        return found


class _RotatedCovariance(Covariance):
    """That of θ, carried to b = Tθ. A coefficient that an unbounded θ enters is unbounded."""

    def __init__(self, fit: Decomposition, rotation: Matrix) -> None:
        super().__init__(replace(fit, basis=fit.basis.inner))
        self.rotation = rotation

    def variances(self, alphas: Vector, kind: str) -> Matrix:
        return np.array([np.diagonal(self.matrix(alpha, kind)).copy() for alpha in alphas])

    def matrix(self, alpha: float, kind: str) -> Matrix:
        inner = super().matrix(alpha, kind)
        T = self.rotation
        unbounded = np.isinf(np.diagonal(inner))
        inner[np.isinf(inner)] = 0
        found = T @ inner @ T.T
        found = np.triu(found) + np.triu(found, 1).T
        touched = (T[:, unbounded] ** 2).sum(axis=1) > _ROUNDING * (T**2).sum(axis=1)
        along = T[touched][:, unbounded]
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
    squares = mean_squares(basis)[basis.unpenalised]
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


def mean_squares(basis: Basis) -> Vector:
    """Each column's weighted mean square: about its mean, or about 0 without an intercept."""
    return basis.variances + (0 if basis.fit_intercept else basis.x_mean.value**2)


def _prior(outside: Vector, whole: Vector, alpha: float) -> Vector:
    """The variance of what lies outside V. Without a penalty nothing bounds it."""
    return outside / alpha if alpha > 0 else np.where(outside > _ROUNDING * whole, np.inf, 0.0)


def _blocks(count: int, width: int) -> Iterator[slice]:
    return spans(count, max(_BLOCK // max(width, 1), 1))
