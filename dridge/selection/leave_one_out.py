"""Leave-one-out errors from one decomposition.

Leaving out row i turns its residual e into e / (1 − h), with h its leverage. Both vanish as
h → 1, so here they are sums over the directions that are *not* fitted, and nothing cancels.
"""

from collections.abc import Callable

import numpy as np

from dridge.backends import CpuBackend, Workspace
from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector
from dridge.core.errors import advice
from dridge.linalg.complement import Complement
from dridge.selection.choice import Curve
from dridge.selection.held_out import hold_out
from dridge.selection.removed_rows import LeaveOneOutError, refuse_collapse
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.primal import decompose
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.statistics import Statistics, Summarizer
from dridge.summaries.triangle import Triangle

#: Is shown the rows' √w e at each alpha in turn. Shape (rows, t).
Seen = Callable[[Matrix], None]


def press(
    spectrum: Spectrum,
    accuracy: Accuracy,
    left: Matrix,
    coordinates: Matrix,
    alphas: Vector,
    rows: Indices,
    seen: Seen | None = None,
) -> tuple[Matrix, Matrix]:
    """Σ w e² of the leave-one-out residuals of some rows, and its error. Each has shape (a, t).

    `left` holds their entries of U and then of the directions that no alpha fits, along which the
    weighted y has these `coordinates`. `rows` numbers them.
    """
    # Entries below this are taken for rounding.
    noise = min(1e-14 * accuracy.condition(spectrum), 1e-9)
    r = spectrum.rank
    fitted = left[:, :r]
    unfitted = left[:, r:]
    squares = fitted**2
    gap = np.einsum("ij,ij->i", unfitted, unfitted)
    residual = unfitted @ coordinates[r:]
    # Least squares passes through these rows exactly.
    exact = gap <= noise**2
    gap[exact] = 0
    residual[exact] = 0
    alone = exact & (squares.sum(axis=1) <= noise**2)
    if alone.any():
        raise LeaveOneOutError(
            f"Row {rows[np.argmax(alone)]:,} cannot be left out: it alone decides the intercept or "
            "an unpenalised coefficient. Penalise that column, or "
            + advice("use {cv}, without scoring or store_cv_results.", cv="auto")
        )

    totals, doubts = np.empty((2, len(alphas), coordinates.shape[1]))
    beyond = (coordinates[r:] ** 2).sum(axis=0) * ~exact[:, None]
    for i, alpha in enumerate(alphas):
        inverse = 1 / (spectrum.singular_values**2 + alpha)
        # For exact rows alpha cancels, which gives the limit at α = 0.
        factor = np.where(exact, 1.0, alpha)
        lost = inverse[:, None] * coordinates[:r]
        below = gap + factor * (squares @ inverse)
        errors = (residual + factor[:, None] * (fitted @ lost)) / below[:, None]
        totals[i] = np.einsum("ij,ij->j", errors, errors)
        if seen is not None:
            seen(errors)
        # The entries of a row of leverage near 1 are tiny, and as rounded as any others.
        above = beyond + factor[:, None] ** 2 * np.einsum("ij,ij->j", lost, lost)
        slope = np.sqrt(gap + factor**2 * (squares @ inverse**2))[:, None]
        shifts = abs(errors) * (np.sqrt(above) + 2 * abs(errors) * slope) / below[:, None]
        doubts[i] = 2 * EPS * np.hypot.reduce(shifts, axis=0)
    return totals, doubts


def as_curve(totals: Matrix, doubts: Matrix, n: int, accuracy: Accuracy) -> Curve:
    # Errors that are all but zero are judged against a faint one.
    sizes = np.maximum(totals, (1e-3 * accuracy.y_norms) ** 2)
    relative = np.divide(doubts, sizes, out=np.zeros_like(doubts), where=sizes > 0)
    return Curve(totals / n, relative.max(axis=1))


def dual_leave_one_out(
    fit: DualDecomposition, rows: Indices, alphas: Vector, seen: Seen | None = None
) -> Curve:
    found = press(fit.spectrum, fit.accuracy, fit.factor.left, fit.coordinates, alphas, rows, seen)
    curve = as_curve(*found, len(rows), fit.accuracy)
    refuse_collapse(fit.spectrum, alphas, curve.errors)
    return curve


def press_of_outliers(
    fit: Decomposition,
    others: Statistics,
    X: Matrix,
    Y: Matrix,
    weights: Vector,
    rows: Indices,
    alphas: Vector,
    seen: Seen | None = None,
) -> tuple[Matrix, Matrix]:
    """`press` for rows of leverage near 1, given a TSQR summary of all the `others`."""
    basis = fit.basis
    spectrum = fit.spectrum
    scatter = others.scatter
    assert isinstance(scatter, Triangle)
    # The others act as the rows of their triangle, plus their mean with all of their weight.
    stacks = []
    roots = np.sqrt(np.append(weights, others.x_mean.weight))[:, None]
    for data, mean, centre, triangle in (
        (X, others.x_mean, basis.x_mean, scatter.r),
        (Y, others.y_mean, basis.y_mean, scatter.qty),
    ):
        located = (
            [centre.centre(data), mean.minus(centre)] if basis.fit_intercept else [data, mean.value]
        )
        stacks.append(np.vstack([np.vstack(located) * roots, triangle]))
    x, y = stacks

    constant = np.pad(roots / np.sqrt(basis.x_mean.weight), ((0, len(scatter.r)), (0, 0)))
    directions = basis.to_data_units(basis.require_vectors("Leave-one-out"))
    fitted = x @ directions / spectrum.singular_values
    spanning = np.hstack(
        [constant[:, : basis.fit_intercept], x[:, basis.unpenalised] @ basis.whitener, fitted]
    )
    complement = Complement(spanning)
    count = len(X)
    unfitted = complement.restrict(np.eye(len(x), count)).T
    coordinates = np.vstack([spectrum.projections, complement.restrict(y)])
    left = np.hstack([fitted[:count], unfitted])
    totals, doubts = press(spectrum, fit.accuracy, left, coordinates, alphas, rows, seen)
    # These entries of U are products with V / d, and not orthonormal by construction.
    return totals, doubts * fit.accuracy.condition(spectrum)


def press_by_refitting(
    fit: Decomposition,
    others: Statistics,
    X: Matrix,
    Y: Matrix,
    weights: Vector,
    alphas: Vector,
    seen: Seen | None = None,
) -> tuple[Matrix, Matrix]:
    """The same as `press_of_outliers` at the price of a decomposition for each row."""
    backend = CpuBackend()
    penalty = fit.basis.penalty

    def of_rows(chosen: Mask) -> Statistics:
        summarizer = Summarizer("tsqr", X.shape[1], Y.shape[1], backend, Workspace())
        if chosen.any():
            summarizer.add(X[chosen], Y[chosen], weights[chosen])
        return summarizer.result()

    totals, doubts = np.zeros((2, len(alphas), Y.shape[1]))
    residuals = []
    for row in np.eye(len(X), dtype=bool):
        train = decompose(others + of_rows(~row), penalty, backend, fit.accuracy.tolerance)
        held_out = hold_out(train, of_rows(row))
        errors = held_out.squared_errors(alphas)
        totals = totals + errors
        doubts = doubts + errors * held_out.rounding(alphas)[:, None]
        if seen is not None:
            x = X[row][0]
            y = Y[row][0]
            if penalty.fit_intercept:
                x = train.basis.x_mean.centre(x)
                y = train.basis.y_mean.centre(y)
            residuals.append([y - train.coef(alpha) @ x for alpha in alphas])
    if seen is not None:
        for each in np.swapaxes(residuals, 0, 1):
            seen(each * np.sqrt(weights)[:, None])
    return totals, doubts
