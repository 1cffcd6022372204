"""A formula as plain data. It is saved with a model, and using it runs no code of the user's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from dridge.columns.fields import Field, Levels
from dridge.core.arrays import Indices, Mask, Matrix
from dridge.core.records import record
from dridge.formulas.bases import Polynomial, Spline

#: The name of a column, a number, or a tuple of the name of an operation and its operands.
Expression: TypeAlias = str | float | tuple[Any, ...]

FUNCTIONS = {"log": np.log, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs}
_OPERATIONS: dict[str, Callable[..., Matrix]] = {
    **FUNCTIONS,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
}


def evaluate(expression: Expression, columns: Mapping[str, Matrix]) -> Any:
    if isinstance(expression, str):
        return columns[expression]
    if isinstance(expression, float):
        return expression
    operation, *operands = expression
    return _OPERATIONS[operation](*(evaluate(each, columns) for each in operands))


def columns_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, tuple):
        for operand in expression[1:]:
            yield from columns_in(operand)


@record
class Variable:
    """One of the things that a term multiplies."""

    name: str  #: as it is written
    #: "numbers", "levels", "poly" or "s". Until the table is known, a bare name is a "column".
    kind: str
    expression: Expression
    size: int = 0  #: the degree of a polynomial, or the number of a smooth's B-splines
    basis: Polynomial | Spline | None = None  #: once it has been learned

    @property
    def key(self) -> tuple[str, Expression, int]:
        """What two spellings of one variable share."""
        return self.kind, self.expression, self.size


def columns_of(variables: Iterable[Variable]) -> list[str]:
    return [name for each in variables for name in columns_in(each.expression)]


@record
class Term:
    """A product of variables. A *cell* is one level of each of those that are levels."""

    name: str
    variables: tuple[Variable, ...]
    is_penalised: bool = True
    is_band: bool = False  #: whether it is a smooth or a random effect
    #: Of several factors: the cells that occur, as sorted positions in the grid of their levels.
    cells: Indices | None = None
    #: If some cells are references, which have no column: each cell's column, or −1.
    places: Indices | None = None
    origin: float = 0.0  #: what a slope's variable is measured from

    @property
    def factors(self) -> tuple[str, ...]:
        return tuple(str(each.expression) for each in self.variables if each.kind == "levels")

    @property
    def numbers(self) -> tuple[Variable, ...]:
        return tuple(each for each in self.variables if each.kind != "levels")

    @property
    def kept(self) -> Mask | slice:
        """Picks the cells that have a column."""
        return slice(None) if self.places is None else self.places >= 0

    def cell_codes(self, factors: list[Levels]) -> Indices:
        """The place of each cell among the levels of each factor. Shape (factors, cells)."""
        cells = np.arange(len(factors[0])) if self.cells is None else self.cells
        return np.array(np.unravel_index(cells, list(map(len, factors))))

    @property
    def is_slope(self) -> bool:
        """Whether it has cells, and a row may have something other than 1 in its cell's column."""
        return bool(self.factors) and (bool(self.numbers) or self.places is not None)

    @property
    def is_smooth(self) -> bool:
        return self.variables[0].kind == "s"

    @property
    def key(self) -> frozenset[object]:
        return frozenset(each.key for each in self.variables)


@record
class Formula:
    """The terms of X. Those of y and of the offset are formulas of their own."""

    terms: tuple[Term, ...]
    left: "Formula | None" = None
    offset: "Formula | None" = None
    has_intercept: bool = True
    is_least_squares: bool = False  #: whether it is for a fit at an alpha of 0
    text_columns: tuple[str, ...] = ()  #: those that are factors only since they hold text
    #: Once it has been learned: the `number_columns`, and the levels or cells of `crossings`.
    numbers: tuple[Field, ...] = ()
    levels: tuple[Field, ...] = ()

    @property
    def number_columns(self) -> list[str]:
        if self.numbers:
            return [str(field.name) for field in self.numbers]
        return _distinct(name for term in self.terms for name in columns_of(term.numbers))

    @property
    def factor_columns(self) -> list[str]:
        return _distinct(name for term in self.terms for name in term.factors)

    @property
    def columns(self) -> list[str]:
        """Those that a prediction reads."""
        names = [name for term in self.terms for name in columns_of(term.variables)]
        return _distinct(names + (self.offset.columns if self.offset else []))

    @property
    def crossings(self) -> list[tuple[str, ...]]:
        """Each factor by itself, and then those that any term crosses."""
        alone = [(name,) for name in self.factor_columns]
        return _distinct(alone + [term.factors for term in self.terms if term.factors])

    @property
    def spared(self) -> set[frozenset[object]]:
        """The keys of the terms that are not penalised."""
        return {term.key for term in self.terms if self.is_least_squares or not term.is_penalised}

    @property
    def slopes_beside_effects(self) -> set[Term]:
        """Those in one variable whose cells are unpenalised, and so make up for any origin."""
        spared = self.spared
        slopes = (term for term in self.terms if term.factors and len(term.numbers) == 1)
        return {term for term in slopes if term.key - {term.numbers[0].key} in spared}

    @property
    def suits_only_least_squares(self) -> bool:
        is_recoded = any(term.places is not None or term.origin for term in self.terms)
        return self.is_least_squares and is_recoded

    @property
    def has_bands(self) -> bool:
        return any(term.is_band for term in self.terms)

    @property
    def is_bare(self) -> bool:
        """Whether its terms are columns as they stand."""
        return [term.name for term in self.terms] == self.number_columns


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))
