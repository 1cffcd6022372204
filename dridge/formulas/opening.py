"""From a formula and what the user passed to `Data`. Only the columns that it names are opened."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dridge.columns.fields import Field, LevelsMet
from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Vector
from dridge.core.errors import check_choice, quoted
from dridge.design.data import Data
from dridge.design.indicators import WithoutLevels
from dridge.design.levels import match_levels
from dridge.design.opening import MISSING, as_data, check_shapes, open_inputs
from dridge.design.pending_views import PendingSelection
from dridge.formulas.learning import learn
from dridge.formulas.parsing import check_columns, picked
from dridge.formulas.survey import Survey
from dridge.formulas.terms import Formula
from dridge.formulas.view import TermColumns, as_targets, formula_view
from dridge.sources import Source
from dridge.sources.common.refusals import type_name
from dridge.sources.tables.table import (
    Table,
    as_table,
    has_columns,
    table,
    with_categorical,
)

#: The name of the columns that a formula takes as numbers, as messages give it.
_NUMBERS = "X as numbers"


def table_in(X: Input) -> Table:
    """The table that X is, or that it is some rows of."""
    if isinstance(X, PendingSelection) and X.columns is None:
        return table_in(X.data)
    X = as_table(X)
    if not has_columns(X):
        raise ValueError(
            f"A formula needs an X with named columns, and this is of type {type_name(X)}. Pass a "
            'dataframe, or a table such as dridge.table("rows.parquet").'
        )
    return X if isinstance(X, Table) else table(X)


def _same_rows(X: Input, columns: Table) -> Input:
    """Those rows of the `columns` that X has of its table."""
    if not isinstance(X, PendingSelection):
        return columns
    other = copy.copy(X)
    other.data = _same_rows(X.data, columns)
    return other


def open_formula(
    formula: Formula,
    X: Input,
    rows: Table,
    *,
    missing: str,
    owner: str,
    labels: tuple[str, ...] = (),
    like: Schema | None = None,
    means: Vector | None = None,
    x_mean: Vector | None = None,
    for_each_row: bool = False,
    by: Mapping[str, Input] | None = None,
    **others: Any,
) -> Data:
    """As `open_data`, for the `rows` that are the table in X.

    The formula learns from them, unless it is that of the columns that they are to be `like`.
    """
    check_choice("missing", missing, MISSING)
    sides = _sides_to_read(formula, others)
    check_columns([term for each in (formula, *sides.values()) for term in each.terms], rows)
    picks = _picks(formula, sides, rows)
    inputs = {name: _same_rows(X, each) for name, each in picks.items()}
    inputs.update({role: each for role, each in others.items() if role not in sides})
    inputs.update(by or {})
    for_each_row = for_each_row or "y" not in others
    computed = [role for role, side in sides.items() if not side.is_bare]
    as_labels = tuple(role for role in (*labels, *(by or ())) if role not in computed)
    sources, match = open_inputs(inputs, owner, as_labels, for_each_row)
    for role in computed:
        sources[role] = as_targets(_with_numbers(sides[role], sources[role]), sources[role])
    if formula.left is not None and others.get("y") is not None:
        _check_given_y(formula.left, sources["y"], is_new=like is not None)

    levels = sources.pop("X", None)
    numbers = sources.pop(_NUMBERS, None)
    read = {role: each for role, each in (("levels", levels), ("numbers", numbers)) if each}
    check_shapes(list(read.values()), sources)
    read.update(
        {role: sources[role] for role in ("y", "offset", "sample_weight") if role in sources}
    )
    found = None
    levels_met: tuple[LevelsMet, ...] = ()
    if like is None:
        formula, found = learn(_with_numbers(formula, numbers), read, missing)
        layout = TermColumns(formula)
        like = layout.schema() if found is None or found.memory.fits else layout.unnamed_schema()
    else:
        given = Schema.of_table(_with_numbers(formula, numbers).numbers)
        Schema.of_table(formula.numbers).check_matches(given, "X", owner)
        levels_met = _levels_met(formula, like, read, missing if "y" in read else "raise")
    view = formula_view("X", formula, like, numbers, levels, spreads_nulls=missing == "mean")
    if found is not None and not found.memory.fits:
        view = WithoutLevels(view.inputs[0], view.transform, found.memory)
    data = as_data(view, sources, missing, others, means, match)
    passes = () if found is None else found.passes
    return replace(data, passes=passes, x_mean=x_mean, levels_met=levels_met)


def _sides_to_read(formula: Formula, others: Mapping[str, Input]) -> dict[str, Formula]:
    """By role, the inputs beside X that the formula gives."""
    sides = {}
    if formula.offset is not None:
        if others.get("offset") is not None:
            raise ValueError("The formula has an offset, and offset is given too. Leave out one.")
        sides["offset"] = formula.offset
    if formula.left is not None and "y" in others and others["y"] is None:
        sides["y"] = formula.left
    return sides


def _picks(formula: Formula, sides: dict[str, Formula], rows: Table) -> dict[str, Table]:
    picks = {}
    if formula.factor_columns:
        levels = picked(rows, formula.factor_columns)
        picks["X"] = with_categorical(levels, levels.columns)
    if formula.number_columns:
        picks[_NUMBERS] = with_categorical(picked(rows, formula.number_columns), ())
    for role, side in sides.items():
        own = picked(rows, side.number_columns)
        if not side.is_bare:
            picks[role] = with_categorical(own, ())
        else:
            picks[role] = own[own.columns[0]] if len(side.terms) == 1 else own
    return picks


def _with_numbers(formula: Formula, numbers: Source | None) -> Formula:
    if numbers is None:
        return formula
    names = formula.number_columns
    lengths = [field.length for field in numbers.schema.fields] or [None] * len(names)
    return replace(formula, numbers=tuple(map(Field, names, lengths)))


def _check_given_y(left: Formula, y: Source, *, is_new: bool) -> None:
    """Beside a left side, y must be sure to be the same. A score takes any for a bare column."""
    names = tuple(term.name for term in left.terms)
    if y.schema.input_names != names and not (is_new and left.is_bare):
        raise ValueError(
            f"The formula gives y, as {quoted(names)}, and another y is passed. Leave out y, or "
            "what stands before the ~."
        )


def _levels_met(
    formula: Formula, fitted: Schema, inputs: Mapping[str, Source], missing: str
) -> tuple[LevelsMet, ...]:
    """For each of the `fitted` fields that has levels."""
    if not formula.levels:
        return ()
    survey = Survey(formula, inputs, missing)
    found = match_levels(survey, Schema(0, fields=formula.levels))
    by_crossing = dict(zip(formula.crossings, found, strict=True))
    by_term = {}
    for term in formula.terms:
        if term.factors:
            met = by_crossing[term.factors]
            has_column = slice(None) if term.places is None else term.places >= 0
            known = met.known[has_column]
            by_term[term.name] = LevelsMet(met.column, known, met.occurs[has_column], met.unseen)
    return tuple(by_term[name] for name, _, _ in fitted.level_spans)
