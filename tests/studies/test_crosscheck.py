"""Planted faults on a network whose answers are known in closed form."""

import gzip
import json
import shlex
import sys

import numpy as np
import onnx
import pandas as pd
import psutil
import pytest

import milpverify
from milpverify.cli import main
from milpverify.errors import InputError
from milpverify.formats.claims import read_verdicts
from milpverify.formats.instances import read_instances
from milpverify.problem import Outcome
from milpverify.reasons import Reason
from milpverify.studies.crosscheck.planning import crosscheck, plan_crosscheck
from milpverify.studies.crosscheck.tools import Tool
from tests.builders import mlp

BOX = "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1))"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """y0 = relu(x0) + relu(x1) and y1 = 1. On the box y0 spans [0, 2]."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp([np.eye(2), [[1, 1], [0, 0]]], [[0, 0], [0, 1]]), "net.onnx")
    write("sat.vnnlib", BOX + "(assert (>= Y_0 1.5))")
    (tmp_path / "unsat.vnnlib.gz").write_bytes(gzip.compress(f"{BOX} (assert (>= Y_0 2.5))".encode()))
    write("instances.csv", "net.onnx,sat.vnnlib,20\nnet.onnx,unsat.vnnlib,20\n")
    # The minimal L-infinity attacks cost 0.25, 0.125 and, as the last sample is misclassified, 0.
    write("samples.csv", "a,b,label\n0.25,0.25,1\n0.75,0.5,0\n0.75,0.75,1\n")
    return tmp_path


def write(name, text):
    with open(name, "w") as file:
        file.write(text)
    return name


def statuses(*arguments, **options):
    return crosscheck(*arguments, workers=1, **options).status.tolist()


def script(code):
    words = shlex.join([sys.executable, "-S", write("fake tool.py", code)])
    return f"fake={words} {{onnx}} {{vnnlib}} {{result}}"


@pytest.mark.parametrize(
    ("claims", "expected", "status"),
    [
        (("sat", "unsat"), ["confirmed", "confirmed"], 0),
        (("holds", "UNSAT"), ["unsound", "confirmed"], 1),
        (("violated", "violated"), ["confirmed", "spurious"], 1),
        (("run_instance_timeout", "error_exit_code_1"), ["incomplete"] * 2, 0),
    ],
)
def test_the_competitions_table(claims, expected, status, capsys):
    rows = [
        f"toy,toy/net.onnx,./toy/{name}.vnnlib,0,{claim},2\n"
        for name, claim in zip(("sat", "unsat"), claims, strict=True)
    ]
    write("results.csv", "".join(rows) + "other,a.onnx,b.vnnlib,0.1,sat,1\n")
    assert (
        main(["crosscheck", "instances.csv", "--claims", "results.csv", "--json", "--workers", "1"]) == status
    )
    out, err = capsys.readouterr()
    records = [json.loads(line) for line in out.splitlines()]
    assert [record["status"] for record in records] == expected and "left out: 1" in err
    assert sum(records[0]["witness"]) >= 1.5


@pytest.mark.parametrize(
    ("witness", "status", "reason"),
    [
        ("sat\n((X_0 1.0)\n (X_1 0.75)\n (Y_0 1.75))", "confirmed", "replays"),
        ("sat\nX float32 [1,2]\n1.0\n0.5\nY float32 [1,2]\n1.5\n1.0\n", "confirmed", "replays"),
        ("sat\nx0 = 1.000001\nx1 = 0.499999\n", "confirmed", "within"),
        ("sat\n((X_0 1.0) (X_1 0.499) (Y_0 1.75))", "spurious", "no violation"),
        ("sat\n((X_0 1.0) (X_1 (- 0.75)))", "spurious", "no violation"),
        ("sat\n((X_0 1.0) (X_1 1.01))", "spurious", "0.01 outside"),
        ("sat\n((X_0 1.0) (X_1 nan))", "spurious", "finite"),
        ("sat\n((X_0 1.0))", "spurious", "each of the 2"),
    ],
)
def test_counterexamples_are_replayed(witness, status, reason, folder):
    (folder / "toy").mkdir()
    (folder / "toy/net_sat.counterexample.gz").write_bytes(gzip.compress(witness.encode()))
    write("results.csv", "toy,net.onnx,sat.vnnlib,0.1,sat,2.5\n")
    for frame in (
        crosscheck("instances.csv", claims="results.csv", workers=1),
        crosscheck("net.onnx", "sat.vnnlib", claims=write("result.txt", witness), workers=1),
    ):
        assert frame.status[0] == status and reason in frame.reason[0]


def test_nothing_is_condemned_without_evidence():
    write(
        "results.csv", "tool;Result;VNNLIB;ONNX\na;unsat;sat.vnnlib;net.onnx\nb;sat;unsat.vnnlib;net.onnx\n"
    )
    for arguments, options in [
        (("instances.csv", None), {"claims": "results.csv"}),
        (
            ("net.onnx", "samples.csv"),
            {"claims": write("r.csv", "radius,distance\n9,1e-9"), "minimize": "linf"},
        ),
    ]:
        plan = plan_crosscheck(*arguments, None, options)
        checks = [plan.job.salvage(task, Outcome(reason=Reason.TIMED_OUT), 1.0) for task in plan.tasks]
        assert [check.status for check in checks] == ["undecided"] * 2


def test_claims_find_their_instance_among_equal_names(folder):
    for name in "ab":
        (folder / name).mkdir()
        write(f"{name}/net.onnx", "")
    instances = read_instances(write("two.csv", "a/net.onnx,sat.vnnlib\nb/net.onnx,sat.vnnlib\n"))
    write("results.csv", "x/b/net.onnx,sat.vnnlib,sat\nx\\a\\net.onnx,sat.vnnlib.gz,unsat\n")
    claims, _ = read_verdicts(folder / "results.csv", instances)
    assert {claim.subject: claim.kind for claim in claims} == {0: "unsat", 1: "sat"}
    assert read_verdicts(folder / "results.csv", instances[:1]) == (claims[1:], 1)
    with pytest.raises(InputError, match="line 1: several instances"):
        read_verdicts(folder / write("results.csv", "net.onnx,sat.vnnlib,sat"), instances)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("print('log: unsat so far'); print('unsat')", ["unsound", "confirmed"]),
        ("import sys; open(sys.argv[3], 'w').write('sat\\n((X_0 1) (X_1 1))')", ["confirmed", "spurious"]),
        (
            "import sys; print('Result:', 'unsat' if '2.5' in open(sys.argv[2]).read() else 'sat')",
            ["confirmed"] * 2,
        ),
        ("print('sat'); print('unsat')", ["incomplete"] * 2),
        ("raise SystemExit('cannot parse')", ["incomplete"] * 2),
    ],
)
def test_running_a_tool(code, expected):
    assert statuses("instances.csv", tool=script(code)) == expected


@pytest.mark.parametrize(
    ("last", "limit", "verdict"), [("time.sleep(600)", 2, "timeout"), ("print('sat')", 60, "sat")]
)
def test_a_tool_leaves_no_process_and_meets_no_shell(last, limit, verdict, folder):
    code = "import os, sys, time\nif not (pid := os.fork()): time.sleep(600)\n"
    code += f"open('seen', 'w').write(f'{{pid}} {{sys.argv[1]}}')\n{last}"
    odd = folder / "a $(b); {vnnlib}.onnx"
    assert Tool.parse(script(code)).run(odd, folder / "sat.vnnlib", limit).verdict == verdict
    pid, argument = (folder / "seen").read_text().split(" ", 1)
    assert argument == str(odd)
    for _ in range(600):
        try:
            if (child := psutil.Process(int(pid))).status() == psutil.STATUS_ZOMBIE:
                return
            psutil.wait_procs([child], 0.05)
        except psutil.NoSuchProcess:
            return
    pytest.fail("the tool's child is still running")


def test_radii_and_distances():
    rows = ["0,0.25,0.25", "0,0.2505,0.249", "1,0.1,0.2", "1,,inf", "2,0,", "2,0.1,"]
    write("claims.csv", "\n".join(["row,radius,distance", *rows]))
    frame = crosscheck("net.onnx", "samples.csv", minimize="linf", claims="claims.csv", workers=1)
    expected = ["confirmed"] * 2 + ["unsound", "spurious"] + ["incomplete"] * 3 + ["confirmed", "unsound"]
    assert frame.status.tolist() == expected
    assert frame.left[4:6].tolist() == pytest.approx([0.025, 0.075], rel=1e-2)
    assert frame.share[4] == pytest.approx(0.8, rel=1e-3)
    assert sum(frame.witness[2]) >= 1 - 1e-6 and np.abs(frame.witness[2] - 0.25).max() < 0.2505


def test_a_radius_of_changed_inputs_includes_itself():
    options = {"minimize": "l0", "input_range": (0, 0.625), "rows": "0", "workers": 1}
    write("claims.csv", "row,radius,lower\n0,1,2\n0,2,1\n")
    frame = crosscheck("net.onnx", "samples.csv", claims="claims.csv", **options)
    assert frame.status.tolist() == ["confirmed", "confirmed", "unsound", "incomplete"]


def test_attack_witnesses_are_replayed():
    points = {
        "[0.5, 0.5]": 0.25,
        "[0.499999, 0.5]": 0.25,
        "[0, 0.5]": 0.25,
        "[0.75, 0.5]": 0.3,
        "[0.75,0.25]": 0.5,
    }
    pd.DataFrame({"row": 0, "distance": points.values(), "witness": points.keys()}).to_csv("claims.csv")
    expected = ["confirmed", "confirmed", "spurious", "spurious", "incomplete"]
    assert statuses("net.onnx", "samples.csv", minimize="linf", claims="claims.csv") == expected


def test_printing_does_not_change_an_input():
    write("thirds.csv", "0.33333333,0.33333333\n")
    write("claims.csv", 'row,distance,witness\n0,1,"[0.333333, 0.666666]"\n')
    options = {"minimize": "l0", "input_range": (0, 1), "claims": "claims.csv"}
    assert statuses("net.onnx", "thirds.csv", **options) == ["confirmed"]


def test_our_own_saved_results_are_claims():
    milpverify.attack("net.onnx", "samples.csv", minimize="l2", out="attacks.csv", workers=1)
    assert statuses("net.onnx", "samples.csv", minimize="l2", claims="attacks.csv") == ["confirmed"] * 4
    milpverify.verify("instances.csv", out="verdicts.csv", workers=1)
    assert statuses("instances.csv", claims="verdicts.csv") == ["confirmed"] * 2


def test_output_bounds():
    write("bounds.csv", "output,lower,upper\nY_0,0,1.9\nY_0,-0.5,1.999999\nY_1,1.1,inf\n")
    frame = crosscheck("net.onnx", "sat.vnnlib", claims="bounds.csv", workers=1)
    assert frame.status.tolist() == ["confirmed", "unsound", "incomplete", "confirmed", "unsound"]
    assert sum(frame.witness[1]) > 1.9 and frame.left[2] == pytest.approx(0.5, rel=1e-3)


def test_a_saved_run_resumes_and_keeps_its_exit_status(folder, capsys):
    command = ["crosscheck", "net.onnx", "samples.csv", "--minimize", "linf", "--claims", "radii.csv"]
    command += ["--out", "checks.csv", "--workers", "2"]
    write("radii.csv", "0.3\n0.1\n")
    assert main(command) == 1
    saved = (folder / "checks.csv").read_bytes()
    assert main(command) == 1 and (folder / "checks.csv").read_bytes() == saved
    assert pd.read_csv("checks.csv").status.tolist() == ["unsound", "incomplete"]
    write("radii.csv", "0.2\n0.1\n")
    assert main(command) == 2 and "different claims" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "text", "message"),
    [
        ("instances.csv", "", "either --claims"),
        ("instances.csv --claims c.csv", "onnx,vnnlib,result\nnet.onnx,sat.vnnlib,maybe", "line 2: 'maybe'"),
        ("instances.csv --claims c.csv", "a.onnx,b.vnnlib,sat", "none of its rows"),
        (
            "instances.csv --claims c.csv",
            "onnx,vnnlib,result,witness\nnet.onnx,sat.vnnlib,sat,gone",
            "'gone'",
        ),
        ("instances.csv --claims c.csv --linf 1", "", "--linf applies only"),
        ("instances.csv --tool 'a=./absent {onnx} {vnnlib}'", "", "no program './absent'"),
        ("instances.csv --tool 'a=cat {onnx}'", "", "{vnnlib}"),
        ("instances.csv --tool 'a=cat {onnx} {vnnlib} | tail'", "", "no shell"),
        ("net.onnx samples.csv --claims c.csv", "", "--minimize"),
        (
            "net.onnx samples.csv --minimize l2 --claims c.csv",
            "row,radius\n3,0.1",
            "line 2: there is no row '3'",
        ),
        (
            "net.onnx samples.csv --minimize l2 --claims c.csv",
            "row,radius\n0,big",
            "line 2: the radius 'big'",
        ),
        ("net.onnx samples.csv --minimize l2 --claims c.csv", "row,value\n0,0.1", "head its columns"),
        ("net.onnx samples.csv --minimize l2 --claims c.csv", "0,05\n0,125", "head its columns"),
        ("net.onnx samples.csv --minimize l2 --claims c.csv", "radius\n\n0.2", "cannot be placed"),
        ("net.onnx samples.csv --minimize l2 --claims c.csv", "0.1\n\n0.2", "cannot be placed"),
    ],
)
def test_bad_input_is_one_line(words, text, message, capsys):
    write("c.csv", text)
    assert main(["crosscheck", *shlex.split(words)]) == 2
    out, err = capsys.readouterr()
    assert message in err and err.count("\n") == 1 and not out
