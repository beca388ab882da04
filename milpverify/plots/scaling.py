"""The picture of `scaling`: time against depth, width and unstable ReLUs, and the stages side by side."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import TYPE_CHECKING

from milpverify.errors import InputError
from milpverify.plots.figures import Destination, drawing
from milpverify.records import STAGES, UNDECIDED, Record, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_scaling(path: Destination, records: Iterable[Record]) -> None:
    """Sizes are shown for the fullest stage that was run. Time-outs are hollow, and no line joins them."""
    solves = [record for record in records if record["status"] != "misclassified"]
    if not solves:
        raise InputError(f"{path}: no sample was correctly classified, so there is nothing to plot")
    fullest = fullest_stage(solves)
    sizes, staged = varied_sizes(fullest), len(fullest) < len(solves)
    count = len(sizes) + 1 + staged
    with drawing(path, 3.5 * count + 0.5, 3.6) as figure:
        panels = iter(figure.subplots(1, count, sharey=True, squeeze=False)[0])
        for name, series in sizes:
            draw_size(next(panels), fullest, name, series)
        draw_unstable(next(panels), fullest)
        if staged:
            draw_stages(next(panels), solves)


def fullest_stage(records: Sequence[Record]) -> list[Record]:
    last = max((record["stage"] for record in records), key=list(STAGES).index)
    return [record for record in records if record["stage"] == last]


def varied_sizes(records: Sequence[Record]) -> list[tuple[str, str]]:
    """Whichever of depth and width vary between the networks, each paired with the name of the other."""
    pairs = (("depth", "width"), ("width", "depth"))
    return [(name, other) for name, other in pairs if len({record[name] for record in records}) > 1]


def draw_size(axes: "Axes", records: Sequence[Record], name: str, series: str) -> None:
    """Each solve against one field, and a line through the medians for each value of another.

    The line leaves out a network on which half of the samples are unsolved.
    """
    for index, value in enumerate(sorted({record[series] for record in records})):
        own, colour = [record for record in records if record[series] == value], f"C{index % 10}"
        _scatter(axes, own, name, colour)
        places = {record["onnx"]: record[name] for record in own}
        medians = sorted((places[row["onnx"]], row["median"]) for row in summarise(own))
        axes.plot(*zip(*medians, strict=True), "o-", color=colour, markersize=4, label=f"{series} {value}")
    ticks = sorted({record[name] for record in records})
    axes.set_xscale("log" if ticks[0] > 0 else "linear")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks], fontsize=7)
    axes.set_xticks([], minor=True)
    _finish(axes, name, "lines: median")


def draw_unstable(axes: "Axes", records: Sequence[Record]) -> None:
    records = [record for record in records if record["unstable"] is not None]
    _scatter(axes, records, "unstable", "0.25")
    if any(record["status"] in UNDECIDED for record in records):
        axes.plot([], [], "^", color="0.25", fillstyle="none", label="unsolved: takes longer")
    axes.set_xscale("symlog", linthresh=1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(-0.3, 1.5 * max([10, *(record["unstable"] for record in records)]))
    _finish(axes, "unstable ReLUs")


def draw_stages(axes: "Axes", records: Sequence[Record]) -> None:
    groups = {stage: [record for record in records if record["stage"] == stage] for stage in STAGES}
    times = {
        stage: [inf if record["status"] in UNDECIDED else record["seconds"] for record in group]
        for stage, group in groups.items()
        if group
    }
    draw_cactus(axes, times)


def draw_cactus(axes: "Axes", times: dict[str, list[float]]) -> None:
    """For each name, the time within which each number of queries is solved. Unsolved ones take `inf`."""
    for name, seconds in times.items():
        solved = sorted(time for time in seconds if time < inf)
        label = f"{name} ({len(solved)} of {len(seconds)})"
        axes.plot(range(1, len(solved) + 1), solved, ".-", markersize=4, linewidth=1, label=label)
    axes.locator_params(axis="x", integer=True)
    _finish(axes, "solved")


def log_scale(axes: "Axes") -> None:
    """A logarithmic y axis with plain numbers on it."""
    from matplotlib.ticker import LogLocator

    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 1000 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")


def _scatter(axes: "Axes", records: Sequence[Record], name: str, colour: str) -> None:
    for unsolved, marker, fill in ((False, ".", "full"), (True, "^", "none")):
        own = [record for record in records if (record["status"] in UNDECIDED) == unsolved]
        places, times = [record[name] for record in own], [record["seconds"] for record in own]
        axes.plot(places, times, marker, color=colour, fillstyle=fill, alpha=1 if unsolved else 0.4)


def _finish(axes: "Axes", label: str, legend: str | None = None) -> None:
    axes.set(xlabel=label, ylabel="seconds")
    log_scale(axes)
    axes.grid(alpha=0.25)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(title=legend, fontsize=7, title_fontsize=7)
