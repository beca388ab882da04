"""Decide a VNN-LIB property (sat: a violation exists), or each instance of a list.

Forms: NET PROPERTY.vnnlib; INSTANCES.csv; and VNN-LIB 2.0's PROPERTY.vnnlib --network NAME=NET.
"""

import argparse
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from milpverify.api.options import VerifyOptions
from milpverify.cli import options, output, warn
from milpverify.errors import InputError
from milpverify.records import Record

if TYPE_CHECKING:
    from milpverify.api.verification import PropertyQuery
    from milpverify.formats.vnnlib.variables import Tensor
    from milpverify.results import Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "first", metavar="NET|INSTANCES.csv", help="an ONNX model, or rows of onnx,vnnlib,timeout"
    )
    parser.add_argument(
        "second", nargs="?", metavar="PROPERTY.vnnlib", help="VNN-LIB 1.0 or 2.0, gzipped or not"
    )
    parser.add_argument(
        "--network",
        action="append",
        metavar="NAME=NET",
        help="the model of a network that the property declares; answers in the format of VNN-LIB 2.0",
    )
    parser.add_argument("--result-file", metavar="FILE", help="also write the answer as VNN-COMP reads it")
    options.add_solving(parser, VerifyOptions, without=["gap"])


def run(args: argparse.Namespace) -> int:
    name, model, vnnlib = _files(args)
    options.start_worker(args)
    from milpverify.api.verification import property_queries, verdicts

    keywords = options.keywords(args, VerifyOptions)
    asked = property_queries(model, vnnlib, keywords)
    tensors = _declared(asked[0], name) if args.network else None
    if args.result_file:
        _claim_result_file(args.result_file, [model, vnnlib, args.out])
    with closing(verdicts(asked, keywords)) as results:
        if vnnlib is None:
            return _show_list(results, asked, args)
        return output.exit_status((_show_one(result, asked[0], tensors, args) for result in results), args)


def _files(args: argparse.Namespace) -> tuple[str | None, str, str | None]:
    """The name that `--network` gives, the model or the list, and the property."""
    if args.network:
        if len(args.network) > 1 or args.second:
            raise InputError(
                "--network takes the place of NET, once: verify PROPERTY.vnnlib --network NAME=NET"
            )
        named = re.fullmatch(r"([\w-]+)=(.*)", args.network[0], re.DOTALL)
        return (named[1], named[2], args.first) if named else (None, args.network[0], args.first)
    if ".vnnlib" in Path(args.first).name.lower() and not args.first.lower().endswith((".csv", ".onnx")):
        raise InputError(f"{args.first}: put the network before the property, or add --network NAME=NET")
    if args.result_file and args.second is None:
        raise InputError("--result-file holds one answer; save those of a list with --out")
    return None, args.first, args.second


def _declared(query: "PropertyQuery", name: str | None) -> "list[Tensor]":
    from milpverify.formats.vnnlib import read_property
    from milpverify.formats.vnnlib.variables import Tensor

    variables = read_property(query.path, query.network).variables
    if name and variables.network_name not in (None, name):
        raise InputError(f"{query.vnnlib}: it declares the network {variables.network_name!r}, not {name!r}")
    inputs, outputs = variables.inputs, variables.outputs
    flat = [Tensor("X", "real", (inputs,), 0), Tensor("Y", "real", (outputs,), 0, start=inputs)]
    return list(variables.tensors.values()) or flat


def _claim_result_file(path: str, others: Sequence[str | None]) -> None:
    """Fail before the search if the file cannot be written, and let no earlier answer stand in it."""
    from milpverify.formats.text import write_text

    if os.path.realpath(path) in (os.path.realpath(other) for other in others if other):
        raise InputError(f"--result-file {path} would overwrite another file of this command")
    if os.path.isfile(path) or not os.path.exists(path) or os.path.isdir(path):  # not a pipe or a device
        write_text(path, "unknown\n")


def _show_one(
    result: "Verdict", query: "PropertyQuery", tensors: "list[Tensor] | None", args: argparse.Namespace
) -> Record:
    """`tensors` are given for the command line of VNN-LIB 2.0, which has its own way to answer."""
    from milpverify.formats.competition import result_text, standard_text
    from milpverify.formats.text import write_text
    from milpverify.formats.vnnlib import read_property

    declared: list[Tensor] = []
    if result.witness is not None and (args.result_file or not (args.json or tensors)):
        declared = list(read_property(query.path, query.network).variables.tensors.values())
    if args.result_file:
        write_text(args.result_file, result_text(result, declared))
    if args.json:
        output.show_json(result.record())
        return result.record()
    text = result_text(result, declared) if tensors is None else standard_text(result, tensors)
    if sys.stdout.isatty() and tensors is None and len(lines := text.splitlines()) > 24:
        text = "\n".join([*lines[:6], " ... (--result-file or --json has every value)", *lines[-10:], ""])
    print(text, end="", flush=True)
    if result.reason:
        warn(result.reason)
    return result.record()


def _show_list(
    results: "Iterator[Verdict]", asked: "Sequence[PropertyQuery]", args: argparse.Namespace
) -> int:
    widths = {name: max(len(getattr(query, name)) for query in asked) for name in ("onnx", "vnnlib")}
    widths |= {"status": 7, "seconds": 7, "reason": 0}
    return output.conclude(output.stream((each.record() for each in results), args, widths, len(asked)), args)
