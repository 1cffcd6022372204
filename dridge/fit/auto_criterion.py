"""What cv="auto" does where a few rows hold most of the weight, or leave-one-out is refused.

GCV and REML count every row alike. So under weights that forget old rows, or that balance rare
classes, they find too little noise and shrink too little. Leave-one-out is right under any weights,
and "weighted gcv" stands in for it where no row can be left out.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dridge.core.arrays import Floats
from dridge.scans.weights import WeightSums
from dridge.selection.bands import with_candidates
from dridge.solvers.problem import FitConfig
from dridge.summaries.statistics import Statistics

#: Weights are uneven if the effective rows, (Σw)² / Σw², are below this share of all.
_UNEVEN = 0.4
#: With so many effective rows, and so many for each column, too small an alpha costs under 1%.
_PLENTY = 10_000
_PLENTY_PER_COLUMN = 100


def depends_on_weights(config: FitConfig) -> bool:
    return config.search.is_auto and config.search.criterion != "loo"


def evenness_of(n_samples: Any, total: Any, norm: Any, n_columns: int) -> Floats:
    """The effective rows as a share of all, for one set of rows or many. 1 where GCV will do."""
    effective = (total / norm) ** 2
    evenness = effective / n_samples
    is_uneven = (evenness < _UNEVEN) & (effective < max(_PLENTY, _PLENTY_PER_COLUMN * n_columns))
    return np.where(is_uneven, evenness, 1.0)


def for_weights(config: FitConfig, weights: WeightSums, n_columns: int) -> FitConfig:
    """The config with "weighted gcv" as its criterion, if the weights call for that."""
    if not depends_on_weights(config) or weights.n_samples == 0:
        return config
    evenness = float(evenness_of(*weights, n_columns))
    if evenness == 1:
        return config

    search = config.search
    if search.truncation is not None:
        return config.with_search(truncation=replace(search.truncation, evenness=evenness))
    weighted = config.with_search(criterion="weighted gcv", evenness=evenness)
    if config.bands is None:
        return weighted
    # Candidates must all be judged by one criterion, so REML cannot take over for some.
    return replace(weighted.with_search(is_auto=False), bands=with_candidates(config.bands))


def for_summary(config: FitConfig, statistics: Statistics, *, has_validation: bool) -> FitConfig:
    """The config for a fit that has no rows to read."""
    if has_validation:
        return config.with_search(criterion="validation", is_auto=False)
    weights = WeightSums(statistics.n_samples, statistics.x_mean.weight, statistics.weight_norm)
    return for_weights(config, weights, statistics.n_features)


def with_fallback(given: FitConfig, weighted: FitConfig) -> tuple[FitConfig, FitConfig | None]:
    """What to try on rows, and what to do if that is leave-one-out and it is refused.

    `weighted` is what `for_weights` has made of the `given` config.
    """
    search = weighted.search
    if search.criterion == "weighted gcv" and search.may_leave_out and weighted.solver != "cg":
        leaving_out = weighted.with_search(criterion="loo", is_auto=True)
        return leaving_out, weighted if given.bands is None else given
    if search.criterion == "loo" and search.is_auto:
        assert given.kernel is not None
        by_reml = given.with_search(criterion="reml", is_auto=False)
        # A curved kernel may rightly pass near every row, and REML then serves it worse.
        is_linear = given.kernel.candidates[0].name == "linear"
        return given.with_search(is_auto=is_linear), by_reml
    return weighted, None
