"""One attack beside its sample: as a contour, as images, or failing those as a line over the inputs."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.image import imsave

from milpverify.arrays import Floats
from milpverify.contours.layout import FEWEST_JUDGED, LAYOUTS, Layout, to_points
from milpverify.plots.inputs import SMALLEST_SIDE, image_shape, pixels, shades_and_change

UNEVEN_STEPS = 0.3
"""Contours are resampled by arc length, so the distances between their points vary by less than this share.

Pixels that are read as points vary more.
"""


def picture(sample: Floats, witness: Floats, shape: Sequence[int], layout: str | None) -> str:
    """HTML that shows the attack. It holds only numbers, never a user's text."""
    axes = [size for size in shape if size != 1] if math.prod(shape) == sample.size else [sample.size]
    if found := _contour_layout(sample, axes, layout):
        return _curves(to_points(sample, found), to_points(witness, found), "polygon")
    # Only a grey or a colour image fits a thumbnail. In a flat input, the order of colours is a guess.
    image = image_shape(axes, sample[None]) or ()
    if len(image) == 2 or (len(axes) == 3 and 3 in image[::2]):
        return _images(np.array([pixels(sample, image), pixels(witness, image)]))
    height = np.ptp([sample, witness]) or 1.0
    along = np.linspace(0, height, sample.size)
    return _curves(np.stack([along, sample], 1), np.stack([along, witness], 1), "polyline")


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _contour_layout(sample: Floats, axes: Sequence[int], stated: str | None) -> Layout | None:
    # Runs of 0.1.0 may state a layout for images too.
    if sample.size % 2 or (len(axes) > 1 and 2 not in axes and min(axes[-2:]) >= SMALLEST_SIDE):
        return None
    for layout in LAYOUTS:
        if layout == stated:
            return layout
    if sample.size < 2 * FEWEST_JUDGED or (len(axes) > 1 and 2 not in axes):
        return None
    unevenness = {}
    for layout in LAYOUTS:
        points = to_points(sample, layout)
        steps = np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1)
        unevenness[layout] = steps.std() / steps.mean() if steps.any() else math.inf
    best = min(LAYOUTS, key=unevenness.__getitem__)
    return best if unevenness[best] < UNEVEN_STEPS else None


def _images(pair: Floats) -> str:
    shades, largest = shades_and_change(pair)
    panels = {
        "sample": (shades[0].squeeze(), "gray"),
        "attack": (shades[1].squeeze(), "gray"),
        "change": (0.5 + 0.5 * largest / (np.abs(largest).max() or 1.0), "RdBu_r"),
    }
    tags = []
    for name, (values, colours) in panels.items():
        png = io.BytesIO()
        imsave(png, values, vmin=0, vmax=1, cmap=colours, format="png", metadata={"Software": None})  # type: ignore[dict-item]
        tags.append(f'<span><img alt="{name}" src="{data_url("image/png", png.getvalue())}">{name}</span>')
    return f'<div class="pixels">{"".join(tags)}</div>'


def _curves(sample: Floats, witness: Floats, tag: Literal["polygon", "polyline"]) -> str:
    """Both curves in a 200 x 200 box with y upward. Changed points are marked if they are a minority."""
    both = np.stack([sample, witness])
    low, high = both.min(axis=(0, 1)), both.max(axis=(0, 1))
    placed = (both - (low + high) / 2) / ((high - low).max() or 1.0) * [184, -184] + 100
    parts = [
        f'<{tag} class="{name}" points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>'
        for name, points in zip(("sample", "attack"), placed, strict=True)
    ]
    changed = (sample != witness).any(axis=1)
    if 2 * changed.sum() <= len(changed) + 1:
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>' for x, y in placed[1, changed]]
    return f'<svg viewBox="0 0 200 200" role="img" aria-label="sample and attack">{"".join(parts)}</svg>'
