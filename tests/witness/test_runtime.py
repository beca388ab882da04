"""onnxruntime must send nothing, and compute what the model says."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from milpverify.witness.runtime import open_session

ROOT = Path(__file__).resolve().parents[2]

# These tests clear the setting, so a stand-in takes the place of onnxruntime, and nothing can be sent.
STAND_IN = """
import os

def note(text):
    with open(os.path.join(os.path.dirname(__file__), "notes"), "a") as file:
        print(text, file=file)

def disable_telemetry_events():
    note("events off")

def SessionOptions():
    note("session")
    os._exit(0)

note(f"loaded with {os.environ.get('ORT_DISABLE_TELEMETRY')}")
"""

LOAD = "import milpverify; milpverify.load('examples/digits.onnx')"
WORKER = """
import os
from milpverify.workers import pool
del os.environ["ORT_DISABLE_TELEMETRY"]
worker = pool.hire()
worker.send("preload", "milpverify.witness.replay")
worker.send("no_such_request")
worker.inbox.get(timeout=60)
"""


def notes_of(folder, *arguments, setting=None):
    (folder / "onnxruntime.py").write_text(STAND_IN)
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment["PYTHONPATH"] = os.pathsep.join([str(folder), str(ROOT)])
    if setting is not None:
        environment["ORT_DISABLE_TELEMETRY"] = setting
    subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, check=True)
    return (folder / "notes").read_text().splitlines()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "milpverify", "inspect", "examples/digits.onnx"],
        ["-c", LOAD],
        ["-c", WORKER],
        ["-c", "import experiments.__main__, onnxruntime"],
        ["-c", "import tests.conftest, onnxruntime"],
    ],
    ids=["command", "function", "worker", "experiments", "tests"],
)
def test_telemetry_is_off_before_onnxruntime_loads(tmp_path, arguments):
    assert notes_of(tmp_path, *arguments)[0] == "loaded with 1"


def test_an_empty_setting_does_not_leave_telemetry_on(tmp_path):
    assert notes_of(tmp_path, "-c", "import milpverify, onnxruntime", setting="") == ["loaded with 1"]


def test_events_are_off_before_our_first_session_if_onnxruntime_came_first(tmp_path):
    notes = notes_of(tmp_path, "-c", f"import onnxruntime; {LOAD}")
    assert notes == ["loaded with None", "events off", "session"]


@pytest.mark.parametrize(("pool", "expected"), [("MaxPool", [0, -2, 0]), ("AveragePool", [-1, -3, -2])])
def test_zero_padding_before_a_pool_counts_as_zeros(pool, expected):
    """An optimiser that folds the Pad into the pool's own padding leaves the zeros out."""
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node(pool, ["padded"], ["y"], kernel_shape=[1, 2]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, 1, 2])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1, 1, 3])
    pads = numpy_helper.from_array(np.array([0, 0, 0, 1, 0, 0, 0, 1], np.int64), "pads")
    graph = helper.make_graph(nodes, "padded", [x], [y], [pads])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    (found,) = open_session(model.SerializeToString()).run(None, {"x": np.float32([[[[-2, -4]]]])})
    assert found.ravel().tolist() == expected
