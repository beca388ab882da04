"""A formula's disjuncts, one at a time, by a depth-first search that prunes as it goes.

A branch ends where two bounds on one form contradict each other, and an `or` is passed over where
the bounds so far already make it true. So most large products never multiply out.
"""

from collections.abc import Iterator
from math import inf
from typing import TypeAlias

from milpverify.formats.vnnlib.formula import Atom, Junction
from milpverify.formats.vnnlib.syntax import Malformed

MAX_DISJUNCTS = 100_000
"""The most disjuncts left after pruning. A file that lists more may have one for each of its conditions."""

MAX_STEPS = 3_000_000
"""The search may visit this many conditions, which takes about two seconds, and 20 for each in the file."""

Disjunct: TypeAlias = tuple[Atom, ...]
_Agenda: TypeAlias = "tuple[Junction, _Agenda] | None"
"""The `or`s still to be decided, as a linked list that the branches share."""


class Expansion:
    """`common` holds the strongest top-level bound on each side. Iterating gives what each disjunct adds."""

    def __init__(self, root: Junction, size: int) -> None:
        self._root = root
        self._bounds: dict[int, Atom] = {}
        self._trail: list[tuple[int, Atom | None]] = []
        self._steps = MAX_STEPS + 20 * size
        self._most = max(MAX_DISJUNCTS, size)
        self._possible = self._assume(root.atoms)
        self.common = dict(self._bounds)
        self._trail.clear()

    def __iter__(self) -> Iterator[Disjunct]:
        if not self._possible:
            return
        # Forced choices go first because they prune; then boxes, so that equal boxes come out together.
        ors = sorted(self._root.children, key=lambda node: (len(self._options(node)) > 1, not node.moves_box))
        stack: list[tuple[Iterator[Atom | Junction], _Agenda, int]] = [
            (iter([Junction(True, [], ors)]), None, 0)
        ]
        found = 0
        while stack:
            options, agenda, mark = stack[-1]
            self._undo(mark)
            option = next(options, None)
            if option is None:
                stack.pop()
                continue
            atoms, children = ([option], []) if isinstance(option, Atom) else (option.atoms, option.children)
            self._spend(1 + len(children))
            if not self._assume(atoms):
                continue
            for child in reversed(children):
                agenda = (child, agenda)
            if agenda is not None:
                stack.append((iter(self._options(agenda[0])), agenda[1], len(self._trail)))
                continue
            found += 1
            self._spend(len(self._trail) // 4 if found <= self._most else inf)
            yield tuple(sorted({self._bounds[side] for side, _ in self._trail}))

    def _options(self, node: Junction) -> list[Atom | Junction]:
        """The ways to make an `or` true. One that is true already stands for them all."""
        self._spend(len(node.atoms) + len(node.children))
        for atom in node.atoms:
            if self._implied(atom):
                return [atom]
        return [*(atom for atom in node.atoms if not self._implied(atom.negated())), *node.children]

    def _implied(self, atom: Atom) -> bool:
        known = self._bounds.get(atom.side)
        return known is not None and known <= atom

    def _assume(self, atoms: list[Atom]) -> bool:
        self._spend(len(atoms))
        for atom in atoms:
            if self._implied(atom.negated()):
                return False
            if not self._implied(atom):
                self._trail.append((atom.side, self._bounds.get(atom.side)))
                self._bounds[atom.side] = atom
        return True

    def _undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            side, before = self._trail.pop()
            if before is None:
                del self._bounds[side]
            else:
                self._bounds[side] = before

    def _spend(self, steps: float) -> None:
        if steps > self._steps:
            raise Malformed(
                f"its and/or multiply out past the limit of {MAX_DISJUNCTS:,} disjuncts or "
                f"{MAX_STEPS:,} steps of expansion; split it into smaller properties"
            )
        self._steps -= int(steps)
