"""The per-coordinate box round a deformed contour (Khalsi et al., ICAART 2022).

The paper cuts a range into segments and joins the boxes of their ends, which misses an arc's extreme
between two ends. Here each segment adds the point where its end tangents meet: that triangle holds the
arc. Every other deformation maps a convex set's corners to its image's corners, so corners suffice.
"""

from math import ceil

import numpy as np

from milpverify.allowances import DEFORMATION_ROUNDING
from milpverify.arrays import Floats
from milpverify.contours.deformations import Deformation, Deformed, Range, affine
from milpverify.contours.layout import Layout, to_flat
from milpverify.errors import InputError

# The paper's number. Only a perspective gains from segments shorter than a quarter turn.
SEGMENTS = 100


def enclosing_box(x: Floats, layout: Layout, deformation: Deformation) -> tuple[Floats, Floats]:
    """The lowest and highest value of each input over the deformation.

    It is the smallest such box, up to rounding, but for a slight excess when rotation and perspective
    combine. Raises InputError if a perspective reaches its pole.
    """
    contour = Deformed(x, layout, deformation)
    corners = contour.points[None]
    if deformation.bend:
        # All modes move a point along one line, its normal.
        reach = deformation.bend[1] * np.abs(contour.waves).sum(axis=0)[:, None] * contour.normals
        corners = np.stack([contour.points - reach, contour.points + reach])
    # The rounding allowance is relative to the largest number that occurs on the way.
    terms = np.abs(corners).max()
    for name, ends in deformation.given().items():
        if name == "rotate":
            corners = _round_arcs(corners, ends, bool(deformation.perspective))
        elif name == "perspective":
            corners, depth = _in_perspective(corners, ends)
            terms = max(terms, np.abs(corners).max()) * (1 + terms * max(map(abs, ends))) / min(depth, 1)
        elif name != "bend":
            corners = _moved(corners, name, np.unique(ends))
            if not deformation.perspective and name.startswith("translate"):
                corners = np.stack([corners.min(axis=0), corners.max(axis=0)])
        terms = max(terms, np.abs(corners).max())
    low, high = to_flat(corners.min(axis=0), layout), to_flat(corners.max(axis=0), layout)
    allowance = np.where((low == x) & (high == x), 0, DEFORMATION_ROUNDING * terms)
    return low - allowance, high + allowance


def _moved(corners: Floats, name: str, values: Floats) -> Floats:
    """Each of the corners [corner, point, 2] at each value of one parameter."""
    moved = affine(corners[..., 0], corners[..., 1], {name: values[:, None, None]})
    return np.stack(np.broadcast_arrays(*moved), axis=-1).reshape(-1, *corners.shape[1:])


def _round_arcs(corners: Floats, angles: Range, keep_hull: bool) -> Floats:
    """Corners whose box, and with `keep_hull` whose convex hull, holds the rotations of the given ones."""
    span = min(angles[1] - angles[0], 360)
    segments = SEGMENTS if keep_hull else max(1, ceil(span / 90))
    ends = np.fmod(angles[0], 360) + np.linspace(0, span, segments + 1)
    # The tangents at the ends of an arc of angle t meet over its middle, at radius / cos(t / 2).
    apexes = _moved(corners, "rotate", (ends[1:] + ends[:-1]) / 2) / np.cos(np.radians(span / segments / 2))
    if not keep_hull:
        # An apex leaves the box of its ends only where the arc has an extreme, and that is the radius.
        radius = np.tile(np.linalg.norm(corners, axis=-1, keepdims=True), (segments, 1, 1))
        apexes = np.clip(apexes, -radius, radius)
    return np.concatenate([_moved(corners, "rotate", ends), apexes])


def _in_perspective(corners: Floats, ends: Range) -> tuple[Floats, float]:
    """The images of the corners, and the smallest denominator."""
    tilts = np.array([(a, b) for a in ends for b in ends])
    depth = 1 + np.einsum("kpc,tc->tkp", corners, tilts)
    if depth.min() <= 2**16 * DEFORMATION_ROUNDING:
        raise InputError(
            f"--perspective {ends[0]:g}:{ends[1]:g} reaches its pole: 1 + g·p falls to {depth.min():.3g} "
            "on this contour, so narrow the range"
        )
    return (corners / depth[..., None]).reshape(-1, *corners.shape[1:]), float(depth.min())
