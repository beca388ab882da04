"""Judge another tool's claims: verdicts on INSTANCES.csv, radii and distances for NET SAMPLES, or a result
file or output bounds for NET PROPERTY.vnnlib. Exit 1 if any is unsound or spurious, or if a --tool crashes
and decides nothing."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from milpverify.api.options import CrosscheckOptions
from milpverify.cli import options, output, warn
from milpverify.records import Record

NO_ANSWER = ("unknown", "timeout", "error")
WIDTHS = {"row": 4, "status": 13, **dict.fromkeys(("value", "lower", "upper", "left"), 11)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="INSTANCES.csv|NET", help="a list of instances, or an ONNX model")
    parser.add_argument(
        "second", nargs="?", metavar="SAMPLES|PROPERTY.vnnlib", help="what the claims are about"
    )
    options.add_solving(parser, CrosscheckOptions, without=["method"])


def run(args: argparse.Namespace) -> int:
    options.start_worker(args)
    from milpverify.studies.crosscheck.checks import FAULTS
    from milpverify.studies.crosscheck.planning import plan_crosscheck

    plan = plan_crosscheck(args.first, args.second, args.labels, options.keywords(args, CrosscheckOptions))
    if plan.skipped:
        warn(plan.notice)
    widths = {name: WIDTHS.get(name, 8) for name in (*plan.job.kind.leading, "reason")}
    widths["tool"] = max(len(task.claim.tool) for task in plan.tasks)
    for name in widths.keys() & {"onnx", "vnnlib"}:
        widths[name] = max(len(getattr(task.subject.query, name)) for task in plan.tasks)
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
        warn(f"{tool} crashed or gave no verdict on {counts['error']} of {counts.total()} instances")
    return any(not counts["sat"] + counts["unsat"] for counts in crashed.values())
