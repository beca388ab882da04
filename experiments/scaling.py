"""Solving time against depth, width and the share of switching ReLUs, and what each stage contributes."""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd

import milpverify
from experiments import page, study
from experiments.journal import Journal, Unit
from milpverify.plots.figures import drawing
from milpverify.plots.scaling import draw_size, draw_stages, draw_unstable
from milpverify.records import STAGES
from milpverify.results import plain
from milpverify.store.files import digest
from milpverify.studies.scaling import scaling
from milpverify.studies.scaling_networks import generate_network

FULL = {"samples": 20, "timeout": 60.0, "minimize": "linf"}
QUICK = {"samples": 1, "timeout": 1.0}

INPUTS = 20
"""The same for all networks, so that width alone changes when the width does."""

SWEEPS = {
    "depth": [(depth, width, 1.0) for width in (10, 20) for depth in (2, 5, 10, 20, 50, 100, 200, 500)],
    "width": [(depth, width, 1.0) for depth in (2, 5) for width in (10, 20, 40, 80, 160)],
    "switching": [(100, 20, share) for share in (0.01, 0.03, 0.1, 0.3, 1.0)],
    "ablation": [(2, 40, 1.0), (5, 20, 1.0), (5, 40, 1.0), (20, 10, 1.0)],
}
"""Depth, width and the share of switching ReLUs."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_arguments(parser)
    parser.add_argument("--minimize", metavar="COST", help="default: linf")


def run(args: argparse.Namespace) -> int:
    settings, journal = study.settle(args, FULL, QUICK), Journal(args.out, "scaling")
    end = study.deadline(args)
    solves = [
        (sweep, shape, stage)
        for sweep, shapes in SWEEPS.items()
        for shape in shapes
        for stage in (STAGES if sweep == "ablation" else ["splitting"])
    ]
    networks = {
        (depth, width, share): milpverify.load(generate_network(depth, width, INPUTS, share, args.seed))
        for depth, width, share in {shape for _, shape, _ in solves}
    }
    rounds = [
        [
            Unit(
                {"sweep": sweep, "switching": shape[2], "onnx": "{}x{}@{}".format(*shape)},
                (digest(networks[shape].onnx), row, stage, args.seed, args.minimize, args.timeout),
                partial(_solve, networks[shape], row, stage, args),
            )
            for sweep, shape, stage in solves
        ]
        for row in range(args.samples)
    ]
    table = journal.run(rounds, args.workers, end)
    journal.save(table, settings | {"inputs": INPUTS})
    _plot(journal.path(".png"), table)
    page.write(args.out)
    return 0


def _solve(network: milpverify.Network, row: int, stage: str, args: argparse.Namespace) -> list[dict]:
    options = {name: getattr(args, name) for name in ("minimize", "timeout", "seed")}
    frame = scaling(network, rows=row, stages=stage, input_range=(0, 1), workers=1, **options)
    names = "depth width relus stage row status lower upper seconds unstable binaries splits timed_out reason"
    return frame[names.split()].to_dict("records")


def _plot(path: Path, table: pd.DataFrame) -> None:
    sweeps = {sweep: plain(part.to_dict("records")) for sweep, part in table.groupby("sweep")}
    with drawing(path, 11, 7) as figure:
        panels = figure.subplot_mosaic("ddwwss;uuuaaa", sharey=True)
        draw_size(panels["d"], sweeps["depth"], "depth", "width")
        draw_size(panels["w"], sweeps["width"], "width", "depth")
        draw_size(panels["s"], sweeps["switching"], "switching", "depth")
        draw_unstable(panels["u"], [*sweeps["depth"], *sweeps["width"], *sweeps["switching"]])
        draw_stages(panels["a"], sweeps["ablation"])
