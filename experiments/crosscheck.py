"""The radius that incomplete verifiers certify and the distance that attacks reach, beside the minimum."""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd

import milpverify
from experiments import page, study
from experiments.data import Subject, subjects
from experiments.journal import Journal, Unit
from milpverify.plots.figures import drawing
from milpverify.records import BOUND_METHODS

FULL = {"networks": ["mnist_fc2x20", "mnist_fc2x50", "mnist_fc3x100", "mpeg7_fc3x100", "mnist_conv1"]}
FULL |= {"samples": 50, "timeout": 60.0}
QUICK = {"networks": ["mnist_fc2x20", "mnist_fc2x50"], "samples": 3, "timeout": 2.0}

METHODS = {"linf": (*BOUND_METHODS, "fgsm", "bim", "pgd", "jsma", "heuristic"), "l0": ("jsma", "heuristic")}
"""JSMA is made to change few inputs, so it is also held against the fewest."""

HALVINGS = 10
"""They find a certified radius to 0.1% of the minimum."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser)
    parser.add_argument("--networks", type=study.names, metavar="LIST", help="names or patterns in nets/")


def run(args: argparse.Namespace) -> int:
    settings, journal = study.settle(args, FULL, QUICK), Journal(args.out, "crosscheck")
    end, networks = study.deadline(args), subjects(args.data, args.networks)
    rounds = [
        [
            Unit(
                {"network": subject.name, "row": row, "cost": cost},
                (subject.digest, args.timeout),
                partial(_compare, subject, row, cost, args.timeout),
            )
            for subject in networks
            for cost in METHODS
        ]
        for row in range(min(args.samples, *(len(subject.points) for subject in networks)))
    ]
    table = journal.run(rounds, args.workers, end)
    wrong = int(table["contradicts"].sum())
    journal.save(table, settings | {"contradictions": wrong})
    if table["share"].notna().any():
        _plot(journal.path(".png"), table)
    page.write(args.out)
    return int(wrong > 0)


def _compare(subject: Subject, row: int, cost: str, timeout: float) -> list[dict]:
    """A row for the exact search and, if that gave the minimum, one for each other method."""
    sample, options = subject.sample(row), {"input_range": subject.valid, "timeout": timeout, "workers": 1}
    exact = milpverify.attack(*sample, minimize=cost, **options)
    rows = [
        {"method": "exact", "status": exact.status, "value": exact.upper, "share": None, "contradicts": False}
    ]
    rows[0]["reason"] = exact.reason
    for method in METHODS[cost] if exact.status == "optimal" and exact.upper else ():
        if method in BOUND_METHODS:
            value = _certified_radius(sample, exact.upper, method=method, **options)
            wrong = value >= exact.upper
        else:
            value = milpverify.attack(*sample, minimize=cost, method=method, **options).upper
            wrong = value < exact.lower
        rows.append({"method": method, "value": value, "share": value / exact.upper, "contradicts": wrong})
    return rows


def _certified_radius(sample: tuple, minimum: float, **options) -> float:
    """By bisection. The minimum itself is tried first: an attack lies there, so it must not hold."""
    low, high, radius = 0.0, minimum, minimum
    for _ in range(HALVINGS + 1):
        holds = milpverify.certify(*sample, linf=radius, **options).status == "holds"
        low, high = (radius, high) if holds else (low, radius)
        radius = (low + high) / 2
    return low


def _plot(path: Path, table: pd.DataFrame) -> None:
    rows = table[(table["cost"] == "linf") & (table["method"] != "exact")]
    networks = list(table["network"].unique())
    with drawing(path, 11, 3.8) as figure:
        radii, distances = figure.subplots(1, 2, width_ratios=(3, 5))
        for axes, methods in ((radii, BOUND_METHODS), (distances, METHODS["linf"][len(BOUND_METHODS) :])):
            for index, network in enumerate(networks):
                own = rows[(rows["network"] == network) & rows["method"].isin(methods)]
                places = own["method"].map(methods.index) + 0.7 * ((index + 0.5) / len(networks) - 0.5)
                axes.plot(places, own["share"], ".", color=f"C{index % 10}", alpha=0.6, label=network)
            axes.axhline(1, color="0.2", linewidth=0.8)
            axes.set_xticks(range(len(methods)), methods)
        radii.set(title="certified L-infinity radius", ylabel="share of the exact minimum", ylim=(0, 1.05))
        distances.set(title="L-infinity distance of the attack found")
        figure.legend(*radii.get_legend_handles_labels(), loc="outside lower center", ncols=5)
