"""The linear against the quadratic objective on networks 10 and 20 wide and 50 to 500 deep."""

import argparse
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path

import numpy as np
import pandas as pd

import milpverify
from experiments import page, study
from experiments.data import Subject, subjects
from experiments.journal import Journal, Unit, brief
from milpverify.api.values import positive_integers
from milpverify.plots.figures import drawing
from milpverify.plots.scaling import log_scale
from milpverify.studies.scaling_networks import generate_network

FULL = {"samples": 20, "timeout": 60.0, "widths": [10, 20], "depths": [50, 100, 200, 300, 400, 500]}
FULL |= {"costs": ["count+l1", "count+l2"], "switching": 0.05}
QUICK = {"samples": 1, "timeout": 1.0, "depths": [50, 500]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser)
    add = parser.add_argument
    add("--widths", type=positive_integers, metavar="LIST", help="default: 10,20")
    add("--depths", type=positive_integers, metavar="LIST", help="default: 50,100,200,300,400,500")
    add("--costs", type=study.names, metavar="LIST", help="default: count+l1,count+l2")
    add("--switching", type=float, metavar="SHARE", help="of the seeded networks' ReLUs (default: 0.05)")


def run(args: argparse.Namespace) -> int:
    settings, journal = study.settle(args, FULL, QUICK), Journal(args.out, "attacks")
    end, networks = study.deadline(args), _networks(args)
    rounds = [
        [
            Unit(
                columns | {"cost": cost, "row": row},
                (subject.digest, args.timeout),
                partial(_attack, subject, row, cost, args.timeout),
            )
            for columns, subject in networks
            for cost in args.costs
        ]
        for row in range(min(args.samples, *(len(subject.points) for _, subject in networks)))
    ]
    table = journal.run(rounds, args.workers, end)
    journal.save(table, settings)
    _plot(journal.path(".png"), table)
    page.write(args.out)
    return 0


def _networks(args: argparse.Namespace) -> list[tuple[dict, Subject]]:
    """Those of deep/, and a seeded one of each size. Any that ignores its input is left out."""
    networks = []
    for width in args.widths:
        for depth in args.depths:
            given = subjects(args.data, [f"*_width{width}_depth{depth}"])
            model = generate_network(depth, width, given[0].network.inputs, args.switching, args.seed)
            for subject in (*given, replace(given[0], name="seeded", network=milpverify.load(model))):
                classes = len(np.unique(subject.network.circuit.forward(subject.points).argmax(axis=1)))
                columns = {"family": subject.name.partition("_")[0], "width": width, "depth": depth}
                if classes > 1:
                    networks.append((columns | {"classes": classes}, subject))
                else:
                    print(f"attacks: left out {columns}, which gives every sample one class")
    if not networks:
        raise milpverify.InputError(f"{args.data}: no network's class depends on its input")
    return networks


def _attack(subject: Subject, row: int, cost: str, timeout: float) -> list[dict]:
    """The paper attacks a network's decision, right or wrong, so no label is given."""
    point = subject.points[row]
    options = {"input_range": subject.valid, "timeout": timeout, "workers": 1}
    return [brief(milpverify.attack(subject.network, point, minimize=cost, **options))]


def _plot(path: Path, table: pd.DataFrame) -> None:
    families = table.groupby("family")
    with drawing(path, 10.5, 2.6 * len(families) + 0.5) as figure:
        grid = figure.subplots(len(families), 3, sharex=True, sharey="col", squeeze=False)
        for (tpc, ppi, times), (family, part) in zip(grid, families, strict=True):
            for index, ((width, cost), own) in enumerate(part.groupby(["width", "cost"])):
                style = {
                    "color": f"C{index % 10}",
                    "marker": "ox"[index % 2],
                    "linestyle": ("-", "--")[index % 2],
                }
                means = own.groupby("depth")[["tpc", "ppi"]].mean()
                tpc.plot(means["tpc"], **style, label=f"width {width}, {cost}")
                ppi.plot(means["ppi"], **style)
                solved = own["status"].isin(["optimal", "none"])
                times.plot(own["seconds"].where(solved, inf).groupby(own["depth"]).median(), **style)
                times.plot("depth", "seconds", "^", data=own[~solved], color=style["color"], fillstyle="none")
            tpc.set(title=f"{family}: mean TPC of the best attacks")
            ppi.set(title=f"{family}: mean PPI (%)")
            times.set(title=f"{family}: median seconds; \N{WHITE UP-POINTING TRIANGLE} unsolved")
            log_scale(times)
        for axes in grid.flat:
            axes.grid(alpha=0.25)
        for axes in grid[-1]:
            axes.set_xlabel("depth")
        for axes in grid[0, :2]:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
