"""Data decomposed once, for every alpha."""

from dataclasses import replace
from functools import partial

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector, to_device, to_host
from dridge.core.by_target import Lazy, axes, first_rows, is_lazy, per_target, take, tile_width
from dridge.core.records import record
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.basis import Basis, RotatedBasis
from dridge.spectral.spectrum import Spectrum


@record
class Decomposition:
    spectrum: Spectrum
    basis: Basis
    accuracy: Accuracy

    by_target = axes("spectrum", "basis", "accuracy")

    @property
    def keeps_basis(self) -> bool:
        return self.basis.vectors is not None

    @property
    def with_vectors(self) -> "Decomposition":
        """With V in its basis, if that is kept at all."""
        return self

    def coef(self, alpha: float | Vector, targets: slice | Indices = slice(None)) -> Matrix:
        """The coefficients at one alpha, or at one for each target. Shape (t, p)."""
        vectors = self.basis.require_vectors("Solving at a new alpha")
        some = take(self, targets)
        own = np.asarray(alpha)[targets] if np.ndim(alpha) else alpha
        return some.basis.coef(vectors @ to_device(some.spectrum.canonical_coef(own), vectors))

    def own_coef(self, alpha: Vector) -> Matrix | Lazy:
        """Each target's at its own alpha. A wide fit's stay factored where that is smaller."""
        spectrum = self.spectrum
        p = len(self.basis.scale)
        if spectrum.n_samples < min(p, len(alpha)) or is_lazy(self):
            return Lazy((len(alpha), p), 0, partial(self.coef, alpha), tile_width(self, gives=p))
        return per_target(type(self).coef, self, alpha, axis=0)

    def own_intercept(self, alpha: Vector) -> Vector:
        """Those that go with `own_coef`, found without it."""
        along_q, scaled = self.basis.from_data_units(self.basis.x_origin.value)
        along_v = scaled @ self.basis.require_vectors("Solving at a new alpha")

        def of_tile(fit: Decomposition, own: Vector) -> Vector:
            level = fit.basis.y_origin.value - along_q @ fit.basis.unpenalised_projections
            return level - along_v @ fit.spectrum.canonical_coef(own)

        return per_target(of_tile, self, alpha)

    def leading(self, count: int) -> "Decomposition":
        """With only the first `count` directions, for coefficients that leave out the others."""
        spectrum = replace(
            self.spectrum,
            singular_values=self.spectrum.singular_values[:count],
            projections=first_rows(self.spectrum.projections, count),
        )
        basis = replace(self.basis, vectors=self.basis.require_vectors("PCR")[:, :count])
        return replace(self, spectrum=spectrum, basis=basis)

    def factor(self) -> tuple[Matrix, Matrix]:
        """Rows of X and of y with the cross-products of the data, less y's residual.

        They are in the orthonormal coordinates of the unpenalised columns and of U, and are
        centred if there is an intercept.
        """
        basis = self.basis
        spectrum = self.spectrum
        if isinstance(basis, RotatedBasis):
            raise ValueError(
                "This fit with a penalty_matrix kept too little of its rows to continue from. Fit "
                "them with partial_fit itself."
            )
        along_u = spectrum.singular_values[:, None] * basis.require_vectors("This").T
        rows = np.vstack([basis.coupling, along_u]) * basis.scale
        squares = basis.mean_squares
        norms = np.sqrt(squares[basis.unpenalised])
        unwhitened = np.linalg.pinv(basis.whitener * norms[:, None]) * norms
        rows[: len(basis.coupling), basis.unpenalised] = unwhitened
        rows[:, squares == 0] = 0
        basis.restore_references(rows)
        return rows, np.vstack([basis.unpenalised_projections, spectrum.projections])

    def on_host(self, *, keeps_basis: bool = True) -> "Decomposition":
        """As a model holds it. While a GPU solves, V is there."""
        vectors = self.basis.vectors
        vectors = to_host(vectors) if keeps_basis and vectors is not None else None
        return replace(self, basis=replace(self.basis, vectors=vectors))

    def df(self, alphas: Vector) -> Vector:
        """The trace of the hat matrix, less the intercept's 1."""
        unpenalised = self.spectrum.n_unpenalised - self.basis.fit_intercept
        return unpenalised + self.spectrum.df(alphas)
