import json

import numpy as np
import onnx
import onnxruntime
import pytest

from milpverify.cli import main
from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.plots.scaling import draw_size, plot_scaling
from milpverify.records import STAGES, summarise
from milpverify.studies.scaling import scaling
from milpverify.studies.scaling_networks import generate_network
from tests.builders import random_mlp

SMALL = {"widths": [3], "depths": [1, 2], "workers": 1}


def solve(status, seconds, depth=1):
    shape = {"onnx": f"depth{depth}", "depth": depth, "width": 2, "relus": 2 * depth, "stage": "splitting"}
    return shape | {"status": status, "seconds": seconds, "unstable": 1, "timed_out": status == "bounded"}


@pytest.mark.parametrize(("depth", "width", "inputs"), [(1, 4, 9), (20, 30, 5), (500, 10, 10)])
def test_generated_networks_depend_on_their_input(depth, width, inputs):
    session = onnxruntime.InferenceSession(generate_network(depth, width, inputs).SerializeToString())
    points = np.random.default_rng(1).random((200, 1, inputs), np.float32)
    scores = np.vstack([session.run(None, {"x0": point})[0] for point in points])
    assert len(set(scores.argmax(axis=1))) >= 5
    assert scores.std(axis=0).min() > 0.5


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_just_the_given_share_of_relus_switches(share):
    circuit = load_network(generate_network(10, 8, 6, share)).circuit
    points = np.random.default_rng(1).random((2000, 6))
    z = circuit.preactivations(np.r_[points, points.round()])[:, circuit.kinds.rectified]
    assert (z > 0).any(axis=0).all()
    assert (z < 0).any(axis=0).sum() == 80 * share


def test_the_seed_decides_the_network():
    assert generate_network(3, 4, 4, seed=1) == generate_network(3, 4, 4, seed=1)
    assert generate_network(3, 4, 4, seed=1) != generate_network(3, 4, 4, seed=2)


def test_all_stages_find_the_same_minimum():
    table = scaling(**SMALL, rows="0:2", stages="all")
    assert list(table["stage"][: len(STAGES)]) == list(STAGES)
    assert set(table["status"]) == {"optimal"}
    minima = table.groupby(["depth", "row"])["upper"]
    np.testing.assert_allclose(minima.min(), minima.max(), rtol=3e-4)


def test_a_stored_run_gains_rows_and_refuses_other_networks(tmp_path):
    out = tmp_path / "times.csv"
    first, second = scaling(**SMALL, rows=0, out=out), scaling(**SMALL, rows="0:2", out=out)
    assert list(second["row"]) == [0, 0, 1, 1]
    assert list(second["seconds"][:2]) == list(first["seconds"])
    with pytest.raises(InputError, match="different networks"):
        scaling(**SMALL, switching=0.5, out=out)


def test_own_networks_are_measured_and_told_apart(tmp_path, capsys):
    paths = [tmp_path / folder / "net.onnx" for folder in "ab"]
    for path, sizes in zip(paths, ([3, 4, 2], [3, 2, 5, 2]), strict=True):
        path.parent.mkdir()
        onnx.save(random_mlp(0, sizes), path)
    np.save(tmp_path / "x.npy", np.eye(3)[:2])
    words = ["scaling", *paths, "--samples", tmp_path / "x.npy", "--json", "--plot", tmp_path / "times.png"]
    assert main([*map(str, words), "--workers", "1"]) == 0
    records = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(r["depth"], r["width"], r["relus"]) for r in records] == [(1, 4, 4), (2, 5, 7)] * 2
    assert len({record["onnx"] for record in records}) == 2
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")


def test_a_time_out_is_shown_as_one(capsys):
    words = "scaling --widths 60 --depths 8 --rows 0 --timeout 1e-6 --workers 1 --fail-on unknown"
    assert main(words.split()) == 1
    assert capsys.readouterr().out.split()[-3:] == ["0/1", "timeout", "timeout"]


def test_time_outs_do_not_count_as_times(tmp_path):
    from matplotlib.figure import Figure

    records = [solve("optimal", 1), solve("optimal", 3), solve("bounded", 2), solve("misclassified", 0)]
    records += [solve("bounded", 2, depth=2)]
    assert [(row["solved"], row["median"]) for row in summarise(records)] == [(2, 3), (0, np.inf)]
    axes = Figure().subplots()
    draw_size(axes, records[:3] + records[4:], "depth", "width")
    (hollow,) = (line for line in axes.lines if line.get_marker() == "^")
    assert list(hollow.get_xdata()) == [1, 2]
    with pytest.raises(InputError, match="nothing to plot"):
        plot_scaling(tmp_path / "none.png", records[3:4])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--widths 10,0", "whole number"),
        ("--depths 10,,20", "whole number"),
        ("--depths 1000000", "too large"),
        ("--widths 100000", "too large"),
        ("--switching 1.5", "from 0 to 1"),
        ("--seed -1", "from 0 up"),
        ("--stages fast", "conditioning"),
        ("--minimize l3", "no cost"),
        ("--plot times.txt", ".png"),
        ("examples/digits.onnx", "--samples"),
        ("examples/digits.onnx --widths 3", "generated"),
    ],
)
def test_bad_input_gives_one_line(words, cause, capsys, request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    assert main(["scaling", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
