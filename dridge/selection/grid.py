"""The automatic grid of alphas, and the one curve on it that targets share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dridge.core.arrays import Floats, Matrix, Vector
from dridge.core.by_target import in_tiles, per_target
from dridge.spectral.spectrum import Spectrum

_PER_DECADE = 5


def automatic_grid(spectrum: Spectrum, dispersion: float | None = None) -> Vector:
    """Ascending alphas, from where the fit is least squares to where nothing of it is left."""
    if spectrum.rank == 0:
        return np.ones(1)
    lowest, highest = grid_ends(spectrum.net_if_all_are(), dispersion)
    return even_grid(lowest.min(), highest.max())


def grid_ends(spectrum: Spectrum, dispersion: float | None = None) -> tuple[Vector, Vector]:
    """The powers of 10 that each target's alphas are to cover."""
    d = spectrum.singular_values
    # With many rows or little noise the best alpha lies far below the least d². The estimate of
    # Hoerl, Kennard and Baldwin says how far.
    depth: float | Vector = 1e-4
    if dispersion is not None:
        depth = 1 / np.maximum(100 * per_target(_signal, spectrum) / dispersion, 1e4)
    elif not spectrum.interpolates:
        noise = spectrum.residual / spectrum.least_squares_residual_df
        signal = per_target(_signal, spectrum)
        estimate = np.divide(noise, signal, out=np.ones_like(noise), where=signal > 0)
        depth = np.clip(estimate / 100, 1e-10, 1e-3)
    return 2 * np.log10(d[..., -1]) + np.log10(depth), 2 * np.log10(d[..., 0]) + 4


def _signal(spectrum: Spectrum) -> Vector:
    """The mean square of least squares' coefficients along V, times the least d²."""
    d = spectrum.singular_values[..., None, :]
    return spectrum.weighted_squares((d[..., -1:] / d) ** 2)[0] / spectrum.rank


def even_grid(lowest: float, highest: float) -> Vector:
    """Ascending alphas, evenly spaced in their logarithms, that cover these powers of 10."""
    first, last = covering_steps(lowest, highest)
    return alphas_at(np.arange(first, last + 1))


def covering_steps(lowest: ArrayLike, highest: ArrayLike) -> tuple[Any, Any]:
    """The first and the last step of `even_grid`. Rounding does not add a step."""
    ends = np.round(_PER_DECADE * np.array([lowest, highest]), 6)
    return np.floor(ends[0]), np.ceil(ends[1])


def alphas_at(steps: Floats) -> Floats:
    return 10.0 ** (steps / _PER_DECADE)


def common_grid(grids: list[Vector]) -> Vector:
    """The automatic grid that spans these."""
    powers = np.log10(np.concatenate(grids))
    return even_grid(powers.min(), powers.max())


def shared_curve(*errors: Matrix) -> Vector:
    """The mean over targets. One with no finite error (REML of a constant) has no say."""
    total: Any = 0.0
    count = 0
    for each in errors:
        for (tile,) in in_tiles(each):
            informative = np.isfinite(tile).any(axis=0)
            total += tile[:, informative].sum(axis=1)
            count += informative.sum()
    return total / max(count, 1)
