"""Pictures for `--plot` where the samples are no contours: images, or else the change of each input."""

from collections.abc import Sequence
from math import ceil, isqrt
from typing import TYPE_CHECKING

import numpy as np

from milpverify.arrays import Floats
from milpverify.errors import InputError
from milpverify.plots.figures import MOST_PANELS, WITNESS, Destination, caption, drawing
from milpverify.results import SampleResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

# An array with a shorter side is more likely a few series than an image. A flat input is taken for an
# image only if its side would be twice this.
SMALLEST_SIDE = 4
# Where more inputs change, only those that change most are drawn.
MOST_BARS = 12
PANEL_INCHES = 4.6, 2.3


def plot_inputs(
    path: Destination,
    results: Sequence[SampleResult],
    points: Floats,
    shapes: Sequence[Sequence[int]],
    columns: Sequence[str] | None,
    weights: Floats,
) -> None:
    """The first samples with their witnesses, and the difference between each pair."""
    if not results:
        raise InputError(f"{path}: there are no results to plot")
    shown = results[:MOST_PANELS]
    samples = points[[result.row for result in shown]]
    named = columns and not all(any(map(str.isdigit, name)) for name in columns)
    shape = None if named or len(shapes) > 1 else image_shape(shapes[0], samples)
    across = ceil(len(shown) / 4)
    down = ceil(len(shown) / across)
    with drawing(path, across * PANEL_INCHES[0], down * PANEL_INCHES[1]) as figure:
        panels = figure.subfigures(down, across, squeeze=False).ravel()
        for panel, result, x in zip(panels, shown, samples, strict=False):
            panel.suptitle(caption(result).replace("\n", ", "), x=0.01, ha="left", fontsize=9)
            if shape:
                _draw_images(panel, x, result.witness, shape)
            else:
                _draw_changes(panel.subplots(), x, result.witness, columns, weights)
        if len(shown) < len(results):
            figure.supxlabel(f"the first {len(shown)} of {len(results)} samples", fontsize=9)


def image_shape(shape: Sequence[int], samples: Floats) -> tuple[int, ...] | None:
    """The axes of the samples as images, with any channels first or last, or None if they are no images."""
    axes = tuple(size for size in shape if size != 1)
    if len(axes) == 1:
        grey, colour = isqrt(axes[0]), isqrt(axes[0] // 3)
        if grey * grey == axes[0] and grey >= 2 * SMALLEST_SIDE:
            return grey, grey
        if 3 * colour * colour != axes[0] or colour < 2 * SMALLEST_SIDE:
            return None
        # Neighbouring pixels are alike only if the channels are read the right way round.
        readings = (3, colour, colour), (colour, colour, 3)
        return min(readings, key=lambda each: np.abs(np.diff(pixels(samples[0], each), axis=1)).mean())
    fits = len(axes) in (2, 3) and sorted(axes)[-2] >= SMALLEST_SIDE
    return axes if fits else None


def pixels(x: Floats, shape: tuple[int, ...]) -> Floats:
    """A flat input as [row, column, 1 or 3]. Channels that are no colours are laid side by side."""
    image = x.reshape(shape)
    if image.ndim == 3 and shape[0] <= shape[2]:
        image = np.moveaxis(image, 0, 2)
    if image.ndim == 3 and image.shape[2] != 3:
        image = image.swapaxes(1, 2).reshape(len(image), -1)
    return np.atleast_3d(image)


def shades_and_change(images: Floats) -> tuple[Floats, Floats]:
    """The images on one scale from 0 to 1, and each pixel's largest change over its channels."""
    change = images[-1] - images[0]
    largest = np.take_along_axis(change, np.abs(change).argmax(axis=2, keepdims=True), 2)[..., 0]
    return (images - images.min()) / (np.ptp(images) or 1.0), largest


def _draw_images(panel: "SubFigure", x: Floats, witness: Floats | None, shape: tuple[int, ...]) -> None:
    views = panel.subplots(1, 3)
    for axes in views:
        axes.set(xticks=[], yticks=[], visible=axes is views[0] or witness is not None)
    images = np.array([pixels(each, shape) for each in (x, witness) if each is not None])
    shades, largest = shades_and_change(images)
    for axes, image, name in zip(views, shades, ("sample", "witness"), strict=False):
        axes.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_xlabel(name)
    if witness is not None:
        reach = np.abs(largest).max() or 1.0
        views[2].imshow(largest, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
        views[2].set_xlabel(f"difference\nred +{reach:.3g}, blue \u2212{reach:.3g}")


def _draw_changes(
    axes: "Axes", x: Floats, witness: Floats | None, columns: Sequence[str] | None, weights: Floats
) -> None:
    """A bar for each input that changes, the largest first. Weights make different units comparable."""
    if witness is None or (witness == x).all():
        axes.text(0.5, 0.5, "no witness" if witness is None else "no input changes", ha="center", va="center")
        axes.set_axis_off()
        return
    change = weights * (witness - x)
    changed = np.count_nonzero(change)
    largest = np.argsort(-np.abs(change), kind="stable")[: min(changed, MOST_BARS)]
    names = [columns[at][:20] if columns else f"input {at}" for at in largest]
    moves = [f"{name}: {x[at]:.5g} \u2192 {witness[at]:.5g}" for name, at in zip(names, largest, strict=True)]
    axes.barh(range(len(largest)), change[largest], height=0.6, color=WITNESS, tick_label=moves)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.locator_params(axis="x", nbins=3)
    axes.set_ylim(max(len(largest), 4) - 0.5, -0.5)
    measure = "change" if (weights == 1).all() else "weighted change"
    axes.set_xlabel(measure + (f" ({MOST_BARS} of {changed})" if changed > MOST_BARS else ""))
