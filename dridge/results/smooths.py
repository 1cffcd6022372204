"""The smooths of a formula as a fit has them, with their uncertainty."""

from functools import partial

import numpy as np

from dridge.core.arrays import Floats
from dridge.results.solution import Solution
from dridge.results.uncertainty import uncertainty_of


def smooth_columns(solution: Solution) -> dict[str, slice]:
    """Where each smooth lies in the matrix, by its name."""
    formula = solution.features.formula
    smooths = [term.name for term in formula.terms if term.is_smooth] if formula else []
    return {name: solution.features.term_columns[name] for name in smooths}


def smooth_covariances(solution: Solution) -> tuple[Floats, ...]:
    """The posterior covariance of each smooth's coefficients. Shape (t, columns, columns)."""
    if solution.smooths:
        return solution.smooths
    spans = smooth_columns(solution).values()
    return tuple(solution.of_plain_fits(partial(_covariances, own)) for own in spans)


def _covariances(own: slice, plain: Solution) -> Floats:
    uncertainty = uncertainty_of(plain, "The interval of a smooth")
    columns = np.arange(own.start, own.stop)
    by_alpha = {alpha: uncertainty.covariance(alpha, columns) for alpha in set(plain.alpha)}
    unit = np.array([by_alpha[alpha] for alpha in plain.alpha])
    return unit * uncertainty.dispersion()[:, None, None]
