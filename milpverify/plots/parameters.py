"""Pictures along a deformation's parameter: each sample's class, and the robustness of a sweep."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from milpverify.contours.deformations import Deformation, Range, identity
from milpverify.plots.figures import BOX, OPEN, SAMPLE
from milpverify.results import SampleResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

AXIS_NAMES = {"rotate": "rotation (degrees)", "translate_x": "shift in x", "translate_y": "shift in y"}


def draw_classes(axes: "Axes", results: Sequence[SampleResult], name: str) -> None:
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


def draw_sweep(axes: "Axes", results: Sequence[SampleResult], name: str) -> None:
    """For each interval, the share of the correctly classified samples that hold."""
    from matplotlib.ticker import PercentFormatter

    statuses = defaultdict[Any, Counter[str]](Counter)
    for result in results:
        statuses[getattr(result, "interval", None)][result.status] += 1
    intervals = sorted(statuses)
    edges = [intervals[0][0], *(high for _, high in intervals)]
    counts = [[statuses[part][status] for part in intervals] for status in ("holds", "unknown", "violated")]
    verified, undecided, violated = np.array(counts)
    correct = verified + undecided + violated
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


def axis_name(results: Sequence[SampleResult], deformation: Deformation | None) -> str:
    """The parameter that varies: one with a range, or else the one that was minimised without any."""
    ranges = deformation.given() if deformation else {}
    varied = [name for name, (a, b) in ranges.items() if name != "bend" and a < b]
    unlimited = [name for result in results for name in result.parameters or () if name not in ranges]
    return " and ".join(varied) or next(iter(unlimited), "parameter")
