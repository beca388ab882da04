"""Layouts, deformations, and the boxes and features that enclose them."""

import numpy as np
import pytest

from milpverify.contours.boxes import enclosing_box
from milpverify.contours.deformations import Deformation, Deformed
from milpverify.contours.intervals import Interval
from milpverify.contours.layout import column_names, resolve_layout, to_flat, to_points
from milpverify.contours.lifting import Lift
from milpverify.errors import InputError

RANGES = {
    "bend": (2, 0.03),
    "stretch": (0.8, 1.3),
    "shear": (-0.1, 0.2),
    "scale": (0.9, 1.2),
    "rotate": (-20, 75),
    "translate_x": (-0.1, 0.2),
    "translate_y": (0.05, 0.1),
    "perspective": (-0.1, 0.15),
}


def blob(seed=0, points=24):
    """A smooth closed curve as [point, 2]."""
    rng, angle = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, points, endpoint=False)
    radius = 0.7 + sum(rng.uniform(0, 0.12) * np.cos(k * angle + rng.uniform(0, 6)) for k in (2, 3))
    return np.column_stack([radius * np.cos(angle + 2), radius * np.sin(angle + 2)])


def random_region(seed):
    rng = np.random.default_rng(seed)
    names = [name for name in RANGES if rng.random() < 0.5] or ["rotate"]
    ranges = {name: RANGES[name] for name in names}
    if seed % 3 == 0 and names[-1] != "bend":
        ranges[names[-1]] = (RANGES[names[-1]][1],) * 2
    layout = ("xxyy", "xyxy")[seed % 2]
    return Deformed(to_flat(blob(seed), layout), layout, Deformation(**ranges)), rng


def draw(rng, low, high, count=400):
    """Points of a box, many of them on its faces."""
    return low + (high - low) * np.clip(rng.uniform(-0.5, 1.5, (count, len(low))), 0, 1)


def test_deformations_apply_in_the_documented_order():
    p = blob()
    region = Deformed(p.ravel(), "xyxy", Deformation(**RANGES))
    v = region.named(np.random.default_rng(0).uniform(*region.ends))
    expected = []
    for i, point in enumerate(p):
        tangent = p[(i + 1) % len(p)] - p[i - 1]
        phases = {k: k * 2 * np.pi * i / len(p) for k in (1, 2)}
        push = sum(v[f"bend_cos{k}"] * np.cos(a) + v[f"bend_sin{k}"] * np.sin(a) for k, a in phases.items())
        x, y = point + push * np.array([tangent[1], -tangent[0]]) / np.hypot(*tangent)
        z = complex(x * v["stretch"] + v["shear"] * y, y) * v["scale"] * np.exp(1j * np.radians(v["rotate"]))
        z += complex(v["translate_x"], v["translate_y"])
        z /= 1 + v["perspective_x"] * z.real + v["perspective_y"] * z.imag
        expected += [z.real, z.imag]
    np.testing.assert_allclose(region.at(np.array(list(v.values()))), expected, atol=1e-14)


@pytest.mark.parametrize("seed", range(24))
def test_box_holds_every_deformation_and_little_else(seed):
    region, rng = random_region(seed)
    low, high = enclosing_box(region.sample, region.layout, region.deformation)
    x = region.at(draw(rng, *region.ends, 4000))
    assert (low <= x).all() and (x <= high).all()
    assert (x.min(axis=0) - low).max() < 0.15 and (high - x.max(axis=0)).max() < 0.15


@pytest.mark.parametrize("angles", [(0, 15), (-100, 100), (170, 200), (0, 360), (-1000, 1000), (33, 33)])
def test_box_of_a_rotation_is_exact(angles):
    region = Deformed(blob().ravel(), "xyxy", Deformation(rotate=angles))
    low, high = enclosing_box(region.sample, "xyxy", region.deformation)
    x = region.at(np.linspace(angles[0], min(angles[1], angles[0] + 360), 20001)[:, None])
    assert (low <= x).all() and (x <= high).all()
    np.testing.assert_allclose([low, high], [x.min(axis=0), x.max(axis=0)], atol=1e-7)


def test_box_reaches_the_extreme_that_the_ends_of_segments_miss():
    x, turns = np.array([1.0, 0.0]), Deformation(rotate=(-50.5, 49.5))
    ends = Deformed(x, "xyxy", turns).at(np.linspace(-50.5, 49.5, 101)[:, None])
    assert ends[:, 0].max() < 1 - 1e-5
    assert 1 <= enclosing_box(x, "xyxy", turns)[1][0] < 1 + 1e-12


def test_box_leaves_unmoved_coordinates_fixed():
    x = to_flat(blob(), "xxyy")
    low, high = enclosing_box(x, "xxyy", Deformation(translate_x=(0.1, 0.2)))
    assert (low[24:] == x[24:]).all() and (high[24:] == x[24:]).all()
    np.testing.assert_allclose([low[:24], high[:24]], [x[:24] + 0.1, x[:24] + 0.2], atol=1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_features_and_residual_enclose_the_contour(seed):
    region, rng = random_region(seed)
    lift = Lift(region, rng.uniform(*region.ends))
    low, high = np.sort(rng.uniform(*region.ends, (2, len(region.ranges))), axis=0)
    features = lift.features(Interval(low[None], high[None]))
    residual, parameters = lift.residual(features), draw(rng, low, high)
    exact = lift.features(Interval(parameters, parameters))
    rest = region.at(parameters) - exact.middle @ lift.basis.T - lift.origin
    assert (features.low <= exact.middle).all() and (exact.middle <= features.high).all()
    assert (residual.low - 1e-13 <= rest).all() and (rest <= residual.high + 1e-13).all()
    np.testing.assert_allclose(lift.residual(exact).middle, rest, atol=1e-12)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"rotate": (3, -3)}, "--rotate 3:-3 is reversed"),
        ({"translate_x": (0, np.nan)}, "--translate-x 0:nan needs finite"),
        ({"scale": (-0.1, 0.1)}, "range of factors"),
        ({"bend": (1.5, 0.1)}, "whole number of modes"),
        ({"bend": (10**9, 0.1)}, "only 24 points"),
        ({"shear": 0.1}, "--shear needs two numbers"),
        ({"perspective": (-2, 2)}, "--perspective -2:2 reaches its pole"),
        ({"perspective": (0, 0.2), "translate_x": (-6, 0)}, "reaches its pole"),
    ],
)
def test_bad_ranges_are_named(ranges, message):
    with pytest.raises(InputError, match=message):
        enclosing_box(blob().ravel(), "xyxy", Deformation(**ranges))


def test_sweep_cuts_the_one_range_that_varies():
    parts = Deformation(translate_x=(-0.03, 0.04), scale=(2, 2)).sweep(0.01)
    assert [pair for pair, _ in parts] == [(k / 100, (k + 1) / 100) for k in range(-3, 4)]
    assert parts[0][1] == Deformation(translate_x=(-0.03, -0.02), scale=(2, 2))
    assert [pair for pair, _ in Deformation(rotate=(0, 7)).sweep(3)] == [(0, 3), (3, 6), (6, 7)]
    with pytest.raises(InputError, match="--scale and --rotate"):
        Deformation(rotate=(0, 7), scale=(1, 2)).sweep(3)


@pytest.mark.parametrize(("layout", "other"), [("xxyy", "xyxy"), ("xyxy", "xxyy")])
def test_layout_follows_from_shape_or_names_and_a_wrong_one_is_refused(layout, other):
    x = np.array([to_flat(blob(seed), layout) for seed in range(5)])
    shapes = {"xxyy": [(2, 24)], "xyxy": [(1, 24, 2)]}
    assert (to_points(x, layout)[0] == blob()).all()
    assert resolve_layout(x, shapes[layout]) == layout
    assert resolve_layout(x, [(48,)], column_names(24, layout)) == layout
    assert resolve_layout(x, layout=layout) == layout
    for wrong in (
        {"layout": other},
        {"input_shapes": shapes[other]},
        {"input_shapes": shapes[layout], "layout": other},
    ):
        with pytest.raises(InputError, match="--layout"):
            resolve_layout(x, **wrong)


def test_flat_inputs_default_to_xxyy_unless_only_pairs_trace_a_curve():
    assert resolve_layout(to_flat(blob(), "xxyy")) == "xxyy"
    with pytest.raises(InputError, match="pass --layout xyxy"):
        resolve_layout(blob().ravel())
    with pytest.raises(InputError, match="even number of coordinates, but there are 47"):
        resolve_layout(blob().ravel()[1:])


@pytest.mark.parametrize("name", ["mnist", "mpeg7"])
def test_each_real_contour_alone_passes_under_its_own_layout(shared, name):
    for x in np.load(shared / "contours" / f"{name}_test.npz")["X"]:
        assert resolve_layout(x) == "xxyy"
        assert resolve_layout(to_points(x, "xxyy").ravel(), layout="xyxy") == "xyxy"
