"""Gives a solution the record of its unpenalised factors, and says what they absorb."""

from dataclasses import replace

import numpy as np

from dridge.core.errors import quoted
from dridge.results.deferred import DeferredPrimal, Withheld
from dridge.results.solution import Solution
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.fixed_effects import FixedEffects, effects_in_basis, effects_in_summary


def with_fixed_effects(solution: Solution) -> Solution:
    """A solver that eliminates, or that leaves no path, has made the record itself."""
    if solution.parts:
        return replace(solution, parts=tuple(map(with_fixed_effects, solution.parts)))
    if solution.ridge_path and solution.penalty.unpenalised_spans and not solution.fixed_effects:
        return replace(solution, fixed_effects=_from_path(solution))
    return solution


def _from_path(solution: Solution) -> FixedEffects | None:
    source = solution.undecomposed or solution.decomposition("A fit")
    assert not isinstance(source, Withheld)
    penalty = solution.penalty
    if isinstance(source, DeferredPrimal):
        if solution.alpha.any():
            return effects_in_summary(source.statistics, penalty)
        # Without a penalty, Cholesky would have failed at a column that is absorbed.
        means = source.statistics.x_mean.value
        squares = source.statistics.scatter.x_squares
        return FixedEffects.of(penalty, means, squares, np.zeros(len(means), bool))
    if isinstance(source, Decomposition) and penalty.rotation is not None:
        assert solution.statistics is not None
        return effects_in_summary(solution.statistics, penalty)
    tolerance = source.accuracy.tolerance if isinstance(source, Decomposition) else source.tolerance
    return effects_in_basis(source.basis, penalty, tolerance)


def effects_of(solution: Solution) -> list[FixedEffects | None]:
    """The record of each set of rows that targets were fitted to."""
    return [part.fixed_effects for part in solution.each_part]


def absorbed_note(solution: Solution) -> str:
    """Empty if no column is absorbed."""
    columns = sorted({j for each in effects_of(solution) if each for j in each.absorbed})
    if not columns:
        return ""
    names = solution.features.column_names()
    return (
        f"The unpenalised factors absorb {quoted([names[j] for j in columns], 5)}, as they do any "
        "column that is constant within their levels. The coefficient of such a column says "
        "nothing about its effect. Leave the column out, or penalise the factors."
    )
