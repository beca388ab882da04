"""Conditions on the outputs as people type them: `Y_0 - 2*Y_1 <= 0.5`."""

import ast
import re
import warnings
from collections.abc import Iterable

from milpverify.errors import InputError
from milpverify.formats.vnnlib.cases import cases
from milpverify.formats.vnnlib.formula import Formula
from milpverify.formats.vnnlib.syntax import Expression, Malformed, Term, expressions, shown
from milpverify.formats.vnnlib.variables import Variables
from milpverify.properties import Goal

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.UAdd: "+", ast.Sub: "-", ast.USub: "-", ast.Mult: "*", ast.Div: "/",
    ast.LtE: "<=", ast.Lt: "<", ast.GtE: ">=", ast.Gt: ">", ast.Eq: "=", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not",
}  # fmt: skip
_SPELLINGS = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "\n": " "})


def parse_goal(texts: str | Iterable[str], outputs: int) -> Goal:
    """The goal that all of the conditions hold. Each is infix, or an expression of VNN-LIB."""
    formula = Formula(Variables(0, outputs))
    for text in [texts] if isinstance(texts, str) else texts:
        try:
            for condition in _conditions(text):
                formula.add(condition, 1)
        except Malformed as fault:
            raise InputError(f"--goal {shown(text)}: {fault.cause}") from None
    try:
        root = formula.simplified(lambda _: True)
        goal = tuple(rows for case in cases(formula, root) for rows in case.goal)
    except Malformed as fault:
        raise InputError(f"--goal: {fault}") from None
    if not goal:
        raise InputError("--goal: the conditions contradict each other; all of them must hold at once")
    return goal


def _conditions(text: str) -> list[Term]:
    text = re.sub(r"\b[yY](?:_?(\d+)|\[(\d+)\])", r"Y_\1\2", text.translate(_SPELLINGS)).strip()
    if re.search(r"\b[xX][_\[]?\d", text):
        raise Malformed("a goal is on the outputs Y_j; the region limits the inputs")
    if re.match(r"\(\s*([<>=!]|and\b|or\b|not\s*\(\s*[<>=])", text):
        return list(expressions(text))
    source = re.sub(r"(?<![<>=!])=(?![<>=])", "==", text)
    source = re.sub(r"(?<=[\d.])\s*(?=Y_)", "*", source)
    try:
        with warnings.catch_warnings(action="ignore"):
            return [_prefix(ast.parse(source, mode="eval").body, source.encode())]
    except (SyntaxError, ValueError, KeyError):
        raise Malformed("expected a linear condition such as 'Y_0 - 2*Y_1 <= 0.5'") from None
    except (RecursionError, MemoryError):
        raise Malformed("too long for one condition; use a VNN-LIB file") from None


def _prefix(node: ast.expr, source: bytes) -> Term:
    def call(operator: ast.AST, *parts: ast.expr) -> Expression:
        return Expression.of(1, _OPERATORS[type(operator)], *(_prefix(part, source) for part in parts))

    match node:
        case ast.BoolOp(operator, parts):
            return call(operator, *parts)
        case ast.BinOp(left, operator, right):
            return call(operator, left, right)
        case ast.UnaryOp(operator, operand):
            return call(operator, operand)
        case ast.Compare(left, operators, rest):
            return Expression.of(1, "and", *map(call, operators, [left, *rest], rest))
        case ast.Name() | ast.Constant():
            return source[node.col_offset : node.end_col_offset].decode()  # the digits as typed
    raise SyntaxError
