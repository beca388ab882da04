"""Measure the time of minimal attacks against depth, width and unstable ReLUs.

Without NET the networks are generated from a seed, one for each width and depth.
"""

import argparse
from contextlib import closing
from math import inf
from pathlib import Path

from milpverify.cli import options, output
from milpverify.cli.output import Record


def sizes(text: str) -> list[int]:
    return [options.positive_integer(part.strip()) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("networks", nargs="*", metavar="NET", help="your own ONNX models")
    add("--minimize", metavar="COST", help=f"{options.COSTS_HELP} (default: linf)")
    add(
        "--stages",
        metavar="LIST",
        help="all, or some of milp, interval, deeppoly, crown, conditioning, splitting: the search up to "
        "and including each (default: splitting, which is the whole search)",
    )
    add("--plot", metavar="FILE", help="draw the times: .png, .svg, .pdf")
    add = parser.add_argument_group("generated networks").add_argument
    add("--widths", type=sizes, metavar="10,20", help="ReLUs in a layer (default: 10,20)")
    add("--depths", type=sizes, metavar="50,100", help="hidden layers (default: 2,5,10,20)")
    add("--input-size", type=options.positive_integer, metavar="N", help="inputs (default: the width)")
    add("--switching", type=float, metavar="SHARE", help="the share of ReLUs that can switch (default: 1)")
    add("--seed", type=int, metavar="N", help="of the networks and of random samples (default: 0)")
    add = parser.add_argument_group("samples").add_argument
    add("--samples", metavar="FILE", help="a table, .npy or .npz (default: random points of the input range)")
    add("--rows", metavar="0:20", help="samples to use, counted from 0, stop excluded (default: 0:5)")
    add(
        "--input-range",
        type=options.pair_or_file,
        metavar="LOW:HIGH",
        help="valid inputs: one range, or a file of one per input (default: 0:1 for generated networks)",
    )
    options.add_output_tensor(parser)
    options.add_search(parser)
    options.add_run(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    options.start_worker(args)
    from milpverify.plots.contours import check_plot
    from milpverify.plots.scaling import plot_scaling
    from milpverify.studies.scaling import Scaling, ScalingOptions

    if args.plot:
        check_plot(args.plot, map(Path, args.networks))
    study = Scaling(args.networks, options.keywords(args, ScalingOptions))
    records: list[Record] = []
    try:
        with closing(study.records()) as results, output.progress(len(study)) as advance:
            for record in results:
                if args.json:
                    output.show_json(record)
                records.append(record)
                advance()
    except KeyboardInterrupt:
        _show(records, args)
        raise
    _show(records, args)
    if args.plot:
        plot_scaling(args.plot, map(dict, records))
    return output.exit_status(records, args)


def _show(records: list[Record], args: argparse.Namespace) -> None:
    if args.json:
        return
    from milpverify.studies.scaling import summarise

    rows = summarise(map(dict, records))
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
