"""A model as the text of a CPLEX LP file or a free-format MPS file. Numbers keep all their digits."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from milpverify.solvers.model import Model
from milpverify.solvers.scaling import Scaled, scaled

# Readers limit a line's length, the strictest to 255 characters.
TERMS_PER_LINE = 3

_MPS_SENSES = {"=": "E", "<=": "L", ">=": "G"}

Terms = list[tuple[int, float]]


class Constraint(NamedTuple):
    """The sum of factor * variable over `linear` and factor * variable^2 over `squares`, against `end`."""

    name: str
    linear: Terms
    sense: str
    end: float
    squares: Terms | None = None


def constraints(model: Model, form: Scaled) -> Iterator[Constraint]:
    """Scaled as a solver should see them. A row with two ends becomes two, which every reader takes."""
    terms = list(zip(form.entries.columns.tolist(), form.entries.values.tolist(), strict=True))
    spans = pairwise(form.entries.rows.searchsorted(np.arange(len(form.row_low) + 1)).tolist())
    ends = zip((form.row_low + 0.0).tolist(), (form.row_high + 0.0).tolist(), strict=True)
    for name, (start, stop), (low, high) in zip(model.row_names(), spans, ends, strict=True):
        finite = [side for side in ((">=", low), ("<=", high)) if abs(side[1]) < inf]
        sides = [("=", low)] if low == high else finite
        for sense, end in sides:
            suffix = {">=": "_low", "<=": "_high"}[sense] if sides[1:] else ""
            yield Constraint(name + suffix, terms[start:stop] or [(0, 0.0)], sense, end)


def objective_terms(model: Model) -> Terms:
    return [(int(column), float(model.cost[column])) for column in np.flatnonzero(model.cost)] or [(0, 0.0)]


def lp_lines(model: Model, quadratic: Sequence[Constraint], comments: Sequence[str]) -> Iterator[str]:
    names = model.variable_names()

    def spell(terms: Terms, power: str = "") -> list[str]:
        return [f"{'-' if value < 0 else '+'} {abs(value)!r} {names[k]}{power}" for k, value in terms]

    def wrap(label: str, words: list[str], tail: str = "") -> str:
        lines = (" ".join(words[at : at + TERMS_PER_LINE]) for at in range(0, len(words), TERMS_PER_LINE))
        return f" {label}: " + "\n    ".join(lines) + tail

    yield from (f"\\ {comment}" for comment in comments)
    yield from ("Minimize", wrap("objective", spell(objective_terms(model))), "Subject To")
    for row in (*constraints(model, scaled(model)), *quadratic):
        words = spell(row.linear)
        if row.squares:
            words += ["+ [", *spell(row.squares, "^2"), "]"]
        yield wrap(row.name, words, f" {row.sense} {row.end!r}")
    yield "Bounds"
    for name, low, high in zip(names, model.low.tolist(), model.high.tolist(), strict=True):
        yield f" {low!r} <= {name} <= {'+inf' if high == inf else repr(high)}"
    if model.integer.any():
        yield "General"
        yield from (f" {names[column]}" for column in np.flatnonzero(model.integer))
    yield "End"


def mps_lines(model: Model, quadratic: Sequence[Constraint], comments: Sequence[str]) -> Iterator[str]:
    names, rows = model.variable_names(), [*constraints(model, scaled(model)), *quadratic]
    yield from (f"* {comment}" for comment in comments)
    yield from ("NAME milpverify FREE", "ROWS", " N objective")
    yield from (f" {_MPS_SENSES[row.sense]} {row.name}" for row in rows)
    columns: list[list[tuple[str, float]]] = [[] for _ in names]
    for row in (Constraint("objective", objective_terms(model), "", 0.0), *rows):
        for column, value in row.linear:
            columns[column].append((row.name, value))
    yield "COLUMNS"
    for integer, run in groupby(range(len(names)), model.integer.__getitem__):
        if integer:
            yield " MARKER 'MARKER' 'INTORG'"
        for column in run:
            for name, value in columns[column] or [("objective", 0.0)]:
                yield f" {names[column]} {name} {value!r}"
        if integer:
            yield " MARKER 'MARKER' 'INTEND'"
    yield "RHS"
    yield from (f" RHS {row.name} {row.end!r}" for row in rows if row.end)
    yield "BOUNDS"
    for name, low, high in zip(names, model.low.tolist(), model.high.tolist(), strict=True):
        yield f" MI BOUND {name}" if low == -inf else f" LO BOUND {name} {low!r}"
        yield f" PL BOUND {name}" if high == inf else f" UP BOUND {name} {high!r}"
    for row in quadratic:
        yield f"QCMATRIX {row.name}"
        yield from (f" {names[column]} {names[column]} {value!r}" for column, value in row.squares or [])
    yield "ENDATA"
