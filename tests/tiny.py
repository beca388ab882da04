"""A classifier whose minimal attacks have a closed form, and a way to run command lines in this process."""

import json
import shlex
from typing import NamedTuple

import numpy as np
import onnxruntime

from milpverify.cli import main
from tests.builders import mlp

NORMAL = np.array([1.0, -2.0, 4.0, 0.5])
X = np.array([0.5, -0.25, 0.25, 0.0])
LEAD = 2.0  # NORMAL @ X


def classifier(head=None):
    """Scores (s, 0, s - 100) with s = NORMAL @ x = relu(s) - relu(-s). Class 2 never wins."""
    return mlp([[NORMAL, -NORMAL], [[1, -1], [0, 0], [1, -1]]], [[0, 0], [0, 0, -100]], head=head)


def scores(model, x):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: np.array([x], np.float32)})[0][0]


def box_property(low, high, outputs, assertion):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(low))]
    lines += [f"(declare-const Y_{j} Real)" for j in range(outputs)]
    for i, (a, b) in enumerate(zip(low, high, strict=True)):
        lines += [f"(assert (>= X_{i} {a}))", f"(assert (<= X_{i} {b}))"]
    return "\n".join([*lines, f"(assert {assertion})", ""])


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        return [json.loads(line, parse_constant=refuse) for line in self.out.splitlines()]


def run_line(line, capsys):
    status = main(shlex.split(line))
    return Ran(status, *capsys.readouterr())
