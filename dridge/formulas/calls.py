"""Reads one call, such as `log(x + 1)` or `s(x, k=10)`, as a term.

Python's parser gives its syntax tree, which is only looked at. It is never compiled or run.
"""

import ast
import re
from dataclasses import replace

from dridge.formulas.terms import FUNCTIONS, Expression, Term, Variable, columns_in

MOST_NESTED = 50
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
#: The least and the largest k, and its default.
_SIZES = {"poly": (1, 10, None), "s": (4, 500, 20)}
#: A name between backticks, or a word that is neither called nor assigned to.
_COLUMN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*[(=])")


class CallError(ValueError):
    """Its text ends a sentence about the call. With none, the call is not one that is allowed."""


class WrittenCall:
    def __init__(self, text: str) -> None:
        self.text = text
        self._columns: dict[str, str] = {}
        # A column may be called `class` or `Sepal.Length`, and users of R write x^2.
        source = _COLUMN.sub(self._alias, text).replace("^", "**")
        try:
            node = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise CallError from None
        if "#" in source or not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            raise CallError
        self.function = node.func.id
        self._node = node

    def _alias(self, match: re.Match[str]) -> str:
        alias = f"column{len(self._columns)}"
        self._columns[alias] = match[1] or match[2]
        return f" {alias} "

    def term(self) -> Term:
        variables = self._variables()
        if not all(any(columns_in(each.expression)) for each in variables):
            raise CallError("names no column.")
        return Term(self.text, variables, is_band=self.function in ("s", "re"))

    def _variables(self) -> tuple[Variable, ...]:
        function = self.function
        keywords = {each.arg: each.value for each in self._node.keywords}
        arguments = self._node.args
        if function in _SIZES and arguments and list(keywords) in ([], ["k"]):
            size = self._size([*arguments[1:], *keywords.values()])
            return (Variable(self.text, function, self._expression(arguments[0]), size),)
        if keywords:
            raise CallError
        match function, arguments:
            case "C" | "re", [group]:
                return (self._factor(group),)
            case "re", [group, slope]:
                return self._factor(group), self._slope(slope)
            case "I", [inner] if any(isinstance(each, ast.Call) for each in ast.walk(inner)):
                raise CallError("calls a function, and I takes only arithmetic.")
            case "offset", [inner]:
                return (Variable(self.text, "offset", self._expression(inner)),)
        return (Variable(self.text, "numbers", self._expression(self._node)),)

    def _factor(self, node: ast.expr) -> Variable:
        match node:
            case ast.Name(id=alias) if alias in self._columns:
                return Variable(self._columns[alias], "levels", self._columns[alias])
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name() as name], keywords=[]):
                return self._factor(name)
        raise CallError

    def _slope(self, node: ast.expr) -> Variable:
        match node:
            case ast.Name():
                return replace(self._factor(node), kind="column")
            case ast.Call(func=ast.Name(id="C")):
                return self._factor(node)
        return Variable(self.text, "numbers", self._expression(node))

    def _size(self, given: list[ast.expr]) -> int:
        least, most, default = _SIZES[self.function]
        match given:
            case [] if default is not None:
                return default
            case [ast.Constant(value=int(size))] if least <= size <= most:
                return size
        raise CallError(f"needs one variable, and a whole number k from {least} to {most}.")

    def _expression(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MOST_NESTED:
            raise CallError(f"nests more than {MOST_NESTED} operations. Make it a column.")

        def inner(each: ast.expr) -> Expression:
            return self._expression(each, depth + 1)

        match node:
            case ast.Name(id=alias) if alias in self._columns:
                return self._columns[alias]
            case ast.Constant(value=int(number) | float(number)) if number < 1e308:
                return float(number)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return "+" if isinstance(sign, ast.UAdd) else "-", 0.0, inner(operand)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)], inner(left), inner(right)
            case ast.Call(func=ast.Name(id="I"), args=[argument], keywords=[]):
                return inner(argument)
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if (
                name in FUNCTIONS
            ):
                return name, inner(argument)
        raise CallError
