"""Classes, and goals through heads."""

from decimal import Decimal
from itertools import product

import numpy as np
import pytest

from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.network import heads
from milpverify.properties import Conjunction
from milpverify.witness.replay import run, violates
from tests.builders import Builder, mlp


def bare(head, size):
    """A network whose scores are its inputs."""
    if head != "pair":
        return load_network(mlp([np.eye(size)], head=head))
    build = Builder()
    p = build("Sigmoid", build.input(1, 1))
    return load_network(build.model(build("Concat", build("Sub", 1.0, p), p, axis=1)))


def condition(row, offset, strict=False):
    return (Conjunction(np.array([row], float), np.array([offset], float), np.array([strict])),)


def met(goal, y):
    return any(part.met(y, y) for part in goal)


def test_labels_are_found_however_they_are_written():
    build = Builder()
    best = build("ArgMax", build.input(1, 3), axis=1)
    numbers = load_network(build.model(build("Gather", [10, 20, 3], best)))
    assert {heads.class_index(numbers, label) for label in (3, 3.0, "3", " 3.0", np.float32(3))} == {2}
    words = load_network(build.model(build("Gather", np.array(["a", "A", "pear"], object), best)))
    assert [heads.class_index(words, label) for label in ("a", "A", "Pear ")] == [0, 1, 2]
    for label in 0, 3.5, "nan", "pear":
        with pytest.raises(InputError, match="its classes are 10, 20, 3"):
            heads.class_index(numbers, label)


def test_one_output_is_two_classes_under_a_sigmoid_and_otherwise_a_regressor():
    network = bare("Sigmoid", 1)
    assert heads.class_labels(network) == (0, 1)
    assert [heads.predicted_class(network, run(network, np.array([z]))) for z in (-1, 1)] == [0, 1]
    for z, index in product((-1.0, 0.0, 1.0), (0, 1)):
        lead, x = z if index else -z, np.array([z])
        assert (violates(network, heads.untargeted(network, index), x) is not None) == (lead <= 0)
        assert (violates(network, heads.targeted(network, index), x) is not None) == (lead >= 0)
    with pytest.raises(InputError, match="--goal"):
        heads.untargeted(bare(None, 1), 0)


@pytest.mark.parametrize("head", [None, "Softmax", "LogSoftmax", "Sigmoid", "Tanh"])
def test_a_tie_counts_as_an_attack_under_every_head(head):
    network = bare(head, 3)
    for z, index in product(map(np.array, product((0.0, 1.0), repeat=3)), range(3)):
        rival = np.delete(z, index).max()
        assert met(heads.lower_goal(network, heads.untargeted(network, index)), z) == (rival >= z[index])
        assert met(heads.lower_goal(network, heads.targeted(network, index)), z) == (z[index] >= rival)


@pytest.mark.parametrize(
    ("head", "size"), [("Sigmoid", 2), ("Tanh", 2), ("Softmax", 2), ("LogSoftmax", 2), ("pair", 1)]
)
def test_a_lowered_threshold_is_met_where_the_stated_one_is(head, size):
    network, random = bare(head, size), np.random.default_rng(0)
    scores = network.circuit.forward(2 * random.normal(size=(30, size)))
    rows = [(1, 0), (-1, 0), (0, 2), (0, -0.5), *([(1, 1), (2, -1)] if head in ("Softmax", "pair") else [])]
    for row, offset, strict in product(rows, (-3, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 3), (False, True)):
        if row == (1, 1) and offset == -1:
            assert bool(heads.lower_goal(network, condition(row, offset, strict))) != strict
            continue
        stated = condition(row, offset, strict)
        lowered = heads.lower_goal(network, stated)
        for z in scores:
            assert met(lowered, z) == met(stated, heads.apply_head(network, z)), (row, offset, strict)


def test_logits_are_rounded_outward():
    network = bare("Sigmoid", 1)
    for t in np.random.default_rng(0).uniform(1e-6, 1 - 1e-6, 200):
        exact = (Decimal(t) / (1 - Decimal(t))).ln()
        ((below,), (above,)) = (heads.lower_goal(network, condition([s], -s * t)) for s in (1, -1))
        assert Decimal(above.offset[0]) < exact < Decimal(-below.offset[0])
        assert -below.offset[0] - above.offset[0] < 1e-12


@pytest.mark.parametrize(("head", "ends"), [("Sigmoid", (0, 1)), ("Tanh", (-1, 1))])
def test_a_saturated_output_is_never_ruled_out(head, ends):
    network, reached = bare(head, 1), 0
    for stated in condition([1], -ends[0]), condition([-1], ends[1]):
        lowered = heads.lower_goal(network, stated)
        assert not met(lowered, np.zeros(1))
        for z in np.arange(-25, 25, 0.125)[:, None]:
            if met(stated, run(network, z)):
                assert met(lowered, z)
                reached += 1
    assert reached > 100


def test_conditions_on_a_softmax_of_three():
    network = bare("Softmax", 3)
    with pytest.raises(InputError, match="ends in a softmax"):
        heads.lower_goal(network, condition([1, 0, 0], -0.5))
    assert heads.lower_goal(network, condition([-1, 0, 0], 1.5)) == ()
    assert met(heads.lower_goal(network, condition([1, 0, 0], -1)), np.zeros(3))
    twice = heads.lower_goal(network, condition([1, -2, 0], 0))
    assert met(twice, np.array([0.69, 0, 5])) and not met(twice, np.array([0.70, 0, 5]))
    gap = heads.lower_goal(bare("LogSoftmax", 3), condition([1, -1, 0], 2))
    assert met(gap, np.array([1.0, 3, 5])) and not met(gap, np.array([1.1, 3, 5]))
