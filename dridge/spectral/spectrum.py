"""The singular values of the data, from which every criterion follows at any alpha."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dridge.core.arrays import Floats, Mask, Matrix, Vector, spans
from dridge.core.by_target import axes, per_target
from dridge.core.records import record
from dridge.spectral.sums import column_squares

#: The values in one array of a batch of alphas.
_BATCH = 2**15
#: It keeps a criterion finite at the alphas that are far too small.
_LARGEST_EXPONENT = 200.0


@record
class Removed:
    """Directions among the rows that were taken out of X and y before the fit, as a trend is."""

    count: int
    targets: Mask  #: which have nothing along them, shape (t,)

    by_target = axes("targets")


@record
class Spectrum:
    """The penalised columns as U diag(d) Vᵀ, reduced to what every alpha needs.

    The columns are weighted and scaled, and the intercept and unpenalised columns are projected
    out of them and of y. Methods take alphas of shape (a,); results with a target axis are (a, t).
    """

    singular_values: Vector  # d, shape (r,), positive and descending
    projections: Matrix  # z = Uᵀy, shape (r, t)
    residual: Vector  # the RSS of least squares, shape (t,)
    n_samples: int  # n
    n_unpenalised: int  # m, the rank of what is not penalised, the intercept included
    removed: Removed | None = None

    by_target = axes("residual", "projections", "removed")

    @property
    def rank(self) -> int:
        return self.singular_values.shape[-1]

    @property
    def n_contrasts(self) -> int:
        """n − m: the rows, less what is fitted without a penalty."""
        return self.n_samples - self.n_unpenalised

    @property
    def least_squares_residual_df(self) -> int:
        return self.n_contrasts - self.rank

    @property
    def interpolates(self) -> bool:
        """Whether least squares passes through every row."""
        return self.least_squares_residual_df == 0

    @property
    def has_few_spare_rows(self) -> bool:
        """Whether least squares leaves some degrees of freedom, but fewer than it uses."""
        return 0 < self.least_squares_residual_df < self.rank

    def sum_of(self, terms: Floats) -> Matrix:
        """Terms for each alpha and direction, summed over the directions. Shape (a, 1)."""
        return terms.sum(axis=1, keepdims=True)

    def weighted_squares(self, weights: Floats) -> Matrix:
        """Σ weight · z² over the directions, for each alpha's row of weights. Shape (a, t)."""
        return weights @ self.projections**2

    def net(self) -> "Spectrum":
        """The spectrum with the removed directions counted as unpenalised columns would be."""
        assert self.removed is not None
        kept = self.n_contrasts - self.removed.count
        return Spectrum(
            self.singular_values[:kept],
            self.projections[:kept],
            np.zeros_like(self.residual),
            self.n_samples,
            self.n_samples - kept,
        )

    def net_if_all_are(self) -> "Spectrum":
        """Its `net`, if the directions were removed from every target."""
        return self.net() if self.removed and self.removed.targets.all() else self

    def net_of_removed(self, formula: Callable[["Spectrum"], np.ndarray]) -> np.ndarray:
        """A formula whose last axis is the targets', from `net` for those that it applies to."""
        if self.removed is None:
            return formula(self)
        return np.where(self.removed.targets, formula(self.net()), formula(self))

    def in_batches(self, formula: Callable[[Vector], Floats], alphas: Vector) -> Floats:
        """A formula of many alphas, in a working space that does not grow with them."""
        step = max(_BATCH // max(self.singular_values.size, len(self.residual), 1), 16)
        return np.concatenate([formula(alphas[some]) for some in spans(len(alphas), step)])

    @property
    def _eigenvalues(self) -> Matrix:
        """d², with an axis for the alphas."""
        return self.singular_values[..., None, :] ** 2

    def inverses(self, alphas: Vector) -> Matrix:
        """1 / (d² + α). Shape (a, r)."""
        return 1 / (self._eigenvalues + alphas[..., None])

    def filter_factors(self, alphas: Vector) -> Matrix:
        """Share of each direction that survives, d² / (d² + α). Shape (a, r)."""
        return self._eigenvalues / (self._eigenvalues + alphas[..., None])

    def shrinkage(self, alphas: Vector) -> Matrix:
        """Share of each direction that is lost, α / (d² + α). Shape (a, r)."""
        return alphas[..., None] * self.inverses(alphas)

    def canonical_coef(self, alpha: float | Vector) -> Matrix:
        """The coefficients along V at one alpha, or at one for each target. Shape (r, t)."""
        d = np.atleast_2d(self.singular_values).T
        return self.projections * (d / (d**2 + alpha))

    def df(self, alphas: Vector) -> Vector:
        """Σ d² / (d² + α)."""
        return self.in_batches(lambda some: self.filter_factors(some).sum(axis=1), alphas)

    def residual_df(self, alphas: Vector) -> Vector:
        """n − k, summed so that nothing cancels as α → 0."""
        return self.least_squares_residual_df + self.shrinkage(alphas).sum(axis=1)

    def own_rss(self, alpha: Vector) -> Vector:
        """That of each target at its own alpha."""
        return self.residual + column_squares(self.shrinkage(alpha).T * self.projections)

    def rss(self, alphas: Vector) -> Matrix:
        return self.residual + self.weighted_squares(self.shrinkage(alphas) ** 2)

    def noise_variance(self, alpha: Vector) -> Vector:
        """RSS / (n − k) of each target at its own alpha; NaN where n = k."""

        def formula(own: Vector, spectrum: Spectrum) -> Vector:
            df = spectrum.residual_df(own)
            return spectrum.own_rss(own) / np.where(df > 0, df, np.nan)

        return per_target(lambda tile, own: tile.net_of_removed(partial(formula, own)), self, alpha)

    def fits_most_rows(self, alpha: Vector) -> Mask:
        """Whether each target, at its own alpha, uses over half of the rows' degrees of freedom."""
        if np.all(2 * self.rank <= self.n_contrasts) and self.removed is None:
            return np.zeros(len(alpha), bool)
        distinct, which = np.unique(alpha, return_inverse=True)
        return self.net_of_removed(lambda each: 2 * each.df(distinct)[which] > each.n_contrasts)

    def gcv(self, alphas: Vector, evenness: float | Vector = 1.0) -> Matrix:
        """n RSS / (n − k)², times the `uneven_charge` for weights of this `evenness`."""

        def weighted(spectrum: Spectrum, some: Vector) -> Matrix:
            trace = spectrum.n_unpenalised + spectrum.sum_of(spectrum.filter_factors(some))
            return spectrum._gcv(some) * uneven_charge(trace, spectrum.n_samples, evenness)

        return self._criterion(Spectrum._gcv if np.all(evenness == 1) else weighted, alphas)

    def reml(self, alphas: Vector, dispersion: float | None = None) -> Matrix:
        """See `reml_of`."""
        return self._criterion(partial(Spectrum._reml, dispersion=dispersion), alphas)

    def _criterion(self, formula: Callable[["Spectrum", Vector], Matrix], alphas: Vector) -> Matrix:
        def at_each_alpha(spectrum: Spectrum) -> Matrix:
            return spectrum.in_batches(partial(formula, spectrum), alphas)

        return per_target(lambda tile: tile.net_of_removed(at_each_alpha), self)

    def _gcv(self, alphas: Vector) -> Matrix:
        if not self.interpolates:
            shrinkage = self.shrinkage(alphas)
            rss = self.residual + self.weighted_squares(shrinkage**2)
            residual_df = self.least_squares_residual_df + self.sum_of(shrinkage)
            return self.n_samples * rss / residual_df**2
        if self.rank == 0:
            return np.full((len(alphas), len(self.residual)), np.nan)
        # Above and below the line α² cancels, which leaves the limit at α = 0.
        inverses = self.inverses(alphas)
        shares = inverses / inverses.sum(axis=1, keepdims=True)
        return self.n_samples * shares**2 @ self.projections**2

    def _reml(self, alphas: Vector, dispersion: float | None) -> Matrix:
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.interpolates and dispersion is None:  # the two terms' log α cancel
                total = self.weighted_squares(self.inverses(alphas))
                logs = np.log(self._eigenvalues + alphas[..., None])
            else:
                total = self.residual + self.weighted_squares(self.shrinkage(alphas))
                logs = np.log1p(self._eigenvalues / alphas[..., None])
            return reml_of(total, self.sum_of(logs), self.n_contrasts, dispersion)


def reml_of(
    total: Floats, log_determinant: Floats | float, n_contrasts: int, dispersion: float | None
) -> Floats:
    """½[total / φ + (n − m) log 2πφ + Σ log(1 + d²/α)], where `total` is the RSS plus the penalty.

    φ is the `dispersion`, or else total / (n − m), which is its likeliest value.
    """
    if dispersion is None:
        return (n_contrasts * (1 + np.log(2 * np.pi * total / n_contrasts)) + log_determinant) / 2
    return (total / dispersion + n_contrasts * np.log(2 * np.pi * dispersion) + log_determinant) / 2


def uneven_charge(trace: Vector, n_samples: int, evenness: float | Vector) -> Vector:
    """What GCV is multiplied by to approximate leave-one-out, at each `trace` of the hat matrix.

    GCV gives every row the mean leverage, but heavy rows have more, and count for more. `evenness`
    is the effective rows, (Σw)² / Σw², as a share of all.
    """
    exponent = 2 * trace * (1 / evenness - 1) / n_samples
    return np.exp(np.minimum(exponent, _LARGEST_EXPONENT))
