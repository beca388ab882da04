"""Answers as verifiers exchange them: VNN-COMP's result file, VNN-LIB 2.0's output, and common variants."""

import re
from collections.abc import Iterable

import numpy as np

from milpverify.arrays import Floats
from milpverify.formats.vnnlib.variables import Tensor
from milpverify.formats.vnnlib.writer import decimal
from milpverify.results import Verdict

_SPELLINGS = {
    "sat": r"sat|satisfiable|violated|falsified|counterexample|unsafe(-[\w -]+)?",
    "unsat": r"unsat|unsatisfiable|holds|verified|safe(-[\w -]+)?",
    "timeout": r"(\w+_)?time(d)?[-_ ]?out|to",
    "unknown": r"unknown|open|undecided|inconclusive|unsupported|n/?a|-|\?",
    "error": r"(\w+_)?error.*|no_result\w*|crash(ed)?|failed|oom|out.of.memory|memout",
}
_VALUE = r"([-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf))"
_ASSIGNMENT = re.compile(rf"\bx_?(\d{{1,9}})[\s=:]+(\(\s*-\s+)?{_VALUE}", re.IGNORECASE | re.ASCII)
_TENSOR = re.compile(r"^\w+ +\w+ *\[[\d, ]*\] *$", re.MULTILINE)


def result_text(verdict: Verdict) -> str:
    """VNN-COMP's result file: the status and, after `sat`, every input and output."""
    if verdict.witness is None or verdict.outputs is None:
        return f"{verdict.status}\n"
    named = (("X", verdict.witness), ("Y", verdict.outputs))
    pairs = (f"({name}_{i} {decimal(value)})" for name, values in named for i, value in enumerate(values))
    return "sat\n(" + "\n ".join(pairs) + ")\n"


def standard_text(verdict: Verdict, tensors: Iterable[Tensor]) -> str:
    """What the command line of VNN-LIB 2.0 prints: the status and, after `sat`, each tensor's values."""
    lines: list[str] = ["timed-out" if verdict.status == "timeout" else verdict.status]
    if verdict.witness is not None and verdict.outputs is not None:
        values = np.r_[verdict.witness, verdict.outputs]
        for tensor in tensors:
            lines.append(f"{tensor.name} {tensor.element_type} [{','.join(map(str, tensor.shape))}]")
            lines += map(decimal, values[tensor.start : tensor.start + tensor.size])
    return "\n".join(lines) + "\n"


def verdict_of(word: str) -> str | None:
    """sat, unsat, timeout, unknown or error, from any usual word for it."""
    word = word.strip().removesuffix(".").casefold()
    return next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, word)), None)


def find_verdict(text: str) -> str | None:
    """The verdict on a line of its own, or after `Result:`. Both `sat` and `unsat` make an `error`."""
    lines = (re.sub(r"(?i)^\s*(result|status|verdict)\s*[:=]", "", line) for line in text.splitlines())
    found = [verdict for line in lines if 2 < len(line) < 60 and (verdict := verdict_of(line))]
    decided = {"sat", "unsat"}.intersection(found)
    if decided:
        return decided.pop() if len(decided) == 1 else "error"
    return found[-1] if found else None


def find_witness(text: str, size: int) -> Floats | None:
    """The inputs in `(X_0 v)`, `x0 = v`, the tensors of VNN-LIB 2.0, or a bare list of numbers.

    An input that is left out is NaN, and surplus ones make the vector too long.
    """
    assigned = {
        int(index): float(value) * (-1 if minus else 1) for index, minus, value in _ASSIGNMENT.findall(text)
    }
    if assigned:
        return np.array([assigned.get(index, np.nan) for index in range(size + (max(assigned) >= size))])
    _, *tensors = _TENSOR.split(text)
    words = re.findall(r"[^\s,;\[\]()]+", " ".join(tensors) if tensors else re.sub(r"\A\s*sat\b", "", text))
    words = words[:size] if tensors else words
    if words and all(re.fullmatch(_VALUE, word, re.IGNORECASE) for word in words):
        return np.array(words, float)
    return None
