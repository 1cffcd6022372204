"""Rows of X in the coordinates of a decomposition, on the backend's device."""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Vector
from dridge.core.memory import array_bytes
from dridge.spectral.basis import RotatedBasis
from dridge.spectral.covariance import is_identified, is_rounding, unidentified, unpenalised_norms
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.mean import shares_of
from dridge.summaries.sparse import less_row


def coordinates_bytes(fit: Decomposition) -> int:
    """The memory that a `Coordinates` takes at most."""
    p = len(fit.basis.scale)
    t = len(fit.spectrum.residual)
    width = fit.spectrum.rank + 8  # with some vectors beside the directions
    return array_bytes(directions=(3, p, width), projections=(t, width))


class Coordinates:
    """Splits a row x into the parts of xᵀA⁻¹x, with A the penalised Gram matrix.

    xᵀA⁻¹x = unpenalised + Σ u² d²/(d² + α) + outside/α. For a training row, √w·u is its row of U.
    """

    def __init__(self, fit: Decomposition, backend: Backend, workspace: Workspace) -> None:
        basis = self.basis = fit.basis
        xp = self.xp = backend.xp
        self.backend = backend
        self.workspace = workspace
        directions = basis.directions
        directions /= fit.spectrum.singular_values
        self._directions = xp.asarray(directions)
        self._whitener = xp.asarray(basis.whitener)
        self._unpenalised_projections = xp.asarray(basis.unpenalised_projections)
        self._means = [basis.x_origin.on(xp), basis.y_origin.on(xp)]
        self._is_complete = fit.spectrum.rank == len(directions) - len(basis.inner.unpenalised)

    def _centred(self, tile: Array, side: int) -> Array:
        out = self.workspace.buffer(("centred", side), tile.shape, np.float64, self.xp)
        self.backend.shift(tile, self._means[side].origin, None, out)
        out -= self._means[side].offset
        return out

    def load(self, X: Array) -> tuple[Array, Array]:
        """Take in a tile. Returns u, shape (rows, r), and the unpenalised part, shape (rows,)."""
        basis = self.basis
        if issparse(X):
            mean = self._means[0]
            shift = np.where(mean.value**2 > basis.variances, mean.origin, 0.0)
            X = less_row(X, shift)
            rest = (mean.origin - shift) + mean.offset
            unpenalised = X[:, basis.unpenalised].toarray() - rest[basis.unpenalised]
            u = X @ self._directions
            u -= rest @ self._directions
        else:
            self._x = self._centred(X, 0)
            unpenalised = self._x[:, basis.unpenalised]
            u = self.workspace.buffer("u", (len(X), self._directions.shape[1]), np.float64, self.xp)
            self.xp.dot(self._x, self._directions, out=u)
        self._x_unpenalised = unpenalised @ self._whitener
        of_intercept = 1 / basis.x_mean.weight if basis.fit_intercept else 0
        return u, of_intercept + (self._x_unpenalised**2).sum(axis=1)

    def unexplained(self, Y: Array) -> Array:
        """The tile's targets less their fit by the intercept and the unpenalised columns."""
        y = self._centred(Y, 1)
        if len(self.basis.unpenalised):
            y -= self._x_unpenalised @ self._unpenalised_projections
        return y

    def outside(self, alphas: Vector) -> Array:
        """The part of xᵀA⁻¹x from directions that no training row had. Shape (rows, alphas).

        The tile must have been dense.
        """
        x = self._x
        if isinstance(self.basis, RotatedBasis):
            x = x @ self.xp.asarray(self.basis.rotation)
        return self._outside_of_penalised(x, alphas) + self._outside_of_unpenalised(x)

    @cached_property
    def _unidentified(self) -> Array | None:
        basis = self.basis.inner
        return None if is_identified(basis) else self.xp.asarray(unidentified(basis))

    def _outside_of_unpenalised(self, x: Array) -> Array:
        basis = self.basis.inner
        if self._unidentified is None:
            return 0.0
        xp = self.xp
        scaled = x[:, basis.unpenalised] / xp.asarray(unpenalised_norms(basis))
        squares = ((scaled @ self._unidentified) ** 2).sum(axis=1)
        least = 1e-16 if basis is self.basis else 1e-8  # a null space is itself rounded
        return xp.where(squares > least * (1 + (scaled**2).sum(axis=1)), np.inf, 0.0)[:, None]

    @cached_property
    def _for_outside(self) -> list[Array]:
        basis = self.basis
        return list(map(self.xp.asarray, (basis.inverse_scale, basis.coupling, basis.vectors)))

    def _outside_of_penalised(self, x: Array, alphas: Vector) -> Array:
        xp = self.xp
        if self._is_complete:
            return xp.zeros((len(x), len(alphas)))
        inverse_scale, coupling, vectors = self._for_outside
        scaled = x * inverse_scale - self._x_unpenalised @ coupling
        # Of a column that the unpenalised ones explain, the difference is rounding alone.
        if len(coupling):
            scaled[is_rounding(scaled, self._x_unpenalised, coupling)] = 0
        whole = (scaled**2).sum(axis=1)[:, None]
        scaled -= (scaled @ vectors) @ vectors.T
        squares = (scaled**2).sum(axis=1)[:, None]
        # Less than this is the rounding of a far row, which 1/α would magnify.
        squares = xp.where(squares <= 1e-28 * whole, 0.0, squares)
        # Without a penalty nothing bounds such a direction, unless it is only rounding.
        unbounded = xp.where(squares > 1e-16 * whole, np.inf, 0.0)
        alphas = xp.asarray(alphas)
        return xp.where(alphas > 0, shares_of(squares, alphas), unbounded)
