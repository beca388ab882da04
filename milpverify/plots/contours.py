"""Pictures for `--plot`: contours with their boxes and attacks, classes along a parameter, and sweeps."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from milpverify.arrays import Floats
from milpverify.contours.boxes import enclosing_box
from milpverify.contours.deformations import Deformation, Range, identity
from milpverify.contours.layout import Layout, to_points
from milpverify.errors import InputError
from milpverify.results import SampleResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

Destination: TypeAlias = str | PathLike[str]

SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
MOST_PANELS = 12
MOST_STRIPS = 40
COLUMNS = 4
PANEL_INCHES = 2.7
SAMPLE, BOX, WITNESS, OPEN = "#1f2937", "#7fb3e0", "#d55e00", "#c9c9c9"
AXIS_NAMES = {"rotate": "rotation (degrees)", "translate_x": "shift in x", "translate_y": "shift in y"}


def check_plot(path: Destination, sources: Iterable[Path] = ()) -> None:
    """Refuse a destination before any time is spent on what it should show."""
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a plot's name must end in {', '.join(SUFFIXES)}")
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")
    if any(path.resolve() == source.resolve() for source in sources):
        raise InputError(f"{path}: this is one of the inputs, and would be overwritten")


def robustness(results: Iterable[SampleResult]) -> dict[Range, tuple[int, int]]:
    """For each interval of a sweep, how many samples hold and how many are correctly classified."""
    counts = _statuses(results)
    return {key: (count["holds"], count.total() - count["misclassified"]) for key, count in counts.items()}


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
    if _statuses(results):
        with drawing(path, 7, 3.8) as figure:
            _draw_sweep(figure.subplots(), results, _axis_name(results, deformation))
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
            _draw_classes(parts[1].subplots(), strips, _axis_name(results, deformation))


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


@contextmanager
def drawing(path: Destination, width: float, height: float) -> Iterator["Figure"]:
    """A figure of this size in inches, which is saved when the block ends."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Class names are the user's text: no $ starts mathematics, and a missing glyph is no warning.
    style: Any = {"font.size": 9, "axes.titlesize": 9, "text.parse_math": False, "text.usetex": False}
    with rc_context(style), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure((width, height), layout="constrained")
        yield figure
        try:
            figure.savefig(Path(path), dpi=130)
        except OSError as error:
            raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def caption(result: SampleResult) -> str:
    """A line about the sample, and a second one about its witness if it has one. A regressor has no class."""
    label = "" if result.label is None else f", class {result.label}"
    title = f"row {result.row}{label}: {result.status}"
    if result.witness is None:
        return title
    cost = getattr(result, "upper", None)
    change = "meets the goal" if result.witness_label is None else f"becomes {result.witness_label}"
    return f"{title}\n{change}" + ("" if cost is None else f" at cost {cost:.4g}")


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


def _draw_classes(axes: "Axes", results: Sequence[SampleResult], name: str) -> None:
    """A strip per sample. The sample's own class is grey, and a mark shows its witness."""
    from matplotlib import colormaps

    strips = [result.classes or [] for result in results]
    left, right = _view(strips, identity(name))
    others = sorted({str(part["class"]) for strip in strips for part in strip})
    palette = [colormaps["tab20"](k) for k in (1, 3, 5, 7, 9, 11, 13, 17, 19, 0, 2, 4, 6, 8, 12, 16, 18)]
    for line, (result, strip) in enumerate(zip(results, strips, strict=True)):
        spans = [(max(part["low"], left), min(part["high"], right), str(part["class"])) for part in strip]
        spans = [span for span in spans if span[0] < span[1]]
        colours = [
            "#ececec" if text == str(result.label) else palette[others.index(text) % len(palette)]
            for *_, text in spans
        ]
        axes.broken_barh([(a, b - a) for a, b, _ in spans], (line - 0.42, 0.84), facecolors=colours)
        for a, b, text in spans:
            if (b - a) / (right - left) > 0.014 * len(text):
                axes.text((a + b) / 2, line, text, ha="center", va="center", fontsize=8)
        if result.parameters and name in result.parameters:
            axes.plot(result.parameters[name], line, "|", color=SAMPLE, markersize=15, markeredgewidth=2)
    axes.set_yticks(range(len(results)), [f"row {result.row}" for result in results])
    axes.set(xlim=(left, right), ylim=(len(results) - 0.5, -0.5), xlabel=AXIS_NAMES.get(name, name))
    axes.set_title("predicted class (grey: the label; black mark: the witness)")
    if name == "rotate" and right - left == 360:
        axes.set_xticks(np.linspace(left, right, 9))


def _view(strips: list[list[dict[str, Any]]], centre: float) -> Range:
    """The whole range, or of a very long one the part round each sample's nearest changes of class."""
    left, right = min(strip[0]["low"] for strip in strips), max(strip[-1]["high"] for strip in strips)
    nearest = [min(abs(part["low"] - centre) for part in strip[1:]) for strip in strips if strip[1:]]
    reach = 3 * max(nearest, default=np.inf)
    if right - left > max(1000, 100 * reach) and reach > 0:
        return max(left, centre - reach), min(right, centre + reach)
    return left, right


def _draw_sweep(axes: "Axes", results: Sequence[SampleResult], name: str) -> None:
    from matplotlib.ticker import PercentFormatter

    shares, statuses = robustness(results), _statuses(results)
    intervals = sorted(shares)
    edges = [intervals[0][0], *(high for _, high in intervals)]
    verified, correct = np.array([shares[interval] for interval in intervals]).T
    undecided = np.array([statuses[interval]["unknown"] for interval in intervals])
    lower, upper = verified / np.maximum(correct, 1), (verified + undecided) / np.maximum(correct, 1)
    axes.stairs(lower, edges, fill=True, color=BOX, label="verified")
    if undecided.any():
        axes.stairs(upper, edges, baseline=lower, fill=True, color=OPEN, label="unknown")
        axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)
    axes.stairs(lower, edges, baseline=None, color=SAMPLE, linewidth=1.5)
    axes.set(
        xlim=(edges[0], edges[-1]), ylim=(0, 1.03), xlabel=AXIS_NAMES.get(name, name), ylabel="robustness"
    )
    axes.set_title(f"verified share of {correct.max()} correctly classified samples, per interval")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _statuses(results: Iterable[SampleResult]) -> dict[Range, Counter[str]]:
    counts: dict[Range, Counter[str]] = {}
    for result in results:
        if interval := getattr(result, "interval", None):
            counts.setdefault((interval[0], interval[1]), Counter())[result.status] += 1
    return counts


def _axis_name(results: Sequence[SampleResult], deformation: Deformation | None) -> str:
    """The parameter that varies: one with a range, or else the one that was minimised without any."""
    ranges = deformation.given() if deformation else {}
    varied = [name for name, (a, b) in ranges.items() if name != "bend" and a < b]
    unlimited = [name for result in results for name in result.parameters or () if name not in ranges]
    return " and ".join(varied) or next(iter(unlimited), "parameter")
