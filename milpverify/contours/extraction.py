"""From an image to its outer contour, resampled by arc length and normalised."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from milpverify.arrays import Floats
from milpverify.contours.conventions import Tracing
from milpverify.contours.layout import to_flat
from milpverify.errors import InputError

# Which way each start point lies, as the image is seen.
HEADINGS = {"top-left": (-1, 1), "top": (0, 1), "bottom": (0, -1), "left": (-1, 0), "right": (1, 0)}
LUMA = np.array([0.299, 0.587, 0.114])


def extract_contour(image: NDArray[Any], tracing: Tracing | None = None, name: str = "image") -> Floats:
    """The flat outer contour of the largest shape in a grey or colour image [row, column(, channel)]."""
    tracing = tracing or Tracing()
    grey = _grey(np.asarray(image), name)
    outline = _outline(grey, tracing)
    height, width = grey.shape
    seen = np.column_stack([outline[:, 1], height - 1 - outline[:, 0]])
    if (_areas(seen).sum() > 0) != (tracing.direction == "ccw"):
        seen = seen[::-1]
    if tracing.start == "farthest":
        lead = np.linalg.norm(seen - _centroid(seen), axis=1)
    else:
        lead = seen @ HEADINGS[tracing.start]
    # Along a flat side, the top left end starts.
    first = np.lexsort((seen[:, 1], -seen[:, 0], lead.round(9)))[-1]
    points = _resample(np.roll(seen, -first, axis=0), tracing.points)
    if tracing.y_axis == "down":
        points[:, 1] = height - 1 - points[:, 1]
    return to_flat(_normalised(points, np.array([width, height]), tracing), tracing.layout)


def _grey(image: NDArray[Any], name: str) -> Floats:
    """Brightness from 0 to 1, with anything transparent laid on the background that contrasts."""
    if image.dtype.kind not in "buif" or image.ndim not in (2, 3) or image.shape[2:] > (4,) or not image.size:
        raise InputError(f"{name}: an array of {image.dtype} with shape {image.shape} is not an image")
    pixels = np.atleast_3d(image).astype(np.float64)
    if not np.isfinite(pixels).all():
        raise InputError(f"{name}: the image has pixels that are NaN or infinite")
    channels = pixels.shape[2]
    grey: Floats = pixels[..., :3] @ LUMA if channels > 2 else pixels[..., 0]
    if channels % 2 == 0 and pixels[..., -1].min() < (opaque := pixels[..., -1].max()):
        cover = pixels[..., -1] / opaque
        is_light = np.average(grey, weights=cover) > opaque / 2
        grey = cover * grey + (1 - cover) * (0 if is_light else opaque)
    if grey.min() == grey.max():
        raise InputError(f"{name}: the image is blank, so it has no contour")
    stretched: Floats = (grey - grey.min()) / np.ptp(grey)
    return stretched


def _outline(grey: Floats, tracing: Tracing) -> Floats:
    """The sub-pixel boundary, as rows and columns, of the shape that covers most, holes included."""
    from scipy import ndimage
    from skimage import measure

    level = tracing.threshold or _level(grey)
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    if tracing.foreground == "dark" or (tracing.foreground == "auto" and (border > level).mean() > 0.5):
        grey = 1 - grey
        level = 1 - level if tracing.threshold else _level(grey)
    ink = np.pad(grey, 1)
    shapes = ndimage.label(ndimage.binary_fill_holes(ink > level), np.ones((3, 3)))[0]
    shape = shapes == 1 + np.bincount(shapes.ravel())[1:].argmax()
    alone = np.where(shape == (ink > level), ink, shape)
    outline: Floats = max(measure.find_contours(alone, level, fully_connected="high"), key=len)[:-1] - 1
    return outline


def _level(grey: Floats) -> float:
    """Midway between the means of Otsu's classes. His own level hugs the darker where few greys occur."""
    from skimage.filters import threshold_otsu

    lighter = grey > threshold_otsu(grey)
    return float(grey[lighter].mean() + grey[~lighter].mean()) / 2


def _areas(points: Floats) -> Floats:
    """Twice the signed area between each side and the origin."""
    after = np.roll(points, -1, axis=0)
    areas: Floats = points[:, 0] * after[:, 1] - points[:, 1] * after[:, 0]
    return areas


def _centroid(points: Floats) -> Floats:
    areas = _areas(points)
    centroid: Floats = areas @ (points + np.roll(points, -1, axis=0)) / (3 * areas.sum())
    return centroid


def _sides(points: Floats) -> Floats:
    sides: Floats = np.linalg.norm(np.roll(points, -1, axis=0) - points, axis=1)
    return sides


def _resample(points: Floats, count: int) -> Floats:
    """Points at equal steps of arc length round a closed polygon, from its first vertex."""
    along = np.r_[0, np.cumsum(_sides(points))]
    steps = np.linspace(0, along[-1], count, endpoint=False)
    return np.column_stack([np.interp(steps, along, np.r_[axis, axis[0]]) for axis in points.T])


def _normalised(points: Floats, extent: Floats, tracing: Tracing) -> Floats:
    centres = {
        "mean": lambda: points.mean(axis=0),
        "area": lambda: _centroid(points),
        "box": lambda: (points.min(axis=0) + points.max(axis=0)) / 2,
        "image": lambda: (extent - 1) / 2,
        "none": lambda: 0.0,
    }
    centred: Floats = points - centres[tracing.centre]()  # type: ignore[no-untyped-call]
    radii = np.linalg.norm(centred, axis=1)
    sizes = {
        "radius": radii.max(),
        "rms": np.sqrt(np.mean(radii**2)),
        "box": np.abs(centred).max(),
        "length": _sides(points).sum(),
        "image": extent.max(),
        "none": 1.0,
    }
    return centred / float(sizes[tracing.normalise])
