"""A box and a goal as VNN-LIB 1.0, in the plain forms that every verifier reads."""

from pathlib import Path

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.text import write_text
from milpverify.properties import Case, Conjunction


def write_property(path: str | Path, case: Case, outputs: int) -> None:
    for index in np.flatnonzero(~np.isfinite(case.low) | ~np.isfinite(case.high)):
        raise InputError(f"{path}: VNN-LIB needs a bounded box, and X_{index} is unbounded")
    names = [f"X_{i}" for i in range(len(case.low))] + [f"Y_{j}" for j in range(outputs)]
    lines = ["; sat means that a violation exists", *(f"(declare-const {name} Real)" for name in names), ""]
    for name, low, high in zip(names, case.low, case.high, strict=False):
        lines += [f"(assert (>= {name} {decimal(low)}))", f"(assert (<= {name} {decimal(high)}))"]
    disjuncts = [_conditions(rows, names) for rows in case.goal]
    lines.append("")
    if len(disjuncts) == 1:
        lines += [f"(assert {condition})" for condition in disjuncts[0]]
    elif not disjuncts:
        lines.append("(assert false)")
    elif all(disjuncts):
        lines += ["(assert (or", *(f"    (and {' '.join(each)})" for each in disjuncts), "))"]
    write_text(path, "\n".join(lines) + "\n")


def decimal(value: float) -> str:
    """The shortest digits that read back as this float64. The grammar has no exponents."""
    return np.format_float_positional(float(value) + 0.0, trim="0")


def _conditions(rows: Conjunction, names: list[str]) -> list[str]:
    matrix = rows.outputs if rows.inputs is None else np.hstack([rows.inputs, rows.outputs])
    names = names[len(names) - matrix.shape[1] :]
    conditions = []
    for row, offset, strict in zip(matrix, rows.offset, rows.strict, strict=True):
        equal = "" if strict else "="
        if offset == 0 and row.max() > 0 > row.min():
            conditions.append(f"(<{equal} {_sum(row.clip(0), names)} {_sum((-row).clip(0), names)})")
        elif row.max() <= 0:
            conditions.append(f"(>{equal} {_sum(-row, names)} {decimal(offset)})")
        else:
            conditions.append(f"(<{equal} {_sum(row, names)} {decimal(-offset)})")
    return conditions


def _sum(row: Floats, names: list[str]) -> str:
    terms = [names[i] if row[i] == 1 else f"(* {decimal(row[i])} {names[i]})" for i in np.flatnonzero(row)]
    return f"(+ {' '.join(terms)})" if len(terms) > 1 else terms[0] if terms else "0.0"
