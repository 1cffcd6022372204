"""The way between a spectrum's coordinates and the user's columns."""

from dataclasses import KW_ONLY, replace
from functools import cached_property

import numpy as np

from dridge.core.arrays import Indices, Matrix, Spans, Vector, to_device, to_host
from dridge.core.by_target import axes
from dridge.core.errors import advice
from dridge.core.records import record
from dridge.linalg.columnwise import quotient
from dridge.spectral.penalty import Penalty, reference_levels
from dridge.summaries.mean import Mean
from dridge.summaries.sparse_gram import exhaustive


@record
class Basis:
    """V, and what was done to the columns before they were decomposed.

    With F the centred, weighted unpenalised columns, Q = F · whitener has orthonormal columns.
    The matrix that was decomposed is Z − Q · coupling, where Z is the centred, weighted
    penalised columns divided by their scale.
    """

    vectors: Matrix | None  # V, shape (p, r), with zero rows for unpenalised columns
    scale: Vector  # s √f, shape (p,); 0 for unpenalised columns
    variances: Vector  # of the columns about their weighted means, divisor Σw; shape (p,)
    whitener: Matrix  # shape (unpenalised columns, their rank)
    coupling: Matrix  # QᵀZ, shape (that rank, p)
    unpenalised_projections: Matrix  # Qᵀy, shape (that rank, t)
    x_mean: Mean
    y_mean: Mean
    fit_intercept: bool
    _: KW_ONLY
    fixed_effects: Spans = ()  # the unpenalised factors

    by_target = axes("unpenalised_projections", "y_mean")

    @property
    def unpenalised(self) -> Indices:
        """The unpenalised columns."""
        return np.flatnonzero(self.scale == 0)

    @property
    def unpenalised_coef(self) -> Matrix:
        """Theirs, where all the others are 0. Shape (unpenalised columns, t)."""
        return self.whitener @ self.unpenalised_projections

    @property
    def x_origin(self) -> Mean:
        """The fit passes through this point and `y_origin`: the means, if it has an intercept."""
        return self.x_mean if self.fit_intercept else Mean.of_nothing(len(self.scale))

    @property
    def y_origin(self) -> Mean:
        return self.y_mean if self.fit_intercept else Mean.of_nothing(len(self.y_mean.origin))

    @property
    def directions(self) -> Matrix:
        """V in the data's units. Shape (p, r)."""
        return self.to_data_units(self.require_vectors("This"))

    @property
    def mean_squares(self) -> Vector:
        """Each column's weighted mean square: about its mean, or about 0 without an intercept."""
        return self.variances if self.fit_intercept else self.variances + self.x_mean.value**2

    @property
    def references(self) -> Indices:
        """The unpenalised levels that are held at 0, by rows of zeros in the whitener."""
        return reference_levels(self.fixed_effects, self.x_mean.value, self.fit_intercept)

    def restore_references(self, rows: Matrix) -> None:
        """Fill in the reference levels of `rows` of X, since a factor's levels sum to 1."""
        spans = exhaustive(self.fixed_effects, self.x_mean.value)
        ones: Vector | float = 0.0  # once centred
        if spans and not self.fit_intercept:
            ones = rows[:, slice(*spans[0])].sum(axis=1)
            spans = spans[1:]
        for (start, stop), reference in zip(spans, self.references, strict=True):
            rows[:, reference] += ones - rows[:, start:stop].sum(axis=1)

    @property
    def inner(self) -> "Basis":
        """The basis of the columns whose coefficients are each penalised by themselves."""
        return self

    @property
    def penalty(self) -> Penalty:
        """The same penalty for other rows, with the scales of these."""
        return Penalty(self.fit_intercept, False, self.scale**2, level_spans=self.fixed_effects)

    def to_inner(self, coef: Matrix) -> Matrix:
        """Coefficients, shape (any, p), as those of `inner`."""
        return coef

    @property
    def inverse_scale(self) -> Vector:
        return quotient(1, self.scale)

    def require_vectors(self, purpose: str) -> Matrix:
        if self.vectors is None:
            raise ValueError(
                f"{purpose} needs the basis of the fit, which this model did not keep. "
                + advice("Fit it with {store_basis}.", store_basis=True)
            )
        return self.vectors

    def to_data_units(self, scaled: Matrix) -> Matrix:
        """Changes of the scaled coefficients, shape (p, any), as changes of all the coefficients.

        The unpenalised coefficients move too, since they are fitted to what the others leave.
        """
        change = scaled * to_device(self.inverse_scale[:, None], scaled)
        if len(self.coupling):
            along = to_device(self.coupling, scaled) @ scaled
            change[self.unpenalised] = to_device(-self.whitener, scaled) @ along
        return change

    def from_data_units(self, row: Vector) -> tuple[Vector, Vector]:
        """A row of X along Q, and what the unpenalised columns leave of its scaled values."""
        along_q = row[self.unpenalised] @ self.whitener
        return along_q, row * self.inverse_scale - along_q @ self.coupling

    def coef(self, scaled: Matrix) -> Matrix:
        """The coefficients, shape (t, p), from those of the scaled columns, shape (p, t)."""
        coef = to_host(self.to_data_units(scaled))
        coef[self.unpenalised] += self.unpenalised_coef
        return coef.T

    def intercept(self, coef: Matrix, targets: slice | Indices = slice(None)) -> Matrix:
        """The intercepts that go with `coef`, whose last two axes are (t, p)."""
        if not self.fit_intercept:
            return np.zeros(coef.shape[:-1])
        return self.y_mean.value[targets] - coef @ self.x_mean.value


@record
class RotatedBasis(Basis):
    """Under a penalty matrix, the columns that were decomposed are those of XT, with b = Tθ.

    `vectors`, `scale` and `coupling` are of those columns, and the other fields of the user's. An
    unpenalised direction may involve any of the user's columns, so they all count as `unpenalised`.
    """

    rotation: Matrix  # T, shape (p, p)
    inner_whitener: Matrix

    @classmethod
    def of(cls, inner: Basis, rotation: Matrix) -> "RotatedBasis":
        """`inner` still has the means and variances of the user's columns."""
        own = {**vars(inner), "whitener": rotation[:, inner.unpenalised] @ inner.whitener}
        return cls(**own, rotation=rotation, inner_whitener=inner.whitener)

    @property
    def unpenalised(self) -> Indices:
        return np.arange(len(self.scale))

    @cached_property
    def inner(self) -> Basis:
        mean = self.x_mean
        T = self.rotation
        return Basis(
            # The variances are those before anything cancels, since they set the rounding.
            self.vectors,
            self.scale,
            self.variances @ T**2,
            self.inner_whitener,
            self.coupling,
            self.unpenalised_projections,
            Mean(mean.weight, mean.origin @ T, mean.offset @ T),
            self.y_mean,
            self.fit_intercept,
            fixed_effects=self.fixed_effects,
        )

    @property
    def penalty(self) -> Penalty:
        return replace(super().penalty, rotation=self.rotation)

    def to_inner(self, coef: Matrix) -> Matrix:
        return np.asarray(np.linalg.solve(self.rotation, coef.T).T, np.float64)

    def to_data_units(self, scaled: Matrix) -> Matrix:
        return to_device(self.rotation, scaled) @ self.inner.to_data_units(scaled)

    def from_data_units(self, row: Vector) -> tuple[Vector, Vector]:
        return self.inner.from_data_units(row @ self.rotation)
