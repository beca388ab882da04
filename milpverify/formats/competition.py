"""Answers as verifiers exchange them: VNN-COMP's result file, VNN-LIB 2.0's output, and common variants."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from math import prod

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.formats.vnnlib.variables import Tensor
from milpverify.formats.vnnlib.writer import decimal
from milpverify.results import Verdict

DECIDED = frozenset({"sat", "unsat"})

_SPELLINGS = {
    "sat": r"sat|satisfiable|violated|falsified|counterexample|unsafe(-\w+)*",
    "unsat": r"unsat|unsatisfiable|holds|verified|safe(-\w+)*",
    "timeout": r"(\w+_)?time(d)?[-_ ]?out|to",
    "unknown": r"unknown(-\w+)*|open|undecided|inconclusive|unsupported|n/?a|-|\?",
    "error": r"(\w+_)?error.*|no_result\w*|crash(ed)?|failed|oom|out.of.memory|memout",
}
_VALUE = r"([-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf))"
_ASSIGNMENT = re.compile(rf"\bx_?(\d{{1,9}})[\s=:]+(\(\s*-\s+)?{_VALUE}", re.IGNORECASE | re.ASCII)
_TENSOR = re.compile(
    r"^ *\S+ +(?:real|b?float\d+|u?int\d+|bool) *\[([\d, ]{0,200})\] *$", re.MULTILINE | re.IGNORECASE
)
_FRAMED = re.compile(r"(?:(?:result|status|verdict)\s*[:=]\s*)?(.*?)( \(timed out\))?( in [\d.]+ ?s\w*)?\.?$")
"""As in alpha-beta-CROWN's `Result: safe (timed out) in 3.5 seconds`. A late answer is still a claim."""

_QUOTED = r"""('[^']*'|"[^"]*")"""
_LISTED = re.compile(rf"\s*[(\[]\s*{_QUOTED}\s*,\s*{_QUOTED}\s*[)\]]\s*,?\s*")


def result_text(verdict: Verdict, tensors: Sequence[Tensor] = ()) -> str:
    """VNN-COMP's result file: the status and, after `sat`, every input and output.

    `tensors` are those that a query of VNN-LIB 2.0 declares.
    """
    if verdict.witness is None or verdict.outputs is None:
        return f"{verdict.status}\n"
    if tensors:
        return standard_text(verdict, tensors)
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


def listed_network(text: str, place: str) -> tuple[str | None, str]:
    """The name and the file in `[('name', 'file.onnx')]`, or no name and a plain path as it is."""
    if not (text.startswith("[") and text.endswith("]")):
        return None, text
    if listed := _LISTED.fullmatch(text[1:-1]):
        return listed[1][1:-1], listed[2][1:-1]
    raise InputError(f"{place}: expected one network, as a path or as [('NAME', 'FILE')], not {text[:200]}")


def verdict_of(words: str) -> str | None:
    """sat, unsat, timeout, unknown or error, from any usual word for it."""
    word = _FRAMED.sub(r"\1", " ".join(words[:200].casefold().split()), count=1)
    return next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, word)), None)


def find_verdicts(text: str) -> list[str]:
    """Which of `sat` and `unsat` stand on a line of their own, or else the last other verdict that does."""
    lines = re.sub(r"\A\s*sat *(?=\(\()", "sat\n", text).splitlines()
    found = [verdict for line in lines if 2 < len(line.strip()) < 80 and (verdict := verdict_of(line))]
    return sorted(DECIDED.intersection(found)) or found[-1:]


def find_witness(text: str, size: int) -> Floats | None:
    """The inputs in `(X_0 v)`, `x0 = v`, the tensors of VNN-LIB 2.0, or a bare list of numbers.

    An input that is left out is NaN, and surplus ones make the vector too long. Where an input has two
    values, no witness can be read.
    """
    pairs = [
        (int(index), float(value) * (-1 if minus else 1)) for index, minus, value in _ASSIGNMENT.findall(text)
    ]
    if assigned := dict(pairs):
        if any(abs(value - assigned[index]) > 0 for index, value in pairs):
            return None
        return np.array([assigned.get(index, np.nan) for index in range(size + (max(assigned) >= size))])
    words = list(_tensor_words(text, size)) or _words(re.sub(r"\A\s*sat\b", "", text))
    if words and all(re.fullmatch(_VALUE, word, re.IGNORECASE) for word in words):
        return np.array(words, float)
    return None


def _tensor_words(text: str, size: int) -> Iterator[str]:
    """The values of the input tensors, which come first. A short tensor does not borrow from the next."""
    _, *parts = _TENSOR.split(text)
    for shape, body in zip(parts[::2], parts[1::2], strict=True):
        if size <= 0:
            return
        words = list(takewhile(re.compile(_VALUE, re.IGNORECASE).fullmatch, _words(body)))
        length = prod(map(int, _words(shape)))
        yield from words if len(words) == length else ["nan"]
        size -= length


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;\[\]()]+", text)
