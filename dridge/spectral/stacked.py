"""The decompositions of many small sets of rows at once, by batched algebra.

It serves the members of a stack that are regular: tall, with every column penalised, and far from
dependent. They are decomposed as `PrimalFactor` would decompose each, which the others are left to.
"""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Floats, Mask, Matrix, Vector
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
#: Its sums of squares, and their reciprocals, are below this.
_LARGEST = 1e100
_NOISE = ROUNDING[True, "float64"].noise


def are_regular(stack: StatisticsStack, penalty: Penalty) -> Mask:
    """Each has twice as many rows as columns, so that no criterion needs another to take over."""
    p = stack.n_features
    if penalty.rotation is not None or not penalty.factors.all():
        return np.zeros(len(stack.weight), bool)
    with np.errstate(all="ignore"):
        centred = np.hstack([stack.x_squares, stack.yy])
        about_zero = centred + stack.weight[:, None] * (stack.origin + stack.offset) ** 2
    is_regular = ((centred > 1 / _LARGEST) & (about_zero < _LARGEST)).all(axis=1)
    is_regular &= stack.n_samples - penalty.fit_intercept >= 2 * p
    xx, _, _ = _cross_products(stack.take(is_regular), penalty)
    unit, _ = _with_unit_columns(xx)
    is_regular[is_regular] = np.linalg.eigvalsh(unit)[:, 0] > _CONDITION**-2
    return is_regular


class SpectrumStack(Spectrum):
    """Each target has its own rows, so `singular_values` has shape (t, r), and `n_samples` (t,).

    Terms for each alpha and direction then have shape (t, a, r). It gives the criteria alone.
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


class _AccuracyStack(Accuracy):
    by_target = axes("y_norms", "leftover", reach=0)


class StackFactor:
    """All that X alone decides, for g regular members."""

    def __init__(self, stack: StatisticsStack, penalty: Penalty) -> None:
        self.penalty = penalty
        self.variances = stack.x_squares / stack.weight[:, None]
        self.scale = np.broadcast_to(penalty.scale(self.variances), self.variances.shape)
        xx, _, _ = _cross_products(stack, penalty)
        unit, self.norms = _with_unit_columns(xx)
        self.lower = np.linalg.cholesky(unit)
        sizes = self.norms / self.scale
        roots = (self.lower * sizes[:, :, None]).transpose(0, 2, 1)
        self.left, self.d, self.vectors = graded_svds(roots, _CONDITION)
        self.reach = np.linalg.norm(self.vectors * sizes[:, :, None], axis=1)

    def to_device(self, other: object) -> "StackFactor":
        return self

    def project(self, stack: StatisticsStack, tolerance: float) -> "DecompositionStack":
        _, xy, yy = _cross_products(stack, self.penalty)
        along_root = np.linalg.solve(self.lower, xy / self.norms[:, :, None])
        residual = np.maximum(yy - (along_root**2).sum(axis=1), 0)
        projections = self.left.transpose(0, 2, 1) @ along_root
        t = yy.shape[1]
        spectrum = SpectrumStack(
            np.repeat(self.d, t, axis=0),
            projections.transpose(1, 0, 2).reshape(stack.n_features, -1),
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

    def coef(self, alpha: Vector) -> tuple[Floats, Matrix]:
        """Each target's at its own alpha, shape (g, t, p), and the intercepts, shape (g, t)."""
        factor = self.factor
        n_members, p = factor.d.shape
        canonical = self.spectrum.canonical_coef(alpha).T.reshape(n_members, -1, p)
        coef = canonical @ factor.vectors.transpose(0, 2, 1) / factor.scale[:, None, :]
        if not factor.penalty.fit_intercept:
            return coef, np.zeros(coef.shape[:2])
        means = self.statistics.origin + self.statistics.offset
        return coef, means[:, p:] - (coef @ means[:, :p, None])[:, :, 0]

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
    return stack.about_zero()


def _with_unit_columns(xx: Floats) -> tuple[Floats, Matrix]:
    """The Gram matrices of the columns divided by their norms, and those norms."""
    norms = np.sqrt(np.diagonal(xx, axis1=1, axis2=2))
    return xx / norms[:, :, None] / norms[:, None, :], norms
