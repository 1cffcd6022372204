"""What the rows of a fit leave unknown beside its unpenalised factors."""

import numpy as np

from dridge.core.arrays import Indices, Mask, Spans, Vector, level_mask, to_host
from dridge.core.records import record
from dridge.linalg.roots import root_of_gram
from dridge.linalg.rounding import ROUNDING
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.basis import Basis
from dridge.spectral.covariance import unidentified
from dridge.spectral.penalty import Penalty
from dridge.spectral.sums import column_squares
from dridge.summaries.statistics import Statistics

#: A column is absorbed if the share of its squares that is left is below this many tolerances.
_LEFT = 0.01


@record
class FixedEffects:
    """The unpenalised factors and slopes of a fit. All but `spans` are columns of the matrix."""

    spans: Spans
    references: Indices  #: the levels whose coefficients are held at 0
    empty: Indices  #: the levels that no fitted row has
    absorbed: Indices  #: the numeric columns that have no variation of their own

    @classmethod
    def of(
        cls, penalty: Penalty, means: Vector, squares: Vector, is_absorbed: Mask
    ) -> "FixedEffects":
        """Of the `squares` of the columns, it matters only which are 0."""
        spans = penalty.unpenalised_spans
        is_empty = level_mask(spans, len(means)) & (means == 0)
        is_empty &= (squares == 0) | ~level_mask(penalty.slope_spans, len(means))
        is_numeric = ~level_mask(penalty.level_spans, len(means))
        absorbed = np.flatnonzero(is_absorbed & is_numeric)
        return cls(spans, penalty.references(means), np.flatnonzero(is_empty), absorbed)


def are_absorbed(left: Vector, squares: Vector, tolerance: float) -> Mask:
    return left < _LEFT * tolerance * squares


def effects_in_basis(basis: Basis, penalty: Penalty, tolerance: float) -> FixedEffects | None:
    if not penalty.unpenalised_spans:
        return None
    squares = basis.mean_squares * basis.x_mean.weight
    explained = column_squares(basis.coupling) * basis.scale**2
    is_absorbed = are_absorbed(squares - explained, squares, tolerance)
    # An unpenalised column shares a null vector with the levels that absorb it.
    is_level = level_mask(penalty.fixed_effects, len(squares))[basis.unpenalised]
    shared = abs(unidentified(basis)[:, is_level]).max(axis=1, initial=0)
    is_absorbed[basis.unpenalised] = shared > tolerance
    return FixedEffects.of(penalty, basis.x_mean.value, squares, is_absorbed)


def effects_in_summary(
    statistics: Statistics, penalty: Penalty, *, may_absorb: bool = True
) -> FixedEffects | None:
    """It takes a Cholesky factor of the unpenalised levels, if they `may_absorb` a column."""
    if not penalty.unpenalised_spans:
        return None
    mean = statistics.x_mean
    is_absorbed = np.zeros(statistics.n_features, bool)
    numeric = np.flatnonzero(~level_mask(penalty.level_spans, len(is_absorbed)))
    if may_absorb and len(numeric) and penalty.fixed_effects:
        gram = to_host(statistics.scatter.as_gram().xx)
        if not penalty.fit_intercept:
            gram = gram + mean.weight * np.outer(mean.value, mean.value)
        squares = np.diagonal(gram)
        levels = np.flatnonzero(level_mask(penalty.fixed_effects, len(gram)) & (squares > 0))
        rounding = ROUNDING[True, statistics.precision]
        norms = np.sqrt(squares[levels])
        root = root_of_gram(gram[np.ix_(levels, levels)], norms, rounding, len(levels))
        left = root.project(gram[np.ix_(levels, numeric)], squares[numeric]).residual
        is_absorbed[numeric] = are_absorbed(left, squares[numeric], TOLERANCE[statistics.precision])
    return FixedEffects.of(penalty, mean.value, statistics.scatter.x_squares, is_absorbed)
