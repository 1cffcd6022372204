"""Expands the operators of a formula, by formulaic's parser.

That parser is shown only the operators, with a made-up name for each column or call. So none of
the user's text reaches the parts of formulaic that take it for Python.
"""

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
_POWERS = [str(power) for power in range(1, 11)]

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


class _Word(NamedTuple):
    text: str  #: as the parser is shown it
    start: int  #: in the formula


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
        self._terms: dict[str, Term] = {}
        self._words: list[_Word] = []
        end = 0
        try:
            for token in tokenize(text):
                self._add(token)
                end = token.source_end + 1
        except FormulaicError:
            self._refuse(end, "has a parenthesis or a quote that is not closed")

    def _add(self, token: Any) -> None:
        text = token.token
        start = token.source_start
        kind = token.kind.value
        is_power = bool(self._words) and self._words[-1].text == "**"
        if self.text[start] in "{%":
            self._refuse(start)
        if is_power:
            is_allowed = kind == "value" and text in _POWERS
        elif kind == "name":
            text = self._alias(_column(text))
            is_allowed = True
        elif kind == "python":
            text = self._alias(self._call(text, start))
            is_allowed = True
        else:
            is_allowed = text in ("0", "1", ".", "(", ")", "**") or not text.strip("~|+-:*")
            is_allowed &= text == "**" or "**" not in text
        if not is_allowed:
            self._refuse(start)
        self._words.append(_Word(text, start))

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
        texts = [word.text for word in self._words]
        depths = accumulate((text == "(") - (text == ")") for text in texts)
        check_limit("The formula", max(depths, default=0), "nested parentheses", MOST_NESTED)
        tilde = next((i for i, text in enumerate(texts) if "~" in text), 0)
        taken = [name for term in self._in(texts[:tilde]) for name in columns_of(term.variables)]
        for term in self._in(texts):
            taken_kinds = ("levels", "offset") if term.is_band else ("offset",)
            taken += columns_of(each for each in term.variables if each.kind in taken_kinds)
        others = [name for name in columns if name not in taken] if "." in texts else []
        context = {"__formulaic_variables_available__": [self._alias(_column(n)) for n in others]}
        parser = DefaultFormulaParser()
        try:
            self._check_size(parser.get_ast(" ".join(texts)), len(others))
            parsed = parser.get_terms(" ".join(texts), context=context)
        except FormulaicError as error:
            # Its message quotes the words, with a mark before the one that is to blame.
            before, mark, _ = str(error).rpartition("\n")[2].partition("⧛")
            self._refuse(self._words[before.count(" ")].start if mark else len(self.text))
        left = getattr(parsed, "lhs", [])
        right = parsed.rhs if hasattr(parsed, "rhs") else parsed.root
        parts = right if isinstance(right, tuple) else (right,)
        if isinstance(left, tuple) or len(parts) > 2 or "." in texts[:tilde]:
            raise ValueError("A formula takes one |, and it and any dot come after the ~.")
        check_limit("The formula", sum(map(len, parts)) - len(parts), "terms", _MOST_TERMS)
        return Sides(self._products(left), list(map(self._products, parts)), self._in(texts))

    def _in(self, texts: list[str]) -> list[Term]:
        return [self._terms[text] for text in texts if text in self._terms]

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
                if own[0] == 1:
                    self._refuse_power(node.args[0])
                count = own[0] ** int(getattr(node.args[1], "token", _POWERS[-1]))
            total += count
            check_limit(
                "The formula", max(count, total // 100), "products to expand", _MOST_PRODUCTS
            )
            counts[id(node)] = count

    def _refuse_power(self, token: Any) -> None:
        """Crossed with itself, a term is unchanged, which is never what was meant."""
        term = self._terms.get(getattr(token, "token", ""))
        if term is not None:
            raise ValueError(
                f"In a formula ** crosses terms, so it leaves {quoted([term.name])} as it is. For "
                "a power write I(x ** 2), or poly(x, 2)."
            )
