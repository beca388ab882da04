"""On a float16 model, a proof covers the model as it runs. The oracle runs every input of a small region."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import milpverify
from milpverify.network.heads import untargeted
from milpverify.network.widening import widened_goal
from milpverify.properties import Conjunction
from milpverify.witness.replay import run
from tests.builders import Builder, mlp, random_mlp
from tests.tiny import box_property

FAULTS = Path(__file__).parents[1] / "data" / "faults"


def half(x):
    return np.asarray(x).astype(np.float16).astype(float)


def awkward_model(seed):
    """Operators whose rounding the real function does not show: shifts that cancel, and rescalings."""
    random, build = np.random.default_rng(seed), Builder(np.float16)
    x = build("Sub", build("Add", build.input(1, 1, 6), 40.0), 40.0)
    x = build("Conv", x, random.normal(size=(3, 1, 3)), random.normal(size=3), pads=[1, 1])
    x = build(
        "BatchNormalization", x, *random.normal(size=(3, 3)) * [[1], [5], [5]], random.uniform(0.5, 2, 3)
    )
    x = build("MaxPool", build("LeakyRelu", x, alpha=0.1), kernel_shape=[2], strides=[2])
    x = build("Clip", build("Div", build("Flatten", x), 3.0), -2.0, 2.5)
    return build.model(build("Add", build("MatMul", x, random.normal(size=(9, 3))), random.normal(size=3)))


@pytest.mark.parametrize("seed", range(6))
def test_the_error_bound_holds_in_two_runtimes(seed):
    """onnxruntime keeps float32 between operators, and onnx's reference rounds after each."""
    model = awkward_model(seed) if seed % 2 else random_mlp(seed, [6, 12, 12, 3], dtype=np.float16)
    network, random, reference = (
        milpverify.load(model),
        np.random.default_rng(seed),
        ReferenceEvaluator(model),
    )
    centre = random.normal(size=6)
    low, high, error = network.rounding.enclose(centre - 0.1, centre + 0.1)
    assert error.max() < 2
    for x in centre + random.uniform(-0.1, 0.1, (60, 6)):
        real, fed = network.circuit.forward(x), x.astype(np.float16).reshape(network.feeds[0].shape)
        assert (low <= real).all() and (real <= high).all()
        for computed in run(network, x), reference.run(None, {"x0": fed})[0][0]:
            assert (np.abs(computed - real) <= error).all()


def test_a_class_that_flips_only_by_rounding_is_not_certified():
    network, data = milpverify.load(FAULTS / "digits16.onnx"), np.load(FAULTS / "flip16.npz")
    scores, label = run(network, np.load(FAULTS / "flip16_input.npy")), int(data["y"].ravel()[0])
    assert np.delete(scores, label).max() >= scores[label]
    for method in ("exact", "milp", "crown"):
        [status] = milpverify.certify(
            network, FAULTS / "flip16.npz", inputs=2, linf=0.0201, method=method
        ).status
        assert status in ("unknown", "violated")
    [row] = milpverify.attack(network, FAULTS / "flip16.npz", inputs=2, minimize="linf").itertuples()
    assert row.status == "bounded" and row.lower <= 0.0201 and "float16" in row.reason


def test_a_property_that_only_rounding_violates_is_not_unsat():
    verdict = milpverify.verify(FAULTS / "digits16.onnx", FAULTS / "gap_float16.vnnlib")
    assert verdict.status == "unknown" and "float16" in verdict.reason
    outputs = run(milpverify.load(FAULTS / "digits16.onnx"), np.load(FAULTS / "gap_float16_input.npy"))
    ranges = milpverify.bounds(FAULTS / "digits16.onnx", FAULTS / "gap_float16.vnnlib", method="crown")
    assert all(r.lower <= y <= r.upper for r, y in zip(ranges, outputs, strict=True))


@pytest.mark.parametrize("head", [None, "Softmax", "LogSoftmax", "Sigmoid"])
def test_clear_cases_are_still_decided(head):
    network = milpverify.load(mlp([[[1, 0], [0, 1], [0, -1]]], head=head, dtype=np.float16))
    x = [1.0, 0.0]
    assert milpverify.certify(network, x, linf=0.48).status == "holds"
    assert milpverify.certify(network, x, linf=0.52).status == "violated"
    assert milpverify.certify(network, x, linf=0.2, rotate=(-5, 5), layout="xxyy").status == "holds"
    nearest = milpverify.attack(network, x, minimize="linf")
    assert nearest.status == "bounded" and 0.48 < nearest.lower < 0.5 <= nearest.upper < 0.51
    assert milpverify.attack(network, x, minimize="linf", gap=0.05).status == "optimal"
    assert milpverify.attack(network, x, minimize="linf", linf=0.4).status == "none"
    assert milpverify.attack(network, x, minimize="linf", linf=0.4999).status == "bounded"
    turned = milpverify.attack(network, x, minimize="rotation", layout="xxyy")
    assert 43 < turned.lower < 45 <= turned.upper < 46


@pytest.mark.parametrize("head", [None, "Softmax", "LogSoftmax", "Sigmoid", "Tanh"])
def test_the_widened_goal_holds_every_computed_violation(head):
    """Heads tie different scores as they round, saturate and underflow."""
    network, met = milpverify.load(mlp([np.eye(3)], head=head, dtype=np.float16)), 0
    comparison = (Conjunction(np.array([[1.0, -1, 0]]), np.zeros(1), np.zeros(1, bool)),)
    for level, third, lead in product((-25, -9, -2, 0, 1e-3, 3, 9), (-30, 0, 12), np.geomspace(1e-5, 4, 14)):
        x = half([level + lead, level, third])
        outputs = run(network, x)
        for goal in (untargeted(network, 0), comparison):
            if np.isfinite(outputs).all() and any(part.met(x, outputs) for part in goal):
                met += 1
                assert any(part.met(x, x) for part in widened_goal(network, goal, x, x))
    assert met > 100


def test_overflow_proves_nothing(tmp_path):
    (path := tmp_path / "p.vnnlib").write_text(box_property([200], [300], 1, "(>= Y_0 1000)"))
    network = mlp([[[300.0]], [[0.001]]], dtype=np.float16)
    assert milpverify.verify(network, path).status == "unknown"
