"""Each band's or term's share of a linear model's predictions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from dridge.core.arrays import Array, Mask, Matrix, level_mask
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.estimators.new_levels import blank_unestimated
from dridge.estimators.offsets import offsets
from dridge.results.solution import Solution
from dridge.scans.predict import predict

#: The key of the columns that are in no band.
UNPENALISED = "unpenalised"


def shares(data: Data, solution: Solution, coef: Matrix) -> dict[Hashable, Array | da.Array]:
    """Each has the shape (rows, t)."""
    zeros = np.zeros(len(coef))
    is_level = level_mask(data.features.spans, coef.shape[1])
    may_be_unknown = is_level & (solution.penalty.factors == 0)
    found = {}
    for name, is_own in _columns(solution):
        found[name] = predict(data, np.where(is_own, coef, 0.0), zeros)
        if may_be_unknown[is_own].any():
            found[name] = blank_unestimated(found[name], data, solution)
    formula = solution.features.formula
    if formula is not None and formula.offset is not None:
        found[formula.offset.terms[0].name] = offsets(data, len(coef))
    return found


def _columns(solution: Solution) -> Iterator[tuple[Hashable, Mask]]:
    features = solution.features
    if features.formula is not None:
        for name, own in features.term_columns.items():
            yield name, level_mask(((own.start, own.stop),), features.width)
        return
    choice = solution.bands if solution.glm is None else solution.glm.tuning
    if choice is None or choice.bands is None:
        raise ValueError("predict_bands needs a model that was fitted with bands or a formula.")
    band_of = choice.bands.band_of
    yield from ((name, band_of == band) for band, name in enumerate(choice.bands.names))
    if band_of.min() < 0:
        yield UNPENALISED, band_of < 0
