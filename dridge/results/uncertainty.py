"""What uncertainty asks of a fit to one set of rows, whether it is decomposed or eliminated."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dridge.core.arrays import Indices, Matrix, Spans, Vector
from dridge.core.errors import each_warning_once
from dridge.elimination.rows import EliminatedVariances
from dridge.elimination.system import Elimination
from dridge.elimination.variances import coef_variances, influences
from dridge.engine import Executor
from dridge.results.eliminated import EliminatedPath
from dridge.results.figures import Figures
from dridge.results.solution import Solution
from dridge.scans.influence import LooResiduals, PlainLooResiduals, Variances
from dridge.scans.predict import Prediction
from dridge.scans.rowwise import RowFunction
from dridge.selection.removed_rows import warn_if_rows_leak
from dridge.spectral.covariance import covariance_bytes, covariance_of
from dridge.spectral.decomposition import Decomposition


@dataclass
class Uncertainty(ABC):
    """A is the penalised Gram matrix. A vector has a value for each target."""

    solution: Solution

    @property
    def alpha(self) -> Vector:
        return self.solution.alpha

    @abstractmethod
    def noise_variance(self) -> Vector:
        """RSS / (n − k)."""

    def dispersion(self) -> Vector:
        """What A⁻¹ is multiplied by: the noise variance, unless a family fixes that."""
        known = self.solution.dispersion
        return self.noise_variance() if known is None else np.full(len(self.alpha), known)

    @abstractmethod
    def residual_df(self) -> Vector: ...

    def coef_variances(self, columns: Indices, kind: str) -> Matrix:
        """Shape (t, columns)."""
        distinct, which = np.unique(self.alpha, return_inverse=True)
        with np.errstate(invalid="ignore"):  # no noise, times an infinite variance
            return self._unit_variances(distinct, columns, kind)[which] * self.dispersion()[:, None]

    @abstractmethod
    def _unit_variances(self, alphas: Vector, columns: Indices, kind: str) -> Matrix:
        """The coefficients' variances for a dispersion of 1. Shape (alphas, columns)."""

    @abstractmethod
    def row_variances(self, alpha: Vector, unseen: Spans, n_rows: int) -> RowFunction:
        """xᵀA⁻¹x at each of these alphas, as in `Variances`."""

    @abstractmethod
    def covariance(self, alpha: float, columns: Indices) -> Matrix:
        """The block of A⁻¹ for these columns of numbers."""

    @abstractmethod
    def loo_residuals(self, n_rows: int) -> RowFunction: ...

    @abstractmethod
    def influences(self, alpha: float, columns: Indices) -> tuple[Matrix, Vector]:
        """These entries of A⁻¹x, as the coefficients and intercepts of a linear function of x."""


def uncertainty_of(solution: Solution, purpose: str) -> Uncertainty:
    if isinstance(solution.path, EliminatedPath):
        return _OfElimination(solution, solution.path.elimination)
    return _OfDecomposition(solution, with_basis(solution, purpose))


def with_basis(solution: Solution, purpose: str) -> Decomposition:
    fit = solution.decomposition(purpose).with_vectors
    fit.basis.require_vectors(purpose)
    return fit


def coef_errors(solution: Solution, columns: Indices, kind: str, purpose: str) -> Matrix:
    """Standard errors, of shape (t, columns). After elimination, column p is the intercept."""
    with each_warning_once():
        found = solution.of_plain_fits(
            lambda plain: uncertainty_of(plain, purpose).coef_variances(columns, kind)
        )
    found[np.pad(solution.left_out(), ((0, 0), (0, 1)))[:, columns]] = np.nan
    return np.sqrt(found)


def listed_errors(solution: Solution) -> Matrix:
    """The `errors` of a solution that is `eliminated`, whether or not they have been kept."""
    eliminated = solution.eliminated
    assert eliminated is not None
    if eliminated.errors is not None:
        return np.asarray(eliminated.errors)
    p = solution.features.width
    return coef_errors(solution, np.append(eliminated.listed(p), p), "posterior", "This")


@dataclass
class _OfDecomposition(Uncertainty):
    fit: Decomposition

    def noise_variance(self) -> Vector:
        return self.fit.spectrum.noise_variance(self.alpha)

    def residual_df(self) -> Vector:
        return self.fit.spectrum.net_of_removed(lambda each: each.residual_df(self.alpha))

    def _unit_variances(self, alphas: Vector, columns: Indices, kind: str) -> Matrix:
        return covariance_of(self.fit).variances(alphas, kind)[:, columns]

    def row_variances(self, alpha: Vector, unseen: Spans, n_rows: int) -> RowFunction:
        return Variances(self.fit, alpha, unseen)

    def covariance(self, alpha: float, columns: Indices) -> Matrix:
        memory = Executor.start(here=True).estimate("A covariance", covariance_bytes(self.fit, 0))
        memory.require()
        return covariance_of(self.fit).matrix(alpha, "posterior")[np.ix_(columns, columns)]

    def loo_residuals(self, n_rows: int) -> RowFunction:
        warn_if_rows_leak(self.fit.spectrum)
        return LooResiduals(self.fit, self.alpha)

    def influences(self, alpha: float, columns: Indices) -> tuple[Matrix, Vector]:
        # No training row has a part outside V, so that part of A⁻¹ is left out.
        basis = self.fit.basis
        directions = basis.to_data_units(basis.require_vectors("This"))
        whitener = np.zeros((len(directions), basis.whitener.shape[1]))
        whitener[basis.unpenalised] = basis.whitener
        inverses = self.fit.spectrum.inverses(np.array([alpha]))
        coef = (directions[columns] * inverses) @ directions.T + whitener[columns] @ whitener.T
        return coef, -(coef @ basis.x_mean.value) if basis.fit_intercept else np.zeros(len(coef))


@dataclass
class _OfElimination(Uncertainty):
    elimination: Elimination

    @cached_property
    def _figures(self) -> Figures:
        return self.solution.figures()

    def noise_variance(self) -> Vector:
        return self._figures.noise_variance

    def residual_df(self) -> Vector:
        solution = self.solution
        return solution.n_samples - solution.penalty.fit_intercept - self._figures.df

    def _unit_variances(self, alphas: Vector, columns: Indices, kind: str) -> Matrix:
        return np.array([coef_variances(self.elimination, each, columns, kind) for each in alphas])

    def row_variances(self, alpha: Vector, unseen: Spans, n_rows: int) -> RowFunction:
        with each_warning_once():
            return EliminatedVariances(self.elimination, alpha, unseen, n_rows)

    def covariance(self, alpha: float, columns: Indices) -> Matrix:
        vectors = self.elimination.at(alpha * self.elimination.unit).vectors[columns]
        return vectors @ vectors.T

    def loo_residuals(self, n_rows: int) -> RowFunction:
        prediction = Prediction(self.solution.coef, self.solution.intercept)
        return PlainLooResiduals(self.row_variances(self.alpha, (), n_rows), prediction)

    def influences(self, alpha: float, columns: Indices) -> tuple[Matrix, Vector]:
        return influences(self.elimination, alpha, columns)
