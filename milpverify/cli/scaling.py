"""Measure the time of minimal attacks against depth, width and unstable ReLUs.

Without NET the networks are generated from a seed, one for each width and depth.
"""

import argparse
from contextlib import closing
from math import inf
from pathlib import Path

from milpverify.api.options import ScalingOptions
from milpverify.cli import options, output
from milpverify.records import Record, summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("networks", nargs="*", metavar="NET", help="your own ONNX models")
    options.add_solving(parser, ScalingOptions)
    parser.add_argument("--plot", metavar="FILE", help="draw the times: .png, .svg, .pdf")


def run(args: argparse.Namespace) -> int:
    options.start_worker(args)
    from milpverify.plots.figures import check_plot
    from milpverify.plots.scaling import plot_scaling
    from milpverify.studies.scaling import Scaling

    if args.plot:
        check_plot(args.plot, map(Path, args.networks))
    study = Scaling(args.networks, options.keywords(args, ScalingOptions))
    records: list[Record] = []
    try:
        with closing(study.records()) as results, output.progress(results, len(study)) as counted:
            for record in counted:
                if args.json:
                    output.show_json(record)
                records.append(record)
    except KeyboardInterrupt:
        _show(records, args)
        raise
    _show(records, args)
    if args.plot:
        plot_scaling(args.plot, records)
    return output.exit_status(records, args)


def _show(records: list[Record], args: argparse.Namespace) -> None:
    if args.json:
        return
    rows = summarise(records)
    staged = args.stages is not None
    names = ["depth", "width", "relus", *["stage"] * staged, "unstable", "timeouts"]
    output.show_table(
        ["network", *names, "solved", "median s", "worst s"],
        (
            [row["onnx"], *(row[name] for name in names), f"{row['solved']}/{row['samples']}"]
            + [_seconds(row, "median"), _seconds(row, "worst")]
            for row in rows
        ),
    )
    if skipped := sum(record["status"] == "misclassified" for record in records):
        output.say(f"left out as misclassified: {skipped}")
    for reason in dict.fromkeys(r["reason"] for r in records if r["reason"] and not r["timed_out"]):
        output.say(f"unsolved: {reason}")


def _seconds(row: Record, name: str) -> str:
    if row[name] < inf:
        return f"{row[name]:.3f}"
    return "timeout" if row["solved"] + row["timeouts"] == row["samples"] else "unsolved"
