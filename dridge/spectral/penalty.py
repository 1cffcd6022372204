"""What is penalised, and how heavily, apart from alpha itself."""

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Spans, Vector, without
from dridge.core.records import record
from dridge.summaries.sparse_gram import exhaustive

#: Every other level is measured against the reference, which needs this share of the heaviest's
#: weight so as not to blur them.
_LEAST_REFERENCE = 1e-6


@record
class Penalty:
    """The penalty is α Σ fⱼ (sⱼ bⱼ)². With a `rotation` Q it is α Σ fⱼ θⱼ², where s∘b = Qθ."""

    fit_intercept: bool
    standardize: bool
    factors: Vector  # f, shape (p,)
    rotation: Matrix | None = None
    standardized: Mask | None = None  #: the columns that `standardize` is for; None is all
    level_spans: Spans = ()
    #: At α = 0 no level is penalised, so `factors` is 0 for them. Other alphas have these.
    given_factors: Vector | None = None
    #: What `standardize` takes for the columns' variances, whatever the weights of the fit.
    variances: Vector | None = None
    slope_spans: Spans = ()  #: those of the `level_spans` that hold a slope for each level

    @property
    def indicator_spans(self) -> Spans:
        return without(self.level_spans, self.slope_spans)

    @property
    def fixed_effects(self) -> Spans:
        """The categorical columns none of whose levels is penalised."""
        return without(self.unpenalised_spans, self.slope_spans)

    @property
    def unpenalised_spans(self) -> Spans:
        """The `fixed_effects`, and the slopes that are not penalised."""
        return tuple(span for span in self.level_spans if self._spares(slice(*span)))

    def _spares(self, columns: slice) -> bool:
        if self.factors[columns].any():
            return False
        if self.rotation is None:
            return True
        block = self.rotation[columns, columns]
        return np.array_equal(block, np.eye(len(block)))

    def scale(self, variances: Vector, columns: slice | Indices = slice(None)) -> Vector:
        """s √f for `columns`, given their variances. It is 0 for those that are not penalised."""
        scale = np.sqrt(self.factors[columns])
        return scale * self._spreads(variances, columns) if self.rotation is None else scale

    def to_columns(self, variances: Vector) -> Matrix | None:
        """T of b = Tθ, if there is a rotation."""
        spreads = np.reshape(self._spreads(variances, slice(None)), (-1, 1))
        return None if self.rotation is None else self.rotation / spreads

    def rotated(self, coef: Matrix) -> Matrix:
        """θ for each row b of `coef`. Under `standardize`, the `variances` must be fixed."""
        to_columns = self.to_columns(np.ones(len(self.factors)))
        if to_columns is None:
            return coef
        return np.asarray(np.linalg.solve(to_columns, coef.T), np.float64).T

    def unpenalised_part(self, coef: Matrix) -> Matrix:
        """That of each row of `coef`, on the same terms."""
        free = np.where(self.factors == 0, self.rotated(coef), 0.0)
        to_columns = self.to_columns(np.ones(len(self.factors)))
        return free if to_columns is None else free @ to_columns.T

    def _spreads(self, variances: Vector, columns: slice | Indices) -> Vector | float:
        if not self.standardize:
            return 1.0
        if self.variances is not None:
            variances = self.variances[columns]
        is_scaled = variances > 0
        if self.standardized is not None:
            is_scaled &= self.standardized[columns]
        return np.sqrt(np.where(is_scaled, variances, 1.0))

    def references(self, means: Vector) -> Indices:
        """The levels whose coefficients are held at 0, for rows whose columns have these means."""
        return reference_levels(self.fixed_effects, means, self.fit_intercept)

    def without_references(self, unpenalised: Matrix, weights: Vector) -> Matrix:
        """Rows of the unpenalised columns alone, with zeros for each reference level."""
        if not self.fixed_effects:
            return unpenalised
        columns = np.flatnonzero(self.factors == 0)
        means = np.zeros(len(self.factors))
        means[columns] = weights @ unpenalised / weights.sum()
        return np.where(np.isin(columns, self.references(means)), 0.0, unpenalised)


def reference_levels(fixed_effects: Spans, means: Vector, fit_intercept: bool) -> Indices:
    """The first level that has rows, of each. Without an intercept, the first keeps all its own."""
    spans = exhaustive(fixed_effects, means)
    found = []
    for start, stop in spans if fit_intercept else spans[1:]:
        shares = means[start:stop]
        found.append(start + np.argmax(shares >= _LEAST_REFERENCE * shares.max()))
    return np.array(found, np.intp)
