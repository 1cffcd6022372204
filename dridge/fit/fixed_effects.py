"""Reads the records of a solution's unpenalised factors, and says what they absorb."""

from dridge.core.errors import quoted
from dridge.results.solution import Solution
from dridge.spectral.fixed_effects import FixedEffects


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
