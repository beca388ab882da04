"""Answer the questions that VNN-LIB 2.0 lets a program ask about what a verifier can do."""

import argparse

ANSWERS = {
    "onnx-element-types": "real",  # proofs are in real arithmetic, whatever type the model stores
    "vnnlib-versions": "1.0\n2.0",
    "hidden-node-theories": "NH",
    "multiple-input-output-theories": "SIO\nMIO",
    "multiple-network-theories": "SNET",
    "multiple-node-comparison-theories": "SNC\nMNC",
    "arithmetic-complexity-theories": "BND\nOUTC\nLIN",
    "optimised-disjunctive-reasoning": "true",
    "serialise-assignments": "false",
}
FIRST_OPSET = 9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    for name in ("onnx-opset-versions", "onnx-operators", *ANSWERS):
        group.add_argument(f"--{name}", dest="question", action="store_const", const=name)


def run(args: argparse.Namespace) -> int:
    if args.question == "onnx-opset-versions":
        from onnx.defs import onnx_opset_version

        print(FIRST_OPSET, onnx_opset_version(), sep="\n")
    elif args.question == "onnx-operators":
        from milpverify.formats.onnx import tracing  # noqa: F401  (it registers the operators)
        from milpverify.formats.onnx.calls import OPERATORS

        print(*sorted({kind for _, kind in OPERATORS}), sep="\n")
    else:
        print(ANSWERS[args.question])
    return 0
