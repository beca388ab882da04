"""A witness is something that others replay: it clears the boundary, or its row says that it is a tie."""

from pathlib import Path

import numpy as np
import pytest

import milpverify
from milpverify import InputError
from tests import tiny
from tests.builders import Builder, mlp, random_mlp
from tests.tiny import LEAD, NORMAL, X

FAULTS = Path(__file__).parents[1] / "data" / "faults"
COSTS = ("linf", "l1", "l2", "l0", "count+l1", "count+l2", "count+l2sq")


def reordered_scores(network, x, seed):
    """A dense chain in float32, with every sum taken one term at a time in a random order."""
    random, values = np.random.default_rng(seed), x.astype(np.float32)
    for layer in network.circuit.layers:
        terms = layer.dense.astype(np.float32) * values[-layer.dense.shape[1] :]
        bias = network.circuit.bias[layer.neurons, None].astype(np.float32)
        z = np.cumsum(random.permuted(np.hstack([terms, bias]), axis=1), axis=1, dtype=np.float32)[:, -1]
        values = np.maximum(z, network.circuit.floor[layer.neurons].astype(np.float32))
    return values


@pytest.mark.parametrize("method", ["exact", "milp", "heuristic"])
@pytest.mark.parametrize("cost", COSTS)
def test_half_of_the_gap_goes_to_the_margin(cost, method):
    gap = 1e-3
    result = milpverify.attack(
        tiny.classifier(), X, minimize=cost, input_range=(-1, 1), gap=gap, method=method
    )
    assert result.witness_label == 1 and result.note is None
    assert -NORMAL @ result.witness >= LEAD * gap / 2 * (0.2 if cost == "count+l2sq" else 0.45)
    if method != "heuristic":
        assert result.status == "optimal" and result.upper - result.lower <= gap * result.upper


@pytest.mark.parametrize("cost", COSTS)
def test_witnesses_survive_any_order_of_summation(cost):
    network = milpverify.load(random_mlp(3, [24, 16, 8, 4]))
    samples = np.random.default_rng(0).random((6, 24))
    for row in milpverify.attack(network, samples, minimize=cost, input_range=(0, 1), timeout=1).itertuples():
        assert row.witness_label != row.label and not getattr(row, "note", None)
        assert network.circuit.forward(row.witness).argmax() == row.witness_label
        assert {reordered_scores(network, row.witness, seed).argmax() for seed in range(8)} == {
            row.witness_label
        }


def test_an_attack_whose_inputs_are_all_at_their_ends_changes_the_class():
    options = {"minimize": "l1", "input_range": (0, 1), "rows": 0, "timeout": 20}
    [row] = milpverify.attack(FAULTS / "mlp.onnx", FAULTS / "mnist30.npz", **options).itertuples()
    assert row.label == 7 and row.witness_label != 7


@pytest.mark.parametrize("cost", ["l1", "count+l1"])
def test_the_margin_may_need_another_input(cost):
    """Input 0 at its end makes a tie, and only input 1 can break it. Under a count that costs too much."""
    network = mlp([[[0, 0], [1, 0.5]]], [[1, 0]])
    result = milpverify.attack(network, [0.0, 0.0], minimize=cost, input_range=(0, 1))
    assert result.status == "optimal"
    if cost == "l1":
        assert (result.witness_label, result.note) == (1, None)
    else:
        assert result.witness.tolist() == [1, 0] and result.note.startswith("a tie")


@pytest.mark.parametrize("attacks", [True, False])
def test_a_tie_gives_way_to_a_clear_violation_elsewhere(attacks):
    """Class 1 ties wherever x0 >= 0.5. Class 2 wins only in a narrow band of x1."""
    build = Builder()
    hidden = build(
        "Relu", build.dense(build.input(1, 2), [[-1, 0], [0, 1], [0, 1], [0, 1]], [0.5, -0.7, -0.71, -0.72])
    )
    build.dense(hidden, [[0, 0, 0, 0], [-1, 0, 0, 0], [0, 200, -400, 200]], [0, 0, -1])
    options = {"input_range": (0, 1), "attacks": attacks}
    fewest = milpverify.attack(build.model(), [0.0, 0.0], minimize="l0", **options)
    found = milpverify.certify(build.model(), [0.0, 0.0], linf=1, **options)
    assert (fewest.upper, fewest.witness_label, fewest.note) == (1, 2, None)
    assert (found.witness_label, found.note) == (2, None)
    nearest = milpverify.attack(build.model(), [0.0, 0.0], minimize="linf", **options)
    assert nearest.upper == pytest.approx(0.5, rel=2e-4) and nearest.note.startswith("a tie")


@pytest.mark.parametrize("head", [None, "Softmax", "LogSoftmax", "Sigmoid", "Tanh"])
@pytest.mark.parametrize("target", [None, 1])
def test_margin_is_on_the_scores_under_any_head(head, target):
    result = milpverify.attack(tiny.classifier(head), X, minimize="linf", margin=1.5, target=target)
    least = (LEAD + 1.5) / np.abs(NORMAL).sum()
    assert result.status == "optimal" and result.lower <= least <= result.upper
    for radius, status in (0.999 * least, "holds"), (1.001 * least, "violated"):
        assert milpverify.certify(tiny.classifier(head), X, linf=radius, margin=1.5).status == status


@pytest.mark.parametrize("pair", [False, True])
def test_margin_of_a_binary_classifier_is_on_its_logit(pair):
    build = Builder()
    p = build("Sigmoid", build.dense(build.input(1, 4), [NORMAL]))
    network = build.model(build("Concat", build("Sub", 1.0, p), p, axis=1) if pair else p)
    result = milpverify.attack(network, X, minimize="l2", margin=3)
    assert result.upper == pytest.approx((LEAD + 3) / np.linalg.norm(NORMAL), rel=2e-4)


@pytest.mark.parametrize("options", [{"margin": -1}, {"margin": np.inf}, {"margin": 1, "goal": "Y_0 <= 0"}])
def test_a_margin_that_means_nothing_is_refused(options):
    with pytest.raises(InputError, match="margin"):
        milpverify.attack(tiny.classifier(), X, minimize="linf", **options)


@pytest.mark.parametrize("cost", ["translation-x", "translation", "scale"])
@pytest.mark.parametrize("method", ["exact", "milp"])
def test_deformations_clear_the_boundary_too(cost, method):
    """Class 1 wins once the square's first corner has x >= 2."""
    square, weights = np.array([1.0, -1, -1, 1, 1, 1, -1, -1]), np.outer([0, 1], np.eye(8)[0])
    options = {"minimize": cost, "method": method, "gap": 1e-3, "layout": "xxyy"}
    result = milpverify.attack(mlp([weights], [[2, 0]]), square, **options)
    assert (
        result.status == "optimal"
        and result.lower <= 1
        and result.upper - result.lower <= 1e-3 * result.upper
    )
    assert result.witness[0] - 2 >= 0.3e-3


def test_a_violation_inside_two_balls_is_found():
    sample, options = np.load(FAULTS / "l2_linf.npy"), {"l2": 0.0629, "linf": 0.015, "target": 1}
    result = milpverify.certify(FAULTS / "l2_linf.onnx", sample.ravel(), **options)
    assert (result.status, result.witness_label, result.note) == ("violated", 1, None)


@pytest.mark.parametrize("seed", [19, 29, 85])
@pytest.mark.parametrize("attacks", [True, False])
def test_a_violation_inside_an_l1_and_an_l2_ball_is_found(seed, attacks):
    network = milpverify.load(random_mlp(seed, [36, 10, 8, 3]))
    x = np.random.default_rng(seed).normal(size=36).astype(np.float32)
    l1 = 0.9 * np.abs(milpverify.attack(network, x, minimize="l2", method="heuristic").witness - x).sum()
    planted = milpverify.attack(network, x, minimize="l2", l1=l1, method="heuristic")
    result = milpverify.certify(network, x, l1=l1, l2=1.001 * planted.upper, attacks=attacks)
    assert result.status == "violated"
