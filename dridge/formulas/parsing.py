"""From the text of a formula and the columns of a table to its terms."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dridge.core.errors import printable, quoted
from dridge.formulas.terms import Formula, Term, Variable, columns_of
from dridge.sources.tables.table import Table, contents, no_column, pickable

if TYPE_CHECKING:
    from dridge.formulas.algebra import Product, Sides


def expanded(text: object, table: Table) -> "Sides":
    if not isinstance(text, str):
        raise ValueError(f'formula must be text, such as "y ~ x + C(g)"; got {text!r}.')
    if find_spec("formulaic") is None:
        raise ImportError('Formulas need dridge\'s extra "dataframe". Install that.')
    from dridge.formulas.algebra import expand  # only now, since formulaic is slow to import

    return expand(text, list(map(str, table.columns)))


def parse(text: object, table: Table) -> Formula:
    sides = expanded(text, table)
    check_columns(sides.written, table)
    targets = [_term(product, {}) for product in sides.left if product]
    variables = [v for part in sides.right for each in part for t in each for v in t.variables]
    bare = picked(table, dict.fromkeys(each.name for each in variables if each.kind == "column"))
    declared = {each.name for each in variables if each.kind == "levels"}
    found = contents(bare, as_text=picked(table, declared).columns)
    held = {str(name): each for name, each in found.items()}

    terms: dict[object, Term] = {}
    for place, part in enumerate(sides.right):
        for term in (_term(product, held) for product in part if product):
            key = (term.key, term.is_band)
            terms[key] = replace(terms.get(key, term), is_penalised=place == 0)
    offsets = [term for term in terms.values() if term.variables[0].kind == "offset"]
    others = [term for term in terms.values() if term not in offsets]
    _check_sides(targets, others)
    if any(term.is_band for term in others):
        others = [replace(term, is_penalised=term.is_band) for term in others]
    return Formula(
        tuple(others),
        Formula(tuple(targets)) if targets else None,
        _summed(offsets) if offsets else None,
        has_intercept=all([] in part for part in sides.right),
        text_columns=tuple(name for name in held if held[name] == "text" and name not in declared),
    )


def check_columns(terms: Iterable[Term], table: Table) -> None:
    known = set(map(str, pickable(table)))
    for term in terms:
        absent = [name for name in columns_of(term.variables) if name not in known]
        if absent:
            raise ValueError(no_column(table, absent, f"the formula's term {quoted([term.name])}"))


def picked(table: Table, names: Iterable[str]) -> Table:
    """A formula knows a column by its name as text, which its label need not be."""
    labels = {str(label): label for label in pickable(table)}
    chosen = table[[labels[name] for name in names]]
    counts = Counter(map(str, table.columns))
    repeated = [name for name in chosen.columns if counts[str(name)] > 1]
    if repeated:
        raise ValueError(f"Several columns are called {quoted(repeated)}. Rename them.")
    return chosen


def _term(product: "Product", held: Mapping[str, str]) -> Term:
    """`held` says what the columns hold that are named by themselves."""
    name = ":".join(each.name for each in product)
    if len(product) > 1 and any(t.is_band or t.variables[0].kind == "offset" for t in product):
        raise ValueError(
            f"The formula's term {quoted([name])} crosses a smooth, a random effect or an offset, "
            "which must each stand alone. For a random slope write re(g, x)."
        )
    variables = {}
    for variable in (each for term in product for each in term.variables):
        if variable.kind == "column":
            if held.get(variable.name) in ("dates", "durations"):
                raise ValueError(
                    f"The formula's term {quoted([name])} has a column of {held[variable.name]}. "
                    f"Convert it to numbers, or write C({printable(variable.name)}) for a factor."
                )
            is_factor = held.get(variable.name) in ("text", "categories")
            variable = replace(variable, kind="levels" if is_factor else "numbers")
        variables[variable.key] = variable
    return Term(name, tuple(variables.values()), is_band=product[0].is_band)


def _check_sides(targets: list[Term], terms: list[Term]) -> None:
    if not terms:
        raise ValueError("The formula has no term to fit. Name at least one column after the ~.")
    repeated = [name for name, count in Counter(term.name for term in terms).items() if count > 1]
    if repeated:
        raise ValueError(
            f"A column and a term are both called {quoted(repeated)}. Rename the column."
        )
    for target in targets:
        name = quoted([target.name])
        if any(each.kind != "numbers" for each in target.variables):
            raise ValueError(
                f"The formula has {name} before its ~, where only columns and arithmetic on them "
                "may stand. For classes, name the column itself."
            )
        if any(term.key == target.key for term in terms):
            raise ValueError(f"The formula has {name} on both sides. Take it out of one.")
    smooths = [term for term in terms if term.is_smooth]
    if len({term.variables[0].expression for term in smooths}) < len(smooths):
        names = quoted([term.name for term in smooths])
        raise ValueError(f"The formula smooths a variable twice, among {names}. Keep one.")
    for term in terms:
        if term.is_band and not term.is_penalised:
            raise ValueError(
                f"The formula has {printable(term.name)} after its |, where no term is penalised. "
                "Put it before the |."
            )


def _summed(offsets: list[Term]) -> Formula:
    name = " + ".join(term.name for term in offsets)
    total = reduce(lambda a, b: ("+", a, b), (term.variables[0].expression for term in offsets))
    return Formula((Term(name, (Variable(name, "numbers", total),)),))
