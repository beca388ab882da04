"""The report's charts, as SVG files fit for a paper."""

import io
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from milpverify.arrays import Floats
from milpverify.plots.scaling import draw_size, draw_stages, draw_unstable, fullest_stage, varied_sizes
from milpverify.runs.report.stored import StoredRun
from milpverify.runs.summary import certified_range

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

SHORTEST_SECONDS = 1e-4
"""Where a time of zero goes on a logarithmic axis."""

_UNITS = {"linf": "L∞", "l1": "L1", "l2": "L2", "l0": "inputs changed", "rotation": "rotation, degrees"}
_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e6e6e6",
    "svg.hashsalt": "milpverify",  # the same runs give the same page
    "text.parse_math": False,  # a dollar sign in a file's name is not TeX
    "text.usetex": False,
}

Series: TypeAlias = list[tuple[StoredRun, str]]
"""Runs, each with its colour."""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: bytes


def certified_share(distances: Floats, radii: Floats) -> Floats:
    """The share of samples whose distance to an attack exceeds each radius."""
    shares: Floats = 1 - np.searchsorted(np.sort(distances), radii, side="right") / len(distances)
    return shares


def charts(runs: Sequence[StoredRun]) -> Iterator[Chart]:
    """Every chart that these runs have data for. Runs share a chart where they share a unit."""
    series = [(run, COLOURS[index % len(COLOURS)]) for index, run in enumerate(runs)]
    units = [run.cost or (run.ball and run.ball[0]) for run in runs]
    for cost in dict.fromkeys(filter(None, units)):
        unit = _UNITS.get(cost, cost)
        alike = [each for each, its in zip(series, units, strict=True) if its == cost]
        yield _chart(
            f"Certified accuracy against radius ({unit})",
            "Solid line or dot: proved robust. Dashed line or top of the bar: not yet attacked. "
            "The truth lies between them, and they meet where every sample is decided.",
            partial(_accuracy, unit=unit),
            alike,
        )
        if minimised := [each for each in alike if each[0].minima]:
            caption = "Attacks that are proved optimal. Undecided and misclassified samples are left out."
            yield _chart(f"Distribution of minima ({unit})", caption, partial(_minima, unit=unit), minimised)
    for swept in series:
        if swept[0].intervals:
            caption = "Solid: proved robust on the whole interval. Dashed: no violation found."
            yield _chart("Certified accuracy by interval", caption, _sweep, [swept])
    for run in runs:
        if run.solves:
            yield from _scaling(run)
    if timed := [each for each in series if each[0].solved]:
        caption = "How many queries were each decided within a time. Misclassified samples are left out."
        yield _chart("Solved against time", caption, _solved, timed)


def _scaling(run: StoredRun) -> Iterator[Chart]:
    solves = [solve | {"seconds": max(solve["seconds"], SHORTEST_SECONDS)} for solve in run.solves]
    fullest = fullest_stage(solves)
    caption = (
        f"{run.name}, stage {fullest[0]['stage']}. A dot is a solved sample, and a hollow triangle an "
        "unsolved one, drawn where it was stopped."
    )
    for name, other in varied_sizes(fullest):
        draw = partial(draw_size, records=fullest, name=name, series=other)
        yield Chart(f"Time against {name}", caption, _svg(draw))
    yield Chart("Time against unstable ReLUs", caption, _svg(partial(draw_unstable, records=fullest)))
    if len(fullest) < len(solves):
        caption = f"{run.name}. The time within which each stage solves each number of samples."
        yield Chart("Time by stage", caption, _svg(partial(draw_stages, records=solves)))


def _chart(title: str, caption: str, draw: Callable[[Axes, Series], None], series: Series) -> Chart:
    return Chart(title, caption, _svg(lambda axes: draw(axes, series), series))


def _svg(draw: Callable[[Axes], None], series: Sequence[tuple[StoredRun, str]] = ()) -> bytes:
    """The drawing, under a legend of the runs in `series`."""
    svg = io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((5.6, 3.5 + 0.1 * len(series)), layout="constrained")
        draw(figure.add_subplot())
        names = [ascii(run.name)[1:-1] if not run.name.isprintable() else run.name for run, _ in series]
        names = [name if len(name) < 34 else f"…{name[-32:]}" for name in names]
        if handles := [Patch(color=colour) for _, colour in series]:
            figure.legend(
                handles, names, loc="outside upper center", ncols=2, frameon=False, fontsize="small"
            )
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()


def _accuracy(axes: Axes, series: Series, unit: str) -> None:
    ends = np.concatenate([np.ravel(run.ball[1] if run.ball else run.distances) for run, _ in series])
    reach = 1.05 * ends[np.isfinite(ends)].max(initial=0.0) or 1.0
    for run, colour in series:
        if run.ball:
            proved, possible = certified_range(run.summary.counts)
            bar = [[0.0], [possible - proved]]
            axes.errorbar([run.ball[1]], [proved], bar, fmt="o", color=colour, capsize=4, zorder=3)
            continue
        distances = np.array(run.distances)
        radii = np.unique(np.append(distances[np.isfinite(distances)], [0.0, reach]))
        lower, upper = (certified_share(column, radii) for column in distances.T)
        _band(axes, radii, lower, upper, colour)
    axes.set(xlabel=f"radius ({unit})", xlim=(0, reach))
    _percent(axes)


def _sweep(axes: Axes, series: Series) -> None:
    ((run, colour),) = series
    intervals = sorted(run.intervals)
    samples, counts = run.summary.samples().total(), [run.intervals[interval] for interval in intervals]
    # A sample that the run did not reach on an interval is undecided there.
    filled = [each + Counter(unknown=samples - each.total()) for each in counts]
    shares = np.array([certified_range(each) for each in (*filled, filled[-1])])
    edges = np.array([start for start, _ in intervals] + [intervals[-1][1]])
    _band(axes, edges, shares[:, 0], shares[:, 1], colour)
    axes.set(xlabel="parameter of the deformation")
    _percent(axes)


def _minima(axes: Axes, series: Series, unit: str) -> None:
    values = np.concatenate([run.minima for run, _ in series])
    top, count = values.max() or 1.0, min(40, max(8, int(2 * len(values) ** 0.5)))
    edges = np.linspace(0, top, count + 1)
    if (values == values.round()).all():
        width = np.ceil(top / count)
        edges = np.arange(-0.5, top + width, width)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for run, colour in series:
        heights = np.histogram(run.minima, edges)[0]
        axes.stairs(heights, edges, fill=True, color=colour, alpha=0.2)
        axes.stairs(heights, edges, color=colour, linewidth=1.5)
    axes.set(xlabel=f"minimal attack ({unit})", ylabel="samples")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _solved(axes: Axes, series: Series) -> None:
    times = [np.sort([max(took, SHORTEST_SECONDS) for _, took in run.solved.values()]) for run, _ in series]
    first = 10 ** np.floor(np.log10(min(each[0] for each in times) * 0.99))
    last = 10 ** np.ceil(np.log10(max(each[-1] for each in times) * 1.01))
    for each, (_, colour) in zip(times, series, strict=True):
        axes.step([first, *each, last], [*range(len(each) + 1), len(each)], where="post", color=colour)
    axes.set(xscale="log", xlim=(first, last), ylim=(0, None), xlabel="seconds", ylabel="solved")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _band(axes: Axes, x: Floats, lower: Floats, upper: Floats, colour: str) -> None:
    axes.fill_between(x, lower, upper, step="post", color=colour, alpha=0.15, linewidth=0)
    axes.step(x, lower, where="post", color=colour)
    axes.step(x, upper, where="post", color=colour, linestyle="--", linewidth=1)


def _percent(axes: Axes) -> None:
    axes.set(ylabel="certified accuracy", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
