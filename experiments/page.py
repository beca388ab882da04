"""Write README.md from the tables in a folder, so that the page holds no number that was not measured."""

import argparse
import json
from collections.abc import Callable
from math import inf
from pathlib import Path

import pandas as pd

from experiments import papers, study
from experiments.tables import (
    benchmark_table,
    markdown,
    median_seconds,
    open_gap,
    percent,
    published_table,
    reach_table,
    solved,
    tally,
    witness_table,
)
from milpverify.errors import InputError

INTRODUCTION = """\
# Results

`python -m experiments page` writes this page from the CSV files beside it, and each JSON file holds a run's
settings and versions. [docs/experiments.md](../docs/experiments.md) says how to run them again. Times are in
seconds. Each query ran once."""

BENCHMARKS = """\
## Beside other verifiers

The tools ran in turn, one process for each instance and each process on cores of its own. Solving time is
what the tool reports; process time includes starting and loading. Totals count an unsolved instance at its
time limit. A ratio is the tool's time over the first tool's, on the instances that both solved. A conflict
is a verdict against the expected one or, where none is known, against another tool's. Memory is that of a
tool's largest process."""

REACH = """\
## Minimal attacks

Correctly classified samples only. A ratio is the method's time over the first method's, on the samples where
both are optimal. The share is the median of lower/upper over all samples, and the open gap is the median of
1 − lower/upper over those that are not optimal. A conflict is an answer whose bounds exclude a known or
published minimum, or another method's attack. Memory is the worker's peak."""

SHOWN_ELSEWHERE = ("networks", "widths", "depths", "costs", "machine", "versions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_out(parser)


def run(args: argparse.Namespace) -> int:
    write(args.out)
    return 0


def write(folder: Path) -> None:
    studies = {
        "contours": ("Contours under rotation and translation", papers.contours),
        "attacks": ("Linear and quadratic attacks on deep networks", papers.attacks),
        "scaling": ("Scaling", _scaling),
        "crosscheck": ("Incomplete methods beside the exact minimum", _crosscheck),
        "convolutions": ("Convolutional networks by size", _convolutions),
        "convolutions_attacks": ("Attacks on large convolutional networks", _large_attacks),
        "witnesses": ("Witnesses in other runtimes", _witnesses),
    }
    parts = [INTRODUCTION]
    for name, (title, describe) in studies.items():
        parts += [_section(f"## {title}", path, describe) for path in folder.glob(f"{name}.csv")]
    for kind, introduction, summarise in (
        ("benchmark", BENCHMARKS, lambda table: markdown(benchmark_table(table))),
        ("reach", REACH, _reach),
    ):
        paths = sorted(folder.glob(f"{kind}_*.csv"))
        parts += [introduction] * bool(paths)
        for path in paths:
            title = path.stem.removeprefix(f"{kind}_")
            parts.append(_section(f"### {title}", path, summarise))
            parts += [f"![Solved against time]({path.stem}.png)"] * path.with_suffix(".png").exists()
    parts += [_section("## Commands", path, _commands) for path in folder.glob("commands.csv")]
    target = folder / "README.md"
    if target.exists() and not target.read_text(encoding="utf-8-sig").startswith(INTRODUCTION[:40]):
        raise InputError(f"{target}: this is not a page of results, so it stays; the tables are beside it")
    target.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _section(heading: str, path: Path, describe: Callable[[pd.DataFrame], str]) -> str:
    settings = json.loads(path.with_suffix(".json").read_text(encoding="utf-8-sig"))
    shown = {name: value for name, value in settings.items() if name not in SHOWN_ELSEWHERE}
    options = ", ".join(
        f"{name} {value}" for name, value in shown.items() if value is not None and value is not False
    )
    machine = "{cpu}, {cores} cores, {system}".format(**settings["machine"])
    source = f"[{path.name}]({path.name}), on {machine}." + f" Settings: {options}." * bool(options)
    return f"{heading}\n\n{source}\n\n{describe(pd.read_csv(path))}"


def _reach(table: pd.DataFrame) -> str:
    if "published_seconds" not in table:
        return markdown(reach_table(table))
    return f"""{markdown(reach_table(table))}

Beside the published results for the same rows. **Their times are from another machine.** The last column is
a median.

{markdown(published_table(table))}"""


def _commands(table: pd.DataFrame) -> str:
    return f"""\
A command is timed as a whole process, with its kernels cached, on all cores unless it says otherwise. The
Python function is timed in a process that has already called others. Memory is the largest process's peak.

{markdown(table.to_dict("records"))}"""


def _convolutions(table: pd.DataFrame) -> str:
    return f"""\
`certify --method deeppoly` on one core, on a random residual network and a random image. A pass is one run of
the model in onnxruntime. The last column is the time of the bounds, in passes for each unstable ReLU.

{markdown(table.to_dict("records"))}"""


def _large_attacks(table: pd.DataFrame) -> str:
    return f"""\
`attack --minimize linf` on each model's first sample, on all cores. `pgd` had half of the time.

{markdown(table.to_dict("records"))}"""


def _witnesses(table: pd.DataFrame) -> str:
    return f"""\
Attacks on {", ".join(table["network"].unique())}, with inputs in [−1, 1].
The runtimes' columns count the witnesses that keep their new class, of those that are not marked as ties.
The margin is that class's lead over the label, in float64.

{markdown(witness_table(table))}"""


def _scaling(table: pd.DataFrame) -> str:
    def effort(rows: pd.DataFrame) -> dict:
        shown = {"unstable": rows["unstable"].median(), "optimal": tally(solved(rows))}
        return shown | {"median s": median_seconds(rows), "open gap": open_gap(rows)}

    ablated, shape = table["sweep"] == "ablation", ["sweep", "depth", "width", "switching"]
    sizes = [
        dict(zip(shape, key, strict=True)) | effort(own)
        for key, own in table[~ablated].groupby(shape, sort=False)
    ]
    stages = [
        {"stage": stage, **effort(own), "total s": own["seconds"].sum()}
        for stage, own in table[ablated].groupby("stage", sort=False)
    ]
    return f"""\
Minimal attacks on generated networks, each on one core. [docs/scaling.md](../docs/scaling.md) describes the
networks and the stages. `unstable` is the median count of unstable ReLUs. A hollow triangle is a query that
was not solved, drawn where it was stopped.

![Time against depth, width, switching and unstable ReLUs, and by stage](scaling.png)

{markdown(sizes)}

The search up to and including each stage, over four small networks:

{markdown(stages)}"""


def _crosscheck(table: pd.DataFrame) -> str:
    parts = []
    for cost, part in table.groupby("cost", sort=False):
        rows, methods = [], part["method"][part["method"] != "exact"].unique()
        for network, own in part.groupby("network", sort=False):
            exact = own[(own["method"] == "exact") & (own["status"] != "misclassified")]
            # A table has no infinity: a failed attack's share is empty, and is the worst there is.
            medians = own["share"].astype(float).fillna(inf).groupby(own["method"]).median()
            shares = {name: medians.get(name) for name in methods}
            row = {name: "fails" if share == inf else percent(share) for name, share in shares.items()}
            rows.append({"network": network, f"exact {cost}": tally(exact["status"] == "optimal"), **row})
        parts.append(markdown(rows))
    parts += ["![Each sample's share](crosscheck.png)"] * bool(table["share"].notna().any())
    return """\
The median, as a share of the exact minimum, of the radius that interval bounds, DeepPoly and optimised slopes
(`crown`) certify, and of the distance at which each attack succeeds. Only samples whose minimum was proved
count, which favours the easier ones. `heuristic` is the attack that starts milpverify's own search.

""" + "\n\n".join(parts)
