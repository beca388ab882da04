"""Show a network as milpverify reads it: its layers, their sizes and the number of ReLUs."""

import argparse

from milpverify.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_network(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from milpverify.api.inspection import describe
    from milpverify.formats.onnx import load_network

    about = describe(load_network(args.network))
    if args.json:
        output.show_json(about)
        return 0
    shapes = ", ".join("x".join(map(str, shape)) or "1" for shape in about["input_shapes"])
    head = "" if about["head"] == "identity" else f", then {about['head']}"
    output.say(about["name"], style="bold")
    output.say(f"inputs: {about['inputs']} ({about['dtype']}, shape {shapes})")
    output.say(f"outputs: {about['outputs']}{head}")
    if about["classes"]:
        output.say(f"classes: {', '.join(map(str, about['classes']))}")
    output.say("")
    output.show_table(list(about["layers"][0]), (list(layer.values()) for layer in about["layers"]))
    output.say("")
    output.say(f"{about['relus']} ReLUs, {about['max_units']} max units, {about['weights']} non-zero weights")
    return 0
