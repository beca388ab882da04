"""Linear arithmetic in exact rationals, so that each number of a condition is rounded only once."""

import re
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction

from milpverify.formats.vnnlib.syntax import Expression, Malformed, Term, shown

NUMBER = re.compile(
    r"[-+]?(?:[0-9]{1,1100}(?:\.[0-9]{0,1100})?|\.[0-9]{1,1100})(?:[eE][-+]?0{0,9}[0-9]{1,3})?"
)
"""Long enough to spell any float64 exactly."""

MAX_BITS = 16_384
"""The most bits in an intermediate rational, which is four times what any float64 needs."""

CONSTANT = -1
"""The key of the constant term among the variables' coefficients."""


def linear(term: Expression, variable: Callable[[str, int], int]) -> dict[int, Fraction]:
    """The non-zero coefficient of each variable in a term."""
    constants = _fold_constants(term)
    total: dict[int, Fraction] = defaultdict(Fraction)
    pending: list[tuple[Term, Fraction, int]] = [(term, Fraction(1), term.line)]
    while pending:
        item, factor, line = pending.pop()
        if (value := _constant(item, constants)) is not None:
            total[CONSTANT] = _checked(total[CONSTANT] + factor * value, line)
        elif isinstance(item, str):
            index = variable(item, line)
            total[index] = _checked(total[index] + factor, line)
        else:
            for part, weight in _as_sum(item, constants):
                pending.append((part, _checked(factor * weight, item.line), item.line))
    return {index: value for index, value in total.items() if value}


def _fold_constants(term: Expression) -> dict[int, Fraction]:
    """The value, by `id`, of each bracket within a term that holds no variable."""
    order = [term]
    for item in order:
        if item.head not in ("+", "-", "*", "/"):
            raise Malformed(f"expected +, -, * or /, not {shown(item.head)}", item.line)
        order.extend(part for part in item if isinstance(part, Expression))
    constants: dict[int, Fraction] = {}
    for item in reversed(order):
        if all(
            NUMBER.fullmatch(part) if isinstance(part, str) else id(part) in constants for part in item[1:]
        ):
            total = Fraction()
            for part, weight in _as_sum(item, constants):
                total = _checked(total + weight * (_constant(part, constants) or 0), item.line)
            constants[id(item)] = total
    return constants


def _as_sum(item: Expression, constants: dict[int, Fraction]) -> list[tuple[Term, Fraction | int]]:
    """One operation as a weighted sum of its arguments."""
    parts = item.arguments(2 if item.head == "/" else 1)
    if item.head == "+":
        return [(part, 1) for part in parts]
    if item.head == "-":
        return [(part, 1 if place == 0 and len(parts) > 1 else -1) for place, part in enumerate(parts)]
    values = [_constant(part, constants) for part in parts]
    kept = values.index(None) if item.head == "*" and None in values else 0
    weight = Fraction(1)
    for value in values[:kept] + values[kept + 1 :]:
        if value is None:
            raise Malformed(f"{shown(item.head)} by a variable is not linear", item.line)
        if item.head == "/" and not value:
            raise Malformed("division by zero", item.line)
        weight = _checked(weight * value if item.head == "*" else weight / value, item.line)
    return [(parts[kept], weight)]


def _constant(item: Term, constants: dict[int, Fraction]) -> Fraction | None:
    if isinstance(item, str):
        return Fraction(item) if NUMBER.fullmatch(item) else None
    return constants.get(id(item))


def _checked(value: Fraction, line: int) -> Fraction:
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > MAX_BITS:
        raise Malformed(f"a number grows past {MAX_BITS:,} bits, which is the limit", line)
    return value
