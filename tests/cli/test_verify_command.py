import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from milpverify.api.verification import property_queries
from milpverify.cli import main
from milpverify.errors import InputError
from milpverify.formats.competition import standard_text
from milpverify.formats.instances import read_instances
from milpverify.results import Verdict
from tests.builders import mlp

SCRIPTS = Path(__file__).parents[2] / "vnncomp"
BOX = "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1))"
SECOND = """(vnnlib-version <2.0>)
(declare-network f (declare-input A float32 [1,2]) (declare-output B float32 [1,1]))
(assert (and (>= A[0,0] -1) (<= A[0,0] 1) (== A[0,1] 0.5) (>= B[0,0] 1.25)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """y = relu(x0) + relu(x1)."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp([np.eye(2), [[1, 1]]]), "net.onnx")
    Path("sat.vnnlib").write_text(BOX + "(assert (> Y_0 1.5))")
    Path("unsat.vnnlib").write_text(BOX + "(assert (>= Y_0 2.5))")
    Path("second.vnnlib").write_text(SECOND)


def verify(capsys, *words):
    status = main(["verify", *words, "--workers", "1"])
    return status, *capsys.readouterr()


def test_one_instance_and_its_result_file(capsys):
    status, out, _ = verify(capsys, "net.onnx", "sat.vnnlib", "--result-file", "result.txt")
    assert status == 0 and out == Path("result.txt").read_text()
    values = re.fullmatch(r"sat\n\(\(X_0 (.+)\)\n \(X_1 (.+)\)\n \(Y_0 (.+)\)\)\n", out).groups()
    first, second, output = map(float, values)
    assert output == np.float32(first) + np.float32(second) > 1.5 and max(first, second) <= 1
    assert verify(capsys, "net.onnx", "unsat.vnnlib", "--fail-on", "violated")[:2] == (0, "unsat\n")
    assert verify(capsys, "net.onnx", "sat.vnnlib", "--fail-on", "violated")[0] == 1


@pytest.mark.parametrize(
    ("conditions", "status"),
    [
        ("(assert (> X_0 2))", "unsat"),
        ("(assert (>= X_0 0)) (assert (= X_1 0)) (assert (<= Y_0 0))", "sat"),
        ("(assert (> X_0 0)) (assert (= X_1 0)) (assert (<= Y_0 0.5))", "sat"),
        ("(assert (> X_0 0)) (assert (= X_1 0)) (assert (<= Y_0 0))", "unsat|unknown"),
        ("(assert (= X_0 0.1)) (assert (>= Y_0 1))", "sat"),
        ("(assert (<= (+ X_0 X_1) 0)) (assert (>= Y_0 1.01))", "unsat"),
        ("(assert (>= Y_0 (+ X_0 X_1 1.9)))", "sat"),
        ("", "sat"),
    ],
)
def test_edges(conditions, status, capsys):
    Path("p.vnnlib").write_text(BOX + conditions)
    assert re.fullmatch(status, verify(capsys, "net.onnx", "p.vnnlib")[1].split()[0])


def test_the_command_line_of_version_two(capsys):
    status, out, _ = verify(capsys, "second.vnnlib", "--network", "f=net.onnx", "--timeout", "20")
    word, inputs, first, second, outputs, output = out.splitlines()
    assert (status, word, inputs, second, outputs) == (0, "sat", "A float32 [1,2]", "0.5", "B float32 [1,1]")
    assert float(output) == pytest.approx(float(first) + 0.5) and float(output) >= 1.25
    assert standard_text(Verdict(status="timeout"), []) == "timed-out\n"
    assert main(["supports", "--multiple-network-theories"]) == 0 and capsys.readouterr().out == "SNET\n"
    assert main(["supports", "--onnx-operators"]) == 0 and "Gemm" in capsys.readouterr().out.split()


def test_a_list_of_instances(capsys):
    Path("list.csv").write_text("net.onnx,sat.vnnlib,20\nnet.onnx,unsat.vnnlib,30.5\n")
    assert [question.timeout for question in property_queries("list.csv", None, {})] == [20, 30.5]
    records = [json.loads(line) for line in verify(capsys, "list.csv", "--json")[1].splitlines()]
    assert [(r["vnnlib"], r["status"]) for r in records] == [("sat.vnnlib", "sat"), ("unsat.vnnlib", "unsat")]
    assert verify(capsys, "list.csv")[1].splitlines()[2].split()[:3] == ["net.onnx", "unsat.vnnlib", "unsat"]


@pytest.mark.parametrize(
    "text",
    [
        "net.onnx,sat.vnnlib,1.5",
        "My benchmark\n\n./net.onnx; sat.vnnlib.gz; 1,5;\n;;\n",
        "Time-out (s)\tProperty\tNetwork\n1.5\tsat.vnnlib\tnet.onnx\n",
        "1.5,sat.vnnlib,net.onnx",
        "\"[('f', 'net.onnx')]\",sat.vnnlib,1.5",
    ],
)
def test_lists_as_people_save_them(text):
    Path("list.csv").write_text(text)
    (instance,) = read_instances("list.csv")
    assert (instance.onnx, instance.vnnlib, instance.timeout) == (Path("net.onnx"), Path("sat.vnnlib"), 1.5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("net.onnx,gone.vnnlib,1", "no file"),
        ("net.onnx,sat.vnnlib,soon", "'soon'"),
        ("net.onnx", "expected"),
        ('net.onnx,sat.vnnlib,"1,200"', "ambiguous"),
    ],
)
def test_bad_lists(row, message):
    Path("list.csv").write_text(f"net.onnx,sat.vnnlib,1\n{row}\n")
    with pytest.raises(InputError, match=f"list.csv: line 2: .*{message}"):
        read_instances("list.csv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("second.vnnlib --network g=net.onnx", "declares the network 'f', not 'g'"),
        ("second.vnnlib --network f=net.onnx --network g=net.onnx", "once"),
        ("sat.vnnlib net.onnx", "network before the property"),
        ("net.onnx sat.vnnlib --result-file sat.vnnlib", "overwrite"),
        ("net.onnx sat.vnnlib --result-file nowhere/result.txt", "cannot write"),
        ("net.onnx absent.vnnlib", "absent.vnnlib"),
    ],
)
def test_bad_commands(words, message, capsys):
    status, out, err = verify(capsys, *words.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_the_competitions_scripts():
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def call(script, *words):
        return subprocess.run([SCRIPTS / script, *words], env=environment, capture_output=True).returncode

    assert call("install_tool.sh", "v0") == 2
    assert call("prepare_instance.sh", "v1", "toy", "net.onnx", "unsat.vnnlib") == 0
    assert call("run_instance.sh", "v1", "toy", "net.onnx", "unsat.vnnlib", "result.txt", "60") == 0
    assert Path("result.txt").read_text() == "unsat\n"
