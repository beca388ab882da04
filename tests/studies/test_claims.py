"""Claims that must not be misread, tools that crash, and the competition's files."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import milpverify
from milpverify.errors import InputError
from milpverify.formats.claimed_numbers import read_distances, read_output_bounds
from milpverify.formats.claims import read_result, read_verdicts
from milpverify.formats.competition import find_witness, verdict_of
from milpverify.formats.instances import read_instances
from tests.builders import mlp
from tests.tiny import run_line

FAULTS = Path(__file__).parents[1] / "data" / "faults"
SCRIPTS = Path(__file__).parents[2] / "vnncomp"
BOX = "(assert (<= -1 X_0 1)) (assert (<= -1 X_1 1))"
SECOND = """(vnnlib-version <2.0>)
(declare-network N (declare-input A float32 [1,2]) (declare-output B float32 [1,2]))
(assert (and (== A[0,0] 1) (== A[0,1] 0.5) (>= B[0,0] 1.25)))
"""
TENSORS = "sat\nA float32 [1,2]\n1.0\n0.5\nB float32 [1,2]\n1.5\n1.0\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """y0 = relu(x0) + relu(x1) and y1 = 1. On the box y0 spans [0, 2]."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp([np.eye(2), [[1, 1], [0, 0]]], [[0, 0], [0, 1]]), "net.onnx")
    write("sat.vnnlib", BOX + "(assert (>= Y_0 1.5))")
    write("unsat.vnnlib", BOX + "(assert (>= Y_0 2.00004))")
    write("second.vnnlib", SECOND)
    write("instances.csv", "net.onnx,sat.vnnlib,20\nnet.onnx,unsat.vnnlib,20\n")
    write("samples.csv", "a,b,label\n0.25,0.25,1\n0.75,0.5,0\n")


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def distances(text, chosen=(0, 1, 2)):
    claims, others = read_distances(write("c.csv", text), 3, chosen, "net.onnx", "linf")
    return [(claim.subject, claim.kind, claim.value) for claim in claims], others


def bounds(text):
    claims, others = read_output_bounds(write("c.csv", text), 2, "net.onnx", "sat.vnnlib")
    return [(claim.subject, claim.kind, claim.value) for claim in claims], others


def verdicts(text, instances="instances.csv", counterexamples=None):
    return read_verdicts(write("c.csv", text), read_instances(instances), counterexamples)


def test_claims_about_neurons_are_refused(capsys):
    files = [shlex.quote(str(FAULTS / name)) for name in ("ctl.onnx", "box.vnnlib", "neuron_claims.csv")]
    ran = run_line("crosscheck {} {} --claims {}".format(*files), capsys)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert "the column 'layer' is not understood" in ran.err


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (bounds, "neuron,lower,upper\n0,1,2", "'neuron' is not understood"),
        (bounds, "output,,lower,upper\n0,3,1,2", "column 2 is not understood"),
        (bounds, "output,index,upper\n0,1,2", "'output' and 'index' could each be the output"),
        (bounds, "lower,upper\n1,2", "1 rows for 2 outputs"),
        (bounds, "row,lower,upper,query,hashes,format\n0,1,2,a,b,c\n1,1,2,a,b,c", "'row' is not understood"),
        (distances, "row,target,radius\n0,3,0.1", "'target' is not understood"),
        (distances, "row,radius,radius_l2\n0,0.1,0.2", "'radius_l2' is not understood"),
        (distances, "row,radius,radius\n0,0.1,0.2", "could each be the radius"),
        (distances, "id,index,radius\n0,1,0.1", "could each be the row"),
        (distances, "row,eps,result\n0,0.1,safe\n1,0.1,unsafe", "line 3: a radius beside 'unsafe'"),
        (distances, "row,radius (/255)\n0,8", "the unit of"),
        (distances, "row,radius (L2)\n0,0.1", "the unit of"),
        (distances, "row,norm,radius\n0,cosine,0.1", "'cosine' is not a cost"),
        (distances, "row,radius,witness\n0,0.1,[1]", "a witness needs the distance"),
        (distances, "tool,radius\na,0.1\nb,0.1", "cannot be placed"),
        (distances, "0,0.1\nrow,radius\n1,0.1", "line 1 starts with a number"),
        (verdicts, "onnx,vnnlib,result,expected\nnet.onnx,sat.vnnlib,sat,unsat", "'result' and 'expected'"),
        (verdicts, "net.onnx,sat.vnnlib,sat,unsat", "columns 3 and 4 could each be the result"),
        (verdicts, "onnx,vnnlib,result\nnet.onnx,sat.vnnlib,sat\nnet.onnx,,sat", "line 3: expected an ONNX"),
        (verdicts, "a/net.onnx,sat.vnnlib,sat\nb/net.onnx,sat.vnnlib,unsat", "lines 1 and 2 name other"),
        (lambda text: read_result(write("log.txt", text)), "sat\nunsat\n", "both sat and unsat"),
    ],
)
def test_claims_with_two_readings_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_remarks_and_rows_about_other_things():
    table = "idx,label,predict,radius (L∞),correct,Run time (s),comment,note layer\n2,7,7,0.5,1,0.1,safe,3"
    assert distances(table) == ([(2, "radius", 0.5)], 0)
    table = "row,model,norm,radius\n0,net.onnx,inf,0.1\n0,net.onnx,2,0.2\n0,big.onnx,L_inf,0.3"
    assert distances(table) == ([(0, "radius", 0.1)], 2)
    table = "onnx,radius\nbig,0.3\nnet,0.1\nnet,0.2"
    assert distances(table) == ([(0, "radius", 0.1), (1, "radius", 0.2)], 1)
    table = "vnnlib,output,upper,seconds\nsat.vnnlib,1,2,0.1\nunsat.vnnlib,0,5,0.1"
    assert bounds(table) == ([(1, "upper", 2)], 1)
    (claim,), _ = verdicts("toy,net,unsat.vnnlib,-,holds,2")
    assert (claim.subject, claim.kind) == (1, "unsat")
    assert [claim.kind for claim in verdicts("net,sat,sat\nnet.onnx,unsat.vnnlib,unsat")[0]] == [
        "sat",
        "unsat",
    ]


def test_unnumbered_radii_are_not_placed_among_chosen_rows():
    assert distances("0.1\n0.2", chosen=[0, 1])[0] == [(0, "radius", 0.1), (1, "radius", 0.2)]
    with pytest.raises(InputError, match="all samples or only --rows"):
        distances("0.1\n0.2", chosen=[1, 2])


def test_our_own_run_claims_only_its_own_cost():
    milpverify.attack("net.onnx", "samples.csv", minimize="l1", out="attacks.csv", workers=1)
    with pytest.raises(InputError, match="no radius or distance for net under linf"):
        milpverify.crosscheck("net.onnx", "samples.csv", minimize="linf", claims="attacks.csv")


def test_rows_that_are_left_out_are_counted_in_python():
    write("c.csv", "net.onnx,unsat.vnnlib,unsat\nother.onnx,unsat.vnnlib,sat")
    with pytest.warns(UserWarning, match="left out: 1"):
        assert milpverify.crosscheck("instances.csv", claims="c.csv", workers=1).status.tolist() == [
            "confirmed"
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("onnx,vnnlib,timeout (min)\nnet.onnx,sat.vnnlib,5", "must be in seconds"),
        ("onnx,vnnlib,timeout\n,,ms\nnet.onnx,sat.vnnlib,5", "must be in seconds"),
        ("onnx,vnnlib,time\nnet.onnx,sat.vnnlib,5", "column 3 may or may not be the time-out"),
        ("first,second,epsilon\nnet.onnx,sat.vnnlib,5", "column 3 may or may not be the time-out"),
        ("net.onnx,sat.vnnlib,0.5,60", "column 4 may or may not be the time-out"),
        ("60,net.onnx,sat.vnnlib", "column 1 may or may not be the time-out"),
        ("net.onnx,net.onnx,sat.vnnlib,5", "only one network"),
        ("\"[('f', 'net.onnx'), ('g', 'net.onnx')]\",sat.vnnlib,5", "expected one network"),
        ("net,sat,5\nnet.onnx,sat.vnnlib,5", "line 1: there is no file"),
    ],
)
def test_lists_with_two_readings_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_instances(write("list.csv", text))


@pytest.mark.parametrize(
    "text",
    [
        "onnx,vnnlib,timeout_s,comment\nnet.onnx,sat.vnnlib,5,easy",
        ",0,1,2\n0,net.onnx,sat.vnnlib,5",
        "model,file,timeout\nnet.onnx,sat.vnnlib,5",
    ],
)
def test_the_time_out_is_found(text):
    assert [each.timeout for each in read_instances(write("list.csv", text))] == [5]


@pytest.mark.parametrize(
    ("on_sat", "on_unsat", "plain", "strict", "said"),
    [
        ("1 / 0", "os.kill(os.getpid(), 9)", 1, 1, "2 of 2"),
        ("pass", "pass", 1, 1, "2 of 2"),
        ("print('unknown'); 1 / 0", "print('timeout')", 1, 1, "1 of 2"),
        ("1 / 0", "print('unsat')", 0, 1, "1 of 2"),
        ("print('unknown')", "print('timeout')", 0, 1, ""),
        ("print('sat'); sys.exit(10)", "print('unsat'); sys.exit(20)", 0, 0, ""),
    ],
)
def test_the_exit_status_when_a_tool_gives_no_answer(on_sat, on_unsat, plain, strict, said, capsys):
    write("tool.py", f"import os, sys\nif sys.argv[2].endswith('unsat.vnnlib'): {on_unsat}\nelse: {on_sat}")
    tool = shlex.quote(f"fake={shlex.quote(sys.executable)} -S tool.py {{onnx}} {{vnnlib}}")
    line = f"crosscheck instances.csv --tool {tool} --workers 1 --out checks.csv"
    ran = run_line(line, capsys)
    assert ran.status == plain
    assert ran.err == (said and f"milpverify: fake crashed or gave no verdict on {said} instances\n")
    assert run_line(f"{line} --fail-on unknown", capsys).status == strict


@pytest.mark.parametrize("files", ["net.onnx second.vnnlib", "second.vnnlib --network N=net.onnx"])
def test_the_result_file_of_version_two(files, capsys):
    ran = run_line(f"verify {files} --result-file result.txt --workers 1", capsys)
    assert ran.out == Path("result.txt").read_text() == TENSORS
    (check,) = run_line(
        "crosscheck net.onnx second.vnnlib --claims result.txt --json --workers 1", capsys
    ).records
    assert (check["status"], check["reason"]) == ("confirmed", "its witness replays")


def test_tensors_are_read_by_their_shapes():
    assert find_witness("a.0 real []\n1\nb float32 [1, 1]\n2\nY real [1]\n3\ndone", 2).tolist() == [1, 2]
    assert np.isnan(find_witness("A float32 [1,2]\n1\nB float32 [1]\n3\n", 2)).all()
    assert find_witness("((X_0 1) (X_1 2) (X_0 3))", 2) is None


def test_the_scripts_take_a_list_of_one_network():
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    odd = Path("net.onnx").rename("it's $(a) net.onnx")

    def call(script, networks, *words):
        command = [SCRIPTS / script, "v1", "toy", repr(networks), "second.vnnlib", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert call("prepare_instance.sh", [("N", odd.name)]).returncode == 0
    assert call("run_instance.sh", [("N", odd.name)], "result.txt", "60").returncode == 0
    assert Path("result.txt").read_text() == TENSORS
    refused = call("run_instance.sh", [("f", "a.onnx"), ("g", "b.onnx")], "result.txt", "60")
    assert refused.returncode == 2 and "expected one network" in refused.stderr
    assert Path("result.txt").read_text() == "unknown\n"


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("unknown-mip", "unknown"),
        ("safe-incomplete (timed out)", "unsat"),
        ("Result: unsafe-pgd in 0.5 seconds", "sat"),
        ("Result: safe-incomplete-refine (timed out) in 301.2500 seconds", "unsat"),
        ("timed-out", "timeout"),
    ],
)
def test_the_words_of_alpha_beta_crown(words, verdict):
    assert verdict_of(words) == verdict
    assert read_result(write("log.txt", f"safe-incomplete (total 0)\n{words}\nDone\n")).kind == verdict
    assert verdicts(f"toy,net.onnx,sat.vnnlib,1,{words},2")[0][0].kind == verdict


def test_the_layout_of_the_competitions_results(capsys):
    rows = []
    for part, x in (("medical", 1), ("ruarobot", 0)):
        write(f"safenlp/vnnlib/{part}/box_1.vnnlib", Path("sat.vnnlib").read_text())
        write(f"safenlp/onnx/{part}/net.onnx", "").write_bytes(Path("net.onnx").read_bytes())
        write(f"tool/2025_safenlp_2024/{part}_net_box_1.counterexample.gz", f"((X_0  {x})\n(X_1  1))")
        rows.append((f"onnx/{part}/net.onnx", f"vnnlib/{part}/box_1.vnnlib"))
    top = "vnncomp2025_benchmarks/benchmarks/safenlp_2024"
    write("safenlp/instances.csv", "".join(f"{net},{box},20\n" for net, box in rows))
    table = [f"safenlp_2024,{top}/./{net},{top}/{box},20.5,sat,6.5\n" for net, box in rows]
    write("tool/results.csv", "".join(table))
    ran = run_line("crosscheck safenlp/instances.csv --claims tool/results.csv --json --workers 1", capsys)
    assert [check["status"] for check in ran.records] == ["confirmed", "spurious"]

    write("safenlp/medical.csv", ",".join(rows[0]))
    with pytest.raises(InputError, match="line 1 has the file names of one, but in other folders"):
        verdicts(table[1], "safenlp/medical.csv")
    with pytest.raises(InputError, match="it holds no"):
        verdicts(table[0], "safenlp/instances.csv", Path("safenlp"))
    write("net_box_1.counterexample", "((X_0 1) (X_1 1))")
    with pytest.raises(InputError, match="line 2: net_box_1.counterexample fits another row too"):
        verdicts("".join(table), "safenlp/instances.csv")


def test_a_counterexample_under_the_name_of_its_network():
    file = write("2026_toy/N_second.counterexample.gz", TENSORS.removeprefix("sat\n"))
    networks = json.dumps("[('N', 'net.onnx')]")
    write("list.csv", f"{networks},second.vnnlib,20")
    assert verdicts(f"toy,{networks},second.vnnlib,1,sat,2", "list.csv")[0][0].witness == file


@pytest.mark.parametrize(
    ("name", "x", "status", "reason"),
    [
        (
            "sat",
            1.00005,
            "confirmed",
            "moved in from 5e-05 outside the input set, which VNN-COMP's tolerance",
        ),
        ("unsat", 1.00005, "spurious", "a violation only 5e-05 outside the input set, which VNN-COMP's"),
        ("unsat", 1.00002, "spurious", "its witness is no violation"),
        ("sat", 1.0002, "spurious", "its witness lies 0.0002 outside"),
        ("sat", "?", "spurious", "one finite number for each"),
    ],
)
def test_it_is_said_where_the_competitions_tolerance_decides(name, x, status, reason):
    claims = write("result.txt", f"sat ((X_0 {x}) (X_1 1))")
    checks = milpverify.crosscheck("net.onnx", f"{name}.vnnlib", claims=claims, workers=1)
    assert checks.status[0] == status and reason in checks.reason[0]
