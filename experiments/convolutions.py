"""Time and memory on convolutional networks: against image side and channels, and in attacks on given models.

Each given model is attacked by default, and then by `pgd` with half of the time that the default took.
"""

import argparse
import json
import subprocess
import sys
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper

import milpverify
from experiments import page, study
from experiments.journal import Journal
from experiments.processes import metered
from milpverify.records import Record
from milpverify.witness.replay import run as replay

USUAL_SIDE, USUAL_CHANNELS = 32, 16
RADIUS = 0.004
LIMIT = 600  # seconds for one bound
START_UP = 60  # seconds on top of a time limit, for starting, loading and compiling


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--factors", type=study.names, default=["1", "2", "4", "10"], metavar="LIST", help="of the usual size"
    )
    add("--attack", nargs=2, action="append", default=[], metavar=("NET", "SAMPLES"), help="repeatable")
    add("--timeout", type=study.positive, default=60.0, metavar="S", help="for an attack (default: 60)")
    study.add_out(parser)


def run(args: argparse.Namespace) -> int:
    factors = [study.positive(factor) for factor in args.factors]
    sizes = [(round(USUAL_SIDE * factor), USUAL_CHANNELS) for factor in factors]
    sizes += [(USUAL_SIDE, round(USUAL_CHANNELS * factor)) for factor in factors if factor != 1]
    with TemporaryDirectory() as folder:
        _bound(Path(folder), USUAL_SIDE, USUAL_CHANNELS)  # This compiles the kernels, if need be.
        rows = [_bound(Path(folder), side, channels) for side, channels in sizes]
    Journal(args.out, "convolutions").save(pd.DataFrame(rows), {"linf": RADIUS})
    if args.attack:
        rows = [_attacks(Path(model), Path(samples), args.timeout) for model, samples in args.attack]
        Journal(args.out, "convolutions_attacks").save(pd.DataFrame(rows), {"timeout": args.timeout})
    page.write(args.out)
    return 0


def residual_network(side: int, channels: int) -> onnx.ModelProto:
    """Three convolutions, of which two halve the image, a residual one, a global average and ten scores."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def add(kind: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        names = []
        for value in inputs:
            if isinstance(value, np.ndarray):
                weights.append(numpy_helper.from_array(value.astype(np.float32), f"weights{len(weights)}"))
            names.append(value if isinstance(value, str) else weights[-1].name)
        nodes.append(helper.make_node(kind, names, [f"tensor{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(x: str, before: int, after: int, stride: int) -> str:
        filters = random.normal(size=(after, before, 3, 3)) * (2 / 9 / before) ** 0.5
        return add("Conv", x, filters, 0.1 * random.normal(size=after), pads=[1] * 4, strides=[stride] * 2)

    x, wide = "image", 2 * channels
    for shape in ((3, channels, 1), (channels, channels, 2), (channels, wide, 2)):
        x = add("Relu", convolve(x, *shape))
    x = add("Relu", add("Add", x, convolve(x, wide, wide, 1)))
    scores = add("MatMul", add("Flatten", add("GlobalAveragePool", x)), random.normal(size=(wide, 10)))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, side, side))
    graph = helper.make_graph(
        nodes, "residual", [image], [helper.make_empty_tensor_value_info(scores)], weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def _bound(folder: Path, side: int, channels: int) -> Record:
    model, samples = folder / "network.onnx", folder / "image.npz"
    onnx.save(residual_network(side, channels), model)
    np.savez(samples, X=np.random.default_rng(1).normal(size=(1, 3 * side**2)).astype(np.float32))
    row = {"side": side, "channels": channels} | _loaded(model)
    found = _command(
        "certify", model, samples, LIMIT, "--linf", RADIUS, "--method", "deeppoly", "--workers", 1
    )
    row |= {"unstable": found["unstable"], "bound s": found["seconds"], "peak MB": found["memory_mb"]}
    return row | {
        "passes per unstable": found["seconds"] / (row["pass ms"] / 1000) / max(found["unstable"], 1)
    }


def _attacks(model: Path, samples: Path, timeout: float) -> Record:
    exact = _command("attack", model, samples, timeout, "--minimize", "linf")
    pgd = _command("attack", model, samples, exact["seconds"] / 2, "--minimize", "linf", "--method", "pgd")
    row = (
        {"network": model.name}
        | _loaded(model)
        | {name: exact[name] for name in ("status", "lower", "upper")}
    )
    return row | {"seconds": exact["seconds"], "peak MB": exact["memory_mb"], "pgd upper": pgd["upper"]}


def _loaded(model: Path) -> Record:
    """The time that loading takes, and that of a forward pass in onnxruntime."""
    began, network = time.monotonic(), milpverify.load(model)
    seconds, x = time.monotonic() - began, np.zeros(network.inputs)
    return {"load s": seconds, "pass ms": 1000 * min(timeit.repeat(lambda: replay(network, x), number=1))}


def _command(name: str, model: Path, samples: Path, timeout: float, *options: object) -> Record:
    """The first row's record, and the memory of the command's largest process."""
    words = [name, model, samples, *options, "--rows", 0, "--timeout", timeout, "--json"]
    with metered() as meter:
        command = meter.command([sys.executable, "-m", "milpverify", *map(str, words)], timeout + START_UP)
        subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
        records = [json.loads(line) for line in meter.output().splitlines() if line.startswith("{")]
        if not records:
            raise milpverify.InputError(f"milpverify {name} failed: {meter.output()[-200:].strip()}")
        return records[0] | meter.usage()
