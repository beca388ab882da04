"""Parsers made from the options that `api.options` declares, and the arguments of the command line alone."""

import argparse
from collections.abc import Collection
from typing import Any

from milpverify import api
from milpverify.api.options import METHODS, Option, declared
from milpverify.wording import flag

_LABELS = Option("FILE", "the labels, if SAMPLES has none (default: the predictions)", group="samples")


def add_options(parser: argparse.ArgumentParser, kind: Any, without: Collection[str] = ()) -> None:
    """Add a flag for each keyword of a typed dictionary. One that is not given parses as None."""
    options, groups = declared(kind), dict[str, Any]({"": parser})
    if "goal" in options:  # in Python, the labels of a query are a positional argument
        options["labels"] = _LABELS
    for name, option in options.items():
        if not option.help or name in without:
            continue
        if option.group not in groups:
            groups[option.group] = parser.add_argument_group(option.group)
        text = ", ".join(METHODS[parser.prog.split()[-1]]) if name == "method" else option.help
        form = {"metavar": option.metavar, "type": option.parse, "choices": option.choices}
        groups[option.group].add_argument(
            flag(name),
            action=option.action,
            required=name in kind.__required_keys__,
            help=text if "(default" in text else text + _default(option.default),
            **{key: value for key, value in form.items() if value},
        )


def _default(value: Any) -> str:
    parts = value if isinstance(value, tuple) else [value] * (value is not None)
    shown = ",".join(part if isinstance(part, str) else f"{part:g}" for part in parts)
    return shown and f" (default: {shown})"


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("network", metavar="NET", help="an ONNX model")


def add_samples(parser: argparse.ArgumentParser, usage: str) -> None:
    """NET and SAMPLES, and the rest of a usage line that starts with them."""
    parser.usage = f"%(prog)s NET SAMPLES {usage}"
    add_network(parser)
    parser.add_argument("samples", metavar="SAMPLES", help="a table with a sample per row, .npy or .npz")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object per line and nothing else")


def add_solving(parser: argparse.ArgumentParser, kind: type, without: Collection[str] = ()) -> None:
    """The options of a command that solves, with --json and --fail-on."""
    add_options(parser, kind, without)
    add_json(parser)
    meaning = "exit 1 if any result is so; repeatable"
    parser.add_argument(
        "--fail-on", action="append", default=[], choices=("violated", "unknown"), help=meaning
    )


def keywords(args: argparse.Namespace, kind: type) -> dict[str, Any]:
    """The options that were given, among the fields of a typed dictionary or a dataclass."""
    return {name: value for name in kind.__annotations__ if (value := getattr(args, name, None)) is not None}


def start_worker(args: argparse.Namespace) -> None:
    """Start a local worker while this process is still reading files, unless a cluster does the work."""
    if not getattr(args, "scheduler", None):
        api.start_worker()
