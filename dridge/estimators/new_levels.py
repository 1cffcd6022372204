"""New rows with a level that the fit had no rows of.

A penalised level is then at its prior mean of 0. An unpenalised one has no estimate at all, so
its rows have no prediction.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from dridge.columns.fields import LevelsMet, spelled
from dridge.core.arrays import Array, Indices, Matrix, Spans, level_mask, without
from dridge.core.errors import quoted, warn
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.fit.fixed_effects import effects_of
from dridge.results.solution import Solution
from dridge.results.uncertainty import uncertainty_of
from dridge.scans.estimable import by_level, count_without_estimate, lacks_estimate
from dridge.scans.predict import predictor
from dridge.scans.rowwise import RowFunction, map_rows


def _levels_met(data: Data) -> dict[tuple[int, int], LevelsMet]:
    """By the span of each categorical column's levels."""
    if not data.levels_met:
        return {}
    return dict(zip(data.features.spans, data.levels_met, strict=True))


def _with_unseen(data: Data) -> Spans:
    return tuple(span for span, met in _levels_met(data).items() if len(met.unseen))


def spans_with_unseen(data: Data) -> Spans:
    """Those of the slopes are left out."""
    return without(_with_unseen(data), data.features.slope_spans)


def _unpenalised(solution: Solution) -> Spans:
    effects = effects_of(solution)[0]
    return () if effects is None else effects.spans


def warn_of_penalised(data: Data, solution: Solution, owner: str) -> None:
    for span, met in _levels_met(data).items():
        if len(met.unseen) and span not in _unpenalised(solution):
            warn(
                f"{met.column} has levels that {owner} was not fitted with: "
                f"{_listed(spelled(met.unseen))}. They add 0 to the prediction.",
                UserWarning,
            )


class _Unestimated(NamedTuple):
    data: Data
    #: A function of its rows that is −1 or less at them, for each set of rows that was fitted.
    marks: RowFunction
    part_of: Indices  #: for each target
    cause: str


def _find(data: Data, solution: Solution) -> _Unestimated | None:
    """None if every unpenalised level in `data` has an estimate for every target."""
    if not data.levels_met:
        return None
    empties = [each.empty for each in effects_of(solution) if each]
    whose = "the fit" if solution.part_of is None else "the fit of some targets"
    causes = {}
    unpenalised = _unpenalised(solution)
    for span, met in _levels_met(data).items():
        if span not in unpenalised:
            continue
        is_empty = np.isin(np.arange(*span), np.concatenate(empties))
        levels = spelled(met.unseen) + spelled(met.known[met.occurs & is_empty])
        if levels:
            causes[span] = (
                f"{met.column} is not penalised, and {whose} had no rows of its levels "
                f"{_listed(levels)}."
            )
    if not causes:
        return None
    part_of = solution.part_of
    if part_of is None:
        part_of = np.zeros(solution.targets.width, np.intp)
    cause = " ".join(dict.fromkeys(causes.values()))
    return _Unestimated(*_marks(data, tuple(causes), empties), part_of, cause)


def _marks(data: Data, spans: Spans, empties: list[Indices]) -> tuple[Data, RowFunction]:
    coef = np.tile(level_mask(spans, data.features.width).astype(np.float64), (len(empties), 1))
    for row, empty in zip(coef, empties, strict=True):
        row[empty] = 0
    if not data.features.slope_spans:
        return predictor(data, coef, np.full(len(empties), -float(len(spans))))
    values = {span: np.pad(coef.T[slice(*span)], ((0, 1), (0, 0))) - 1 for span in spans}
    return by_level(data, values, partial(np.not_equal, 0))


def blank_unestimated(values: Array | da.Array, data: Data, solution: Solution) -> Array | da.Array:
    """`values`, with NaN in the rows that have no prediction. They are one or more runs of t."""
    found = _find(data, solution)
    if found is None:
        return values
    warn(
        f"{found.cause} Their rows are predicted as NaN. Penalise the column to predict them.",
        UserWarning,
    )
    lacks = lacks_estimate(map_rows(found.data, found.marks))
    return np.where(lacks[:, np.resize(found.part_of, values.shape[1])], np.nan, values)


def blank_unseen(values: Array | da.Array, data: Data, spans: Spans) -> Array | da.Array:
    """`values`, with NaN in the rows that have an unseen level in any of the `spans`."""
    if not spans:
        return values
    lacks = lacks_estimate(map_rows(*_marks(data, spans, [np.arange(0)])))
    return np.where(lacks, np.nan, values)


def with_unseen_slopes(stds: Array | da.Array, data: Data, solution: Solution) -> Array | da.Array:
    """`stds`, with the prior variance of the slopes of the levels that the fit had no rows of."""
    spans = without(_with_unseen(data), spans_with_unseen(data) + _unpenalised(solution))
    if not spans:
        return stds

    def priors(plain: Solution) -> Matrix:
        with np.errstate(divide="ignore", invalid="ignore"):
            unit = uncertainty_of(plain, "return_std").dispersion() / plain.alpha
            return np.outer(unit, 1 / plain.penalty.factors)

    variances = solution.of_plain_fits(priors)
    values = {(a, b): np.pad(variances.T[[a]], ((b - a, 0), (0, 0))) for a, b in spans}
    return np.sqrt(stds**2 + map_rows(*by_level(data, values, np.square)))


def refuse_unestimated(data: Data, solution: Solution, result: str) -> None:
    """For a `result` that cannot be NaN. Only the rows that count towards it matter."""
    found = _find(data, solution)
    if found is None:
        return
    count = count_without_estimate(found.data, found.marks, found.part_of)
    if count:
        raise ValueError(
            f"{found.cause} So {count:,} of the rows have no prediction, and {result}. Leave those "
            "rows out, or penalise the column."
        )


def _listed(levels: list[str]) -> str:
    """With no count of the rest, since very many are not all known."""
    return quoted(levels[:5]) + (" and others" if len(levels) > 5 else "")
