"""Run milpverify and other verifiers on the same instances and cores, and check that their verdicts agree.

A peer prints its verdict on a line of its own or writes it to {result}. To have its solving time recorded
apart from its start-up, it also prints a line such as {"status": "unsat", "seconds": 1.25}.
"""

import argparse
import json
import shlex
import sys
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from queue import SimpleQueue
from threading import Lock

import pandas as pd

from experiments import page, study
from experiments.journal import Journal, Unit
from experiments.processes import filled, metered, pinned
from experiments.tables import benchmark_table, markdown
from milpverify.api.indices import indices
from milpverify.api.options import option
from milpverify.api.values import positive_integer
from milpverify.cli.output import say
from milpverify.errors import InputError
from milpverify.formats.claims import read_verdicts
from milpverify.formats.competition import verdict_of
from milpverify.formats.instances import Instance, read_instances
from milpverify.plots.figures import drawing
from milpverify.plots.scaling import draw_cactus
from milpverify.store.files import digest
from milpverify.studies.crosscheck.tools import Tool
from milpverify.workers.pool import available_cores

OURS = Tool.parse(
    f"milpverify={shlex.quote(sys.executable)} -m milpverify verify "
    "{onnx} {vnnlib} --json --timeout {timeout} --workers {cores}"
)
DECIDED = ("sat", "unsat")

WARM_UP_SECONDS = 120
"""The allowance for a tool's first start, which may compile code and is not recorded."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("instances", type=Path, metavar="INSTANCES.csv", help="checked against an expected.csv beside it")
    add(
        "--peer",
        action="append",
        default=[],
        metavar="'NAME=COMMAND {onnx} {vnnlib}'",
        help="may also hold {timeout}, {cores} and {result}; repeatable",
    )
    add("--only", type=study.names, metavar="NAMES", help="run just these tools; stored rows are kept")
    add("--redo", type=study.names, default=[], metavar="NAMES", help="forget these tools' stored rows")
    add("--rows", default=":", metavar="0:20", help="instances, counted from 0 (default: all)")
    add("--stride", type=positive_integer, default=1, metavar="N", help="take every Nth of those")
    add("--timeout", type=study.positive, default=inf, metavar="S", help="a cap on the list's time-outs")
    add("--start-up", type=study.positive, default=10, metavar="S", help="allowed on top (default: 10)")
    add("--cores", type=positive_integer, metavar="N", help="for each run (default: all, shared by --jobs)")
    add("--jobs", type=positive_integer, default=1, metavar="N", help="runs at a time, on separate cores")
    add("--first-core", type=int, default=0, metavar="K", help="to keep two benchmarks on separate cores")
    add("--name", help="of the output files (default: the list's folder)")
    study.add_out(parser)


def run(args: argparse.Namespace) -> int:
    tools, listed = [OURS, *map(Tool.parse, args.peer)], read_instances(args.instances)
    names = [tool.name for tool in tools]
    if len(set(names)) < len(names) or set(args.redo + (args.only or [])) - set(names):
        raise InputError(
            f"--only and --redo name tools, and each tool needs its own name: {', '.join(names)}"
        )
    tools = [tool for tool in tools if tool.name in (args.only or names)]
    for tool in tools:
        tool.check_installed()
    args.cores = args.cores or max(1, available_cores() // args.jobs)
    chosen = indices("rows", args.rows, len(listed))[:: args.stride].tolist()
    name = f"benchmark_{args.name or args.instances.absolute().parent.name}"
    with pinned(args.cores * args.jobs, args.first_core):
        parts = [_run_tool(tool, name, {row: listed[row] for row in chosen}, args) for tool in tools]
    table = pd.concat(parts, ignore_index=True)
    table = judge(table.assign(expected=table["row"].map(_expected(args.instances, listed))))

    journal = Journal(args.out, name)
    settings = {key: getattr(args, key) for key in ("rows", "stride", "timeout", "start_up", "cores", "jobs")}
    journal.save(table, settings | {"listed": len(listed)})
    _plot(journal.path(".png"), table)
    page.write(args.out)
    for line in markdown(benchmark_table(table)).splitlines():
        say(line)
    for row in table[table["conflict"]].itertuples():
        say(f"conflict: {row.tool} says {row.status} on row {row.row}: {row.onnx}, {row.vnnlib}")
    return int(table["conflict"].any())


def _run_tool(
    tool: Tool, name: str, instances: dict[int, Instance], args: argparse.Namespace
) -> pd.DataFrame:
    journal, cold, starting = Journal(args.out, f"{name}.{digest(tool.name)[:8]}"), [True], Lock()
    free: SimpleQueue[int] = SimpleQueue()
    for job in range(args.jobs):
        free.put(job * args.cores)
    if tool.name in args.redo:
        journal.raw.unlink(missing_ok=True)

    def compute(instance: Instance, limit: float) -> list[dict]:
        with starting:
            if cold:
                measure(tool, instance, 1, WARM_UP_SECONDS, args.cores)
                cold.clear()
        first = free.get()
        try:
            with pinned(args.cores, first):
                record = measure(tool, instance, limit, args.start_up, args.cores)
        finally:
            free.put(first)
        print(f"{tool.name}: {', '.join(instance.names)}: {record['status']}", file=sys.stderr)
        return [record]

    units = []
    for row, instance in instances.items():
        limit = min(args.timeout, instance.timeout or (option({}, "timeout") if args.timeout == inf else inf))
        columns = {"tool": tool.name, "row": row, "onnx": instance.onnx.name, "vnnlib": instance.vnnlib.name}
        identity = (tool.words, args.cores, args.jobs, args.start_up, digest(instance.onnx, instance.vnnlib))
        units.append(Unit(columns | {"limit": limit}, identity, partial(compute, instance, limit)))
    return journal.run([units], args.jobs)


def measure(tool: Tool, instance: Instance, limit: float, start_up: float, cores: int) -> dict:
    """One run. A verdict counts if it comes within the limit, by the tool's own clock if it reports one."""
    words, allowed = filled(tool.words, timeout=f"{limit:g}", cores=cores), limit + start_up
    with metered() as meter:
        answer = Tool(tool.name, meter.command(words, allowed)).run(
            instance.onnx, instance.vnnlib, allowed + 5
        )
        usage, (status, seconds) = meter.usage(), _reported(meter.output())
    status, stopped = status or answer.verdict, usage.pop("stopped")
    if stopped or (status in DECIDED and (usage["process_seconds"] if seconds is None else seconds) > limit):
        status = "timeout"
    return {"status": status, "solve_seconds": seconds, **usage}


def _reported(output: str) -> tuple[str | None, float | None]:
    for line in reversed(output.splitlines()):
        with suppress(ValueError, TypeError, KeyError):
            record = json.loads(line)
            return verdict_of(str(record["status"])), float(record["seconds"])
    return None, None


def _expected(path: Path, instances: list[Instance]) -> dict[int, str]:
    source = path.with_name("expected.csv")
    claims = read_verdicts(source, instances)[0] if source.exists() else []
    return {claim.subject: claim.kind for claim in claims if claim.kind in DECIDED}


def judge(table: pd.DataFrame) -> pd.DataFrame:
    """Mark each verdict that contradicts the expected one or, where none is expected, another tool's."""
    solved = table["status"].isin(DECIDED)
    disputed = table["row"].map(table[solved].groupby("row")["status"].nunique()) > 1
    wrong = (table["status"] != table["expected"]).where(table["expected"].notna(), disputed)
    return table.assign(conflict=solved & wrong)


def _plot(path: Path, table: pd.DataFrame) -> None:
    solved = table["status"].isin(DECIDED) & ~table["conflict"]
    titles = {"solve_seconds": "solving time", "process_seconds": "whole process"}
    with drawing(path, 9.5, 3.8) as figure:
        for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
            times = table[column].astype(float).fillna(table["process_seconds"]).where(solved, inf)
            draw_cactus(axes, {tool: own.tolist() for tool, own in times.groupby(table["tool"], sort=False)})
            axes.set_title(title)
