"""The options that all experiments share."""

import argparse
import time
from math import inf
from pathlib import Path

from milpverify.api.values import positive_integer
from milpverify.records import Record
from milpverify.workers.pool import available_cores


def positive(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, not {text!r}")
    return int(text)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("results"), metavar="DIR", help="where tables go (default: results)"
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="holds nets/, contours/, deep/"
    )


def add_minutes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--minutes", type=positive, default=inf, metavar="M", help="then stop, and report the complete rounds"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of the four studies."""
    add_data(parser)
    add_out(parser)
    add_minutes(parser)
    add = parser.add_argument
    add("--quick", action="store_true", help="few samples and short time-outs, to see that everything runs")
    add("--samples", type=positive_integer, metavar="N", help="samples for each network")
    add("--timeout", type=positive, metavar="S", help="seconds for each query")
    add("--seed", type=seed, default=0, metavar="N", help="of generated networks and samples (default: 0)")
    add(
        "--workers",
        type=positive_integer,
        default=available_cores(),
        metavar="N",
        help="queries at a time, each on one core (default: all cores)",
    )


def settle(args: argparse.Namespace, full: Record, quick: Record) -> Record:
    """Give the options that were left out their defaults, and return all that shape the results."""
    for name, default in (full | quick if args.quick else full).items():
        if getattr(args, name) is None:
            setattr(args, name, default)
    return {name: getattr(args, name) for name in (*full, "seed", "workers", "quick")}


def deadline(args: argparse.Namespace, share: float = 1.0) -> float:
    return time.monotonic() + 60 * args.minutes * share
