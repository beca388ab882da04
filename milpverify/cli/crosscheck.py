"""Judge another tool's claims: verdicts on INSTANCES.csv, radii and distances for NET SAMPLES, or a result
file or output bounds for NET PROPERTY.vnnlib. Exit 1 if any is unsound or spurious, or if a --tool crashes
and decides nothing."""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from milpverify.cli import options, output, printable
from milpverify.cli.output import Record

NO_ANSWER = ("unknown", "timeout", "error")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="INSTANCES.csv|NET", help="a list of instances, or an ONNX model")
    parser.add_argument(
        "second", nargs="?", metavar="SAMPLES|PROPERTY.vnnlib", help="what the claims are about"
    )
    add = parser.add_argument_group("claims").add_argument
    add("--claims", metavar="FILE", help="a table of verdicts, radii, distances or bounds, or a result file")
    add("--counterexamples", metavar="DIR", help="VNN-COMP's counterexample files (default: beside --claims)")
    add(
        "--tool",
        action="append",
        metavar="'NAME=COMMAND {onnx} {vnnlib}'",
        help="run this verifier, without a shell; {timeout} and {result} are filled in too; repeatable",
    )
    options.add_output_tensor(parser)
    options.add_cost(parser, required=False)
    options.add_selection(parser)
    options.add_region(parser)
    options.add_goal(parser)
    options.add_search(parser)
    options.add_run(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    options.start_worker(args)
    from milpverify.studies.crosscheck.checks import FAULTS
    from milpverify.studies.crosscheck.planning import CrosscheckOptions, plan_crosscheck

    plan = plan_crosscheck(args.first, args.second, args.labels, options.keywords(args, CrosscheckOptions))
    if plan.skipped:
        print(f"milpverify: {plan.notice}", file=sys.stderr)
    widths = {name: output.WIDTHS.get(name, 8) for name in (*plan.job.kind.leading, "reason")}
    widths |= {"value": 11, "lower": 11, "upper": 11, "left": 11} if "value" in widths else {}
    widths["tool"] = max(len(task.claim.tool) for task in plan.tasks)
    for name in widths.keys() & {"onnx", "vnnlib"}:
        widths[name] = max(len(getattr(task.subject.question, name)) for task in plan.tasks)
    seen, claims = set[str](), defaultdict[str, Counter[str]](Counter)

    def noted(records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            seen.add(record["status"])
            claims[record["tool"]][record["claim"]] += 1
            yield record

    with closing(plan.results()) as checks:
        records = noted(check.record() for check in checks)
        status = output.conclude(output.stream(records, args, widths, len(plan.tasks)), args)
    unanswered = "undecided" in seen or any(counts[word] for counts in claims.values() for word in NO_ANSWER)
    broken = bool(args.tool) and _report_crashes(claims)
    return status | int(broken or not seen.isdisjoint(FAULTS) or ("unknown" in args.fail_on and unanswered))


def _report_crashes(claims: Mapping[str, Counter[str]]) -> bool:
    """Say how often each tool crashed, and give whether one that did decided nothing."""
    crashed = {tool: counts for tool, counts in claims.items() if counts["error"]}
    for tool, counts in crashed.items():
        share = f"{counts['error']} of {counts.total()} instances"
        print(f"milpverify: {printable(tool)} crashed or gave no verdict on {share}", file=sys.stderr)
    return any(not counts["sat"] + counts["unsat"] for counts in crashed.values())
