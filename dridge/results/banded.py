"""What a fit has besides its coefficients where each band of columns has its own alpha."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Vector
from dridge.core.records import record
from dridge.results.scattering import scattered
from dridge.selection.bands import Bands


@record
class BandFit:
    """A band's alpha is its target's alpha times the band's factor in that target's candidate."""

    bands: Bands
    factors: Matrix  #: of the candidates that any target took, shape (candidates, bands)
    candidate_of: Indices
    #: The bands whose alpha is infinite, though their factor is merely vast. (t, bands) or (bands,)
    is_off: Mask
    band_df: Matrix  # (t, bands)
    #: The rank of the unpenalised columns, or that in each target's rows.
    n_unpenalised: int | Vector
    rss: Vector
    y_squares: Vector  #: about the mean
    noise_variance: Vector
    column_variances: Vector
    criterion: str
    errors: Vector  #: the criterion: each target's own, or the mean if they share their alphas
    per_target: bool
    notice: str = ""  #: on a search that ended on the edge of its grid, or did not converge
    scoring: str | None = None  #: the name of the score that the errors are minus
    #: At an optimum of REML, the standard error of each variance as a share of it. (t, bands)
    variance_errors: Matrix | None = None

    def alphas(self, alpha: Vector) -> Matrix:
        """Each target's for each band, given its own `alpha`. Shape (t, bands)."""
        return np.where(self.is_off, np.inf, alpha[:, None] * self.factors[self.candidate_of])

    def variances(self, alpha: Vector) -> Matrix:
        """The prior variance of each band's scaled coefficients. Shape (t, bands)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.noise_variance[:, None] / self.alphas(alpha)

    @property
    def df(self) -> Vector:
        return self.n_unpenalised + self.band_df.sum(axis=1)

    def columns_off(self, targets: slice) -> Mask:
        is_off = np.broadcast_to(self.is_off, self.band_df.shape)
        return np.asarray(self.bands.of_columns(is_off[targets], False))

    @classmethod
    def joined(cls, fits: Sequence["BandFit"], part_of: Indices, largest: int) -> "BandFit":
        """From those of the parts. What concerns the columns is of the `largest` part."""

        def of_parts(name: str) -> Matrix:
            return scattered([getattr(fit, name) for fit in fits], part_of, axis=0)

        factors = scattered([fit.factors[fit.candidate_of] for fit in fits], part_of, axis=0)
        n_unpenalised = [np.full(len(fit.rss), fit.n_unpenalised) for fit in fits]
        has_errors = all(fit.variance_errors is not None for fit in fits)
        return replace(
            fits[largest],
            variance_errors=of_parts("variance_errors") if has_errors else None,
            factors=factors,
            candidate_of=np.arange(len(part_of)),
            is_off=of_parts("is_off") == 1,
            n_unpenalised=scattered(n_unpenalised, part_of),
            band_df=of_parts("band_df"),
            rss=of_parts("rss"),
            y_squares=of_parts("y_squares"),
            noise_variance=of_parts("noise_variance"),
            errors=of_parts("errors"),
            notice=next((fit.notice for fit in fits if fit.notice), ""),
        )
