"""How many minimal attacks are proved optimal in time, for each network and cost, beside a baseline's.

A baseline is a command that finds minimal L-infinity attacks with unbounded inputs. It may hold {onnx},
{samples}, {rows} as FIRST:STOP and {timeout}, and prints `row,status,distance,seconds` for each sample.
"""

import argparse
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pandas as pd

import milpverify
from experiments import page, study
from experiments.data import ARCHITECTURES, DATASETS, Subject, subjects
from experiments.journal import Journal, Unit, brief
from experiments.processes import filled, metered, pinned, worker_memory
from experiments.tables import markdown, reach_table
from milpverify.api.indices import indices
from milpverify.api.values import pair, positive_integer
from milpverify.cli.output import say

AGREEMENT = 3e-4
"""Known minima are good to 2e-4 of their value, and ours to the default gap of 1e-4."""

OVERRUN_SECONDS = 30
"""What a baseline may add to its time-outs for starting up and for seeing the clock late."""

SAVED_OPTIONS = ("rows", "linf", "timeout", "workers", "jobs", "credit")

BASELINE_LINE = re.compile(r"^(\d+),(\w+),([-+.\de]+|inf),([.\d]+)\s*$", re.MULTILINE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_data(parser)
    add, seven = parser.add_argument, [f"{data}_{kind}" for data in DATASETS for kind in ARCHITECTURES]
    add("--networks", type=study.names, default=seven, metavar="LIST", help="names, patterns or .onnx files")
    add("--costs", type=study.names, default=["linf"], metavar="LIST", help="default: linf")
    add("--methods", type=study.names, default=["exact"], metavar="LIST", help="default: exact")
    add("--rows", default="0:20", metavar="0:20", help="default: 0:20")
    add("--reference", action="store_true", help="ask just the queries whose minima are known, not --rows")
    add(
        "--input-range",
        type=pair,
        metavar="LOW:HIGH",
        help="default: that of the known minima; else the samples' range, but none for linf on contours",
    )
    add("--linf", type=study.positive, metavar="R", help="search only within this radius")
    add(
        "--published",
        type=Path,
        metavar="FILE",
        help="a table of others' results for linf, to set beside ours",
    )
    add("--credit", metavar="TEXT", help="whose those results are")
    add("--timeout", type=study.positive, default=30.0, metavar="S", help="for each query (default: 30)")
    add("--workers", type=positive_integer, default=1, metavar="N", help="cores for each query (default: 1)")
    add("--jobs", type=positive_integer, default=1, metavar="N", help="queries at a time (default: 1)")
    add("--first-core", type=int, default=0, metavar="K", help="to keep two runs on separate cores")
    add("--baseline", metavar="COMMAND", help="run on the same rows and cores, for linf")
    add("--name", default="all", help="of the output files (default: all)")
    study.add_minutes(parser)
    study.add_out(parser)


def run(args: argparse.Namespace) -> int:
    journal, known, end = Journal(args.out, f"reach_{args.name}"), _known(args.data), study.deadline(args)
    if args.baseline and not shutil.which((shlex.split(args.baseline) or [""])[0]):
        raise milpverify.InputError(f"--baseline {args.baseline!r} starts with no program that can be run")
    networks = subjects(args.data, args.networks)
    units = [
        unit for subject in networks for cost in args.costs for unit in _units(subject, cost, known, args)
    ]
    if not units:
        raise milpverify.InputError(f"{args.data}: no minimum is known for these networks and costs")
    rows = sorted({unit.columns["row"] for unit in units})
    with pinned(args.workers * args.jobs, args.first_core):
        table = journal.run(
            [[unit for unit in units if unit.columns["row"] == row] for row in rows], args.jobs, end
        )
        if args.baseline:
            table = _with_baseline(table, networks, journal, args)
    table = judge(table if args.published is None else _with_published(table, args.published))
    journal.save(table, {name: getattr(args, name) for name in SAVED_OPTIONS})
    page.write(args.out)
    for line in markdown(reach_table(table)).splitlines():
        say(line)
    return int(table["conflict"].any())


def _known(data: Path) -> pd.DataFrame:
    path, columns = data / "reference" / "minima.csv", ["onnx", "row", "cost", "input_range", "minimum"]
    if not path.exists():
        return pd.DataFrame(columns=columns)
    table = pd.read_csv(path, keep_default_na=False)
    if not set(columns) <= set(table):
        raise milpverify.InputError(f"{path}: expected the columns {', '.join(columns)}")
    return table


def _with_published(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The file has `row`, `seconds`, an attack's radius as `upper` or `attack_at`, and perhaps `onnx`."""
    theirs = pd.read_csv(path).rename(columns={"attack_at": "upper"})
    if not {"row", "seconds", "upper"} <= set(theirs):
        raise milpverify.InputError(f"{path}: expected the columns row, seconds, and upper or attack_at")
    keys = theirs[["row"]].assign(cost="linf")
    if "onnx" in theirs:
        keys["network"] = theirs["onnx"].str.removesuffix(".onnx")
    figures = theirs.reindex(columns=["status", "lower", "upper", "seconds"]).add_prefix("published_")
    return table.merge(keys.join(figures), how="left")


def _units(subject: Subject, cost: str, known: pd.DataFrame, args: argparse.Namespace) -> list[Unit]:
    ours = subject.files[0].resolve().is_relative_to(args.data.resolve())
    known = known[(known["onnx"] == f"{subject.name}.onnx") & (known["cost"] == cost) & ours]
    ranges = [pair(text) if text else None for text in known["input_range"]]
    is_image = subject.files[0].parent.name == "images"
    valid = args.input_range or (
        ranges[0] if ranges else None if cost == "linf" and not is_image else subject.valid
    )
    minima = {
        row: value
        for row, value, own in zip(known["row"], known["minimum"], ranges, strict=True)
        if own == valid
    }
    rows = minima if args.reference else indices("rows", args.rows, len(subject.points)).tolist()
    options = {"minimize": cost, "input_range": valid, "timeout": args.timeout, "workers": args.workers}
    options |= {"linf": args.linf} if args.linf else {}
    columns = {"network": subject.name, "cost": cost, "range": "{:g}:{:g}".format(*valid) if valid else ""}
    return [
        Unit(
            columns | {"method": method, "row": row, "known": minima.get(row)},
            (subject.digest, options, args.jobs),
            partial(_attack, subject, row, method=method, **options),
        )
        for row in rows
        for method in args.methods
    ]


def _attack(subject: Subject, row: int, **options) -> list[dict]:
    return [brief(milpverify.attack(*subject.sample(row), **options)) | {"memory_mb": worker_memory()}]


def _with_baseline(table: pd.DataFrame, networks: list[Subject], journal: Journal, args) -> pd.DataFrame:
    """One process for all of a network's rows, so that the baseline pays for its start only once."""
    asked = table[(table["cost"] == "linf") & (table["range"] == "") & (table["status"] != "misclassified")]
    asked = asked.drop_duplicates(["network", "row"])[["network", "cost", "range", "row", "known"]]
    units = [
        Unit(
            {"network": subject.name, "method": "baseline"},
            (subject.digest, rows, args.baseline, args.timeout, args.workers, args.jobs),
            partial(_baseline, subject, rows, args),
        )
        for subject in networks
        if (rows := asked["row"][asked["network"] == subject.name].tolist())
    ]
    if not units:
        raise milpverify.InputError(
            "--baseline needs linf without an input range, and no query is of that kind"
        )
    return pd.concat([table, asked.merge(journal.run([units], args.jobs))], ignore_index=True)


def _baseline(subject: Subject, rows: list[int], args: argparse.Namespace) -> list[dict]:
    _run_baseline(subject, rows[:1], args.baseline, 1)  # so that it is not charged for compiling its code
    return _run_baseline(subject, rows, args.baseline, args.timeout)


def _run_baseline(subject: Subject, rows: list[int], baseline: str, timeout: float) -> list[dict]:
    first, stop = min(rows), max(rows) + 1
    files = dict(zip(("onnx", "samples"), subject.files, strict=True))
    words = filled(shlex.split(baseline), **files, rows=f"{first}:{stop}", timeout=f"{timeout:g}")
    with metered() as meter:
        command = meter.command(words, (stop - first) * timeout + OVERRUN_SECONDS)
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        printed, memory = BASELINE_LINE.findall(meter.output()), meter.usage()["memory_mb"]
    found = {
        int(row): {"status": "optimal" if status == "optimal" and float(seconds) <= timeout else "bounded"}
        | {"upper": float(distance), "seconds": float(seconds)}
        for row, status, distance, seconds in printed
    }
    return [{"row": row, "memory_mb": memory} | found.get(row, {"status": "error"}) for row in rows]


def judge(table: pd.DataFrame) -> pd.DataFrame:
    """Mark each answer whose bounds exclude a known or published minimum, or another method's attack."""
    table = table.astype({"lower": float, "upper": float, "known": float})
    lower = table["lower"].fillna(table["upper"].where(table["status"] == "optimal"))
    lower = lower.mask(table["status"] == "none", float("inf"))
    best = table.groupby(["network", "cost", "row"])["upper"].transform("min")
    too_high = lower > pd.concat([best, table["known"]], axis=1).min(axis=1) * (1 + AGREEMENT)
    too_low = table["upper"] < table["known"] * (1 - AGREEMENT)
    if "published_upper" in table:
        too_high |= lower > table["published_upper"].astype(float) * (1 + AGREEMENT)
        floor = table["published_lower"].astype(float).mask(table["published_status"] == "none", float("inf"))
        too_low |= table["upper"] < floor * (1 - AGREEMENT)
    return table.assign(conflict=too_high | too_low)
