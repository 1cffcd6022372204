"""What the terms of a formula learn from the training rows: levels, cells and bases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from dridge.columns.fields import Field, Levels, kind_of, places
from dridge.core.arrays import Indices
from dridge.core.errors import NoRowsError, quoted
from dridge.design.levels import TableLevels, find_levels
from dridge.engine import MemoryEstimate
from dridge.formulas.bases import Histogram, Polynomial, Spline
from dridge.formulas.counted_rows import CountedRows, levels_in
from dridge.formulas.terms import Expression, Formula, Term, Variable
from dridge.formulas.view import grid_positions
from dridge.sources import Source
from dridge.summaries.sparse_gram import has_large_factor

_LOOKS_NUMERIC = re.compile(r"[-+−($€£ ]*+[\d.,' ]*\d[.,]?([eE][-+]?\d+)?[-)%€ ]*")
#: So many levels tell whether most of a column's are numbers.
_SAMPLE = 1000

_Crossing = tuple[str, ...]


def learn(
    formula: Formula, inputs: Mapping[str, Source | None], missing: str
) -> tuple[Formula, TableLevels]:
    """The formula as a model keeps it, and what any pass over the `CountedRows` found.

    If the levels do not fit the budget, the formula has only as many columns as it would have.
    """
    crossings = formula.crossings
    slopes = formula.slopes_beside_effects
    # A basis needs a histogram of its variable, and so does the origin of a slope.
    variables = [
        each for term in formula.terms for each in term.numbers if each.size or term in slopes
    ]
    measured = list(dict.fromkeys(each.expression for each in variables))
    if not (crossings or measured):
        return formula, TableLevels({}, (), MemoryEstimate())
    found = find_levels(CountedRows(formula, inputs, missing, measured), None)
    levels = dict(zip(crossings, found.levels.values(), strict=True))
    terms = formula.terms
    if found.memory.fits:
        terms = tuple(
            _learned_terms(formula, levels, dict(zip(measured, found.measured, strict=True)))
        )
    fields = tuple(Field(":".join(crossing), levels=own) for crossing, own in levels.items())
    return replace(formula, terms=terms, levels=fields), found


def _learned_terms(
    formula: Formula, levels: dict[_Crossing, Levels], histograms: dict[Expression, Histogram]
) -> Iterator[Term]:
    """It also sorts the cells among the `levels`, as they lie in the grid of their factors."""
    cells = {}
    for crossing, own in levels.items():
        if not len(own):
            raise _no_values(":".join(crossing))
        if len(crossing) > 1:
            cells[crossing], levels[crossing] = _in_grid(crossing, levels)
        elif crossing[0] in formula.text_columns:
            _refuse_numbers_as_text(crossing[0], own)
    spared = formula.spared
    slopes = formula.slopes_beside_effects
    # A smooth has the straight line of its variable already.
    lines = {_line(term) for term in formula.terms if term.is_smooth}
    for term in formula.terms:
        if term in slopes:
            term = _with_origin(
                term, histograms[term.numbers[0].expression], len(levels[term.factors])
            )
        variables = tuple(_with_basis(each, histograms) for each in term.variables)
        term = replace(term, variables=variables, cells=cells.get(term.factors))
        if term.factors and term.key in spared and not term.is_band:
            term = _with_references(term, spared | lines, [levels[name,] for name in term.factors])
        if term.key not in lines:
            yield term


def _no_values(name: str) -> NoRowsError:
    return NoRowsError(
        f"The formula's term {quoted([name])} has no finite value in any row that counts. A row "
        "does not count if its weight is 0, or if it is dropped for a missing value."
    )


def _in_grid(crossing: _Crossing, levels: dict[_Crossing, Levels]) -> tuple[Indices, Levels]:
    """The sorted positions of the cells in the grid of all levels, and the cells in that order."""
    factors = [levels[name,] for name in crossing]
    codes = list(map(places, factors, levels_in(levels[crossing])))
    positions, firsts = np.unique(grid_positions(codes, list(map(len, factors))), return_index=True)
    return positions, levels[crossing][firsts]


def _with_basis(variable: Variable, histograms: dict[Expression, Histogram]) -> Variable:
    if not variable.size:
        return variable
    histogram = histograms[variable.expression]
    if not len(histogram.values):
        raise _no_values(variable.name)
    least = variable.size + 1 if variable.kind == "poly" else 3
    if len(histogram.values) < least:
        raise ValueError(
            f"The formula's term {quoted([variable.name])} needs {least} values that lie well "
            f"apart, and has {len(histogram.values)}, from {histogram.low:g} to "
            f"{histogram.high:g}. Use a simpler term, or leave out any outliers."
        )
    kind = Polynomial if variable.kind == "poly" else Spline
    return replace(variable, basis=kind.of(histogram, variable.size))


def _with_origin(term: Term, histogram: Histogram, n_cells: int) -> Term:
    """Beside a level's own effect, its slope in a far variable such as a date would lose digits.

    Few levels can be solved by QR instead, which leaves their effects as R has them.
    """
    is_far = min(abs(histogram.low), abs(histogram.high)) > histogram.high - histogram.low
    if is_far and not term.numbers[0].size and has_large_factor(((0, n_cells),)):
        return replace(term, origin=float(histogram.low))
    return term


def _line(smooth: Term) -> frozenset[object]:
    return frozenset([replace(smooth.variables[0], kind="numbers", size=0).key])


def _with_references(term: Term, spared: set[frozenset[object]], factors: list[Levels]) -> Term:
    """An unpenalised interaction without the cells that its unpenalised margins stand for.

    As in R, those have the first level of a factor if the term without that factor is fitted.
    """
    has_margin = [
        term.key - {each.key} in spared for each in term.variables if each.kind == "levels"
    ]
    if not any(has_margin):
        return term
    codes = term.cell_codes(factors)
    # Elimination finds every dependence among whole factors, however their cells are nested.
    if has_large_factor(((0, codes.shape[1]),)) and not term.numbers:
        return term
    is_kept = codes[has_margin].all(axis=0)
    if not is_kept.any():
        raise ValueError(
            f"The formula's term {quoted([term.name])} adds nothing to its margins, since every "
            "row has the first level of one of its factors. Leave it out."
        )
    return replace(term, places=np.where(is_kept, np.cumsum(is_kept) - 1, -1))


def _refuse_numbers_as_text(name: str, levels: Levels) -> None:
    """One mistyped cell turns a column of numbers into text, which must not make it a factor."""
    if kind_of(levels) != "text":
        return
    sample = levels[:: len(levels) // _SAMPLE + 1]
    if 2 * sum(bool(_LOOKS_NUMERIC.fullmatch(text)) for text in sample) <= len(sample):
        return
    words = (text for text in levels if not _LOOKS_NUMERIC.fullmatch(text))
    odd = next(words, None) or next((text for text in levels if not text.isdecimal()), None)
    if odd is not None:
        raise ValueError(
            f"The column {quoted([name])} is text, but most of its values look like numbers. One "
            f"is {quoted([odd[:40]])}. If they are numbers, mend or convert the column, or give a "
            f"file's reader its na_values. If they are levels, write C({quoted([name])[1:-1]})."
        )
