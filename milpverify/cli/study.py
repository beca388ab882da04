"""What `certify` and `attack` share: run a study, and print it as it goes."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING

from milpverify.api.options import CertifyOptions
from milpverify.cli import options, output
from milpverify.records import Record

if TYPE_CHECKING:
    from milpverify.api.studies import Study
    from milpverify.results import Attack, Certificate

SWEEP_STATUSES = ("holds", "violated", "unknown", "misclassified")


def add_arguments(
    parser: argparse.ArgumentParser, usage: str, kind: type, without: Sequence[str] = ()
) -> None:
    options.add_samples(parser, usage)
    options.add_solving(parser, kind, without)
    parser.add_argument(
        "--plot", metavar="FILE", help="draw the samples and what was found: .png, .svg, .pdf"
    )


def run(args: argparse.Namespace, cost: str | None) -> int:
    options.start_worker(args)
    from milpverify.api.studies import plan

    if args.plot:
        from milpverify.plots.contours import plot_results
        from milpverify.plots.figures import check_plot
        from milpverify.plots.inputs import plot_inputs

        check_plot(args.plot)
    keywords = options.keywords(args, CertifyOptions) | {"plot": args.plot}
    study = plan(args.network, args.samples, args.labels, cost, keywords)
    drawn: list[Certificate | Attack] = []
    notes: set[str] = set()

    def records() -> Iterator[Record]:
        for result in results:
            if args.plot:
                drawn.append(result)
            if result.note:
                notes.add(result.note)
            yield result.record()

    with closing(study.results()) as results:
        if study.parts:
            status = output.exit_status(_show_sweep(records(), study, args), args)
        else:
            status = output.conclude(_show_rows(records(), study, args), args)
    query = study.job.query
    for note in () if args.json else notes:
        output.say(f"note: {note}")
    if args.plot and query.layout:
        plot_results(args.plot, drawn, study.points, query.layout, query.deformation or None)
    elif args.plot:
        plot_inputs(args.plot, drawn, study.points, query.network.input_shapes, study.columns, query.weights)
    return status


def _show_rows(records: Iterable[Record], study: "Study", args: argparse.Namespace) -> Iterator[Record]:
    from milpverify.network.heads import class_labels

    query = study.job.query
    label = min(24, max((len(output.cell(name)) for name in class_labels(query.network)), default=0))
    widths = {"row": len(str(study.rows[-1])), "label": label, "status": 13}
    if query.cost:
        widths |= {"lower": 11, "upper": 11, "changed": 0}
        widths |= {"tpc": 8, "ppi": 5} if query.cost.startswith(("l0", "count")) else {}
    widths |= {"becomes": label, "seconds": 7, "details": 0}

    for record in output.stream(records, args, widths, len(study)):
        yield record
        if len(study) == 1 and record.get("classes") and not args.json:
            output.say("")
            output.show_table(
                ("from", "to", "class"), ((p["low"], p["high"], p["class"]) for p in record["classes"])
            )


def _show_sweep(records: Iterable[Record], study: "Study", args: argparse.Namespace) -> Iterator[Record]:
    """A line for each interval, or with `--json` a record for each sample in each."""
    if args.json:
        yield from output.stream(records, args, {}, len(study))
        return
    width = max(len(output.cell(interval)) for interval, _ in study.parts)
    table = output.Table({"interval": width, **dict.fromkeys((*SWEEP_STATUSES, "robustness", "seconds"), 0)})
    with output.progress(records, len(study)) as counted:
        for interval, group in groupby(counted, lambda record: record["interval"]):
            counts, seconds, share = Counter[str](), 0.0, None
            for record in group:
                counts[record["status"]] += 1
                seconds, share = seconds + record["seconds"], record.get("robustness")
                yield record
            robustness = None if share is None else f"{share:.1%}"
            table.add(
                [interval, *(counts[status] for status in SWEEP_STATUSES), robustness, f"{seconds:.3f}"]
            )
    output.say("robustness = holds / correctly classified")
