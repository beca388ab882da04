"""Replay minimal attacks in onnxruntime, in PyTorch and in float64, and count those that change their class.

It exits with 1 if a witness that is not marked as a tie loses its class anywhere.
"""

import argparse
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

import milpverify
from experiments import page, study
from experiments.data import Subject, subjects
from experiments.journal import Journal, Unit
from experiments.tables import markdown, witness_table
from milpverify.api.indices import indices
from milpverify.cli.output import say
from milpverify.regions import COSTS

NETWORKS = ["mnist_fc2x50", "mpeg7_fc3x100", "mnist_fc6x100", "mnist_conv1pool"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    study.add_data(parser)
    add = parser.add_argument
    add(
        "--networks",
        type=study.names,
        default=NETWORKS,
        metavar="LIST",
        help="names, patterns or .onnx files",
    )
    add("--rows", default="20:42", metavar="20:42", help="default: 20:42")
    add("--timeout", type=study.positive, default=0.3, metavar="S", help="for each query (default: 0.3)")
    study.add_out(parser)


def run(args: argparse.Namespace) -> int:
    journal = Journal(args.out, "witnesses")
    units = [
        Unit(
            {"network": subject.name, "cost": cost, "row": row},
            (subject.digest, args.timeout),
            partial(_replay, subject, cost, row, args.timeout),
        )
        for subject in subjects(args.data, args.networks)
        for cost in COSTS
        for row in indices("rows", args.rows, len(subject.points)).tolist()
    ]
    table = journal.run([units])
    journal.save(table, {"rows": args.rows, "timeout": args.timeout})
    page.write(args.out)
    for line in markdown(witness_table(table)).splitlines():
        say(line)
    kept = table[["onnxruntime", "pytorch", "float64"]].all(axis=1)
    return int(not (kept | table["tie"]).all())


def _replay(subject: Subject, cost: str, row: int, timeout: float) -> list[dict]:
    options = {"minimize": cost, "input_range": subject.valid, "timeout": timeout, "workers": 1}
    result = milpverify.attack(*subject.sample(row), **options)
    if result.witness is None:
        return []
    model = onnx.load_from_string(subject.network.onnx)
    x = result.witness.reshape(1, *subject.network.input_shapes[0])
    single, double = (_in_pytorch(model, x.astype(dtype)) for dtype in (np.float32, np.float64))
    return [
        {
            "status": result.status,
            "tie": result.note is not None,
            "margin": float(double[result.witness_label] - double[result.label]),
            "onnxruntime": result.witness_label != result.label,
            "pytorch": bool(single.argmax() == result.witness_label),
            "float64": bool(double.argmax() == result.witness_label),
        }
    ]


def _in_pytorch(model: onnx.ModelProto, x: np.ndarray) -> np.ndarray:
    """The scores of a dense or convolutional classifier as PyTorch exports it, in the precision of x."""
    import torch
    from torch.nn import functional

    def convolve(x, *weights, strides, pads, **_):
        convolution = functional.conv1d if x.ndim == 3 else functional.conv2d
        return convolution(x, *weights, stride=strides, padding=pads[: len(strides)])

    def pool(x, kernel_shape, strides, **_):
        return (functional.max_pool1d if x.ndim == 3 else functional.max_pool2d)(x, kernel_shape, strides)

    operators = {
        "Gemm": lambda *operands, **_: functional.linear(*operands),
        "Relu": torch.relu,
        "Flatten": lambda x, axis: x.flatten(axis),
        "Conv": convolve,
        "MaxPool": pool,
    }
    graph = model.graph
    values = {
        each.name: torch.tensor(numpy_helper.to_array(each).astype(x.dtype)) for each in graph.initializer
    }
    values[graph.input[0].name] = torch.tensor(x)
    for node in graph.node:
        if node.op_type not in operators:
            raise milpverify.InputError(f"the replay in PyTorch knows only {', '.join(operators)}")
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        values[node.output[0]] = operators[node.op_type](*(values[name] for name in node.input), **attributes)
    return values[graph.output[0].name][0].numpy()
