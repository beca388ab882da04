"""Disjuncts to boxes and goals, a batch at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from milpverify.arrays import Bools, Floats
from milpverify.formats.vnnlib.expansion import Disjunct, Expansion
from milpverify.formats.vnnlib.formula import Atom, Formula, Junction
from milpverify.formats.vnnlib.syntax import Malformed
from milpverify.properties import Case, Conjunction

BATCH = 1024
"""Disjuncts expanded before any is solved: all rivals of a 1,000-class classifier share one case."""

MAX_ENTRIES = 30_000_000
"""The most entries in the dense rows of one disjunct, which then take 240 MB."""

CASE_ENTRIES = 2_000_000
"""A goal with more is cut into several cases, so that a caller can hold a few at once."""

MAX_STRICT_ROWS = 32
"""With more strict input bounds than this, the box loses its last float64 instead of gaining rows."""


def cases(formula: Formula, root: Junction) -> Iterator[Case]:
    expansion = Expansion(root, formula.size)
    edge = 2 * formula.variables.inputs  # the sides below it are those of the box
    common_box = [atom for atom in expansion.common.values() if atom.side < edge]
    common_rows = [atom for atom in expansion.common.values() if atom.side >= edge]
    limits, strict = np.full(edge, np.inf), np.zeros(edge, bool)
    _tighten(limits, strict, common_box)
    disjuncts = iter(expansion)
    for number, batch in enumerate(iter(lambda: list(islice(disjuncts, BATCH)), [])):
        if number == 0 and len(batch) == BATCH:  # count them, to meet a limit now and not after hours
            for _ in Expansion(root, formula.size):
                pass
        by_box: dict[Disjunct, dict[Disjunct, None]] = {}
        for disjunct in batch:
            cut = sum(atom.side < edge for atom in disjunct)
            by_box.setdefault(disjunct[:cut], {})[disjunct[cut:]] = None
        for box, goals in by_box.items():
            own_limits, own_strict = limits.copy(), strict.copy()
            _tighten(own_limits, own_strict, box)
            rows = (list({atom.side: atom for atom in (*common_rows, *goal)}.values()) for goal in goals)
            yield from _box_cases(formula, own_limits, own_strict, rows)


def _tighten(limits: Floats, strict: Bools, atoms: Iterable[Atom]) -> None:
    for side, limit, closed in atoms:
        limits[side], strict[side] = limit, not closed


def _box_cases(
    formula: Formula, limits: Floats, strict: Bools, goals: Iterable[list[Atom]]
) -> Iterator[Case]:
    """The goals in one box, whose `limits` are high and -low for each input in turn."""
    open_sides = [Atom(int(side), float(limits[side]), False) for side in np.flatnonzero(strict)]
    if len(open_sides) > MAX_STRICT_ROWS:
        limits[strict], open_sides = np.nextafter(limits[strict], -np.inf), []
    bounded = np.isfinite(limits).all()
    goal: list[Conjunction] = []
    entries = 0
    for atoms in goals:
        rows = _conjunction(formula, atoms + open_sides)
        if not bounded:
            yield from _case(_implied_limits(formula, limits, atoms), [rows])
            continue
        size = rows.outputs.size + (0 if rows.inputs is None else rows.inputs.size)
        if entries + size > CASE_ENTRIES:
            yield from _case(limits, goal)
            goal, entries = [], 0
        goal.append(rows)
        entries += size
    yield from _case(limits, goal)


def _case(limits: Floats, goal: list[Conjunction]) -> Iterator[Case]:
    low, high = 0.0 - limits[1::2], limits[::2] + 0.0
    if goal and (low <= high).all():
        yield Case(low, high, tuple(goal))


def _conjunction(formula: Formula, atoms: list[Atom]) -> Conjunction:
    inputs, outputs = formula.variables.inputs, formula.variables.outputs
    forms = [formula.form(atom.side) for atom in atoms]
    width = outputs + inputs * any(form[0][0] < inputs for form in forms)
    if len(atoms) * width > MAX_ENTRIES:
        raise Malformed(f"one disjunct has over {MAX_ENTRIES:,} coefficients, which is the limit")
    matrix = np.zeros((len(atoms), width))
    for row, (atom, form) in enumerate(zip(atoms, forms, strict=True)):
        for index, value in form:
            matrix[row, index - inputs - outputs] = -value if atom.side % 2 else value
    return Conjunction(
        outputs=np.ascontiguousarray(matrix[:, width - outputs :]),
        offset=np.array([0.0 - atom.limit for atom in atoms]),
        strict=np.array([not atom.closed for atom in atoms], bool),
        inputs=np.ascontiguousarray(matrix[:, :inputs]) if width > outputs else None,
    )


def _implied_limits(formula: Formula, limits: Floats, atoms: list[Atom]) -> Floats:
    """Fill the missing ends of a box from the rows over inputs: a x_i <= limit - min(the other terms)."""
    limits = limits.copy()
    rows = []
    for atom in filter(formula.on_inputs, atoms):
        index, value = map(np.array, zip(*formula.form(atom.side), strict=True))
        index, value = index[value != 0], value[value != 0]
        rows.append((2 * index + ((value < 0) ^ bool(atom.side % 2)), np.abs(value), atom.limit))
    missing = len(limits) + 1
    with np.errstate(over="ignore", invalid="ignore"):
        while 0 < np.isinf(limits).sum() < missing:
            missing = int(np.isinf(limits).sum())
            for sides, weights, limit in rows:
                slack = weights * limits[sides ^ 1]
                unknown = ~np.isfinite(slack)
                slack[unknown] = 0.0
                rounding = (len(sides) + 4) * np.finfo(float).eps * (abs(limit) + np.abs(slack).sum())
                implied = (limit + slack.sum() - slack + rounding) / weights
                usable = (unknown.sum() == unknown) & np.isinf(limits[sides]) & np.isfinite(implied)
                limits[sides[usable]] = implied[usable]
    for side in np.flatnonzero(np.isinf(limits))[:1]:
        lack = "bounds" if np.isinf(limits[side ^ 1]) else "lower bound" if side % 2 else "upper bound"
        name, inputs = formula.variables.name(int(side) // 2), formula.variables.inputs
        raise Malformed(f"{name} has no {lack}; each of the network's {inputs} inputs needs both")
    return limits
