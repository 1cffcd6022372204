"""The smooths of a formula as a fit has them, with their uncertainty."""

from functools import partial

import numpy as np

from dridge.core.arrays import Floats, Indices
from dridge.results.solution import Solution
from dridge.results.uncertainty import uncertainty_of


def smooth_columns(solution: Solution) -> dict[str, slice]:
    """Where each smooth lies in the matrix, by its name."""
    formula = solution.features.formula
    smooths = [term.name for term in formula.terms if term.is_smooth] if formula else []
    return {name: solution.features.term_columns[name] for name in smooths}


def smooth_covariances(solution: Solution) -> tuple[Floats, ...]:
    """The posterior covariance of each smooth's coefficients. Shape (t, columns, columns)."""
    spans = smooth_columns(solution).values()
    if solution.smooths or not spans:
        return solution.smooths
    columns = np.r_[*spans]
    whole = solution.of_plain_fits(partial(_covariances, columns))
    places = (np.searchsorted(columns, [own.start, own.stop]) for own in spans)
    return tuple(whole[:, start:stop, start:stop].copy() for start, stop in places)


def _covariances(columns: Indices, plain: Solution) -> Floats:
    uncertainty = uncertainty_of(plain, "The interval of a smooth")
    by_alpha = {alpha: uncertainty.covariance(alpha, columns) for alpha in set(plain.alpha)}
    unit = np.array([by_alpha[alpha] for alpha in plain.alpha])
    return unit * uncertainty.dispersion()[:, None, None]
