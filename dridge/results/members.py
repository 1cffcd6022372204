"""The results of many fits to the same columns, in arrays that have a first axis for the fits."""

from typing import Any

import numpy as np

from dridge.core.arrays import Floats, Matrix
from dridge.core.by_target import axes
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.results.solution import Solution
from dridge.spectral.penalty import Penalty


@record
class Fits:
    """The results of g members. One that has no fit has NaN, and no samples."""

    alpha: Matrix  # (g, t)
    coef: Any  # (g, t, p), and `Lazy` if it is stored
    intercept: Matrix  # (g, t)
    errors: Matrix  #: the criterion at alpha, shape (g, t)
    n_samples: Matrix  # (g, t)
    means: Matrix  #: of the training rows, which stand for what is missing. Shape (g, p)
    #: 1 for each unpenalised level that had no rows. Shape (g, t, p), or (g, t, 0) if none can.
    unestimated: Floats

    by_target = axes(alpha=0, coef=0, intercept=0, errors=0, n_samples=0, means=0, unestimated=0)

    @classmethod
    def of_nothing(cls, g: int, t: int, penalty: Penalty) -> "Fits":
        p = len(penalty.factors)
        return cls(
            alpha=np.full((g, t), np.nan),
            coef=np.full((g, t, p), np.nan),
            intercept=np.full((g, t), np.nan),
            errors=np.full((g, t), np.nan),
            n_samples=np.zeros((g, t)),
            means=np.zeros((g, p)),
            unestimated=np.zeros((g, t, p if penalty.unpenalised_spans else 0)),
        )

    @classmethod
    def of(cls, solution: Solution) -> "Fits":
        """The results of one member, from its own solution."""
        fits = cls.of_nothing(1, len(solution.alpha), solution.penalty)
        fits.alpha[0] = solution.alpha
        fits.coef[0] = solution.coef
        fits.intercept[0] = solution.intercept
        fits.n_samples[0] = solution.sample_counts
        fits.means[0] = solution.training_means if solution.means is None else solution.means
        if solution.selection is not None:
            fits.errors[0] = solution.selection.least_errors
        if solution.penalty.unpenalised_spans:
            for target in np.flatnonzero(solution.sample_counts).tolist():
                effects = solution.of_target(target)[0].fixed_effects
                assert effects is not None
                fits.unestimated[0, target, effects.empty] = 1
        return fits


def fits_bytes(g: int, p: int, t: int) -> int:
    return array_bytes(coef=(g, t, p), means=(g, p), of_targets=(4, g, t))
