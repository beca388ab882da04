"""Searches over deformations, against sweeps in onnxruntime and against closed forms."""

import threading
import time
from fractions import Fraction
from functools import cache
from math import inf

import numpy as np
import pytest

from milpverify import clock, tuning
from milpverify.bounding.boxes import BoxBounder
from milpverify.contours.deformations import DEFORMATION_COSTS, Deformation, Deformed, identity
from milpverify.contours.layout import to_flat
from milpverify.errors import InputError
from milpverify.formats.onnx import load_network
from milpverify.network.heads import predicted_class, targeted, untargeted
from milpverify.problem import Settings
from milpverify.properties import Conjunction
from milpverify.reasons import Reason
from milpverify.search.deformed import class_intervals, curve, decide_deformed, minimize_deformed, trace
from milpverify.search.deformed.walk import walk
from milpverify.witness.replay import run
from tests.builders import mlp, random_dag, random_mlp
from tests.contours.test_contours import blob, draw

X = to_flat(blob(points=6), "xxyy").astype(np.float32).astype(float)
POINT = np.array([1.0, 0.0])
RANGES = {
    "rotate": (-170, 130),
    "translate_x": (-3, 2),
    "translate_y": (0.5, 9),
    "scale": (0, 4),
    "stretch": (0.2, 5),
    "shear": (-4, 1),
}


def settings(**options):
    return Settings(deadline=clock.now() + 120, **options)


def label(network, x):
    return predicted_class(network, run(network, x))


@cache
def case(seed, scale=1.0):
    """A dense, residual, convolutional or pooling network, and the goal of leaving the class of X."""
    network = load_network(random_dag(seed, scale, 12) if seed % 5 else random_mlp(seed, [12, 20, 20, 4]))
    return network, untargeted(network, label(network, X))


def classifier(weights, biases):
    """A network of one point, whose class 0 scores zero and class 1 the given function."""
    network = load_network(
        mlp([*weights[:-1], [0 * np.array(weights[-1]), weights[-1]]], [*biases[:-1], [0, biases[-1]]])
    )
    return network, untargeted(network, 0)


def check_witness(network, goal, region, outcome):
    parameters = np.array([outcome.parameters[name] for name in region.ranges])
    assert (region.ends[0] <= parameters).all() and (parameters <= region.ends[1]).all()
    assert (
        np.abs(outcome.witness - region.at(parameters))
        <= (region.jitter or 1e-7 * np.abs(outcome.witness)) + 1e-15
    ).all()
    assert any(part.met(outcome.witness, run(network, outcome.witness)) for part in goal)


def violating(network, goal, points):
    return np.array([any(part.met(x, run(network, x)) for part in goal) for x in points])


@pytest.mark.parametrize("seed", range(18))
def test_one_parameter_agrees_with_a_sweep(seed):
    network, goal = case(seed, [1.0, 1e-5, 1e6][seed // 6])
    name = list(RANGES)[seed % 6]
    region = Deformed(X, "xxyy", Deformation(**{name: RANGES[name]}))
    values = np.linspace(*RANGES[name], 601)
    swept = np.array([label(network, x) for x in region.at(values[:, None])])
    intervals = class_intervals(network, region)
    assert (intervals[0]["low"], intervals[-1]["high"]) == RANGES[name]
    for part, after in zip(intervals, [*intervals[1:], None], strict=True):
        assert after is None or (part["high"] == after["low"] and part["class"] != after["class"])
        assert (swept[(part["low"] + 1e-4 < values) & (values < part["high"] - 1e-4)] == part["class"]).all()
        inner = Deformed(X, "xxyy", Deformation(**{name: (part["low"] + 1e-3, part["high"] - 1e-3)}))
        assert decide_deformed(network, inner, untargeted(network, part["class"]), settings()).proved
        outcome = decide_deformed(network, region, targeted(network, part["class"]), settings())
        check_witness(network, targeted(network, part["class"]), region, outcome)


@pytest.mark.parametrize("seed", range(15))
def test_minimal_deformation_is_where_a_sweep_first_fails(seed):
    network, goal = case(seed)
    cost = ["rotation", "translation-x", "translation-y", "scale", "shear"][seed // 3]
    (name,) = DEFORMATION_COSTS[cost]
    outcome = minimize_deformed(network, Deformed(X, "xxyy", Deformation()), goal, cost, settings())
    assert outcome.proved
    region = Deformed(X, "xxyy", Deformation(), unlimited=(name,))
    reach = min(outcome.lower * (1 - 1e-4), 180) * np.linspace(-1, 1, 301)
    assert not violating(
        network, goal, region.at(np.clip(identity(name) + reach[:, None], *region.ends))
    ).any()
    if outcome.witness is not None:
        check_witness(network, goal, region, outcome)
        assert outcome.upper == abs(outcome.parameters[name] - identity(name))
        assert outcome.upper == pytest.approx(outcome.lower, rel=1e-4)


def test_traced_outputs_lie_within_their_allowance_of_rational_arithmetic():
    circuit = case(3)[0].circuit
    inputs, unit = np.random.default_rng(0).normal(size=(3, 12)) * [[1], [9], [9]], np.array([1.0, 0, 1])
    knots, outputs, error = walk(circuit, inputs, unit, 0.0, 1.0, 500)
    assert len(outputs) > 4 and error.max() < 1e-9
    weights = circuit.weights.toarray()
    for piece, polynomials in enumerate(outputs):
        for u in map(Fraction, knots[piece : piece + 2]):

            def at(coefficients, u=u):
                return sum(Fraction(c) * u**power for power, c in enumerate(coefficients))

            values = [at(column) for column in inputs.T]
            for row, bias, relu in zip(weights, circuit.bias, circuit.kinds.rectified, strict=True):
                z = sum(Fraction(w) * v for w, v in zip(row, values, strict=False)) + Fraction(bias) * at(
                    unit
                )
                values.append(max(z, 0) if relu else z)
            assert all(abs(at(p) - y) <= e for p, y, e in zip(polynomials.T, values[-3:], error, strict=True))


def test_restarts_and_simultaneous_switches_change_nothing(monkeypatch):
    weights = np.random.default_rng(0).normal(size=(30, 12))
    network = load_network(
        mlp([weights, np.random.default_rng(1).normal(size=(3, 30))], [np.zeros(30), [0.3, 0, 0.1]])
    )
    regions = [Deformed(X, "xxyy", Deformation(**{name: RANGES[name]})) for name in ("rotate", "scale")]
    regions.append(Deformed(0 * X, "xxyy", Deformation(translate_x=(-1, 1))))
    expected = [class_intervals(network, region) for region in regions]
    monkeypatch.setattr(curve, "SWITCHES", 2)
    for region, intervals in zip(regions, expected, strict=True):
        assert class_intervals(network, region) == [pytest.approx(part) for part in intervals]


@pytest.mark.parametrize("others", [{}, {"translate_x": (-0.1, 0.1)}])
def test_a_violation_a_ten_thousandth_of_a_degree_wide_is_found(others):
    height, half = np.sin(np.radians(7.3)), np.radians(0.5e-4)
    network, goal = classifier([[[0, 1], [0, -1]], [-1, -1]], [[-height, height], half])
    region = Deformed(POINT, "xyxy", Deformation(rotate=(0, 15), **others))
    outcome = decide_deformed(network, region, goal, settings())
    check_witness(network, goal, region, outcome)
    assert outcome.parameters["rotate"] == pytest.approx(7.3, abs=0.6e-4)
    outcome = minimize_deformed(network, region, goal, "rotation", settings())
    assert (
        outcome.proved and outcome.lower <= 7.3 - 0.49e-4 and outcome.upper == pytest.approx(7.3, abs=0.6e-4)
    )


def test_a_tie_counts_against_holds_even_at_a_single_point():
    network, goal = classifier([[[1, 0], [-1, 0]], [-1, -1]], [[-1.5, 1.5], 0])
    for shifts, holds in (((0, 1), False), ((0, 0.5), False), ((0.5, 0.5), False), ((0, 0.4999), True)):
        outcome = decide_deformed(
            network, Deformed(POINT, "xyxy", Deformation(translate_x=shifts)), goal, settings()
        )
        assert (outcome.proved, outcome.witness is None) == (holds, holds)


def test_a_tie_that_no_input_can_show_is_unknown():
    network, goal = classifier([[[3, 0], [-3, 0]], [-1, -1]], [[-4, 4], 0])
    strict = (Conjunction(goal[0].outputs, goal[0].offset, np.ones(1, bool)),)
    for others in ({}, {"translate_y": (0, 1e-6)}):
        region = Deformed(POINT, "xyxy", Deformation(translate_x=(0, 1), **others))
        outcome = decide_deformed(network, region, strict, settings())
        assert not outcome.proved and outcome.witness is None and outcome.reason is Reason.NO_REPLAY


@pytest.mark.parametrize(
    ("slope", "expected"), [(0, inf), (2.0**-30, 2.0**30 - 1), (-(2.0**-30), 2.0**30 + 1)]
)
def test_an_unlimited_range_is_searched_all_the_way(slope, expected):
    network, goal = classifier([[[1, 0], [-1, 0]], [max(slope, 0), max(-slope, 0)]], [[0, 0], -1])
    outcome = minimize_deformed(
        network, Deformed(POINT, "xyxy", Deformation()), goal, "translation-x", settings()
    )
    assert outcome.proved and outcome.lower <= expected and outcome.upper == pytest.approx(expected, rel=1e-4)


def test_slopes_that_cancel_exactly_give_none():
    network, goal = classifier([[[1, 0], [1, 0]], [1, -1]], [[0, 0.5], -1])
    outcome = minimize_deformed(
        network, Deformed(POINT, "xyxy", Deformation()), goal, "translation-x", settings()
    )
    assert outcome.proved and outcome.witness is None


@pytest.mark.parametrize("others", [{}, {"scale": (0.999, 1)}])
@pytest.mark.parametrize("jitter", [0.0, 1e-3])
def test_deformations_outside_the_input_range_do_not_count(others, jitter):
    network, goal = classifier([[0, 1]], [-0.5])
    for high, holds in ((0.49, True), (0.51, False)):
        region = Deformed(
            POINT, "xyxy", Deformation(rotate=(0, 90), **others), jitter, -1, np.array([1, high])
        )
        outcome = decide_deformed(network, region, goal, settings())
        assert outcome.proved == holds and (holds or 0.5 <= outcome.witness[1] <= high + 1e-7)


def test_a_sigmoid_has_two_classes_round_the_circle():
    network = load_network(mlp([[[0, 1]]], [[-0.5]], "Sigmoid"))
    intervals = class_intervals(network, Deformed(POINT, "xyxy", Deformation(rotate=(0, 1))), "rotation")
    assert [list(part.values()) for part in intervals] == [
        pytest.approx(part) for part in ([-180, 30, 0], [30, 150, 1], [150, 180, 0])
    ]


MIXTURES = [
    lambda r: {"rotate": (-40 * r, 40 * r), "translate_x": (-r / 4, r / 4), "scale": (1 / (1 + r), 1 + r)},
    lambda r: {"stretch": (1, 1 + r), "shear": (-r, r), "rotate": (0, 30 * r)},
    lambda r: {"perspective": (-0.7 * r / (1 + r), 0.7 * r / (1 + r))},
    lambda r: {"perspective": (0, 0.3 * r / (1 + r)), "rotate": (-60 * r, 0)},
    lambda r: {"bend": (1, r / 3), "rotate": (0, 30 * r)},
    lambda r: {"bend": (3, r / 8), "scale": (1, 1 + r / 4)},
    lambda r: {"bend": (4, r / 8), "translate_y": (0, r)},
    lambda r: {"rotate": (-40 * r, 40 * r), "jitter": r / 10},
    lambda r: {"perspective": (0, 0.3 * r / (1 + r)), "jitter": r / 5},
    lambda r: {"translate_x": (-r, r), "jitter": r / 10},
]


@pytest.mark.parametrize("seed", range(20))
def test_several_parameters_hold_only_where_sampling_finds_nothing(seed):
    """Bisect on the size of a region, so that the last proof is of one that all but violates."""
    network, goal = case(5 * (seed // 10 + 1))
    rng, low, high, safe = np.random.default_rng(seed), 1e-3, 4.0, None
    for _ in range(8):
        ranges = MIXTURES[seed % 10](size := (low * high) ** 0.5)
        jitter = ranges.pop("jitter", 0.0)
        region = Deformed(X, "xxyy", Deformation(**ranges), jitter)
        outcome = decide_deformed(network, region, goal, settings())
        if outcome.witness is None:
            assert outcome.proved
            low, safe = size, region
        else:
            check_witness(network, goal, region, outcome)
            high = size
    x = safe.at(draw(rng, *safe.ends, 5000)) + safe.jitter * rng.choice([-1, 1], (5000, 12))
    assert (network.circuit.forward(x).argmax(axis=1) == label(network, X)).all()


@pytest.mark.parametrize(
    ("ranges", "jitter"),
    [
        ({"translate_x": (-0.05, 0.05), "scale": (0.95, 1.05)}, 0.0),
        ({"shear": (-0.05, 0.05)}, 0.005),
    ],
)
def test_two_threads_give_the_answers_of_one(ranges, jitter, monkeypatch):
    monkeypatch.setattr(tuning, "SOLO_SECONDS", 0.0)
    monkeypatch.setattr(tuning, "CELL_BATCH", 4)
    monkeypatch.setattr(tuning, "HAND_OFF_BATCH", 1)
    network, goal = case(15)
    region, heard = Deformed(X, "xxyy", Deformation(rotate=(-180, 180), **ranges), jitter), []
    one = minimize_deformed(network, region, goal, "rotation", settings())
    threads, bound = set(), BoxBounder.bound

    def slow_bound(*given):
        """The pause lets the other thread take a batch, even on one core."""
        threads.add(threading.get_ident())
        time.sleep(1e-3)
        return bound(*given)

    monkeypatch.setattr(BoxBounder, "bound", slow_bound)
    two = minimize_deformed(network, region, goal, "rotation", settings(threads=2, progress=heard.append))
    check_witness(network, goal, region, two)
    assert one.proved and two.proved and two.upper == pytest.approx(one.upper, rel=1e-4)
    lowers = [outcome.lower for outcome in heard]
    assert len(threads) == 2 and lowers == sorted(lowers) and 0 < lowers[-1] <= one.upper
    for angle, holds in ((0.99 * one.lower, True), (1.01 * one.upper, False)):
        turned = Deformed(X, "xxyy", Deformation(rotate=(-angle, angle), **ranges), jitter)
        outcome = decide_deformed(network, turned, goal, settings(threads=2))
        assert (outcome.proved, outcome.witness is None) == (holds, holds)


@pytest.mark.parametrize("seed", [5, 10, 15])
def test_tracing_splitting_and_milp_find_the_same_minimum(seed, monkeypatch):
    network, goal = case(seed)
    region = Deformed(X, "xxyy", Deformation(translate_x=(-9, 9)))
    traced = minimize_deformed(network, region, goal, "translation-x", settings())
    solved = minimize_deformed(network, region, goal, "translation-x", settings(method="milp"))
    monkeypatch.setattr(trace.CurveSearch, "minimize", lambda _: None)
    for outcome in (solved, minimize_deformed(network, region, goal, "translation-x", settings())):
        assert outcome.proved and outcome.upper == pytest.approx(traced.upper, rel=2e-4)
        if outcome.witness is not None:
            check_witness(network, goal, region, outcome)


@pytest.mark.parametrize(
    ("cost", "ranges", "jitter", "expected"),
    [
        ("translation", {}, 0.0, 7 / 5),
        ("translation", {"translate_x": (0, 0)}, 0.0, 7 / 4),
        ("translation", {"scale": (1, 2)}, 0.0, 4 / 5),
        ("translation-x", {}, 0.1, 6.3 / 3),
        ("rotation", {"scale": (1, 3)}, 0.0, np.degrees(np.arccos(3 / 5) - np.arccos(2 / 3))),
        ("rotation", {"scale": (3, 3)}, 0.05, np.degrees(np.arccos(3 / 5) - np.arccos(9.65 / 15))),
        ("l2", {"translate_x": (-3, 3), "translate_y": (-3, 3)}, 0.0, 7 / 5),
        ("linf", {"scale": (0, 5), "rotate": (-90, 90)}, 0.0, 1),
        ("rotation", {"scale": (1, 1.9)}, 0.0, inf),
    ],
)
def test_minima_over_several_parameters_match_closed_forms(cost, ranges, jitter, expected):
    network, goal = classifier([[3, 4]], [-10])
    region = Deformed(POINT, "xyxy", Deformation(**ranges), jitter)
    outcome = minimize_deformed(network, region, goal, cost, settings())
    assert outcome.proved and outcome.lower <= expected and outcome.upper == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(
    ("slope", "cost", "ranges", "jitter", "expected"),
    [
        (-1, "translation", {}, 0.0, inf),
        (0, "translation", {}, 0.0, inf),
        (-1, "translation-x", {"rotate": (0, 5)}, 0.01, inf),
        (-1, "scale", {"rotate": (0, 5)}, 0.0, inf),
        (2.0**-14, "translation", {}, 0.0, 2**13 * 2**0.5 - 0.5**0.5),
        (2.0**-14, "translation-y", {"scale": (1, 2)}, 0.0, 2**14 - 2),
    ],
)
def test_unlimited_ranges_of_several_parameters(slope, cost, ranges, jitter, expected):
    """Class 1 scores slope * (|x| + |y|) - 1."""
    network, goal = classifier([np.r_[np.eye(2), -np.eye(2)], [slope] * 4], [np.zeros(4), -1])
    region = Deformed(POINT, "xyxy", Deformation(**ranges), jitter)
    outcome = minimize_deformed(network, region, goal, cost, settings())
    assert outcome.proved and outcome.lower <= expected and outcome.upper == pytest.approx(expected, rel=2e-4)


def test_a_very_deep_network_is_still_decided():
    rng = np.random.default_rng(0)
    turns = [np.linalg.qr(rng.normal(size=(12, 12)))[0] for _ in range(40)]
    layers = [np.kron([[1, -1], [-1, 1]], turn) for turn in turns]
    network = load_network(mlp([np.r_[np.eye(12), -np.eye(12)], *layers, np.kron([1, -1], np.eye(3, 12))]))
    region = Deformed(X, "xxyy", Deformation(rotate=(0, 0.01)))
    assert decide_deformed(network, region, untargeted(network, label(network, X)), settings()).proved


@pytest.mark.parametrize("ranges", [{"rotate": (-180, 180)}, {"rotate": (-180, 180), "scale": (1, 1.5)}])
def test_a_deadline_proves_nothing(ranges):
    network, goal = classifier([[3, 4]], [-10])
    region, late = Deformed(POINT, "xyxy", Deformation(**ranges)), Settings(deadline=0)
    for outcome in (
        decide_deformed(network, region, goal, late),
        minimize_deformed(network, region, goal, "rotation", late),
    ):
        assert (outcome.proved, outcome.reason, outcome.lower) == (False, Reason.TIMED_OUT, 0)


@pytest.mark.parametrize("method", ["milp", "deeppoly"])
def test_other_methods_take_linear_deformations_and_name_the_box_for_the_rest(method):
    network, goal = classifier([[3, 4]], [-10])
    for end, holds in ((3.3, True), (3.4, False)):
        region = Deformed(POINT, "xyxy", Deformation(stretch=(1, end), shear=(-1, 1)))
        assert decide_deformed(network, region, goal, settings(method=method)).proved == holds
    with pytest.raises(InputError, match="add --box"):
        decide_deformed(
            network, Deformed(POINT, "xyxy", Deformation(rotate=(0, 1))), goal, settings(method=method)
        )


@pytest.mark.parametrize("kind", ["fc3x100", "conv1pool", "conv3"])
def test_minimal_angles_of_real_networks_agree_with_a_sweep(shared, kind):
    network = load_network(shared / "nets" / f"mnist_{kind}.onnx")
    for x in np.load(shared / "contours" / "mnist_test.npz")["X"][:2].astype(float):
        region, own = Deformed(x, "xxyy", Deformation(rotate=(-180, 180))), label(network, x)
        outcome = minimize_deformed(network, region, untargeted(network, own), "rotation", settings())
        angles = np.arange(-180, 180, 0.5)
        first = min(
            abs(a)
            for a, y in zip(angles, region.at(angles[:, None]), strict=True)
            if label(network, y) != own
        )
        assert outcome.proved and first - 0.5 <= outcome.lower <= outcome.upper <= first
