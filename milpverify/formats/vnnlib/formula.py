"""Assertions to a tree of `and` and `or` over bounds on linear forms, with `not` pushed to the leaves."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, pairwise
from math import inf, isinf
from typing import NamedTuple, TypeAlias

from milpverify.formats.vnnlib.arithmetic import CONSTANT, NUMBER, linear
from milpverify.formats.vnnlib.syntax import Expression, Malformed, Term, shown
from milpverify.formats.vnnlib.variables import Variables

Form: TypeAlias = tuple[tuple[int, float], ...]
"""Variables in order, with their coefficients. The first coefficient is positive."""

MAX_DISTINCT = 16
"""Arguments of one `distinct`, which stands for a condition on every pair of them."""


class Atom(NamedTuple):
    """A bound on one side of a linear form.

    For the form with the number k, side 2k means `form <= limit` and side 2k + 1 means `-form <= limit`.
    Without `closed` the inequality is strict. Of two atoms on one side, the smaller is the stronger.
    """

    side: int
    limit: float
    closed: bool

    def negated(self) -> "Atom":
        return Atom(self.side ^ 1, -self.limit, not self.closed)


@dataclass(eq=False, repr=False, slots=True)
class Junction:
    """An `and` of its atoms and children if `every` is set, and otherwise an `or` of them.

    The children of an `and` are `or`s, and the reverse. `moves_box` says that an input is bounded within it.
    """

    every: bool
    atoms: list[Atom] = field(default_factory=list)
    children: list["Junction"] = field(default_factory=list)
    moves_box: bool = False

    def group(self, every: bool) -> "Junction":
        """Where to put the parts of an `and` (or an `or`) that is itself part of this node."""
        if every == self.every:
            return self
        self.children.append(Junction(every))
        return self.children[-1]


class Formula:
    """The conjunction of all assertions. Form i is variable i; longer forms are numbered after those."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.root = Junction(True)
        self.size = 0
        self._first = variables.inputs + variables.outputs
        self._forms: list[Form] = []
        self._numbers: dict[Form, int] = {}

    def form(self, side: int) -> Form:
        return ((side // 2, 1.0),) if side // 2 < self._first else self._forms[side // 2 - self._first]

    def on_inputs(self, atom: Atom) -> bool:
        return self.form(atom.side)[-1][0] < self.variables.inputs

    def add(self, assertion: Term, line: int) -> None:
        pending = [(assertion, True, self.root, line)]
        while pending:
            item, positive, parent, line = pending.pop()
            if isinstance(item, str):
                if item not in ("true", "false"):
                    raise Malformed(f"expected a condition, not {shown(item)}", line)
                parent.group((item == "true") == positive)  # an empty `and` is true, an empty `or` false
            elif item.head == "not":
                pending.append((item.arguments(1, 1)[0], not positive, parent, item.line))
            elif item.head in ("and", "or", "=>"):
                node = parent.group((item.head == "and") == positive)
                for place, part in enumerate(reversed(item.arguments(2 if item.head == "=>" else 1))):
                    premise = item.head == "=>" and place > 0
                    pending.append((part, positive != premise, node, item.line))
            else:
                self._compare(item, positive, parent)

    def _compare(self, item: Expression, positive: bool, parent: Junction) -> None:
        operator = item.head
        if operator not in ("<=", ">=", "<", ">", "=", "==", "!=", "distinct"):
            raise Malformed(f"expected and, or, not, => or a comparison, not {shown(operator)}", item.line)
        terms = item.arguments(2)
        unequal = operator in ("!=", "distinct")
        if unequal and len(terms) > MAX_DISTINCT:
            raise Malformed(f"{operator} takes at most {MAX_DISTINCT} arguments", item.line)
        parent = parent.group(positive) if len(terms) > 2 else parent
        for left, right in combinations(terms, 2) if unequal else pairwise(terms):
            if operator[0] == "<":
                self._order(left, right, operator == "<=", positive, parent, item.line)
            elif operator[0] == ">":
                self._order(right, left, operator == ">=", positive, parent, item.line)
            else:
                equal = positive != unequal
                node = parent.group(equal)
                self._order(left, right, True, equal, node, item.line)
                self._order(right, left, True, equal, node, item.line)

    def _order(
        self, left: Term, right: Term, closed: bool, positive: bool, node: Junction, line: int
    ) -> None:
        """Add `left <= right`, or `left < right`, or the negation of that."""
        self.size += 1
        plain = self._plain_bound(left, right, line)
        if plain is None:
            terms = linear(Expression.of(line, "-", left, right), self.variables.index)
            limit = -terms.pop(CONSTANT, Fraction())
            if not terms:
                node.group((limit >= 0 if closed else limit > 0) == positive)
                return
            plain = self._scaled(terms, limit)
        if isinf(plain[1]):
            raise Malformed("a number is beyond the range of float64", line)
        atom = Atom(*plain, closed)
        node.atoms.append(atom if positive else atom.negated())

    def _plain_bound(self, left: Term, right: Term, line: int) -> tuple[int, float] | None:
        """A variable against a literal is nearly all of a large file, and needs no rationals."""
        if not (isinstance(left, str) and isinstance(right, str)):
            return None
        match NUMBER.fullmatch(left) is None, NUMBER.fullmatch(right) is None:
            case True, False:
                return 2 * self.variables.index(left, line), float(right)
            case False, True:
                return 2 * self.variables.index(right, line) + 1, -float(left)
        return None

    def _scaled(self, terms: dict[int, Fraction], limit: Fraction) -> tuple[int, float]:
        """The side and limit of `terms <= limit`, with its largest coefficient brought near 1.

        Unequal coefficients are scaled by a power of two, so that those which floats hold stay exact.
        """
        scale = max(map(abs, terms.values()))
        if any(abs(value) != scale for value in terms.values()):
            scale = Fraction(2) ** (scale.numerator.bit_length() - scale.denominator.bit_length())
        number = min(terms)
        lower = terms[number] < 0
        if len(terms) > 1:
            signed = -scale if lower else scale
            form = tuple((index, float(terms[index] / signed)) for index in sorted(terms))
            if form not in self._numbers:
                self._numbers[form] = self._first + len(self._forms)
                self._forms.append(form)
            number = self._numbers[form]
        try:
            return 2 * number + lower, float(limit / scale)
        except OverflowError:
            return 2 * number + lower, inf

    def simplified(self, keep: Callable[[Atom], bool]) -> Junction:
        """A copy in which the atoms not kept are true, and nothing below the root is a constant."""
        order = [self.root]
        for node in order:
            order.extend(node.children)
        done: dict[Junction, Junction | bool] = {}
        for node in reversed(order):
            atoms = [atom for atom in node.atoms if keep(atom)]
            parts = [done.pop(child) for child in node.children] + [True] * (len(atoms) < len(node.atoms))
            children = [part for part in parts if isinstance(part, Junction)]
            if (not node.every) in parts:
                done[node] = not node.every
            elif atoms or children:
                moves_box = any(atom.side < 2 * self.variables.inputs for atom in atoms)
                moves_box |= any(child.moves_box for child in children)
                done[node] = Junction(node.every, atoms, children, moves_box)
            else:
                done[node] = node.every
        root = done[self.root]
        return root if isinstance(root, Junction) else Junction(True, [], [] if root else [Junction(False)])
