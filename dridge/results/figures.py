"""The degrees of freedom, the RSS and the noise variance, as every linear fit gives them."""

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.by_target import axes, per_target
from dridge.core.records import record
from dridge.spectral.components import at_count, truncated_noise, truncated_rss
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.spectrum import Spectrum


@record
class Figures:
    """Those of each target at its own alpha."""

    df: Vector  #: not counting the intercept
    rss: Vector
    #: About the mean. None from a decomposition, where it may take summing the rows again.
    y_squares: Vector | None
    noise_variance: Vector
    estimated: str = ""  #: sentences on what is not exact

    by_target = axes("df", "rss", "y_squares", "noise_variance")


def ridge_figures(fit: Decomposition, alpha: Vector) -> Figures:
    rss = per_target(Spectrum.own_rss, fit.spectrum, alpha)
    return Figures(fit.df(alpha), rss, None, fit.spectrum.noise_variance(alpha))


def component_figures(spectrum: Spectrum, count: int) -> Figures:
    rss = at_count(truncated_rss, spectrum, count)
    noise = at_count(truncated_noise, spectrum, count)
    return Figures(np.full(len(rss), float(count)), rss, None, noise)
