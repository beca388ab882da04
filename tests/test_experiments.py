import json
import shlex
import shutil
import sys
import time

import numpy as np
import onnx
import pandas as pd
import pytest

from experiments import benchmark, contours, reach, tables, train
from experiments.__main__ import main
from experiments.data import subjects
from experiments.journal import Journal, Unit
from milpverify.formats.instances import read_instances
from milpverify.studies.crosscheck.tools import Tool
from milpverify.studies.scaling_networks import generate_network
from milpverify.workers.pool import available_cores
from tests.builders import mlp

linux = pytest.mark.skipif(sys.platform != "linux", reason="cores are pinned with a call of Linux")


def python(code, placeholders):
    return f"{shlex.quote(sys.executable)} -S -c {shlex.quote(code)} {placeholders}"


def run(*words):
    return main(list(map(str, words)))


@pytest.fixture
def data(tmp_path, request):
    """The example classifier as a data folder, with a small deep network beside it."""
    examples, folder = request.config.rootpath / "examples", tmp_path / "data"
    for name in ("nets", "contours", "deep"):
        (folder / name).mkdir(parents=True)
    shutil.copy(examples / "digits.onnx", folder / "nets" / "digits_fc.onnx")
    table = pd.read_csv(examples / "digits.csv")
    np.savez(folder / "contours" / "digits_test.npz", X=table.drop(columns="label"), y=table["label"])
    onnx.save(generate_network(2, 3, 3, seed=5), folder / "deep" / "random_width3_depth2.onnx")
    onnx.save(mlp([np.ones((3, 3)), np.zeros((2, 3))]), folder / "deep" / "flat_width3_depth2.onnx")
    np.savez(folder / "deep" / "features3_test.npz", X=np.random.default_rng(0).random((30, 3)))
    return folder


@pytest.fixture
def instances(tmp_path):
    """y = relu(x) on [0, 1] cannot reach 2."""
    onnx.save(mlp([[[1.0]], [[1.0]]]), tmp_path / "net.onnx")
    declarations = "(declare-const X_0 Real)(declare-const Y_0 Real)"
    (tmp_path / "p.vnnlib").write_text(
        f"{declarations}(assert (>= X_0 0))(assert (<= X_0 1))(assert (>= Y_0 2))"
    )
    (tmp_path / "instances.csv").write_text("net.onnx,p.vnnlib,30\n")
    (tmp_path / "expected.csv").write_text("onnx,vnnlib,expected\nnet.onnx,p.vnnlib,unsat\n")
    return tmp_path / "instances.csv"


def test_a_cut_run_keeps_whole_rounds_and_resumes(tmp_path):
    computed = []

    def unit(row, name, timeout=1):
        return Unit({"row": row, "name": name}, timeout, lambda: computed.append((row, name)) or [{"x": row}])

    journal, rounds = Journal(tmp_path, "study"), [[unit(row, name) for name in "ab"] for row in range(3)]
    journal.run([rounds[1][:1]])
    assert list(journal.run(rounds, deadline=time.monotonic())["row"]) == [0, 0]
    assert list(journal.run(rounds, jobs=2)["x"]) == [0, 0, 1, 1, 2, 2]
    assert len(computed) == len(set(computed)) == 6
    journal.run([[unit(0, "a", timeout=2)]])
    assert len(computed) == 7


@linux
def test_the_benchmark_catches_a_wrong_peer_and_resumes(instances, tmp_path):
    out, liar = tmp_path / "out", python("print('sat')", "{onnx} {vnnlib}")
    words = ("benchmark", instances, "--peer", f"liar={liar}", "--cores", 1, "--name", "toy", "--out", out)
    assert run(*words) == 1
    table = pd.read_csv(out / "benchmark_toy.csv")
    assert list(table["status"]) == ["unsat", "sat"] and list(table["conflict"]) == [False, True]
    assert table["memory_mb"][0] > 2 * table["memory_mb"][1]
    assert table["solve_seconds"][0] < table["process_seconds"][0] and np.isnan(table["solve_seconds"][1])
    assert "| liar       | 0/1" in (out / "README.md").read_text(encoding="utf-8")
    assert run(*words) == 1
    pd.testing.assert_frame_equal(pd.read_csv(out / "benchmark_toy.csv"), table)


@linux
@pytest.mark.skipif(available_cores() < 2, reason="needs two cores")
def test_jobs_of_a_benchmark_have_a_core_each(instances, tmp_path):
    instances.write_text(2 * instances.read_text())
    (tmp_path / "expected.csv").unlink()
    report = "import json, os, time; time.sleep(0.3); [core] = os.sched_getaffinity(0); "
    peer = python(report + "print(json.dumps(dict(status='unsat', seconds=core / 1e3)))", "{onnx} {vnnlib}")
    options = ("--only", "peer", "--cores", 1, "--jobs", 2, "--name", "toy", "--out", tmp_path / "out")
    assert run("benchmark", instances, "--peer", f"peer={peer}", *options) == 0
    assert pd.read_csv(tmp_path / "out" / "benchmark_toy.csv")["solve_seconds"].nunique() == 2


@linux
@pytest.mark.parametrize(
    ("code", "allowance", "status"),
    [
        ("import time; time.sleep(60)", 0.1, "timeout"),
        ("""print('{"status": "unsat", "seconds": 0.3}')""", 30, "timeout"),
        ("""import time; time.sleep(0.3); print('{"status": "holds", "seconds": 0.1}')""", 30, "unsat"),
        ("1 / 0", 30, "error"),
    ],
)
def test_a_peer_is_judged_by_its_own_clock(instances, code, allowance, status):
    tool = Tool.parse("peer=" + python(code, "{onnx} {vnnlib}"))
    assert benchmark.measure(tool, read_instances(instances)[0], 0.2, allowance, 1)["status"] == status


def test_tools_that_disagree_conflict_where_nothing_is_expected():
    rows = {"row": [0, 0, 0, 1, 1], "status": ["sat", "unsat", "timeout", "sat", "timeout"], "expected": None}
    assert list(benchmark.judge(pd.DataFrame(rows))["conflict"]) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("status", "lower", "upper", "conflict"),
    [
        ("optimal", 0.9999, 1.0, False),
        ("bounded", 0.5, None, False),
        ("optimal", 1.1, 1.1, True),
        ("optimal", None, 1.1, True),
        ("bounded", 0.5, 0.9, True),
        ("none", None, None, True),
    ],
)
def test_bounds_must_hold_the_known_minimum(status, lower, upper, conflict):
    row = {
        "network": "n",
        "cost": "l1",
        "row": 0,
        "known": 1.0,
        "status": status,
        "lower": lower,
        "upper": upper,
    }
    assert reach.judge(pd.DataFrame([row]))["conflict"][0] == conflict


@linux
def test_reach_sets_a_baseline_beside_us(data, tmp_path):
    baseline = python("print('0,optimal,9.0,0.5')", "{onnx} {samples} {rows} {timeout}")
    words = ("--data", data, "--networks", "random_*", "--rows", "0:2", "--baseline", baseline)
    assert run("reach", *words, "--out", tmp_path) == 1
    table = pd.read_csv(tmp_path / "reach_all.csv")
    assert list(table["status"]) == ["optimal", "optimal", "optimal", "error"]
    assert list(table["conflict"]) == [False, False, True, False]


@linux
def test_reach_sets_published_results_beside_ours_and_notices_a_conflict(data, tmp_path):
    (tmp_path / "theirs.csv").write_text("row,status,lower,upper,seconds\n0,bounded,0,0.5,7\n1,none,,,3\n")
    words = ("--data", data, "--networks", "digits_fc", "--rows", "0:3", "--linf", 0.03)
    assert run("reach", *words, "--published", tmp_path / "theirs.csv", "--out", tmp_path) == 1
    table = pd.read_csv(tmp_path / "reach_all.csv")
    assert list(table["status"]) == ["optimal", "optimal", "none"]
    assert list(table["conflict"]) == [False, True, False]
    assert "another machine" in (tmp_path / "README.md").read_text()


def test_the_three_ways_are_ordered_and_fill_the_page(data, tmp_path):
    words = ("--data", data, "--networks", "digits_fc", "--samples", 4, "--box-samples", 4, "--intervals", 2)
    assert run("contours", *words, "--workers", 1, "--out", tmp_path) == 0
    table = pd.read_csv(tmp_path / "contours.csv").query("scope == 'boxed'")
    holds = table.pivot(index=["deformation", "start"], columns="way", values="holds")[list(contours.WAYS)]
    assert holds.shape == (4, 3) and (np.diff(holds) >= 0).all() and holds.iloc[:, -1].min() > 0
    assert tables.percent(table["accuracy"].iloc[0]) in (tmp_path / "README.md").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "contours.json").read_text())["samples"] == 4


def test_a_box_that_holds_round_a_violated_deformation_is_a_contradiction():
    place = {"dataset": "d", "network": "n", "deformation": "rotate", "start": 0, "way": list(contours.WAYS)}
    rows = [["unknown", "violated", "holds"], ["holds", "unknown", "violated"]]
    parts = [pd.DataFrame(place | {"row": row, "status": statuses}) for row, statuses in enumerate(rows)]
    assert [contours.contradictions(part) for part in parts] == [0, 1]


def test_a_network_that_ignores_its_input_is_left_out(data, tmp_path):
    words = ("--data", data, "--widths", 3, "--depths", 2, "--samples", 2, "--workers", 1)
    assert run("attacks", *words, "--out", tmp_path) == 0
    table = pd.read_csv(tmp_path / "attacks.csv")
    assert set(table["family"]) == {"random", "seeded"}
    tpc = table.pivot(index=["family", "row"], columns="cost", values="tpc").dropna()
    assert len(tpc) and (tpc["count+l1"] <= tpc["count+l2"] * 1.001).all()


def test_radii_lie_below_the_minimum_and_attacks_above(data, tmp_path):
    words = ("--data", data, "--networks", "random_*", "--samples", 1, "--workers", 1)
    assert run("crosscheck", *words, "--out", tmp_path) == 0
    shares = pd.read_csv(tmp_path / "crosscheck.csv").query("cost == 'linf'").set_index("method")["share"]
    assert 0 < shares["interval"] <= shares["deeppoly"] <= shares["crown"] < 1 <= shares["heuristic"] + 1e-4


def test_another_readme_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "README.md").write_text("# Mine\n")
    assert run("page", "--out", tmp_path) == 2
    assert (tmp_path / "README.md").read_text() == "# Mine\n" and "README.md" in capsys.readouterr().err


def test_traced_test_contours_are_kept_from_training(tmp_path, request):
    words = ("trace", "digits", request.config.rootpath / "examples" / "images", "--data", tmp_path)
    assert run(*words, "--test-share", 0.34) == 0
    (seen, classes), (test, _) = train.split(tmp_path / "contours", "digits")
    assert seen.shape == (4, 240) and test.shape == (2, 240) and set(classes) <= {0, 1, 2}
    assert len(np.unique(np.r_[seen, test], axis=0)) == 6
    assert run(*words) == 2


def test_image_classifiers_are_trained_where_reach_finds_them(tmp_path):
    pytest.importorskip("torch")
    (folder := tmp_path / "images").mkdir()
    classes = np.arange(40) % 2
    images = np.random.default_rng(0).random((40, 144), np.float32) / 4
    images[:, :72] += classes[:, None] / 2
    np.savez(folder / "mnist.npz", X=images, y=classes)
    np.savez(folder / "mnist_test.npz", X=images[:8], y=classes[:8])
    assert run("train", "mnist", "--images", "--data", tmp_path, "--steps", 150) == 0
    trained = subjects(tmp_path, ["mnist_*"])
    assert [subject.name for subject in trained] == ["mnist_convsmall", "mnist_dense2x100"]
    for subject in trained:
        assert [subject.network.circuit.forward(x).argmax() for x in subject.points] == list(classes[:8])


@linux
def test_convolutional_networks_are_measured_by_size_and_attacked(tmp_path, request):
    example = [request.config.rootpath / "examples" / name for name in ("digits.onnx", "digits.csv")]
    assert run("convolutions", "--factors", "1", "--attack", *example, "--out", tmp_path) == 0
    [size], [attack] = (pd.read_csv(path).to_dict("records") for path in sorted(tmp_path.glob("*.csv")))
    assert size["unstable"] > 0 and size["bound s"] > 0
    assert attack["status"] == "optimal" and not attack["upper"] > attack["pgd upper"]
    assert "passes per unstable" in (tmp_path / "README.md").read_text()
