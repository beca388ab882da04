"""Robustness of seven contour classifiers over intervals of rotation and translation, measured three ways."""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd

import milpverify
from experiments import page, study
from experiments.data import ARCHITECTURES, DATASETS, Subject, subjects
from experiments.journal import Journal, Unit
from milpverify.api.values import positive_integer
from milpverify.plots.figures import drawing
from milpverify.plots.parameters import AXIS_NAMES

STEPS = {"rotate": 3.0, "translate_x": 0.01}
WAYS = {
    "box, DeepPoly": {"box": True, "method": "deeppoly"},
    "box, exact": {"box": True},
    "deformation, exact": {},
}
CHEAP_WAYS = ("box, DeepPoly", "deformation, exact")
PAPER_SAMPLES = {"mnist": 500, "mpeg7": 100}
STATUSES = ("holds", "violated", "unknown", "misclassified")

BATCH, BOX_BATCH = 25, 5
"""Contours in a round of the cheap ways, and in one of solving boxes exactly."""

FULL = {"networks": [f"{data}_{kind}" for data in DATASETS for kind in ARCHITECTURES]}
FULL |= {"samples": 500, "box_samples": 500, "intervals": 10, "timeout": 60.0}
QUICK = {"samples": 10, "box_samples": 2, "intervals": 2, "timeout": 0.5}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser)
    add = parser.add_argument
    add("--networks", type=study.names, metavar="LIST", help="default: seven architectures on each data set")
    add("--box-samples", type=positive_integer, metavar="N", help="contours whose boxes are solved exactly")
    add("--intervals", type=positive_integer, metavar="N", help="of 3 degrees and of 0.01, from 0 up")


def run(args: argparse.Namespace) -> int:
    settings, journal = study.settle(args, FULL, QUICK), Journal(args.out, "contours")
    networks, middle, end = (
        subjects(args.data, args.networks),
        study.deadline(args, 0.6),
        study.deadline(args),
    )
    cheap = journal.run(_rounds(networks, CHEAP_WAYS, args.samples, BATCH, args), args.workers, middle)
    boxed = min(args.box_samples, cheap["row"].max() + 1)
    dear = journal.run(_rounds(networks, ["box, exact"], boxed, BOX_BATCH, args), args.workers, end)
    rows = pd.concat([cheap, dear]).explode(["start", "status", "seconds"]).infer_objects()
    # The three ways are compared on the same contours, however many more the cheap ones have seen.
    scopes = {"all": rows[rows["way"].isin(CHEAP_WAYS)], "boxed": rows[rows["row"] <= dear["row"].max()]}
    table = pd.concat(_count(part).assign(scope=scope) for scope, part in scopes.items())
    wrong = contradictions(rows)
    journal.save(table, settings | {"contradictions": wrong})
    for scope in scopes:
        _plot_curves(journal.path(f"_{scope}.png"), table[table["scope"] == scope])
    _plot_accuracy(journal.path("_accuracy.png"), table[table["scope"] == "all"])
    page.write(args.out)
    return int(wrong > 0)


def _rounds(networks: list[Subject], ways, count: int, size: int, args) -> list[list[Unit]]:
    rounds = []
    for first in range(0, count, size):
        units = []
        for subject in networks:
            dataset, _, kind = subject.name.partition("_")
            stop = min(first + size, count, PAPER_SAMPLES.get(dataset, count), len(subject.points))
            units += [
                Unit(
                    {"dataset": dataset, "network": kind, "deformation": move, "way": way},
                    (subject.digest, first, stop, args.intervals, args.timeout),
                    partial(_sweep, subject, slice(first, stop), move, way, args),
                )
                for move in STEPS
                for way in ways
                if first < stop
            ]
        rounds += [units] * bool(units)
    return rounds


def _sweep(subject: Subject, rows: slice, move: str, way: str, args) -> list[dict]:
    """A row for each contour, with a list over the intervals in each cell."""
    frame = milpverify.certify(
        subject.network,
        subject.points[rows],
        subject.labels and subject.labels[rows],
        **{move: (0, STEPS[move] * args.intervals)},
        **WAYS[way],
        sweep=STEPS[move],
        layout="xxyy",
        timeout=args.timeout,
        workers=1,
    )
    return [
        {"row": rows.start + row, "start": [round(start, 9) for start, _ in own["interval"]]}
        | {"status": own["status"].tolist(), "seconds": own["seconds"].round(5).tolist()}
        | {"reason": "; ".join(own["reason"].dropna().unique()) or None}
        for row, own in frame.groupby("row")
    ]


def contradictions(rows: pd.DataFrame) -> int:
    """Queries that hold in one way although the same set, or a smaller one, is violated in a later way."""
    keys = ["dataset", "network", "deformation", "start", "row"]
    statuses = rows.pivot(index=keys, columns="way", values="status")[list(WAYS)]
    return int(((statuses == "holds").cummax(axis=1) & (statuses == "violated")).any(axis=1).sum())


def _count(rows: pd.DataFrame) -> pd.DataFrame:
    flags = {"contours": 1} | {status: rows["status"] == status for status in STATUSES}
    groups = rows.assign(**flags).groupby(["dataset", "network", "deformation", "way", "start"], sort=False)
    table = groups[[*flags, "seconds"]].sum().reset_index()
    correct = table["contours"] - table["misclassified"]
    shares = {"accuracy": correct / table["contours"], "robustness": table["holds"] / correct}
    return table.assign(**shares).round(4)


def _plot_curves(path: Path, table: pd.DataFrame) -> None:
    ways = [way for way in WAYS if way in set(table["way"])]
    lines, kinds = table.groupby(["dataset", "deformation"]), list(table["network"].unique())
    with drawing(path, 3.3 * len(ways) + 1, 2.4 * len(lines) + 0.5) as figure:
        grid = figure.subplots(len(lines), len(ways), sharey=True, squeeze=False)
        for panels, ((dataset, move), part) in zip(grid, lines, strict=True):
            for axes, way in zip(panels, ways, strict=True):
                for kind, own in part[part["way"] == way].groupby("network", sort=False):
                    middle, colour = own["start"] + STEPS[move] / 2, f"C{kinds.index(kind) % 10}"
                    axes.plot(middle, 100 * own["robustness"], ".-", color=colour, label=kind)
                    if way not in CHEAP_WAYS:
                        most = 1 - own["violated"] / (own["contours"] - own["misclassified"])
                        axes.fill_between(
                            middle, 100 * own["robustness"], 100 * most, color=colour, alpha=0.1
                        )
                title = f"{dataset}, {part['contours'].max()} contours: {way}"
                axes.set(title=title, xlabel=AXIS_NAMES[move], ylim=(-3, 103))
                axes.grid(alpha=0.25)
            panels[0].set_ylabel("robustness (%)")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)


def _plot_accuracy(path: Path, table: pd.DataFrame) -> None:
    first = table[(table["deformation"] == "rotate") & (table["start"] == 0)].groupby("dataset")
    with drawing(path, 5.5 * len(first), 3.4) as figure:
        panels = figure.subplots(1, len(first), sharey=True, squeeze=False)[0]
        for axes, (dataset, part) in zip(panels, first, strict=True):
            bars = {"accuracy": part[part["way"] == CHEAP_WAYS[0]]["accuracy"]}
            bars |= {f"robustness: {way}": part[part["way"] == way]["robustness"] for way in CHEAP_WAYS}
            kinds = part["network"].unique()
            for shift, (label, shares) in enumerate(bars.items(), -1):
                axes.bar(
                    [place + 0.27 * shift for place in range(len(kinds))], 100 * shares, 0.27, label=label
                )
            axes.set_xticks(range(len(kinds)), kinds, fontsize=8)
            axes.set(title=f"{dataset}: rotation from 0 to 3 degrees", ylabel="%")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
