"""Leave-one-out errors from one decomposition.

Leaving out row i turns its residual e into e / (1 − h), with h its leverage. Both vanish as
h → 1, so here they are sums over the directions that are *not* fitted, and nothing cancels.
"""

from collections.abc import Iterator

import numpy as np

from dridge.backends import CpuBackend, Workspace
from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector
from dridge.core.errors import advice
from dridge.core.records import record
from dridge.linalg.complement import Complement
from dridge.scans.gather import Rows
from dridge.selection.choice import Curve
from dridge.selection.removed_rows import LeaveOneOutError, refuse_collapse
from dridge.selection.scoring import ScoreAccumulator, ScoreTotals, Scoring, y_squares
from dridge.selection.unestimable import check_summary
from dridge.spectral.accuracy import ratio
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.primal import decompose
from dridge.spectral.sums import column_squares
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics, Summarizer
from dridge.summaries.triangle import Triangle

#: For each alpha in turn, some rows' √w e, shape (rows, t), and the rounding error of its squares.
Residuals = Iterator[tuple[Matrix, Vector]]


@record
class Press:
    """Sums over some rows, each predicted from the others. `a + b` has the rows of both."""

    errors: Matrix  #: Σ w e², shape (a, t)
    scores: ScoreTotals
    rounding: Matrix | float = 0.0  #: the estimated error of the `errors`

    @classmethod
    def of(cls, residuals: Residuals, rows: Rows, scoring: Scoring | None) -> "Press":
        accumulator = None
        if scoring and scoring.totals_kind:
            accumulator = ScoreAccumulator(
                scoring.totals_kind, rows.kept, rows.targets, rows.weights
            )
        errors = []
        roundings = []
        for weighted, rounding in residuals:
            errors.append(column_squares(weighted))
            roundings.append(rounding)
            if accumulator:
                accumulator.add_weighted(weighted)
        scores = accumulator.result() if accumulator else ScoreTotals()
        return cls(np.array(errors), scores, np.array(roundings))

    def __add__(self, other: "Press") -> "Press":
        return Press(
            self.errors + other.errors, self.scores + other.scores, self.rounding + other.rounding
        )

    def relative_rounding(self, fit: Decomposition | DualDecomposition) -> Vector:
        """The largest of any target. Errors that are all but zero are judged against faint ones."""
        sizes = np.maximum(self.errors, (1e-3 * fit.accuracy.y_norms) ** 2)
        return ratio(self.rounding, sizes).max(axis=1)

    def curve(
        self,
        fit: Decomposition | DualDecomposition,
        alphas: Vector,
        scoring: Scoring | None,
        weight: float,
        y_squares: Vector,
    ) -> Curve:
        """The mean of w e², or minus the score, of all the rows. They have this total `weight`."""
        losses = self.errors / fit.spectrum.n_samples
        refuse_collapse(fit.spectrum, alphas, losses)
        if scoring and scoring.needs:
            losses = scoring.of_totals(self.scores, len(y_squares))
        elif scoring and scoring.name:
            losses = scoring.of_sums(self.errors, weight, y_squares)
        results = scoring.results(self.scores) if scoring and scoring.stores else None
        return Curve(losses, self.relative_rounding(fit), results)


def dual_leave_one_out(
    fit: DualDecomposition, rows: Rows, alphas: Vector, scoring: Scoring | None
) -> Curve:
    residuals = _by_formula(fit, fit.factor.left, fit.coordinates, alphas, rows.kept)
    press = Press.of(residuals, rows, scoring)
    squares = y_squares(rows.targets, rows.weights)
    return press.curve(fit, alphas, scoring, rows.weights.sum(), squares)


def _by_formula(
    fit: Decomposition | DualDecomposition,
    left: Matrix,
    coordinates: Matrix,
    alphas: Vector,
    numbers: Indices,
) -> Residuals:
    """Those of the rows that have these `numbers`.

    `left` holds their entries of U and then of the directions that no alpha fits, along which the
    weighted y has these `coordinates`.
    """
    # Entries below this are taken for rounding.
    noise = min(1e-14 * fit.accuracy.condition(fit.spectrum), 1e-9)
    fitted, unfitted = np.hsplit(left, [fit.spectrum.rank])
    z, beyond = np.vsplit(coordinates, [fit.spectrum.rank])
    squares = fitted**2
    gap = column_squares(unfitted.T)
    residual = unfitted @ beyond
    # Least squares passes through these rows exactly.
    is_exact = gap <= noise**2
    gap[is_exact] = 0
    residual[is_exact] = 0
    is_alone = is_exact & (squares.sum(axis=1) <= noise**2)
    if is_alone.any():
        raise LeaveOneOutError(
            f"Row {numbers[is_alone][0]:,} cannot be left out: it alone decides the intercept or "
            "an unpenalised coefficient. Penalise that column, or "
            + advice("use {cv}, without scoring or store_cv_results.", cv="auto")
        )

    rss = np.where(is_exact[:, None], 0, column_squares(beyond))
    for alpha in alphas:
        inverse = 1 / (fit.spectrum.singular_values**2 + alpha)
        # For exact rows alpha cancels, which gives the limit at α = 0.
        factor = np.where(is_exact, 1.0, alpha)
        lost = inverse[:, None] * z
        below = (gap + factor * (squares @ inverse))[:, None]
        errors = (residual + factor[:, None] * (fitted @ lost)) / below
        # The entries of a row of leverage near 1 are tiny, and as rounded as any others.
        above = rss + np.outer(factor**2, column_squares(lost))
        slope = np.sqrt(gap + factor**2 * (squares @ inverse**2))[:, None]
        shifts = abs(errors) * (np.sqrt(above) + 2 * abs(errors) * slope) / below
        yield errors, 2 * EPS * np.hypot.reduce(shifts)


def of_outliers(fit: Decomposition, others: Statistics, rows: Rows, alphas: Vector) -> Residuals:
    """Those of some `rows` of leverage near 1, given a TSQR summary of all the `others`."""
    basis = fit.basis
    scatter = others.scatter
    assert isinstance(scatter, Triangle)
    roots = np.sqrt(np.append(rows.weights, others.x_mean.weight))[:, None]

    def with_others(own: Matrix, mean: Mean, triangle: Matrix, origin: Mean) -> Matrix:
        """The others act as their mean with all of their weight, and their triangle."""
        return np.vstack([np.vstack([origin.centre(own), mean.minus(origin)]) * roots, triangle])

    x = with_others(rows.X, others.x_mean, scatter.r, basis.x_origin)
    y = with_others(rows.targets, others.y_mean, scatter.qty, basis.y_origin)
    fitted = x @ basis.directions / fit.spectrum.singular_values
    spanning = [x[:, basis.unpenalised] @ basis.whitener, fitted]
    if basis.fit_intercept:
        constant = np.append(roots / np.sqrt(basis.x_mean.weight), np.zeros(len(scatter.r)))
        spanning.insert(0, constant)
    complement = Complement(np.column_stack(spanning))
    count = len(rows.kept)
    left = np.hstack([fitted[:count], complement.restrict(np.eye(len(x), count)).T])
    coordinates = np.vstack([fit.spectrum.projections, complement.restrict(y)])
    for errors, rounding in _by_formula(fit, left, coordinates, alphas, rows.kept):
        # These entries of U are products with V / d, and not orthonormal by construction.
        yield errors, rounding * fit.accuracy.condition(fit.spectrum)


def by_refitting(fit: Decomposition, others: Statistics, rows: Rows, alphas: Vector) -> Residuals:
    """The same as `of_outliers`, at the price of a decomposition for each row."""
    X = rows.X
    Y = rows.targets
    backend = CpuBackend()

    def summary(chosen: Mask) -> Statistics:
        summarizer = Summarizer("tsqr", X.shape[1], Y.shape[1], backend, Workspace())
        if chosen.any():
            summarizer.add(X[chosen], Y[chosen], rows.weights[chosen])
        return summarizer.result()

    residuals = []
    rounding = 0.0
    for row in np.eye(len(X), dtype=bool):
        without = others + summary(~row)
        train = decompose(without, fit.basis.penalty, backend, fit.accuracy.tolerance)
        check_summary(train, summary(row))
        basis = train.basis
        spectrum = train.spectrum
        x = basis.x_origin.centre(X[row])
        y = basis.y_origin.centre(Y[row]) - x[:, basis.unpenalised] @ basis.unpenalised_coef
        along = x @ basis.directions * spectrum.singular_values * spectrum.inverses(alphas)
        errors = (y - along @ spectrum.projections) * np.sqrt(rows.weights[row])
        residuals.append(errors)
        rounding += errors**2 * train.accuracy.worst(spectrum, alphas)[:, None]
    return zip(np.stack(residuals, axis=1), np.asarray(rounding), strict=True)
