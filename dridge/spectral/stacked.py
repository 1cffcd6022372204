"""The fits to many small sets of rows at once, by batched algebra.

It serves the members of a stack that are regular: tall, with every column penalised, and far from
dependent. They are decomposed as `PrimalFactor` would decompose each, which the others are left to.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dridge.core.arrays import Floats, Indices, Mask, Matrix, Vector
from dridge.core.by_target import axes
from dridge.linalg.graded import graded_svds
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.penalty import Penalty
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.stacked import StatisticsStack

#: The largest condition number of a regular member's columns, each scaled to norm 1.
_CONDITION = 1e3
#: Its sums of squares and of weights, and their reciprocals, are below this.
_LARGEST = 1e100
#: With a unit diagonal and no eigenvalue below this, a system is solved to about ten digits.
_LEAST_EIGENVALUE = 1e-5
#: Where alpha alone decides some directions, columns whose sizes differ by more lose digits.
_HARMLESS_GRADING = 100
#: A factor's levels sum to 1 in every row if their means do within this.
_ROUNDED_SHARES = 1e-13


def are_in_range(stack: StatisticsStack) -> Mask:
    """Whether nothing is near the ends of float64. Columns may be constant."""
    with np.errstate(all="ignore"):
        centred = np.hstack([stack.x_squares, stack.yy])
        about_zero = centred + stack.weight[:, None] * stack.mean**2
    is_large_enough = (centred > 1 / _LARGEST) | ((centred == 0) & (stack.offset == 0))
    has_weight = (stack.weight > 1 / _LARGEST) & (stack.weight < _LARGEST)
    return has_weight & (is_large_enough & (about_zero < _LARGEST)).all(axis=1)


def solved_at(stack: StatisticsStack, penalty: Penalty, alpha: float) -> tuple[Mask, Floats]:
    """Which members one alpha makes well conditioned, and their coefficients, shape (g, t, p)."""
    xx, xy, _ = _cross_products(stack, penalty)
    unit, norms = _with_unit_diagonal(xx, alpha * _scales(stack, penalty) ** 2)
    _diagonals(unit)[...] = 1  # a column of zeros gets a coefficient of 0
    has_few_rows = stack.n_samples <= stack.n_features
    grading = np.where(has_few_rows, norms.max(axis=1) / norms.min(axis=1), 1)
    is_solved = _exceed(unit, _LEAST_EIGENVALUE * np.maximum(grading / _HARMLESS_GRADING, 1))
    norms = norms[is_solved, :, None]
    coef = np.linalg.solve(unit[is_solved], xy[is_solved] / norms) / norms
    return is_solved, coef.mT


def intercepts(stack: StatisticsStack, penalty: Penalty, coef: Floats) -> Matrix:
    if not penalty.fit_intercept:
        return np.zeros(coef.shape[:2])
    x_mean, y_mean = np.split(stack.mean, [stack.n_features], axis=1)
    return y_mean - (coef @ x_mean[:, :, None])[:, :, 0]


def decomposed(
    stack: StatisticsStack, penalty: Penalty, tolerance: float
) -> Iterator[tuple[Indices, "DecompositionStack"]]:
    """For each rank, the members that are regular but for null directions that are known exactly.

    Those are of constant columns, and of factors whose levels sum to 1. Each member has twice as
    many rows as directions, so that no criterion needs another to take over.
    """
    if penalty.rotation is not None or not penalty.factors.all():
        return
    usable = np.flatnonzero(are_in_range(stack) & (stack.yy > 0).all(axis=1))
    stack = stack[usable]
    reflections, is_null = _known_null_directions(stack, penalty)
    grams = _cross_products(stack, penalty)[0] / _outer(_scales(stack, penalty))
    ranks = (~is_null).sum(axis=1)
    has_rows = stack.n_samples - penalty.fit_intercept >= 2 * ranks
    for rank in np.unique(ranks[ranks > 0]):
        members = np.flatnonzero(has_rows & (ranks == rank))
        kept = is_null[members].argsort(kind="stable")[:, None, :rank]
        frames = np.take_along_axis(reflections[members], kept, axis=2)
        unit, norms = _with_unit_diagonal(frames.mT @ grams[members] @ frames)
        is_regular = _exceed(unit, _CONDITION**-2)
        if is_regular.any():
            members = members[is_regular]
            fit = DecompositionStack(
                stack[members],
                penalty,
                frames[is_regular],
                unit[is_regular],
                norms[is_regular],
                tolerance,
            )
            yield usable[members], fit


def _known_null_directions(stack: StatisticsStack, penalty: Penalty) -> tuple[Floats, Mask]:
    """For each member an orthogonal matrix, and which of its columns the scaled X maps to 0."""
    g, p = stack.x_squares.shape
    means = stack.mean[:, :p]
    is_null = stack.x_squares == 0
    reflections = np.broadcast_to(np.eye(p), (g, p, p))
    if not penalty.fit_intercept:
        return reflections, is_null & (means == 0)
    for start, stop in penalty.indicator_spans:
        levels = slice(start, stop)
        null = np.zeros((g, p))
        null[:, levels] = np.where(is_null, 0, _scales(stack, penalty))[:, levels]
        is_tied = null.any(axis=1) & (abs(means[:, levels].sum(axis=1) - 1) < _ROUNDED_SHARES)
        # Householder's reflection takes the null vector to the axis of its largest entry.
        axis = np.flatnonzero(is_tied), null[is_tied].argmax(axis=1)
        null[axis] += np.linalg.norm(null[is_tied], axis=1)
        squares = np.where(is_tied, (null**2).sum(axis=1), np.inf)
        reflections = reflections - 2 * _outer(null) / squares[:, None, None]
        is_null[axis] = True
    return reflections, is_null


class SpectrumStack(Spectrum):
    """Each target has its own rows, so `singular_values` has shape (t, r), and `n_samples` (t,).

    Terms for each alpha and direction then have shape (t, a, r). It gives the criteria alone, at
    alphas of shape (a,), or at each target's own, of shape (t, a).
    """

    by_target = axes("residual", "projections", "n_samples", singular_values=0)
    interpolates = False
    has_few_spare_rows = False

    def sum_of(self, terms: Floats) -> Matrix:
        return (terms @ np.ones(self.rank)).T

    def weighted_squares(self, weights: Floats) -> Matrix:
        return (weights @ self.projections.T[:, :, None] ** 2)[:, :, 0].T

    def _criterion(self, formula: Callable[[Spectrum, Vector], Matrix], alphas: Floats) -> Matrix:
        return formula(self, alphas) if alphas.ndim == 2 else super()._criterion(formula, alphas)


class _AccuracyStack(Accuracy):
    by_target = axes("y_norms", "leftover", reach=0)


class DecompositionStack:
    """Its targets are those of the first member, then those of the second, and so on."""

    def __init__(
        self,
        stack: StatisticsStack,
        penalty: Penalty,
        frames: Floats,
        unit: Floats,
        norms: Matrix,
        tolerance: float,
    ) -> None:
        """The scaled columns are taken along the r directions of `frames`, of shape (g, p, r).

        There they have these `norms`, and a `unit` Gram matrix once they are divided by those.
        """
        self.statistics = stack
        self.penalty = penalty
        self.scale = _scales(stack, penalty)
        lower = np.linalg.cholesky(unit)
        left, self.d, right = graded_svds(lower.mT * norms[:, None], _CONDITION)
        self.vectors = frames @ right
        #: V in the data's units. Shape (g, p, r).
        self.directions = self.vectors / self.scale[:, :, None]

        xx, xy, yy = _cross_products(stack, penalty)
        xy = frames.mT @ (xy / self.scale[:, :, None])
        along_root = np.linalg.solve(lower, xy / norms[:, :, None])
        residual = np.maximum(yy - (along_root**2).sum(axis=1), 0)
        t = yy.shape[1]
        self.spectrum = SpectrumStack(
            self.d.repeat(t, axis=0),
            (left.mT @ along_root).swapaxes(0, 1).reshape(-1, yy.size),
            residual.ravel(),
            stack.n_samples.repeat(t),  # type: ignore[arg-type]
            int(penalty.fit_intercept),
        )
        reach = np.sqrt(np.einsum("gp,gpr->gr", _diagonals(xx), self.directions**2))
        self.accuracy = _AccuracyStack.of_regular(
            tolerance, reach.repeat(t, axis=0), np.sqrt(yy.ravel())
        )

    def coef(self, alpha: Vector) -> tuple[Floats, Matrix]:
        """Each target's at its own alpha, shape (g, t, p), and the intercepts, shape (g, t)."""
        n_members, rank = self.d.shape
        coef = (
            self.spectrum.canonical_coef(alpha).T.reshape(n_members, -1, rank) @ self.directions.mT
        )
        return coef, intercepts(self.statistics, self.penalty, coef)

    def are_accurate(self) -> Mask:
        """Whether each member is within the tolerance at every alpha."""
        errors = self.accuracy.error(self.spectrum, np.zeros(1))
        return errors.reshape(len(self.d), -1).max(axis=1) <= self.accuracy.tolerance

    def squared_errors_of(self, test: StatisticsStack) -> Callable[[Floats], Floats]:
        """Σ w e² over each member's `test` rows, at each target's alphas. Shape (g, t, a)."""
        gap = test.mean_less(self.statistics) if self.penalty.fit_intercept else test.mean
        xx, xy, yy = test.about(gap)
        products = (self.directions.mT @ xx @ self.directions)[:, None]
        cross = (xy.mT @ self.directions)[:, :, None]
        d = self.d[:, None, :, None]
        z = self.spectrum.projections.T.reshape(*yy.shape, -1, 1)

        def squared_errors(alphas: Floats) -> Floats:
            coef = d * z / (d**2 + alphas[:, :, None])
            fitted = np.einsum("gtra,gtra->gta", coef, products @ coef)
            return yy[..., None] + fitted - 2 * (cross @ coef)[:, :, 0]

        return squared_errors

    def members(self) -> Iterator[tuple[slice, Decomposition]]:
        """The targets of each, and its own decomposition."""
        stack = self.statistics
        whole = self.spectrum
        _, p, t = stack.xy.shape
        variances = stack.x_squares / stack.weight[:, None]
        # There are no unpenalised columns.
        unpenalised = np.zeros((0, 0)), np.zeros((0, p)), np.zeros((0, t))
        for i, (x_mean, y_mean) in enumerate(stack.means()):
            own = slice(i * t, (i + 1) * t)
            spectrum = Spectrum(
                self.d[i],
                whole.projections[:, own],
                whole.residual[own],
                int(stack.n_samples[i]),
                whole.n_unpenalised,
            )
            basis = Basis(
                self.vectors[i],
                self.scale[i],
                variances[i],
                *unpenalised,
                x_mean,
                y_mean,
                self.penalty.fit_intercept,
            )
            accuracy = Accuracy.of_regular(
                self.accuracy.tolerance, self.accuracy.reach[own.start], self.accuracy.y_norms[own]
            )
            yield own, Decomposition(spectrum, basis, accuracy)


def _cross_products(stack: StatisticsStack, penalty: Penalty) -> tuple[Floats, Floats, Matrix]:
    if penalty.fit_intercept:
        return stack.xx, stack.xy, stack.yy
    return stack.about(stack.mean)


def _scales(stack: StatisticsStack, penalty: Penalty) -> Matrix:
    variances = stack.x_squares / stack.weight[:, None]
    return np.broadcast_to(penalty.scale(variances), variances.shape)


def _with_unit_diagonal(xx: Floats, ridge: Matrix | float = 0.0) -> tuple[Floats, Matrix]:
    """Gram matrices of the columns divided by their norms, and those, with the `ridge` in them."""
    squares = _diagonals(xx) + ridge
    norms = np.sqrt(np.where(squares > 0, squares, 1))
    return xx / _outer(norms), norms


def _diagonals(matrices: Floats) -> Matrix:
    """A view that can be written to."""
    return np.einsum("gii->gi", matrices)


def _outer(rows: Matrix) -> Floats:
    return np.einsum("gi,gj->gij", rows, rows)


def _exceed(matrices: Floats, least: float | Vector) -> Mask:
    """Whether all the eigenvalues of each are above `least`. Cholesky is faster if they are."""
    try:
        np.linalg.cholesky(matrices - np.multiply.outer(least, np.eye(matrices.shape[1])))
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(matrices)[:, 0] > least
    return np.ones(len(matrices), bool)
