"""Principal component regression: the filter that keeps a direction whole or not at all."""

from collections.abc import Callable

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.by_target import per_target
from dridge.spectral.spectrum import Spectrum


def truncated_rss(spectrum: Spectrum) -> Matrix:
    """The RSS with the first 0, 1, … r components. Shape (r + 1, t)."""
    left_out = np.cumsum(spectrum.projections[::-1] ** 2, axis=0)[::-1]
    return spectrum.residual + np.pad(left_out, ((0, 1), (0, 0)))


def truncated_noise(spectrum: Spectrum, power: int = 1) -> Matrix:
    """RSS / (n − k) to this `power` with 0, 1, … r components, and NaN where n = k. (r + 1, t)."""

    def formula(each: Spectrum) -> Matrix:
        df = each.n_contrasts - np.arange(each.rank + 1)[:, None]
        found = truncated_rss(each) / np.where(df > 0, df, np.nan) ** power
        return np.pad(found, ((0, spectrum.rank - each.rank), (0, 0)), constant_values=np.nan)

    return spectrum.net_of_removed(formula)


def truncated_gcv(spectrum: Spectrum) -> Matrix:
    """n RSS / (n − k)². Shape (r + 1, t)."""
    return spectrum.n_samples * truncated_noise(spectrum, 2)


def at_count(formula: Callable[[Spectrum], Matrix], spectrum: Spectrum, count: int) -> Vector:
    """One of those above, with so many components. Shape (t,)."""
    return per_target(lambda tile: formula(tile)[count], spectrum)
