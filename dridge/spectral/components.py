"""Principal component regression: the filter that keeps a direction whole or not at all."""

from dataclasses import dataclass

import numpy as np

from dridge.arrays import Matrix, Vector
from dridge.spectral.spectrum import Spectrum


def truncated_rss(spectrum: Spectrum) -> Matrix:
    """The RSS with the first 0, 1, … r components. Shape (r + 1, t)."""
    left_out = np.cumsum(spectrum.projections[::-1] ** 2, axis=0)[::-1]
    return spectrum.residual + np.pad(left_out, ((0, 1), (0, 0)))


def truncated_noise(spectrum: Spectrum, power: int = 1) -> Matrix:
    """RSS / (n − k) to this `power` with 0, 1, … r components, and NaN where n = k. (r + 1, t)."""

    def formula(each: Spectrum) -> Matrix:
        df = each.n_samples - each.n_free - np.arange(each.rank + 1)[:, None]
        found = truncated_rss(each) / np.where(df > 0, df, np.nan) ** power
        return np.pad(found, ((0, spectrum.rank - each.rank), (0, 0)), constant_values=np.nan)

    return spectrum.net_of_removed(formula)


def truncated_gcv(spectrum: Spectrum) -> Matrix:
    """n RSS / (n − k)². Shape (r + 1, t)."""
    return spectrum.n_samples * truncated_noise(spectrum, 2)


@dataclass(frozen=True)
class Truncation:
    """Keeps the first `n_components` directions, or as many as GCV prefers."""

    n_components: int | None

    def count(self, spectrum: Spectrum) -> int:
        if self.n_components is not None:
            return min(self.n_components, spectrum.rank)
        return int(np.argmin(np.nan_to_num(truncated_gcv(spectrum).mean(axis=1), nan=np.inf)))

    def stops_short(self, spectrum: Spectrum) -> bool:
        """Whether it would leave out a direction too small for this spectrum to show."""
        return self.n_components is not None and self.n_components < spectrum.rank

    def alpha(self, spectrum: Spectrum) -> Vector:
        """The alpha at which ridge is as sensitive to rounding: the largest d² that is left out."""
        return np.append(spectrum.singular_values**2, 0.0)[[self.count(spectrum)]]

    def canonical_coef(self, spectrum: Spectrum) -> Matrix:
        """The coefficients along V. Shape (r, t)."""
        coef = spectrum.canonical_coef(0.0)
        coef[self.count(spectrum) :] = 0
        return coef
