"""The view of a table that a formula's terms make.

The terms are first worked out as a table of numbers and codes, with one code for each term that
has cells. That is what a Gram pass counts. Indicators turn it into the matrix.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, product

import numpy as np

from dridge.backends import Workspace
from dridge.columns.fields import Field, LevelIndex, Levels, spelled
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Matrix, Vector
from dridge.core.errors import quoted
from dridge.core.limits import check_limit
from dridge.core.memory import array_bytes
from dridge.design.indicators import Indicators
from dridge.design.transformed import Transform, Transformed
from dridge.formulas.terms import Formula, Term, Variable, columns_in, columns_of, evaluate
from dridge.sources import Source
from dridge.sources.common.tabular import Tabular

#: Of one term that multiplies lists or polynomials.
_MOST_COLUMNS = 10**7
#: Codes are floats, which count exactly up to this.
_MOST_CELLS = 2**53


def number_columns(fields: tuple[Field, ...], block: Array) -> dict[str, Matrix]:
    """By name. Each is a matrix, since a column may hold lists."""
    block = block.astype(np.float64, copy=False)
    starts = accumulate((field.width for field in fields), initial=0)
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
    *,
    spreads_nulls: bool = False,
) -> Transformed:
    """The matrix of this `schema`, from the columns that a learned formula reads."""
    inputs = [] if numbers is None else [numbers]
    if levels is None:
        return Transformed(name, inputs, _TermValues(formula, schema))
    assert isinstance(levels, Tabular)
    own = formula.levels[: levels.shape[1]]
    inputs.append(levels.coded({j: f.levels for j, f in enumerate(own) if f.levels is not None}))
    fields = [Field(field.name, field.length) for field in schema.fields]
    fields += [Field(field.name) for field in schema.fields if field.is_slope]
    coded = Schema(sum(f.width for f in fields), fields=tuple(fields), formula=Formula(()))
    codes = Transformed(name, inputs, _TermValues(formula, coded))
    return Transformed(name, [codes], Indicators(schema, spreads_nulls))


class TermColumns:
    """The columns of the matrix, and their names."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.lengths = {field.name: field.length for field in formula.numbers}
        self.levels: dict[tuple[str, ...], Levels] = {
            crossing: field.levels
            for crossing, field in zip(formula.crossings, formula.levels, strict=True)
            if field.levels is not None
        }

    def unnamed_schema(self) -> Schema:
        fields: list[Field] = []
        for term in self.formula.terms:
            width = math.prod(len(self._labels(each)) for each in term.numbers)
            levels = self.levels.get(term.factors)
            if width > 1:
                n_columns = width * (1 if levels is None else len(levels))
                check_limit(f"The term {quoted([term.name])}", n_columns, "columns", _MOST_COLUMNS)
            if levels is None:
                fields.append(Field(term.name, width if width > 1 else None))
            else:
                levels = levels if term.places is None else levels[term.places >= 0]
                fields += [Field(term.name, levels=levels, is_slope=term.is_slope)] * width
        return Schema(sum(f.width for f in fields), fields=tuple(fields), formula=self.formula)

    def schema(self) -> Schema:
        schema = self.unnamed_schema()
        names: list[str] = []
        for term in self.formula.terms:
            for numbers in product(*map(self._labels, term.numbers)):
                names += self._cell_names(term, numbers) if term.factors else [":".join(numbers)]
        return replace(schema, names=tuple(names))

    def _labels(self, variable: Variable) -> list[str]:
        """A name for each of its columns."""
        lists = [name for name in columns_in(variable.expression) if self.lengths[name]]
        if lists and variable.name != lists[0]:
            raise ValueError(
                f"The formula's term {quoted([variable.name])} needs one number in each row, but "
                f"the column {quoted(lists[:1])} holds lists. Name that column by itself."
            )
        if lists:
            return Field(variable.name, self.lengths[variable.name]).names(0)
        if variable.basis is None:
            return [variable.name]
        return [f"{variable.name}[{label}]" for label in variable.basis.labels]

    def _cell_names(self, term: Term, numbers: tuple[str, ...]) -> Iterator[str]:
        """Such as `carrier=AA:distance`, or `re(tailnum)[N14228]`."""
        factors = [self.levels[name,] for name in term.factors]
        cells = np.arange(len(factors[0])) if term.cells is None else term.cells
        if term.places is not None:
            cells = cells[term.places >= 0]
        codes = np.unravel_index(cells, list(map(len, factors)))
        spellings = (spelled(levels[own]) for levels, own in zip(factors, codes, strict=True))
        if term.is_band:
            return (f"{term.name}[{', '.join(cell)}]" for cell in zip(*spellings, strict=True))
        labels = iter([f"({numbers[0]} - {term.origin:.15g})"] if term.origin else numbers)
        parts = [
            [f"{each.name}={level}" for level in next(spellings)]
            if each.kind == "levels"
            else [next(labels)] * len(cells)
            for each in term.variables
        ]
        return map(":".join, zip(*parts, strict=True))


class _TermValues(Transform):
    """A term is NaN where a column is missing, and infinite where it has no value otherwise.

    So the logarithm of a negative number is refused as infinity is, and never dropped.
    """

    def __init__(self, formula: Formula, schema: Schema) -> None:
        self.schema = schema
        self.terms = formula.terms
        self.numbers = formula.numbers
        self.factors = formula.factor_columns
        fields = zip(self.factors, formula.levels, strict=False)
        self.sizes = {name: field.width for name, field in fields}
        self.cells = {t.name: LevelIndex(t.cells) for t in self.terms if t.cells is not None}
        self.line_bytes = array_bytes(terms=(3, schema.width), vectors=8)

    def __dask_tokenize__(self) -> object:
        # What the terms have learned follows from the inputs, but for its rounding.
        return [(term.name, term.is_slope) for term in self.terms]

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        numbers = number_columns(self.numbers, blocks[0]) if self.numbers else {}
        codes = dict(zip(self.factors, blocks[-1].T, strict=False))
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
        if all(each.min() >= 0 for each in codes):
            return self.cells[term.name].places(positions.astype(np.int64))
        least = np.minimum.reduce(codes)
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
    schema = TermColumns(formula).schema()
    vector = replace(schema, ndim=1 if schema.width == 1 else 2)
    return formula_view(columns.name, formula, vector, columns)
