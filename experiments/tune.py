"""Tune values of milpverify/tuning.py, one at a time, for the total time of some minimal attacks.

Each value is tried a little higher and a little lower, and a change stays if it gains more than noise would.
The command prints what it found and edits nothing. Confirm any gain on other rows with `reach`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from experiments import study
from milpverify import InputError, tuning
from milpverify.cli.output import say

NOISE = 0.02
"""A change must save this share of the time."""

OPEN_PENALTY = 2
"""A query that stays open counts as this many times the limit."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_data(parser)
    add = parser.add_argument
    add(
        "--values", type=study.names, required=True, metavar="LIST", help="such as COVER,CONDITION_RATES.beta"
    )
    add("--networks", type=study.names, default=["mnist_fc3x100"], metavar="LIST", help="names or patterns")
    add("--costs", type=study.names, default=["linf"], metavar="LIST", help="default: linf")
    add("--rows", default="20:30", metavar="20:30", help="default: 20:30")
    add("--timeout", type=study.positive, default=2.0, metavar="S", help="for each query (default: 2)")
    add("--factor", type=study.positive, default=1.3, metavar="F", help="of each step (default: 1.3)")


def run(args: argparse.Namespace) -> int:
    values = {name: _current(name) for name in args.values}
    least = _measured(values, args)
    say(f"as it is: {least:.3f} s")
    for name, value in values.copy().items():
        for moved in (value * args.factor, value / args.factor):
            moved = round(moved) if isinstance(value, int) else float(f"{moved:.3g}")
            seconds = least if moved == value else _measured(values | {name: moved}, args)
            say(f"{name} = {moved}: {seconds:.3f} s")
            if seconds < (1 - NOISE) * least:
                values[name], least = moved, seconds
                break
    say("best: " + ", ".join(f"{name} = {value}" for name, value in values.items()))
    return 0


def _current(name: str) -> float:
    constant, _, key = name.partition(".")
    value = getattr(tuning, constant, None)
    value = value.get(key) if isinstance(value, dict) else None if key else value
    if not isinstance(value, int | float):
        raise InputError(f"{name} is no number in milpverify/tuning.py")
    return value


def _measured(values: dict[str, float], args: argparse.Namespace) -> float:
    """Each trial has a process of its own, since kernels are compiled with the values that they read."""
    job = {name: getattr(args, name) for name in ("networks", "costs", "rows", "timeout")}
    words = [sys.executable, "-m", __name__, json.dumps(job | {"data": str(args.data), "values": values})]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(done.stderr.strip().rpartition("\n")[2])
    return float(done.stdout)


def _trial(
    data: str, values: dict, networks: list[str], costs: list[str], rows: str, timeout: float
) -> float:
    for name, value in values.items():
        constant, _, key = name.partition(".")
        setattr(tuning, constant, getattr(tuning, constant) | {key: value} if key else value)
    from experiments.data import subjects
    from milpverify import clock
    from milpverify.api.indices import indices
    from milpverify.network.heads import predicted_class, untargeted
    from milpverify.problem import Settings
    from milpverify.regions import COSTS, Region
    from milpverify.search.solve import minimize
    from milpverify.search.warm_up import warm_up
    from milpverify.witness.replay import make_problem, run

    warm_up()
    total = 0.0
    for subject in subjects(Path(data), networks):
        for x in subject.points[indices("rows", rows, len(subject.points))]:
            goal = untargeted(subject.network, predicted_class(subject.network, run(subject.network, x)))
            problem = make_problem(subject.network, Region.around(x, *subject.valid), goal)
            for cost in costs:
                began = clock.now()
                proved = minimize(problem, COSTS[cost], Settings(deadline=began + timeout)).proved
                total += clock.now() - began if proved else OPEN_PENALTY * timeout
    return total


if __name__ == "__main__":
    print(_trial(**json.loads(sys.argv[1])))
