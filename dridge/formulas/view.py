"""The view of a table that a formula's terms make.

The terms are first worked out as a table of numbers and codes, with one code for each term that
has cells. That is what a Gram pass counts. Indicators turn it into the matrix.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from dridge.backends import Workspace
from dridge.columns.fields import Field, LevelIndex
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Matrix, Vector
from dridge.core.edges import edges_of
from dridge.core.limits import check_limit
from dridge.core.memory import array_bytes
from dridge.design.indicators import Indicators
from dridge.design.transformed import Transform, Transformed
from dridge.formulas.schema import formula_schema
from dridge.formulas.terms import Formula, Term, Variable, columns_of, evaluate
from dridge.sources import Source
from dridge.sources.common.tabular import Tabular

#: Codes are floats, which count exactly up to this.
_MOST_CELLS = 2**53


def number_columns(fields: tuple[Field, ...], block: Array) -> dict[str, Matrix]:
    """By name. Each is a matrix, since a column may hold lists."""
    block = block.astype(np.float64, copy=False)
    starts = edges_of(field.width for field in fields)
    return {str(f.name): block[:, at : at + f.width] for f, at in zip(fields, starts, strict=False)}


def grid_positions(codes: Sequence[Array], shape: Sequence[int]) -> Array:
    """As `numpy.ravel_multi_index`, which checks every code and takes several times as long."""
    check_limit("An interaction", math.prod(shape), "possible cells", _MOST_CELLS)
    positions = codes[0]
    for own, size in zip(codes[1:], shape[1:], strict=True):
        positions = positions * size
        positions += own
    return positions


def formula_view(
    name: str,
    formula: Formula,
    schema: Schema,
    numbers: Source | None,
    levels: Source | None = None,
    spreads_nulls: bool = False,
) -> Transformed:
    """The matrix of this `schema`, from the columns that a learned formula reads."""
    inputs = [] if numbers is None else [numbers]
    if not isinstance(levels, Tabular):
        return Transformed(name, inputs, _TermValues(formula, schema))
    inputs.append(levels.coded(Schema(0, fields=formula.levels[: levels.shape[1]]).categorical))
    fields = [Field(field.name, field.length) for field in schema.fields]
    fields += [Field(field.name) for field in schema.fields if field.is_slope]
    coded = Schema(sum(f.width for f in fields), fields=tuple(fields), formula=Formula(()))
    codes = Transformed(name, inputs, _TermValues(formula, coded))
    return Transformed(name, [codes], Indicators(schema, spreads_nulls))


class _TermValues(Transform):
    """A term is NaN where a column is missing, and infinite where it has no value otherwise.

    So the logarithm of a negative number is refused as infinity is, and never dropped.
    """

    def __init__(self, formula: Formula, schema: Schema) -> None:
        self.schema = schema
        self.terms = formula.terms
        self.numbers = formula.numbers
        #: The number of levels of each factor.
        self.sizes = {
            name: field.width
            for name, field in zip(formula.factor_columns, formula.levels, strict=False)
        }
        self.cells = {t.name: LevelIndex(t.cells) for t in self.terms if t.cells is not None}
        self.line_bytes = array_bytes(terms=(3, schema.width), vectors=8)

    def __dask_tokenize__(self) -> object:
        # What the terms have learned follows from the inputs, but for its rounding.
        return [(term.name, term.is_slope) for term in self.terms]

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        numbers = number_columns(self.numbers, blocks[0])
        codes = dict(zip(self.sizes, blocks[-1].T, strict=False))
        pieces = []
        slopes = []
        with np.errstate(all="ignore"):
            for term in self.terms:
                values = _values(term, numbers, len(blocks[0]))
                if not term.factors:
                    pieces.append(values)
                    continue
                own = self._codes(term, [codes[name] for name in term.factors])[:, None]
                if term.is_slope:
                    own, values = _as_slope(term, own, values)
                    slopes.append(values)
                pieces.append(own)
        tile = workspace.buffer("terms", (self.schema.width, len(blocks[0])), np.float64).T
        return np.concatenate(pieces + slopes, axis=1, out=tile)[:, columns]

    def _codes(self, term: Term, codes: list[Vector]) -> Array:
        """Each row's cell: −1 if training did not have it, and NaN for a null."""
        if len(codes) == 1:
            return codes[0]
        positions = grid_positions(codes, [self.sizes[name] for name in term.factors])
        least = reduce(np.minimum, codes)
        found = self.cells[term.name].places(np.fmax(positions, 0).astype(np.int64))
        return np.where(least >= 0, found, least)


def _as_slope(term: Term, cells: Matrix, values: Matrix) -> tuple[Matrix, Matrix]:
    """Each row's codes and numbers. A reference cell is given any column, with a number of 0."""
    codes = cells
    if term.origin:
        values = values - term.origin
    if term.places is not None:
        places = term.places[np.fmax(cells, 0).astype(np.intp)]
        is_seen = cells >= 0
        values = np.where(is_seen & (places < 0) & np.isfinite(values), 0.0, values)
        codes = np.where(is_seen, places.clip(0), cells)
    return np.where(np.isnan(values), np.nan, codes), values


def _values(term: Term, numbers: Mapping[str, Matrix], n_rows: int) -> Matrix:
    """The product of a term's numbers, with a column for each choice of one column from each."""
    if not term.numbers:
        return np.broadcast_to(1.0, (n_rows, 1))
    values, *others = (_variable_values(each, numbers) for each in term.numbers)
    for other in others:
        values = (values[:, :, None] * other[:, None, :]).reshape(n_rows, -1)
    is_bare = not others and isinstance(term.numbers[0].expression, str)
    if (is_bare and term.numbers[0].basis is None) or np.isfinite(values.sum()):
        return values
    names = columns_of(term.numbers)
    is_missing = np.any([np.isnan(numbers[name]).any(axis=1) for name in names], axis=0)
    return np.where(is_missing[:, None], np.nan, np.where(np.isnan(values), np.inf, values))


def _variable_values(variable: Variable, numbers: Mapping[str, Matrix]) -> Matrix:
    values = evaluate(variable.expression, numbers)
    return values if variable.basis is None else variable.basis(values[:, 0])


def as_targets(formula: Formula, columns: Source) -> Source:
    """The view of a formula's left side, or of its offset."""
    schema = formula_schema(formula)
    vector = replace(schema, ndim=1 if schema.width == 1 else 2)
    return formula_view(columns.name, formula, vector, columns)
