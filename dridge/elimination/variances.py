"""xᵀA⁻¹x for rows of X, and for the contrasts that are the coefficients that users see."""

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from dridge.core.arrays import Indices, Matrix, Vector, spans
from dridge.core.errors import warn
from dridge.elimination.criteria import STEP
from dridge.elimination.dependence import are_unsettled
from dridge.elimination.schur import N_SAMPLES, TOO_MANY
from dridge.elimination.system import Elimination
from dridge.spectral.sums import column_dots, column_squares

#: Up to so many rows are each solved for, where the other levels are too many to factor at once.
_FEW_ROWS = 128
_SOLVED_AT_ONCE = 4


class RowVariances:
    """xᵀA⁻¹x at one alpha, by the way that suits about `n_rows` rows that have any level."""

    def __init__(self, elimination: Elimination, alpha: float, n_rows: float) -> None:
        self._solves = n_rows <= _FEW_ROWS and elimination.iterates(for_inverse=False)
        factorized = elimination.at(alpha * elimination.unit, for_inverse=not self._solves)
        if not (self._solves or factorized.levels.is_exact):
            warn(
                f"{TOO_MANY}. So the standard errors that involve levels are estimated from "
                f"{N_SAMPLES} seeded draws, each to within about {(2 * N_SAMPLES) ** -0.5:.0%}.",
                UserWarning,
            )
        self._levels = factorized.levels
        self._vectors = factorized.vectors
        self._is_level = elimination.counts.is_level
        self._null_vector, sizes = factorized.null_vector
        self._inverse_sizes = 1 / sizes
        if not self._solves:
            self._levels.inverse_root  # noqa: B018 (once, and not in each task)

    def __call__(self, rows: csr_array) -> Vector:
        """`rows` have the system's p + 1 columns. It is ∞ where no row settles one."""
        is_settled = ~are_unsettled(rows @ self._null_vector, abs(rows) @ self._inverse_sizes)
        rows = rows[is_settled]
        along = rows @ self._vectors
        of_levels = self._by_solving(rows) if self._solves else self._levels.variances(rows)
        found = np.full(len(is_settled), np.inf)
        found[is_settled] = of_levels + column_squares(along.T)
        return found

    def _by_solving(self, rows: csr_array) -> Vector:
        found = np.zeros(rows.shape[0])
        with_levels = np.flatnonzero(abs(rows) @ self._is_level)
        for some in spans(len(with_levels), _SOLVED_AT_ONCE):
            right = rows[with_levels[some]].T.toarray(order="C")
            found[with_levels[some]] = column_dots(right, self._levels.solve(right))
        return found


def contrasts(elimination: Elimination, columns: Indices) -> csr_array:
    """A row for the coefficient of each of these columns, where p stands for the intercept.

    An unpenalised level is measured against its factor's reference. The references go to the
    intercept, or without one to the levels of the first such factor.
    """
    penalty = elimination.penalty
    p = elimination.statistics.n_features
    references = penalty.references(elimination.statistics.x_mean.value)
    factors = penalty.fixed_effects
    taker = (p, p + 1) if penalty.fit_intercept or not factors else factors[0]

    def within(start: int, stop: int) -> Vector:
        return ((start <= columns) & (columns < stop)).astype(np.float64)

    own = vstack([eye_array(p, p + 1, format="csr"), elimination.centring])
    rows = own[columns]
    for reference, span in zip(references, factors[len(factors) - len(references) :], strict=True):
        rows = rows + csr_array((within(*taker) - within(*span))[:, None]) @ own[[reference]]
    return rows


def coef_variances(elimination: Elimination, alpha: float, columns: Indices, kind: str) -> Vector:
    """The variances of the `contrasts`, for a noise variance of 1."""
    rows = contrasts(elimination, columns)
    n_levels = elimination.counts.is_level[columns].sum()
    found = RowVariances(elimination, alpha, n_levels)(rows)
    if kind == "sampling" and alpha and elimination.is_penalised.any():
        # A⁻¹ − A⁻¹ΛA⁻¹ is the derivative of A⁻¹ times α, by α.
        steps = 1 + np.array([STEP, -STEP])
        higher, lower = (s * RowVariances(elimination, s * alpha, n_levels)(rows) for s in steps)
        is_finite = np.isfinite(found)
        found[is_finite] = np.maximum(higher[is_finite] - lower[is_finite], 0) / (2 * STEP)
    return found


def influences(elimination: Elimination, alpha: float, columns: Indices) -> tuple[Matrix, Vector]:
    """These entries of A⁻¹x, as the coefficients and intercepts of a linear function of x."""
    factorized = elimination.at(alpha * elimination.unit)
    found = factorized.solve(contrasts(elimination, columns).T.toarray(order="C"))
    return found[:-1].T, (elimination.centring @ found)[0]
