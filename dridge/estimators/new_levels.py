"""New rows with a level that the fit had no rows of.

A penalised level is then at its prior mean of 0. An unpenalised one has no estimate at all, so
its rows have no prediction.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dridge.columns.fields import LevelsMet, spelled
from dridge.core.arrays import Array, Indices, Matrix, Spans, Vector, level_mask
from dridge.core.errors import quoted, warn
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.fit.fixed_effects import effects_of
from dridge.results.solution import Solution
from dridge.scans.estimable import count_without_estimate, lacks_estimate
from dridge.scans.predict import Prediction, predict
from dridge.spectral.fixed_effects import FixedEffects


def _columns(data: Data) -> Iterator[tuple[tuple[int, int], LevelsMet]]:
    if not data.levels_met:
        return
    for (_, start, stop), met in zip(data.features.level_spans, data.levels_met, strict=True):
        yield (start, stop), met


def spans_with_unseen(data: Data) -> Spans:
    return tuple(span for span, met in _columns(data) if len(met.unseen))


def warn_of_penalised(data: Data, solution: Solution, owner: str) -> None:
    effects = effects_of(solution)[0]
    for span, met in _columns(data):
        if len(met.unseen) and not (effects and span in effects.spans):
            warn(
                f"{met.column} has levels that {owner} was not fitted with: "
                f"{_listed(spelled(met.unseen))}. They add 0 to the prediction.",
                UserWarning,
            )


class _Unestimated(NamedTuple):
    """For each set of rows that was fitted, a linear function of X that is −1 or less at them."""

    coef: Matrix
    intercept: Vector
    part_of: Indices  #: for each target
    cause: str


def _find(data: Data, solution: Solution) -> _Unestimated | None:
    """None if every unpenalised level in `data` has an estimate for every target."""
    if not data.levels_met:
        return None
    parts: list[FixedEffects] = [each for each in effects_of(solution) if each]
    lacking: dict[tuple[int, int], tuple[str, list[str]]] = {}
    for (start, stop), met in _columns(data):
        if parts and (start, stop) in parts[0].spans:
            empty = np.concatenate([each.empty for each in parts])
            is_empty = np.isin(start + np.arange(len(met.known)), empty)
            levels = spelled(met.unseen) + spelled(met.known[met.occurs & is_empty])
            if levels:
                lacking[start, stop] = met.column, levels
    if not lacking:
        return None
    coef = np.zeros((len(parts), data.features.width))
    for start, stop in lacking:
        coef[:, start:stop] = 1
    for row, each in zip(coef, parts, strict=True):
        row[each.empty] = 0
    part_of = np.zeros(solution.targets.width, np.intp)
    whose = "the fit"
    if solution.part_of is not None:
        part_of = solution.part_of
        whose = "the fit of some targets"
    cause = " ".join(
        f"{column} is not penalised, and {whose} had no rows of its levels {_listed(levels)}."
        for column, levels in lacking.values()
    )
    return _Unestimated(coef, np.full(len(parts), -float(len(lacking))), part_of, cause)


def blank_unestimated(values: Array | da.Array, data: Data, solution: Solution) -> Array | da.Array:
    """`values`, with NaN in the rows that have no prediction. They are one or more runs of t."""
    found = _find(data, solution)
    if found is None:
        return values
    warn(
        f"{found.cause} Their rows are predicted as NaN. Penalise the column to predict them.",
        UserWarning,
    )
    lacks = lacks_estimate(predict(data, found.coef, found.intercept))
    return np.where(lacks[:, np.resize(found.part_of, values.shape[1])], np.nan, values)


def blank_unseen(values: Array | da.Array, data: Data, spans: Spans) -> Array | da.Array:
    """`values`, with NaN in the rows that have an unseen level in any of the `spans`."""
    if not spans:
        return values
    coef = level_mask(spans, data.features.width)[None].astype(np.float64)
    lacks = lacks_estimate(predict(data, coef, np.array([-float(len(spans))])))
    return np.where(lacks, np.nan, values)


def refuse_unestimated(data: Data, solution: Solution, result: str) -> None:
    """For a `result` that cannot be NaN. Only the rows that count towards it matter."""
    found = _find(data, solution)
    if found is None:
        return
    marks = Prediction(found.coef, found.intercept)
    count = count_without_estimate(data, marks, found.part_of)
    if count:
        raise ValueError(
            f"{found.cause} So {count:,} of the rows have no prediction, and {result}. Leave those "
            "rows out, or penalise the column."
        )


def _listed(levels: list[str]) -> str:
    """With no count of the rest, since very many are not all known."""
    return quoted(levels[:5]) + (" and others" if len(levels) > 5 else "")
