"""Deformations through the command line, on the examples."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from milpverify.cli import main
from milpverify.contours.layout import to_points
from tests.builders import random_mlp

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = [str(EXAMPLES / "digits.onnx"), str(EXAMPLES / "digits.csv")]
X = np.loadtxt(FILES[1], delimiter=",", skiprows=1)[:, 1:]


@pytest.fixture
def ask(capsys):
    def records(command, options, *more):
        assert main([command, *FILES, *options.split(), *map(str, more), "--json", "--workers", "1"]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return records


def test_the_minimal_angle_is_the_edge_of_the_labels_interval_and_of_what_holds(ask, tmp_path):
    (found,) = ask("attack", "--rows 0:1 --minimize rotation --plot", tmp_path / "plot.png")
    own = next(part for part in found["classes"] if part["low"] < 0 < part["high"])
    assert found["status"] == "optimal" and own["class"] == found["label"]
    assert found["upper"] == pytest.approx(min(-own["low"], own["high"]), rel=1e-4)
    turned = (X[0, :32] + 1j * X[0, 32:]) * np.exp(1j * np.radians(found["parameters"]["rotate"]))
    np.testing.assert_allclose(found["witness"], np.r_[turned.real, turned.imag], atol=1e-6)
    for share, status in ((0.999, "holds"), (1.001, "violated")):
        angle = share * found["upper"]
        assert ask("certify", f"--rows 0:1 --rotate -{angle}:{angle}")[0]["status"] == status
    assert np.asarray(Image.open(tmp_path / "plot.png")).std() > 0


def test_a_sweep_verifies_more_exactly_than_with_boxes(ask, tmp_path):
    common = "--rows 0:8 --rotate 0:24 --sweep 8"
    loose, box, exact = (
        {(record["row"], *record["interval"]) for record in records if record["status"] == "holds"}
        for records in (
            ask("certify", f"{common} --box --method deeppoly --plot", tmp_path / "plot.svg"),
            ask("certify", f"{common} --box"),
            ask("certify", common),
        )
    )
    assert loose and loose <= box < exact
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_an_attack_in_the_box_is_no_dearer_than_a_real_deformation(ask):
    real, boxed = (
        ask("attack", f"--rows 0:1 --rotate -60:60 --minimize l2 {box}")[0] for box in ("", "--box")
    )
    assert real["status"] == boxed["status"] == "optimal" and boxed["upper"] < real["upper"]
    assert real["upper"] == pytest.approx(np.linalg.norm(real["witness"] - X[0]), rel=1e-5)
    assert "no real deformation" in boxed["note"] and not real.get("note")


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["odd.onnx", "odd.npy"], "--rotate 0:3", "even number of coordinates"),
        ([FILES[0], "pairs.npy"], "--rotate 0:3", "pass --layout xyxy"),
        (FILES, "--rotate 0:3 --layout xyxy", "--layout"),
        (FILES, "--rotate 3:-3", "--rotate 3:-3 is reversed"),
        (FILES, "--perspective -1:1", "reaches its pole"),
        (FILES, "--rotate 0:3 --method milp", "add --box"),
        (FILES, "--rotate 0:3 --plot plot.txt", "must end in .png"),
    ],
)
def test_bad_input_gives_one_line(files, options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("odd.onnx").write_bytes(random_mlp(0, [63, 4, 3]).SerializeToString())
    np.save("odd.npy", X[:, 1:])
    np.save("pairs.npy", to_points(X, "xxyy").reshape(X.shape))
    assert main(["certify", *files, *options.split(), "--workers", "1"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
