"""The solution of a fit in which each band of columns has its own alpha."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from dridge.arrays import Indices, Mask, Matrix, Vector
from dridge.by_target import take
from dridge.errors import advice
from dridge.records import record
from dridge.results.deferred import DeferredPrimal
from dridge.results.parted import columns_of, scattered
from dridge.results.path import RidgePath
from dridge.results.solution import LinearSolution
from dridge.selection.bands import Bands
from dridge.spectral.accuracy import TOLERANCE


@record
class BandedSolution(LinearSolution):
    """A band's alpha is its target's `alpha` times the band's factor in that target's part.

    It keeps one set of statistics. A part's decomposition is made when uncertainty first needs it.
    """

    _: KW_ONLY
    bands: Bands
    factors: Matrix  #: of the candidates that any target took, shape (parts, bands)
    part_of: Indices
    #: The bands whose alpha is infinite, though their factor is merely vast. (t, bands) or (bands,)
    is_off: Any
    band_df: Matrix  # (t, bands)
    n_free: int  #: the rank of the unpenalised columns
    rss: Vector
    y_squares: Vector  #: about the mean
    noise_variance: Vector
    column_variances: Vector
    criterion: str
    errors: Vector  #: the criterion: each target's own, or the mean if they share their alphas
    per_target: bool
    notice: str = ""  #: on a search that ended on the edge of its grid, or did not converge

    @property
    def band_alphas(self) -> Matrix:
        """Shape (t, bands)."""
        return np.where(self.is_off, np.inf, self.alpha[:, None] * self.factors[self.part_of])

    @property
    def df(self) -> Vector:
        return self.n_free + self.band_df.sum(axis=1)

    @property
    def variances(self) -> Matrix:
        """The prior variance of each band's scaled coefficients. Shape (t, bands)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.noise_variance[:, None] / self.band_alphas

    @cached_property
    def parts(self) -> tuple[LinearSolution, ...]:
        """For each row of `factors`, the ordinary fit of its targets."""
        if (statistics := self.statistics) is None:
            raise ValueError(
                "Uncertainty needs the statistics of the rows, which this model did not keep. "
                + advice("Fit it with {store_basis}.", store_basis=True)
            )
        shared = ("solver", "n_samples", "n_dropped", "features", "targets")

        def part(factors: Vector, own: Indices) -> LinearSolution:
            factors = self.penalty.factors * self.bands.of_columns(factors)
            penalty, tolerance = (
                replace(self.penalty, factors=factors),
                TOLERANCE[statistics.precision],
            )
            later = DeferredPrimal(take(statistics, own), penalty, tolerance, True)
            return LinearSolution(
                **{name: getattr(self, name)[own] for name in ("alpha", "coef", "intercept")},
                **{name: getattr(self, name) for name in shared},
                penalty=penalty,
                path=RidgePath(np.unique(self.alpha[own]), later, 2),
            )

        return tuple(map(part, self.factors, columns_of(self.part_of)))

    def by_part(self, function: Callable[[LinearSolution], Any], axis: int = -1) -> Any:
        return scattered([function(part) for part in self.parts], self.part_of, axis)

    def left_out(self, targets: slice = slice(None)) -> Mask:
        is_off = np.broadcast_to(self.is_off, self.band_df.shape)
        return np.asarray(self.bands.of_columns(is_off[targets], False))

    def decomposition(self, purpose: str) -> NoReturn:
        raise ValueError(
            f"{purpose} follows one alpha, and a BandedRidgeCV has one for each band. Fit RidgeCV "
            "with a penalty_factor."
        )
