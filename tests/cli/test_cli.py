import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import milpverify
from milpverify.cli import COMMANDS, output
from tests.builders import Builder, mlp
from tests.tiny import LEAD, NORMAL, X, box_property, classifier, run_line

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = "net.onnx samples.csv"
DIGITS = "digits.onnx digits.csv"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    unsupported = Builder()
    unsupported("Sin", unsupported.dense(unsupported.input(1, 4), np.eye(4)))
    models = {
        "net": classifier(),
        "sine": unsupported.model(),
        "nan": mlp([[NORMAL * np.nan], [[1], [2]]]),
        "odd": mlp([np.ones((2, 3)), np.eye(2)]),
    }
    for name, model in models.items():
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
    (folder / "cut.onnx").write_bytes(classifier().SerializeToString()[:90])
    for name in ("digits.onnx", "digits.csv"):
        (folder / name).write_bytes((EXAMPLES / name).read_bytes())
    table = pd.DataFrame([X, X / 4, X], columns=list("abcd")).assign(label=[0, 0, 1])
    table.to_csv(folder / "samples.csv", index=False)
    contours = pd.read_csv(EXAMPLES / "digits.csv").drop(columns="label").to_numpy()
    np.save(
        folder / "paired.npy", contours.reshape(len(contours), 2, -1).swapaxes(1, 2).reshape(contours.shape)
    )
    np.save(folder / "three.npy", np.ones((2, 3)))
    np.save(folder / "nan.npy", [X, X * np.nan])
    (folder / "weights.csv").write_text("1\n2\n4\n0.5\n")
    (folder / "zero.csv").write_text("1\n0\n4\n1\n")
    (folder / "ranges.csv").write_text("low,high\n-1,1\n-1,1\n0.25,1\n-1,1\n")
    (folder / "box.vnnlib").write_text(box_property(X - 0.5, X + 0.5, 3, "(<= Y_0 0)"))
    (folder / "empty.vnnlib").write_text(box_property(X + 0.5, X - 0.5, 3, "(<= Y_0 0)"))
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    return lambda line: run_line(line, capsys)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "name a command|certify"),
        ("prove net.onnx", "invalid choice"),
        ("certify net.onnx", "SAMPLES"),
        (f"certify {TINY} --linf 1 --lnif 2", "--lnif"),
        ("inspect missing.onnx", "missing.onnx"),
        ("inspect .", ".: "),
        ("inspect cut.onnx", "cut.onnx"),
        ("inspect sine.onnx", "Sin|sin1"),
        ("inspect nan.onnx", "nan.onnx|NaN"),
        ("certify net.onnx missing.csv --linf 1", "missing.csv"),
        ("certify net.onnx three.npy --linf 1", "three.npy|3 values|4 inputs"),
        ("certify net.onnx nan.npy --linf 1", "nan.npy|row 1|NaN"),
        (f"certify {TINY}", "needs a region"),
        (f"certify {TINY} --linf -0.1", "--linf|-0.1"),
        (f"certify {TINY} --l2 nan", "--l2|nan"),
        (f"certify {TINY} --l1 inf", "--l1|finite"),
        (f"certify {TINY} --linf wide", "--linf|wide"),
        (f"certify {TINY} --l0 1.5 --input-range -1:1", "whole number"),
        (f"certify {TINY} --l0 1", "--l0|--input-range"),
        (f"certify {TINY} --linf 1 --input-range 1:-1", "--input-range 1:-1|empty"),
        (f"certify {TINY} --linf 1 --input-range nan:1", "--input-range"),
        (f"certify {TINY} --linf 1 --input-range 0:1", "samples.csv|row 0|input 1|outside"),
        (f"certify {TINY} --linf 1 --input-range 0-1", "0-1"),
        (f"certify {TINY} --linf 1 --rows 2:2", "--rows 2:2|empty"),
        (f"certify {TINY} --linf 1 --rows 2:1", "--rows 2:1|empty"),
        (f"certify {TINY} --linf 1 --rows 0:4", "--rows 0:4|3 rows"),
        (f"certify {TINY} --linf 1 --rows -1", "--rows"),
        (f"certify {TINY} --linf 1 --inputs 4", "--inputs 4|4 inputs"),
        (f"certify {TINY} --linf 1 --weights zero.csv", "zero.csv|input 1"),
        (f"certify {TINY} --linf 1 --method pgd", "pgd|deeppoly"),
        (f"certify {TINY} --linf 1 --timeout 0", "--timeout"),
        (f"certify {TINY} --linf 1 --workers 0", "--workers"),
        (f"certify {TINY} --linf 1 --goal 'Y_7 <= 0'", "Y_7"),
        (f"certify {TINY} --linf 1 --box", "--box"),
        (f"certify {TINY} --linf 1 --sweep 1", "--sweep"),
        (f"certify {TINY} --linf 1 --out nowhere/out.csv", "nowhere"),
        (f"certify {TINY} --linf 1 --out samples.csv", "samples.csv"),
        (f"attack {TINY}", "--minimize"),
        (f"attack {TINY} --minimize l3", "l3|linf"),
        (f"attack {TINY} --minimize l0", "l0|--input-range"),
        (f"attack {TINY} --minimize count+l2 --input-range -1:inf", "count+l2|--input-range"),
        (f"attack {TINY} --minimize l1 --target cat", "no class 'cat'"),
        (f"attack {TINY} --minimize l1 --method crown", "crown|jsma"),
        (f"attack {TINY} --minimize l1 --gap 1", "--gap"),
        (f"attack {TINY} --minimize l1 --solver gurobi", "gurobi|installed"),
        ("certify odd.onnx three.npy --rotate 0:1", "even number"),
        ("certify digits.onnx paired.npy --rotate 0:1", "--layout xyxy"),
        (f"certify {DIGITS} --rotate 3:-3", "--rotate 3:-3|reversed"),
        (f"certify {DIGITS} --rotate 3", "--rotate|colon"),
        (f"certify {DIGITS} --perspective -2:2", "digits.csv|row 0|pole"),
        (f"certify {DIGITS} --rotate -3:3 --l2 1", "--l2|--box"),
        (f"certify {DIGITS} --rotate -3:3 --method crown", "--box"),
        (f"certify {DIGITS} --rotate -3:3 --plot out.txt", "out.txt"),
        (f"certify {DIGITS} --translate-x 5:6 --box --input-range -1:1", "row 0|empty"),
        (f"attack {DIGITS} --minimize rotation --rotate -3:3 --box", "--box"),
        (f"export {TINY} --linf 1 --out q.lp", "--rows"),
        (f"export {TINY} --linf 1 --rows 0 --out q.txt", "q.txt"),
        (f"export {DIGITS} --translate-x 0:1 --rows 0 --out q.vnnlib", "--box"),
        ("verify net.onnx", "property"),
        ("verify net.onnx missing.vnnlib", "missing.vnnlib"),
        ("bounds net.onnx empty.vnnlib", "empty.vnnlib|no input"),
    ],
)
def test_bad_input_gives_one_clear_line(run, line, words):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert all(word in err for word in words.split("|")), err


def test_attack_records(run):
    ran = run(f"attack {TINY} --minimize linf --input-range -1:1 --json --workers 1")
    first, second, third = ran.records
    assert (ran.status, ran.err) == (0, "")
    promised = "row label predicted status seconds unstable binaries splits lower upper changed tpc ppi"
    assert all({*promised.split(), "witness", "witness_label"} <= set(record) for record in ran.records)
    assert [first["upper"], second["upper"]] == pytest.approx([LEAD / 7.5, LEAD / 30], rel=2e-4)
    assert NORMAL @ first["witness"] <= 0
    assert [third[name] for name in ("row", "label", "predicted", "status")] == [2, 1, 0, "misclassified"]


@pytest.mark.parametrize(
    ("option", "minimum"), [("--weights weights.csv", LEAD / 4), ("--input-range ranges.csv", LEAD / 3.5)]
)
def test_files_of_weights_and_ranges(run, option, minimum):
    [record] = run(f"attack {TINY} --minimize linf --rows 0 {option} --json").records
    assert record["upper"] == pytest.approx(minimum, rel=2e-4)


def test_a_pipe_gets_a_plain_table_and_a_summary(run):
    status, out, err = run(f"certify {TINY} --linf 0.1 --workers 1")
    assert (status, err) == (0, "") and out.isascii() and "\x1b" not in out
    assert [line.split()[2] for line in out.splitlines()[:4]] == [
        "status",
        "holds",
        "violated",
        "misclassified",
    ]
    assert "certified accuracy: 33.3%" in out


@pytest.mark.parametrize(
    ("line", "failing"),
    [
        (f"certify {TINY} --linf 0.1 --rows 0", ""),
        (f"certify {TINY} --linf 0.1 --rows 0:2", "violated"),
        (f"certify {TINY} --linf 0.1 --rows 2", "violated"),
        (f"certify {TINY} --linf 0.1 --rows 1 --method interval", "unknown"),
        (f"attack {TINY} --minimize l1 --rows 0", "violated"),
        (f"attack {TINY} --minimize l1 --rows 0 --linf 0.1", ""),
        (f"attack {TINY} --minimize linf --rows 0 --method fgsm", "violated unknown"),
        (f"certify {DIGITS} --rotate 0:90 --sweep 45 --rows 3", "violated"),
        ("verify net.onnx box.vnnlib", "violated"),
        ("bounds net.onnx box.vnnlib --method interval", "unknown"),
    ],
)
def test_fail_on(run, line, failing):
    for kind in ("violated", "unknown"):
        assert run(f"{line} --workers 1 --fail-on {kind}").status == (kind in failing)
    assert run(f"{line} --workers 1").status == 0


def test_negative_values_need_no_equals_sign(run):
    lines = (f"certify {DIGITS} --rotate{gap}-40:40 --rows 0:5 --json --workers 1" for gap in " =")
    spaced, joined = ([record["status"] for record in run(line).records] for line in lines)
    assert spaced == joined and "violated" in spaced
    [record] = run(f"attack {TINY} --rows 0 --minimize l1 --goal -Y_0>=2 --json").records
    assert record["upper"] == pytest.approx(1, rel=2e-4)


def test_a_saved_run_resumes_and_refuses_another_query(run, tmp_path):
    line = f"certify {TINY} --json --workers 1 --out {tmp_path}/out.csv"
    first = run(f"{line} --linf 0.1 --rows 0:2").records
    assert run(f"{line} --linf 0.1").records[:2] == first
    for other in (
        "--linf 0.2",
        "--linf 0.1 --target 1",
        "--linf 0.1 --inputs 0",
        "--linf 0.1 --input-range -1:1",
    ):
        assert run(f"{line} {other}").status == 2
    assert pd.read_csv(tmp_path / "out.csv").row.tolist() == [0, 1, 2]


def test_inspect(run):
    [about] = run("inspect net.onnx --json").records
    assert (about["inputs"], about["outputs"], about["relus"]) == (4, 3, 2)
    assert [layer["size"] for layer in about["layers"]] == [4, 2, 2, 3]
    assert "2 ReLUs" in run("inspect net.onnx").out


def test_bounds_show_each_relaxation(run):
    header = run("bounds net.onnx box.vnnlib --workers 1").out.splitlines()[0]
    assert header.split() == ["output", "status", "lower", "upper", "crown", "deeppoly", "interval"]
    records = run("bounds net.onnx box.vnnlib --json --workers 1").records
    assert [record["output"] for record in records] == [0, 1, 2]
    assert (records[0]["lower"], records[0]["upper"]) == pytest.approx((-1.75, 5.75), rel=2e-4)


def test_a_box_violation_says_that_it_may_be_no_deformation(run, tmp_path):
    ran = run(f"certify {DIGITS} --rotate -25:25 --rows 3 --box --plot {tmp_path}/box.svg --workers 1")
    assert "violated" in ran.out and "no real deformation" in ran.out
    assert "<svg" in (tmp_path / "box.svg").read_text()


def test_text_stays_text_in_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.show_table(["label"], [["[red]a[/b]:smile:"], ["\x1b]0;title\x07\n"]])
    shown = capsys.readouterr().out
    assert "[red]a[/b]:smile:" in shown and r"\x1b]0;title\x07\n" in shown


def test_the_version_is_the_packages(run, capsys):
    with pytest.raises(SystemExit):
        run("--version")
    version = capsys.readouterr().out.split()[1]
    assert version == milpverify.__version__
    setup = (EXAMPLES.parent / "setup.cfg").read_text()
    assert f"version = {version}" in setup or "attr: milpverify.__version__" in setup


def python(code, **kwargs):
    return subprocess.run([sys.executable, "-c", code], text=True, stderr=subprocess.PIPE, **kwargs)


def test_help_loads_nothing_heavy():
    ran = python(
        "import sys, contextlib; from milpverify.cli import main\n"
        f"for words in [[]] + [[name] for name in {list(COMMANDS)}]:\n"
        "    with contextlib.suppress(SystemExit): main([*words, '--help'])\n"
        "    assert not {'numpy', 'rich'} & set(sys.modules), words",
        stdout=subprocess.PIPE,
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.count("usage:") == len(COMMANDS) + 1


def test_a_name_outside_the_locales_encoding_is_escaped(folder):
    (folder / "réseau.onnx").write_bytes((folder / "net.onnx").read_bytes())
    code = "import sys; from milpverify.cli import main; sys.exit(main(['inspect', 'réseau.onnx']))"
    ran = python(code, stdout=subprocess.PIPE, cwd=folder, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (ran.returncode, ran.stdout.splitlines()[0]) == (0, r"r\xe9seau.onnx")


def test_a_closed_pipe_is_quiet_and_blas_has_one_thread(folder):
    read, write = os.pipe()
    os.close(read)
    code = (
        "import sys; from milpverify.cli import main; status = main(['inspect', 'net.onnx'])\n"
        "import threadpoolctl; assert {p['num_threads'] for p in threadpoolctl.threadpool_info()} <= {1}\n"
        "sys.exit(status)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    ran = python(code, stdout=write, cwd=folder, env=environment)
    os.close(write)
    assert (ran.returncode, ran.stderr) == (141, "")
