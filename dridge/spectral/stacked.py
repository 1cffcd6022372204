"""The fits to many small sets of rows at once, by batched algebra.

It serves the members of a stack that are regular: tall, with every column penalised, and far from
dependent. They are decomposed as `PrimalFactor` would decompose each, which the others are left to.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Floats, Indices, Mask, Matrix, Vector
from dridge.core.by_target import axes
from dridge.linalg.graded import graded_svds
from dridge.linalg.rounding import ROUNDING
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
_NOISE = ROUNDING[True, "float64"].noise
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
    diagonal = np.diagonal(xx, axis1=1, axis2=2) + alpha * _scales(stack, penalty) ** 2
    norms = np.sqrt(np.where(diagonal > 0, diagonal, 1))  # a column of zeros gets 0
    unit = xx / _outer(norms)
    np.einsum("gii->gi", unit)[...] = 1
    has_few_rows = stack.n_samples <= stack.n_features
    grading = np.where(has_few_rows, norms.max(axis=1) / norms.min(axis=1), 1)
    is_solved = _exceed(unit, _LEAST_EIGENVALUE * np.maximum(grading / _HARMLESS_GRADING, 1))
    norms = norms[is_solved, :, None]
    coef = np.linalg.solve(unit[is_solved], xy[is_solved] / norms) / norms
    return is_solved, coef.transpose(0, 2, 1)


def intercepts(stack: StatisticsStack, penalty: Penalty, coef: Floats) -> Matrix:
    if not penalty.fit_intercept:
        return np.zeros(coef.shape[:2])
    x_mean, y_mean = np.split(stack.mean, [stack.n_features], axis=1)
    return y_mean - (coef @ x_mean[:, :, None])[:, :, 0]


def are_regular(stack: StatisticsStack, penalty: Penalty, frames: Floats | None = None) -> Mask:
    """Each has twice as many rows as directions, so that no criterion needs another to take over.

    `frames` are as in `StackFactor`.
    """
    if penalty.rotation is not None or not penalty.factors.all():
        return np.zeros(len(stack), bool)
    rank = stack.n_features if frames is None else frames.shape[2]
    is_regular = are_in_range(stack) & (stack.yy > 0).all(axis=1)
    is_regular &= stack.n_samples - penalty.fit_intercept >= 2 * rank
    if frames is None:
        is_regular &= (stack.x_squares > 0).all(axis=1)
    own_frames = None if frames is None else frames[is_regular]
    unit, _ = _with_unit_columns(_scaled_gram(stack[is_regular], penalty, own_frames))
    is_regular[is_regular] = _exceed(unit, _CONDITION**-2)
    return is_regular


def decomposed(
    stack: StatisticsStack, penalty: Penalty, tolerance: float
) -> Iterator[tuple[Indices, "DecompositionStack"]]:
    """For each rank, the members that are regular but for null directions that are known exactly.

    Those are of constant columns, and of factors whose levels sum to 1.
    """
    reflections, is_null = _known_null_directions(stack, penalty)
    ranks = (~is_null).sum(axis=1)
    for rank in np.unique(ranks[ranks > 0]):
        members = np.flatnonzero(ranks == rank)
        frames = None
        if rank < stack.n_features:
            kept = np.argsort(is_null[members], kind="stable")[:, None, :rank]
            frames = np.take_along_axis(reflections[members], kept, axis=2)
        is_regular = are_regular(stack[members], penalty, frames)
        if is_regular.any():
            regular = stack[members[is_regular]]
            factor = StackFactor(regular, penalty, None if frames is None else frames[is_regular])
            yield members[is_regular], factor.project(regular, tolerance)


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

    def fits_most_rows(self, alpha: Vector) -> Mask:
        return np.zeros(len(alpha), bool)

    def _criterion(self, formula: Callable[[Spectrum, Vector], Matrix], alphas: Floats) -> Matrix:
        return formula(self, alphas) if alphas.ndim == 2 else super()._criterion(formula, alphas)


class _AccuracyStack(Accuracy):
    by_target = axes("y_norms", "leftover", reach=0)


class StackFactor:
    """All that X alone decides, for g regular members.

    With `frames`, of shape (g, p, r), the scaled columns are taken only along those r directions.
    """

    def __init__(
        self, stack: StatisticsStack, penalty: Penalty, frames: Floats | None = None
    ) -> None:
        self.penalty = penalty
        self.frames = frames
        self.variances = stack.x_squares / stack.weight[:, None]
        self.scale = _scales(stack, penalty)
        unit, self.norms = _with_unit_columns(_scaled_gram(stack, penalty, frames))
        self.lower = np.linalg.cholesky(unit)
        roots = (self.lower * self.norms[:, :, None]).transpose(0, 2, 1)
        self.left, self.d, self.vectors = graded_svds(roots, _CONDITION)
        sizes = self.norms
        if frames is not None:
            self.vectors = frames @ self.vectors
            sizes = np.sqrt(np.diagonal(_scaled_gram(stack, penalty), axis1=1, axis2=2))
        self.reach = np.linalg.norm(self.vectors * sizes[:, :, None], axis=1)

    def to_device(self, other: object) -> "StackFactor":
        return self

    def project(self, stack: StatisticsStack, tolerance: float) -> "DecompositionStack":
        _, xy, yy = _cross_products(stack, self.penalty)
        xy = xy / self.scale[:, :, None]
        if self.frames is not None:
            xy = self.frames.transpose(0, 2, 1) @ xy
        along_root = np.linalg.solve(self.lower, xy / self.norms[:, :, None])
        residual = np.maximum(yy - (along_root**2).sum(axis=1), 0)
        projections = self.left.transpose(0, 2, 1) @ along_root
        t = yy.shape[1]
        spectrum = SpectrumStack(
            np.repeat(self.d, t, axis=0),
            projections.transpose(1, 0, 2).reshape(self.d.shape[1], -1),
            residual.ravel(),
            np.repeat(stack.n_samples, t),  # type: ignore[arg-type]
            int(self.penalty.fit_intercept),
        )
        reach = np.repeat(self.reach, t, axis=0)
        y_norms = np.sqrt(yy.ravel())
        accuracy = _AccuracyStack(
            True, _NOISE, tolerance, reach, y_norms, np.zeros_like(y_norms), 0.0, _NOISE
        )
        return DecompositionStack(spectrum, accuracy, self, stack)


@dataclass(frozen=True)
class DecompositionStack:
    """Its targets are those of the first member, then those of the second, and so on."""

    spectrum: SpectrumStack
    accuracy: Accuracy
    factor: StackFactor
    statistics: StatisticsStack

    @property
    def directions(self) -> Floats:
        """V in the data's units. Shape (g, p, r)."""
        return self.factor.vectors / self.factor.scale[:, :, None]

    def coef(self, alpha: Vector) -> tuple[Floats, Matrix]:
        """Each target's at its own alpha, shape (g, t, p), and the intercepts, shape (g, t)."""
        n_members, rank = self.factor.d.shape
        canonical = self.spectrum.canonical_coef(alpha).T.reshape(n_members, -1, rank)
        coef = canonical @ self.directions.transpose(0, 2, 1)
        return coef, intercepts(self.statistics, self.factor.penalty, coef)

    def are_accurate(self) -> Mask:
        """Whether each member is within the tolerance at every alpha."""
        errors = self.accuracy.error(self.spectrum, np.zeros(1))
        return errors.reshape(len(self.statistics), -1).max(axis=1) <= self.accuracy.tolerance

    def squared_errors_of(self, test: StatisticsStack) -> Callable[[Floats], Floats]:
        """Σ w e² over each member's `test` rows, at each target's alphas. Shape (g, t, a)."""
        train = self.statistics
        gap = test.mean_less(train) if self.factor.penalty.fit_intercept else test.mean
        xx, xy, yy = test.about(gap)
        directions = self.directions
        products = (directions.transpose(0, 2, 1) @ xx @ directions)[:, None]
        cross = (xy.transpose(0, 2, 1) @ directions)[:, :, None, :]
        d = self.factor.d[:, None, :, None]
        z = self.spectrum.projections.T.reshape(*yy.shape, -1, 1)

        def squared_errors(alphas: Floats) -> Floats:
            coef = d * z / (d**2 + alphas[:, :, None, :])
            fitted = np.einsum("gtra,gtra->gta", coef, products @ coef)
            return yy[..., None] + fitted - 2 * (cross @ coef)[:, :, 0]

        return squared_errors

    def members(self) -> list[Decomposition]:
        factor = self.factor
        whole = self.spectrum
        _, p, t = self.statistics.xy.shape
        # There are no unpenalised columns.
        unpenalised = np.zeros((0, 0)), np.zeros((0, p)), np.zeros((0, t))
        members = []
        for i, (x_mean, y_mean) in enumerate(self.statistics.means()):
            own = slice(i * t, (i + 1) * t)
            n_samples = int(self.statistics.n_samples[i])
            spectrum = Spectrum(
                factor.d[i],
                whole.projections[:, own],
                whole.residual[own],
                n_samples,
                whole.n_unpenalised,
            )
            basis = Basis(
                factor.vectors[i],
                factor.scale[i],
                factor.variances[i],
                *unpenalised,
                x_mean,
                y_mean,
                factor.penalty.fit_intercept,
            )
            accuracy = Accuracy(
                True,
                _NOISE,
                self.accuracy.tolerance,
                factor.reach[i],
                self.accuracy.y_norms[own],
                self.accuracy.leftover[own],
                0.0,
                _NOISE,
            )
            members.append(Decomposition(spectrum, basis, accuracy))
        return members


def _cross_products(stack: StatisticsStack, penalty: Penalty) -> tuple[Floats, Floats, Matrix]:
    if penalty.fit_intercept:
        return stack.xx, stack.xy, stack.yy
    return stack.about(stack.mean)


def _scales(stack: StatisticsStack, penalty: Penalty) -> Matrix:
    variances = stack.x_squares / stack.weight[:, None]
    return np.broadcast_to(penalty.scale(variances), variances.shape)


def _scaled_gram(stack: StatisticsStack, penalty: Penalty, frames: Floats | None = None) -> Floats:
    """That of the columns in the units of the penalty, along any `frames`."""
    gram = _cross_products(stack, penalty)[0] / _outer(_scales(stack, penalty))
    return gram if frames is None else frames.transpose(0, 2, 1) @ gram @ frames


def _with_unit_columns(xx: Floats) -> tuple[Floats, Matrix]:
    """The Gram matrices of the columns divided by their norms, and those norms."""
    squares = np.diagonal(xx, axis1=1, axis2=2)
    norms = np.sqrt(np.where(squares > 0, squares, 1))
    return xx / _outer(norms), norms


def _outer(rows: Matrix) -> Floats:
    return np.einsum("gi,gj->gij", rows, rows)


def _exceed(matrices: Floats, least: float | Vector) -> Mask:
    """Whether all the eigenvalues of each are above `least`. Cholesky is faster if they are."""
    try:
        np.linalg.cholesky(matrices - np.multiply.outer(least, np.eye(matrices.shape[1])))
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(matrices)[:, 0] > least
    return np.ones(len(matrices), bool)
