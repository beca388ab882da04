"""Show a network as milpverify reads it: its layers, their sizes and the number of ReLUs."""

import argparse

from milpverify.api.options import ModelOptions
from milpverify.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network(parser)
    options.add_options(parser, ModelOptions)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from milpverify.api.models import load
    from milpverify.network.heads import class_labels
    from milpverify.network.summary import describe

    network = load(args.network, args.output)
    layers, classes = describe(network), class_labels(network)
    relus, weights = sum(layer.relus for layer in layers), sum(layer.weights for layer in layers)
    if args.json:
        names = ("name", "inputs", "input_shapes", "outputs", "head")
        about = {name: getattr(network, name) for name in names} | {"dtype": network.dtype.name}
        about |= {"classes": classes, "relus": relus, "weights": weights}
        output.show_json(about | {"layers": [layer._asdict() for layer in layers]})
        return 0
    shapes = ", ".join("x".join(map(str, shape)) or "1" for shape in network.input_shapes)
    output.say(network.name, style="bold")
    output.say(f"inputs: {network.inputs} ({network.dtype.name}, shape {shapes})")
    others = network.source.outputs if network.source and len(network.source.outputs) > 1 else ()
    for tensor in network.tensors:
        head = "" if tensor.head == "identity" else f", after {tensor.head.replace('_', ' ')}"
        output.say(f"outputs: {tensor.size}{f' in {tensor.name!r}' if others else ''}{head}")
    if len(others) > len(network.tensors):
        output.say(f"output tensors, for --output: {', '.join(others)}")
    if network.class_names:
        output.say(f"classes: {', '.join(map(str, classes))}")
    output.say("")
    rows = (
        (layer.kind, layer.size, layer.relus or None, layer.weights or None, layer.name) for layer in layers
    )
    output.show_table(("layer", "size", "ReLUs", "weights", "name"), rows)
    output.say("")
    output.say(f"{relus} ReLUs, {weights} non-zero weights")
    return 0
