"""What `certify` and `attack` share: run a study, and print it as it goes."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING, Any

from milpverify.cli import options, output
from milpverify.cli.output import Record

if TYPE_CHECKING:
    from milpverify.api.studies import Study
    from milpverify.results import Attack, Certificate

SWEEP_STATUSES = ("holds", "violated", "unknown", "misclassified")


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    options.add_goal(parser)
    options.add_search(parser, command)
    options.add_run(parser)
    options.add_output(parser)
    parser.add_argument(
        "--plot", metavar="FILE", help="draw the samples and what was found: .png, .svg, .pdf"
    )


def run(args: argparse.Namespace, cost: str | None) -> int:
    options.start_worker(args)
    from milpverify.api.models import load
    from milpverify.api.options import CertifyOptions
    from milpverify.api.studies import plan

    if args.plot:
        from milpverify.plots.contours import check_plot, plot_results
        from milpverify.plots.inputs import plot_inputs

        check_plot(args.plot)
    keywords = options.keywords(args, CertifyOptions) | {"plot": args.plot}
    study = plan(load(args.network, args.output), args.samples, args.labels, cost, keywords)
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

    def cells(record: Record) -> list[Any]:
        shown = {
            **record,
            "becomes": record["witness_label"],
            "seconds": f"{record['seconds']:.3f}",
            "ppi": record.get("ppi") and f"{record['ppi']:.1f}",
            "details": _details(record),
        }
        return [shown[name] for name in widths]

    for record in output.stream(records, args, widths, len(study), cells):
        yield record
        if len(study) == 1 and record.get("classes") and not args.json:
            output.say("")
            output.show_table(
                ("from", "to", "class"), ((p["low"], p["high"], p["class"]) for p in record["classes"])
            )


def _details(record: Record) -> str:
    if record["status"] == "misclassified":
        return f"predicted {record['predicted']}"
    details = [output.cell(record[name]) for name in ("parameters", "reason") if record.get(name)]
    return "; ".join(["a tie"] * record.get("note", "").startswith("a tie") + details)


def _show_sweep(records: Iterable[Record], study: "Study", args: argparse.Namespace) -> Iterator[Record]:
    """A line for each interval, or with `--json` a record for each sample in each."""
    if args.json:
        yield from output.stream(records, args, (), len(study))
        return
    width = max(len(output.cell(interval)) for interval, _ in study.parts)
    table = output.Table({"interval": width, **dict.fromkeys((*SWEEP_STATUSES, "robustness", "seconds"), 0)})
    with output.progress(len(study)) as advance:
        for interval, group in groupby(records, lambda record: record["interval"]):
            counts, seconds, share = Counter[str](), 0.0, None
            for record in group:
                counts[record["status"]] += 1
                seconds, share = seconds + record["seconds"], record.get("robustness")
                advance()
                yield record
            robustness = None if share is None else f"{share:.1%}"
            table.add(
                [interval, *(counts[status] for status in SWEEP_STATUSES), robustness, f"{seconds:.3f}"]
            )
    output.say("robustness = holds / correctly classified")
