"""The columns of the matrix that a learned formula stands for, and their names."""

import math
from collections.abc import Iterator
from itertools import product, repeat
from typing import Any

from dridge.columns.fields import Field, Levels, spelled
from dridge.columns.schema import Schema
from dridge.core.errors import quoted
from dridge.core.limits import check_limit
from dridge.formulas.terms import Formula, Term, Variable, columns_in

#: Of one term that multiplies lists or polynomials.
_MOST_COLUMNS = 10**7


def formula_schema(formula: Formula, is_named: bool = True) -> Schema:
    """Levels that have only been counted cannot be named."""
    lists = {field.name: field for field in formula.numbers if field.length}
    levels: dict[tuple[str, ...], Any] = {
        crossing: field.levels
        for crossing, field in zip(formula.crossings, formula.levels, strict=True)
    }
    fields: list[Field] = []
    names: list[str] = []
    for term in formula.terms:
        labels = [_labels(each, lists) for each in term.numbers]
        width = math.prod(map(len, labels))
        if width > 1:
            n_columns = width * (len(levels[term.factors]) if term.factors else 1)
            check_limit(f"The term {quoted([term.name])}", n_columns, "columns", _MOST_COLUMNS)
        if not term.factors:
            fields.append(Field(term.name, width if width > 1 else None))
            names += map(":".join, product(*labels))
            continue
        for numbers in product(*labels):
            fields.append(
                Field(term.name, levels=levels[term.factors][term.kept], is_slope=term.is_slope)
            )
            if is_named:
                names += _cell_names(term, numbers, [levels[name,] for name in term.factors])
    width = sum(field.width for field in fields)
    return Schema(
        width, names=tuple(names) if is_named else None, fields=tuple(fields), formula=formula
    )


def _labels(variable: Variable, lists: dict[str | None, Field]) -> list[str]:
    """A name for each of its columns. `lists` has the table's columns that hold lists."""
    name = variable.name
    if name in lists:
        return lists[name].names(0)
    for column in columns_in(variable.expression):
        if column in lists:
            raise ValueError(
                f"The formula's term {quoted([name])} needs one number in each row, but the "
                f"column {quoted([column])} holds lists. Name that column by itself."
            )
    if variable.kind == "poly":
        return [f"{name}[{degree}]" for degree in range(1, variable.size + 1)]
    if variable.kind == "s":
        return [f"{name}[{label}]" for label in ["linear", *range(1, variable.size - 1)]]
    return [name]


def _cell_names(term: Term, numbers: tuple[str, ...], factors: list[Levels]) -> Iterator[str]:
    """Such as `carrier=AA:distance`, or `re(tailnum)[N14228]`."""
    codes = term.cell_codes(factors)[:, term.kept]
    spellings = (spelled(levels[own]) for levels, own in zip(factors, codes, strict=True))
    if term.is_band:
        return (f"{term.name}[{', '.join(cell)}]" for cell in zip(*spellings, strict=True))
    labels = iter([f"({numbers[0]} - {term.origin:.15g})"] if term.origin else numbers)
    parts = [
        [f"{each.name}={level}" for level in next(spellings)]
        if each.kind == "levels"
        else repeat(next(labels))
        for each in term.variables
    ]
    return map(":".join, zip(*parts, strict=False))
