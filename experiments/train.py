"""Train classifiers on DIR/contours/NAME.npz without the rows of NAME_test.npz. Needs PyTorch."""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from experiments import study
from milpverify.api.values import positive_integer
from milpverify.errors import InputError

LAYERS = {
    "fc3x100": ([], False, [100] * 3),
    "fc3x150": ([], False, [150] * 3),
    "fc6x100": ([], False, [100] * 6),
    "conv1": ([(6, 2)], False, [100]),
    "conv1pool": ([(8, 1)], True, [100]),
    "conv2pool": ([(8, 2), (10, 1)], True, [100]),
    "conv3": ([(8, 2), (12, 2), (20, 2)], False, [100]),
    "fc2x20": ([], False, [20] * 2),
    "fc2x50": ([], False, [50] * 2),
}
"""The channels and stride of each convolution, whether max pooling follows them, and the dense widths."""

BATCH, RATE, DECAY = 64, 2e-3, 1e-2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="the data set, such as mnist or mpeg7")
    study.add_data(parser)
    add("--out", type=Path, metavar="DIR", help="for NAME_ARCHITECTURE.onnx (default: nets/ in --data)")
    add("--architectures", type=study.names, default=list(LAYERS), metavar="LIST", help=", ".join(LAYERS))
    add("--steps", type=positive_integer, default=5000, metavar="N", help="of AdamW (default: 5000)")
    add("--seed", type=study.seed, default=0, metavar="N", help="any other than 0 is added to the file names")


def run(args: argparse.Namespace) -> int:
    if unknown := set(args.architectures) - set(LAYERS):
        raise InputError(f"there is no architecture {min(unknown)}; use {', '.join(LAYERS)}")
    folder, suffix = args.out or args.data / "nets", f"_seed{args.seed}" if args.seed else ""
    paths = {kind: folder / f"{args.name}_{kind}{suffix}.onnx" for kind in args.architectures}
    for path in filter(Path.exists, paths.values()):
        raise InputError(f"{path}: it exists; remove it, or choose another --seed or --out")
    seen, test = split(args.data, args.name)
    if not find_spec("torch"):
        raise InputError("training needs PyTorch: install milpverify with the extra [experiments]")
    folder.mkdir(parents=True, exist_ok=True)
    for kind, path in paths.items():
        print(f"{path}: {_train(kind, seen, test, path, args):.1%} of the test contours are right")
    return 0


def split(data: Path, name: str) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Contours and classes for training, and for testing. No copy of a test contour is trained on."""
    whole, test = (np.load(data / "contours" / f"{name}{part}.npz") for part in ("", "_test"))
    held_out = {contour.tobytes() for contour in test["X"]}
    seen = np.array([contour.tobytes() not in held_out for contour in whole["X"]])
    return (whole["X"][seen], whole["y"][seen]), (test["X"], test["y"])


def _build(kind: str, points: int, classes: int):
    from torch import nn

    convolutions, pooled, widths = LAYERS[kind]
    layers, channels = [], 2
    for filters, stride in convolutions:
        layers += [nn.Conv1d(channels, filters, 5, stride, padding=2), nn.ReLU()]
        channels, points = filters, -(-points // stride)
    if pooled:
        layers, points = [*layers, nn.MaxPool1d(2)], points // 2
    layers, size = layers + [nn.Flatten()] * bool(convolutions), channels * points
    for width in widths:
        layers, size = [*layers, nn.Linear(size, width), nn.ReLU()], width
    return nn.Sequential(*layers, nn.Linear(size, classes))


def _train(kind: str, seen: tuple, test: tuple, path: Path, args: argparse.Namespace) -> float:
    """Write the network, and return its accuracy on the test contours."""
    import torch

    torch.manual_seed(args.seed)
    points = seen[0].shape[1] // 2
    shape = (-1, 2, points) if LAYERS[kind][0] else (-1, 2 * points)
    x, test_x = (torch.tensor(part[0], dtype=torch.float32).reshape(shape) for part in (seen, test))
    y, test_y = (torch.tensor(part[1], dtype=torch.int64) for part in (seen, test))
    model = _build(kind, points, int(max(y.max(), test_y.max())) + 1)
    optimiser = torch.optim.AdamW(model.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.steps)
    for batch in torch.randint(len(x), (args.steps, BATCH)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
        schedule.step()
    # The newer exporter needs a further package, and gives the same few operators here.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(model.eval(), (x[:1],), path, dynamo=False, opset_version=17)
    return float((model(test_x).argmax(1) == test_y).float().mean())
