"""Train classifiers on DIR/contours/NAME.npz or DIR/images/NAME.npz, less the rows of NAME_test.npz."""

import argparse
import warnings
from importlib.util import find_spec
from math import isqrt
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

IMAGE_LAYERS = {"dense2x100": ([], False, [100] * 2), "convsmall": ([(16, 2), (32, 2)], False, [100])}
"""The same for square grey images. These are the shapes of ERAN's `3_100` and `convSmall`."""

BATCH, RATE, DECAY = 64, 2e-3, 1e-2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="the data set, such as mnist or mpeg7")
    study.add_data(parser)
    add("--images", action="store_true", help="train on images/ and write there, not on contours/ for nets/")
    add("--out", type=Path, metavar="DIR", help="for NAME_ARCHITECTURE.onnx")
    add("--architectures", type=study.names, metavar="LIST", help=", ".join(LAYERS | IMAGE_LAYERS))
    add("--steps", type=positive_integer, default=5000, metavar="N", help="of AdamW (default: 5000)")
    add("--seed", type=study.seed, default=0, metavar="N", help="any other than 0 is added to the file names")


def run(args: argparse.Namespace) -> int:
    known, source, target = (
        (IMAGE_LAYERS, "images", "images") if args.images else (LAYERS, "contours", "nets")
    )
    if unknown := set(kinds := args.architectures or list(known)) - set(known):
        raise InputError(f"there is no architecture {min(unknown)}; use {', '.join(known)}")
    folder, suffix = args.out or args.data / target, f"_seed{args.seed}" if args.seed else ""
    paths = {kind: folder / f"{args.name}_{kind}{suffix}.onnx" for kind in kinds}
    for path in filter(Path.exists, paths.values()):
        raise InputError(f"{path}: it exists; remove it, or choose another --seed or --out")
    seen, test = split(args.data / source, args.name)
    if not find_spec("torch"):
        raise InputError("training needs PyTorch: install milpverify with the extra [experiments]")
    folder.mkdir(parents=True, exist_ok=True)
    for kind, path in paths.items():
        print(f"{path}: {_train(kind, seen, test, path, args):.1%} of the test samples are right")
    return 0


def split(folder: Path, name: str) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Samples and classes for training, and for testing. No copy of a test sample is trained on."""
    whole, test = (np.load(folder / f"{name}{part}.npz") for part in ("", "_test"))
    held_out = {sample.tobytes() for sample in test["X"]}
    seen = np.array([sample.tobytes() not in held_out for sample in whole["X"]])
    return (whole["X"][seen], whole["y"][seen]), (test["X"], test["y"])


def _build(kind: str, shape: tuple[int, ...], classes: int):
    import torch
    from torch import nn

    convolutions, pooled, widths = (LAYERS | IMAGE_LAYERS)[kind]
    layers, channels = [], shape[0]
    for filters, stride in convolutions:
        if kind in LAYERS:
            layers += [nn.Conv1d(channels, filters, 5, stride, padding=2), nn.ReLU()]
        else:
            layers += [nn.Conv2d(channels, filters, 4, stride), nn.ReLU()]
        channels = filters
    layers += [nn.MaxPool1d(2)] * pooled + [nn.Flatten()] * bool(convolutions)
    size = nn.Sequential(*layers)(torch.zeros(1, *shape)).numel()
    for width in widths:
        layers, size = [*layers, nn.Linear(size, width), nn.ReLU()], width
    return nn.Sequential(*layers, nn.Linear(size, classes))


def _train(kind: str, seen: tuple, test: tuple, path: Path, args: argparse.Namespace) -> float:
    """Write the network, and return its accuracy on the test contours."""
    import torch

    torch.manual_seed(args.seed)
    size = seen[0][0].size
    shape = (2, size // 2) if kind in LAYERS else (1, isqrt(size), isqrt(size))
    shape = shape if (LAYERS | IMAGE_LAYERS)[kind][0] else (size,)
    x, test_x = (torch.tensor(part[0], dtype=torch.float32).reshape(-1, *shape) for part in (seen, test))
    y, test_y = (torch.tensor(part[1], dtype=torch.int64) for part in (seen, test))
    model = _build(kind, shape, int(max(y.max(), test_y.max())) + 1)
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
