"""Whether a large factor can be eliminated, and whether that is faster than the dense fit."""

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import sizes_of
from dridge.solvers.problem import FitConfig

#: The cost of one of elimination's operations, in those of dense algebra. Moving a value of a
#: target costs as many as the second number, and starting a factorization as many as the third.
_COST = 1.0
_FOR_EACH_VALUE = 500
_FOR_EACH_ALPHA = 5e7
#: About how many factorizations the automatic grid takes.
_GRID = 80


def obstacle(config: FitConfig, features: Schema) -> str:
    """What a fit asks for that keeps its largest factor from being eliminated, if anything."""
    search = config.search
    if config.kernel is not None or search.truncation is not None or config.has_penalty_matrix:
        return "a kernel, PCR or a penalty_matrix"
    if config.solver not in ("auto", "gram"):
        return f'solver="{config.solver}"'
    if search.positive:
        return "positive=True"
    if search.criterion == "loo":
        return "leave-one-out"
    if search.totals_kind is not None:
        return "this scoring"
    if search.alphas is not None and not search.alphas.all() and config.penalises_levels:
        return "an alpha of 0 among others"
    if config.factors is not None:
        own = [config.factors[slice(*span)] for span in features.spans]
        if any(factors.any() and not factors.all() for factors in own):
            return "a penalty_factor of 0 for only some levels"
    largest = max(features.spans, key=lambda span: span[1] - span[0])
    for span in (largest, *features.slope_spans):
        if config.bands is not None and np.ptp(config.bands.bands.band_of[slice(*span)]):
            return "bands that split it"
    return ""


def is_faster_than_dense(config: FitConfig, features: Schema, t: int, n_rows: float) -> bool:
    """By a count of operations. A dense path is one decomposition, whatever its length."""
    p = features.width
    if config.solver != "auto" or n_rows <= p:
        return False
    search = config.search
    sizes = sizes_of(features.spans)
    k = p - sum(sizes)
    each = k**3 + p * t * (2 * k + _FOR_EACH_VALUE) + _FOR_EACH_ALPHA
    if config.penalises_levels:
        # Slopes that are as many as the largest factor's levels are most likely eliminated with it.
        largest = max(sizes)
        n_eliminated = min(sizes_of(features.slope_spans).count(largest) + 1, sizes.count(largest))
        n_others = sum(sizes) - n_eliminated * largest
        each += n_others**3 + 4 * p * k**2
    if search.one_alpha is not None or config.optimises_bands:  # dense algebra is repeated too
        return _COST * each <= p**3 + p * t * (2 * p + _FOR_EACH_VALUE)
    count = _GRID if search.alphas is None else len(np.unique(search.alphas))
    own_alphas = t * search.per_target * (each - p * (t - 1) * (2 * k + _FOR_EACH_VALUE))
    return _COST * (count * each + own_alphas) <= 8 * p**3 + 4 * p**2 * t
