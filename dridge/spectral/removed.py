"""Finds the directions among the rows that were taken out of both X and y before the fit.

Removing a trend or monthly means from wide data leaves a few directions that no column has and
that y lacks too. Least squares then seems to fit y perfectly with degrees of freedom to spare, and
every criterion that counts them chooses an alpha of 0.
"""

import dataclasses

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.spectrum import Removed, Spectrum
from dridge.spectral.sums import column_squares

#: What is left along such a direction, as a share of what a typical one holds. Anomalies that were
#: worked out in float32 from values a thousand times their size stay below it.
_ROUNDING = 1e-3
#: How far it must also lie below its neighbours, in X and in y. A spectrum that merely fades out
#: has no such step, nor has the last direction of a square matrix, except by rare chance.
_STEP_IN_X = 30
_STEP_IN_Y = 100


def with_removed(
    spectrum: Spectrum, accuracy: Accuracy, n_columns: float, cutoff: float
) -> Spectrum:
    """`spectrum` of so many columns, told of its removed directions if it has any.

    With the columns at norm 1, a singular value below the `cutoff` would have been taken for 0.
    """
    n_contrasts = spectrum.n_contrasts
    d = spectrum.singular_values
    # Fewer than half go, and the columns outnumber the rest: else a perfect fit is just that.
    kept = np.arange(n_contrasts // 2 + 1, min(len(d) + 1, n_columns, n_contrasts), dtype=np.intp)
    if not len(kept):
        return spectrum
    following = np.append(d, 0.0)[kept]
    unresolved = cutoff * accuracy.condition(spectrum) * d[-1]
    is_step = d[kept - 1] >= _STEP_IN_X * np.maximum(following, unresolved)
    for k in kept[is_step & (following <= _ROUNDING * _typical(d))].tolist():
        z = spectrum.projections
        count = n_contrasts - k
        left = np.sqrt((spectrum.residual + column_squares(z[k:])) / count)
        neighbours = z[max(k - max(count, 8), 0) : k]
        most = np.minimum(_ROUNDING * _typical(z[:k]), _typical(neighbours) / _STEP_IN_Y)
        if (left < most).any():
            return dataclasses.replace(spectrum, removed=Removed(count, left <= most))
    return spectrum


def _typical(values: Matrix) -> Vector:
    return np.sqrt((values**2).mean(axis=0))
