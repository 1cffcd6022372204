"""From a formula and what the user passed to `Data`. Only the columns that it names are opened."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dridge.columns.fields import Field, LevelsMet
from dridge.columns.schema import Schema
from dridge.core.arrays import Input
from dridge.core.errors import quoted
from dridge.design.data import Data
from dridge.design.indicators import WithoutLevels
from dridge.design.levels import match_levels
from dridge.design.opening import Opening
from dridge.design.pending_views import PendingSelection
from dridge.formulas.counted_rows import CountedRows
from dridge.formulas.learning import learn
from dridge.formulas.parsing import check_columns, picked
from dridge.formulas.schema import formula_schema
from dridge.formulas.terms import Formula
from dridge.formulas.view import as_targets, formula_view
from dridge.sources import Source
from dridge.sources.common.refusals import type_name
from dridge.sources.tables.table import (
    Table,
    as_table,
    has_columns,
    table,
    with_categorical,
)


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
    return X.of(_same_rows(X.data, columns)) if isinstance(X, PendingSelection) else columns


def open_formula(
    formula: Formula,
    X: Input,
    rows: Table,
    *,
    missing: str,
    owner: str,
    labels: tuple[str, ...] = (),
    like: Schema | None = None,
    **others: Any,
) -> Data:
    """As `open_data`, for the `rows` that are the table in X.

    The formula learns from them, unless it is that of the columns that they are to be `like`.
    """
    sides = _sides_to_read(formula, others)
    check_columns([term for each in (formula, *sides.values()) for term in each.terms], rows)
    # The offset comes first, so that a bad value in it is not blamed on y less the offset.
    picks: dict[str, Any] = {
        role: _same_rows(X, _columns_of_side(side, rows)) for role, side in sides.items()
    }
    others = picks | {role: each for role, each in others.items() if role not in picks}
    computed = [role for role, side in sides.items() if not side.is_bare]

    # A column may be both a factor and a number, so the two kinds are opened apart. Messages
    # count columns within an input, so the numbers are named as the user would pick them.
    numbers_name = f"X[[{quoted(formula.number_columns)}]]"
    parts = {}
    if formula.factor_columns:
        factors = picked(rows, formula.factor_columns)
        parts["X"] = _same_rows(X, with_categorical(factors, factors.columns))
    if formula.number_columns:
        parts[numbers_name] = _same_rows(X, _as_numbers(formula, rows))
    labels = tuple(role for role in labels if role not in computed)
    opening = Opening(parts, missing=missing, owner=owner, labels=labels, **others)
    sources = opening.sources
    for role in computed:
        sources[role] = as_targets(_with_numbers(sides[role], sources[role]), sources[role])
    if formula.left is not None and "y" in sources and "y" not in sides:
        _check_given_y(formula.left, sources["y"], is_new=like is not None)
    opening.check_shapes()

    levels = opening.parts.get("X")
    numbers = opening.parts.get(numbers_name)
    inputs = {role: sources.get(role) for role in ("y", "offset", "sample_weight")}
    inputs = {"levels": levels, "numbers": numbers, **inputs}
    spreads_nulls = missing == "mean"
    given = _with_numbers(formula, numbers)
    if like is not None:
        Schema.of_table(formula.numbers).check_matches(Schema.of_table(given.numbers), "X", owner)
        levels_met = _levels_met(like, formula, inputs, missing if "y" in sources else "raise")
        view = formula_view("X", formula, like, numbers, levels, spreads_nulls)
        return opening.data(view, (), levels_met)
    formula, found = learn(given, inputs, missing)
    schema = formula_schema(formula, is_named=found.memory.fits)
    view = formula_view("X", formula, schema, numbers, levels, spreads_nulls)
    if not found.memory.fits:
        view = WithoutLevels(view.inputs[0], view.transform, found.memory)
    return opening.data(view, found.passes, ())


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


def _as_numbers(formula: Formula, rows: Table) -> Table:
    return with_categorical(picked(rows, formula.number_columns), ())


def _columns_of_side(side: Formula, rows: Table) -> Table:
    if not side.is_bare:
        return _as_numbers(side, rows)
    own = picked(rows, side.number_columns)
    return own[own.columns[0]] if len(side.terms) == 1 else own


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
    fitted: Schema, formula: Formula, inputs: Mapping[str, Source | None], missing: str
) -> tuple[LevelsMet, ...]:
    """For each of the `fitted` fields that has levels."""
    if not formula.levels:
        return ()
    found = match_levels(CountedRows(formula, inputs, missing), Schema(0, fields=formula.levels))
    by_crossing = dict(zip(formula.crossings, found, strict=True))
    by_term = {}
    for term in formula.terms:
        if term.factors:
            column, known, occurs, unseen = by_crossing[term.factors]
            by_term[term.name] = LevelsMet(column, known[term.kept], occurs[term.kept], unseen)
    return tuple(by_term[name] for name, _, _ in fitted.level_spans)
