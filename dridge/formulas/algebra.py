"""Expands the operators of a formula, by formulaic's parser.

That parser is shown only the operators, with a made-up name for each column or call. So none of
the user's text reaches the parts of formulaic that take it for Python.
"""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, NoReturn

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize

from dridge.core.errors import printable, quoted
from dridge.core.limits import check_limit
from dridge.formulas.calls import MOST_NESTED, CallError, WrittenCall
from dridge.formulas.terms import FUNCTIONS, Term, Variable, columns_of

_MOST_CHARACTERS = 10_000
_MOST_TERMS = 10_000
#: Of the products that are formed on the way, many of which may be the same term.
_MOST_PRODUCTS = 10**5
_MOST_POWER = 10
_POWER = re.compile("[1-9]|10")
#: The parser takes a run of signs, such as `~-`, as one word.
_OPERATOR = re.compile(r"[01.()]|\*\*|([~|+:-]|\*(?!\*))+")

ALLOWED = (
    "A formula has the names of columns, between backticks if need be; the operators "
    f"~ | + - : * ** . and parentheses; and the functions {', '.join(FUNCTIONS)}, I(arithmetic), "
    "C(x), poly(x, k), offset(x), s(x, k=20), re(g) and re(g, x)."
)

#: What one term multiplies. The intercept has nothing.
Product = list[Term]


class Sides(NamedTuple):
    left: list[Product]
    right: list[list[Product]]  #: before and after any bar
    written: list[Term]  #: the columns and calls in the text, even if only to be taken out


def expand(text: str, columns: Sequence[str]) -> Sides:
    """A dot stands for those of the `columns` that are no target, group of `re` or offset."""
    check_limit("The formula", len(text), "characters", _MOST_CHARACTERS)
    return _Words(text).sides(columns)


def _column(name: str) -> Term:
    return Term(name, (Variable(name, "column", name),))


class _Words:
    def __init__(self, text: str) -> None:
        self.text = text
        self._aliases: dict[object, str] = {}
        self._terms: dict[str, Term] = {}  #: by alias
        self._words: list[str] = []  #: as the parser is shown them
        self._starts: list[int] = []  #: of each in the text
        end = 0
        try:
            for token in tokenize(text):
                self._words.append(self._word(token.token, token.kind.value, token.source_start))
                self._starts.append(token.source_start)
                end = token.source_end + 1
        except FormulaicError:
            self._refuse(end, "has a parenthesis or a quote that is not closed")

    def _word(self, text: str, kind: str, start: int) -> str:
        is_power = self._words[-1:] == ["**"]
        if self.text[start] in "{%" or (is_power and kind != "value"):
            self._refuse(start)
        if kind == "name":
            return self._alias(_column(text))
        if kind == "python":
            return self._alias(self._call(text, start))
        if not (_POWER if is_power else _OPERATOR).fullmatch(text):
            self._refuse(start)
        return text

    def _call(self, text: str, start: int) -> Term:
        try:
            return WrittenCall(text).term()
        except CallError as error:
            problem = str(error) or "is not allowed."
        raise ValueError(
            f"The term {quoted([text[:80]])}, at character {start + 1:,} of the formula, {problem} "
            + ALLOWED
        )

    def _alias(self, term: Term) -> str:
        """Of two spellings of a term, the first is kept."""
        alias = self._aliases.setdefault((term.key, term.is_band), f"v{len(self._aliases)}")
        self._terms.setdefault(alias, term)
        return alias

    def _refuse(self, start: int, problem: str = "has a syntax error") -> NoReturn:
        rest = self.text[start:].lstrip()
        place = f'character {len(self.text) - len(rest) + 1:,}, "{printable(rest[:30])}"'
        hint = " For lme4's (1 | g), write re(g)." if rest.startswith("|") else ""
        raise ValueError(
            f"The formula {problem} at {place if rest else 'its end'}.{hint} {ALLOWED}"
        ) from None

    def sides(self, columns: Sequence[str]) -> Sides:
        words = self._words
        depths = accumulate(word.count("(") - word.count(")") for word in words)
        check_limit("The formula", max(depths, default=0), "nested parentheses", MOST_NESTED)
        before_tilde = words[: next((i for i, word in enumerate(words) if "~" in word), 0)]
        written = self._in(words)
        taken = [each for term in self._in(before_tilde) for each in term.variables]
        for term in written:
            taken_kind = "levels" if term.is_band else "offset"
            taken += [each for each in term.variables if each.kind == taken_kind]
        names = columns_of(taken)
        others = [
            self._alias(_column(name)) for name in columns if "." in words and name not in names
        ]
        parser = DefaultFormulaParser()
        line = " ".join(words)
        try:
            self._check_size(parser.get_ast(line), len(others))
            parsed = parser.get_terms(line, context={"__formulaic_variables_available__": others})
        except FormulaicError as error:
            # Its message quotes the words, with a mark before the one that is to blame.
            before, mark, _ = str(error).rpartition("\n")[2].partition("⧛")
            self._refuse(self._starts[before.count(" ")] if mark else len(self.text))
        left = getattr(parsed, "lhs", [])
        right = parsed.rhs if hasattr(parsed, "rhs") else parsed.root
        parts = right if isinstance(right, tuple) else (right,)
        if isinstance(left, tuple) or len(parts) > 2 or "." in before_tilde:
            raise ValueError("A formula takes one |, and it and any dot come after the ~.")
        check_limit("The formula", sum(map(len, parts)) - len(parts), "terms", _MOST_TERMS)
        return Sides(self._products(left), list(map(self._products, parts)), written)

    def _in(self, words: list[str]) -> list[Term]:
        return [self._terms[word] for word in words if word in self._terms]

    def _products(self, terms: Any) -> list[Product]:
        return [[self._terms[f.expr] for f in term.factors if f.expr != "1"] for term in terms]

    def _check_size(self, tree: Any, n_columns: int) -> None:
        """Refuse a formula whose expansion would take too long, before that is begun."""
        nodes = [tree]
        for node in nodes:
            nodes += getattr(node, "args", ())
        counts: dict[int, int] = {}
        total = 0
        for node in reversed(nodes):
            own = [counts[id(each)] for each in getattr(node, "args", ())]
            symbol = node.operator.symbol if hasattr(node, "args") else ""
            count = max(sum(own), n_columns if symbol == "." else 1)
            if symbol in (":", "*"):
                count += own[0] * own[1]
            if symbol == "**":
                self._refuse_power(getattr(node.args[0], "token", ""))
                count = own[0] ** int(getattr(node.args[1], "token", _MOST_POWER))
            total += count
            check_limit(
                "The formula", max(count, total // 100), "products to expand", _MOST_PRODUCTS
            )
            counts[id(node)] = count

    def _refuse_power(self, word: str) -> None:
        """Crossed with itself, a term is unchanged, which is never what was meant."""
        if word in self._terms:
            raise ValueError(
                f"In a formula ** crosses terms, so it leaves {quoted([self._terms[word].name])} "
                "as it is. For a power write I(x ** 2), or poly(x, 2)."
            )
