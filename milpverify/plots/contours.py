"""Pictures for `--plot`: contours with their boxes and attacks."""

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from milpverify.arrays import Floats
from milpverify.contours.boxes import enclosing_box
from milpverify.contours.deformations import Deformation
from milpverify.contours.layout import Layout, to_points
from milpverify.errors import InputError
from milpverify.plots.figures import BOX, MOST_PANELS, SAMPLE, WITNESS, Destination, caption, drawing
from milpverify.plots.parameters import axis_name, draw_classes, draw_sweep
from milpverify.results import SampleResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

MOST_STRIPS = 40
COLUMNS = 4
PANEL_INCHES = 2.7


def plot_results(
    path: Destination,
    results: Sequence[SampleResult],
    points: Floats,
    layout: Layout,
    deformation: Deformation | None = None,
) -> None:
    """A sweep's robustness, or else the first samples with their boxes, witnesses and class intervals."""
    if not results:
        raise InputError(f"{path}: there are no results to plot")
    if getattr(results[0], "interval", None):
        with drawing(path, 7, 3.8) as figure:
            draw_sweep(figure.subplots(), results, axis_name(results, deformation))
        return
    shown, strips = results[:MOST_PANELS], [result for result in results if result.classes][:MOST_STRIPS]
    rows, columns = _grid(len(shown))
    width = max(columns * PANEL_INCHES, 6)
    heights = [rows * min(width / columns, 5) + 0.5] + [1.1 + 0.28 * len(strips)] * bool(strips)
    with drawing(path, width, sum(heights)) as figure:
        parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        for axes, result in zip(_panels(parts[0], len(shown)), shown, strict=True):
            _draw_result(axes, result, points[result.row], layout, deformation)
        _legend(parts[0], len(shown), len(results))
        if strips:
            draw_classes(parts[1].subplots(), strips, axis_name(results, deformation))


def plot_contours(path: Destination, points: Floats, layout: Layout, labels: Sequence[str] | None) -> None:
    """The first contours, each with an arrow from its first point."""
    shown = to_points(points[:MOST_PANELS], layout)
    rows, columns = _grid(len(shown))
    with drawing(path, columns * PANEL_INCHES, rows * PANEL_INCHES) as figure:
        for row, (axes, contour) in enumerate(zip(_panels(figure, len(shown)), shown, strict=True)):
            _draw_closed(axes, contour, color=SAMPLE, marker=".", markersize=3, linewidth=1)
            axes.plot(*contour[0], "o", color=WITNESS)
            way = contour[1] - contour[0]
            tip = contour[0] + way * np.ptp(contour, axis=0).max() / 6 / (np.linalg.norm(way) or 1)
            axes.annotate("", tip, contour[0], arrowprops={"color": WITNESS, "arrowstyle": "->"})
            axes.update_datalim([tip])
            axes.set_title(f"row {row}: {labels[row]}" if labels else f"row {row}")


def _grid(count: int) -> tuple[int, int]:
    rows = ceil(count / COLUMNS)
    return rows, ceil(count / rows)


def _panels(figure: "Figure | SubFigure", count: int) -> list["Axes"]:
    panels = [figure.add_subplot(*_grid(count), k + 1) for k in range(count)]
    for axes in panels:
        axes.set_aspect("equal", adjustable="datalim")
        axes.locator_params(nbins=4)
    return panels


def _legend(figure: "SubFigure", shown: int, total: int) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    title = f"the first {shown} of {total} samples" if shown < total else None
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False, title=title)


def _draw_closed(axes: "Axes", contour: Floats, **style: Any) -> None:
    axes.plot(*np.vstack([contour, contour[0]]).T, **style)


def _draw_result(
    axes: "Axes", result: SampleResult, x: Floats, layout: Layout, deformation: Deformation | None
) -> None:
    from matplotlib.patches import Rectangle

    contour = to_points(x, layout)
    if deformation:
        low, high = (to_points(end, layout) for end in enclosing_box(x, layout, deformation))
        for corner, size in zip(low, high - low, strict=True):
            axes.add_patch(
                Rectangle(corner, *size, color=BOX, alpha=0.35, linewidth=0.6, label="box of each point")
            )
    _draw_closed(axes, contour, color=SAMPLE, linewidth=1.3, label="sample")
    if result.witness is not None:
        witness = to_points(result.witness, layout)
        changed = (witness != contour).any(axis=1)
        _draw_closed(axes, witness, color=WITNESS, linewidth=1, label="witness")
        size = 2 if 4 * changed.sum() > len(changed) else 5
        axes.plot(*witness[changed].T, "o", color=WITNESS, markersize=size, label="changed point")
    axes.set_title(caption(result))
