"""Rounding candidates into regions, and replaying them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from milpverify.formats.onnx import load_network
from milpverify.properties import Conjunction
from milpverify.regions import Region
from milpverify.witness.replay import make_problem, run, violates
from tests.builders import mlp, random_mlp
from tests.network.test_heads import condition


def anything(outputs):
    return (Conjunction(np.zeros((0, outputs)), np.zeros(0), np.zeros(0, bool)),)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("norm", ["linf", "l1", "l2"])
def test_a_point_on_the_boundary_is_rounded_into_the_region(norm, dtype):
    network, random = load_network(random_mlp(0, [20, 2], dtype=dtype)), np.random.default_rng(0)
    for _ in range(50):
        centre, weights = random.normal(size=20).astype(dtype).astype(float), random.uniform(0.5, 2, 20)
        region = replace(Region.around(centre), weights=weights).within(norm, 0.3).within("l0", 12)
        step = random.normal(size=20) * (np.arange(20) < 12)
        size = np.linalg.norm(weights * step, {"linf": np.inf, "l1": 1, "l2": 2}[norm])
        candidate = centre + step * 0.3 / size * random.choice([1, 1 + 1e-9])
        witness = make_problem(network, region, anything(2)).accept(candidate)
        assert region.contains(witness) and (witness == witness.astype(dtype)).all()
        assert np.abs(witness - candidate).max() < 4 * np.finfo(dtype).eps + 1e-8


def test_only_an_interval_without_a_value_of_the_type_is_left():
    region = Region.box(np.array([0.1, 0.0]), np.array([0.1, 0.1]))
    witness = make_problem(load_network(mlp([np.eye(2)])), region, anything(2)).accept(np.full(2, 0.1))
    assert witness.tolist() == [float(np.float32(0.1)), float(np.nextafter(np.float32(0.1), np.float32(0)))]


def test_what_is_no_witness():
    network, centre = load_network(mlp([np.eye(2)])), np.zeros(2)
    accept = make_problem(network, Region.around(centre).within("l0", 1), anything(2)).accept
    assert accept(np.array([1.0, 0])) is not None
    for candidate in [1.0, 1.0], [np.nan, 0], [np.inf, 0], [1e300, 0]:
        assert accept(np.array(candidate)) is None
    assert violates(network, (), centre) is None
    assert violates(network, condition([1, -1], 0), centre) is not None
    assert violates(network, condition([1, -1], 0, strict=True), centre) is None


def test_a_witness_must_violate_in_float32_and_in_real_arithmetic():
    network, x = load_network(mlp([[[1.0, 1.0]]])), np.array([1, 2.0**-30])
    assert run(network, x) == [1]
    assert violates(network, condition([1], -1), x) is None
    assert violates(network, condition([-1], 1, strict=True), x) is None
    assert violates(network, condition([-1], 1), x) is not None


def test_conditions_on_inputs_count():
    network = load_network(mlp([[[1.0, 0.0]]]))
    coupled = Conjunction(
        np.array([[1.0], [0]]), np.zeros(2), np.zeros(2, bool), np.array([[0.0, 0], [1, -1]])
    )
    goal = (*condition([-1], 5), coupled)
    found = [violates(network, goal, np.array(x)) is not None for x in ([-1, 0], [-1, -2], [1, 2], [6, 0])]
    assert found == [True, False, False, True]


def test_threads_share_a_session():
    network, points = load_network(mlp([[[2.0]]])), np.arange(200.0)[:, None]
    with ThreadPoolExecutor(4) as pool:
        assert (np.array(list(pool.map(lambda x: run(network, x), points))) == 2 * points).all()
