"""Find the exact range of each output over a property's inputs, beside what each relaxation gives."""

import argparse

from milpverify.api.options import SearchOptions
from milpverify.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network(parser)
    parser.add_argument("vnnlib", metavar="PROPERTY.vnnlib", help="its conditions on the outputs are ignored")
    options.add_solving(parser, SearchOptions, without=["scheduler"])


def run(args: argparse.Namespace) -> int:
    options.start_worker(args)
    from milpverify.api.ranges import bounds

    with output.progress((), None):
        results = bounds(args.network, args.vnnlib, **options.keywords(args, SearchOptions))
    records = [result.record() for result in results]
    if args.json:
        for record in records:
            output.show_json(record)
    else:
        others = [name for name in reversed(results[0].relaxations) if name != args.method]
        rows = [
            (f"Y_{r.output}", r.status, r.lower, r.upper, *(_span(*r.relaxations[name]) for name in others))
            for r in results
        ]
        output.show_table(("output", "status", "lower", "upper", *others), rows)
        output.say("")
        for reason in dict.fromkeys(result.reason for result in results if result.reason):
            output.say(f"bounded: {reason}")
        output.say(f"solving time: {results[0].seconds:.2f} s")
    return output.exit_status(records, args)


def _span(low: float, high: float) -> str:
    return f"{low:.4g}:{high:.4g}"
