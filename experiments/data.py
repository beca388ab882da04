"""A data folder: classifiers in nets/, deep/ and images/, their samples, and known minima in reference/."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import milpverify
from milpverify.arrays import Floats
from milpverify.formats.tables import read_samples
from milpverify.store.files import digest

FOLDERS = ("nets", "deep", "images")
DATASETS = ("mnist", "mpeg7")
ARCHITECTURES = ("fc3x100", "fc3x150", "fc6x100", "conv1", "conv1pool", "conv2pool", "conv3")


@dataclass(frozen=True, eq=False)
class Subject:
    """A network and the samples that it is asked about, which lie within `valid`."""

    name: str
    network: milpverify.Network
    points: Floats
    labels: list | None
    valid: tuple[float, float]
    files: tuple[Path, Path] | None = None

    @cached_property
    def digest(self) -> str:
        return digest(self.network.onnx, self.points, self.labels)

    def sample(self, row: int) -> tuple:
        """The first arguments of `milpverify.attack` and `milpverify.certify`."""
        return self.network, self.points[row], None if self.labels is None else [self.labels[row]]


def subjects(data: Path, patterns: list[str]) -> list[Subject]:
    """The networks that names such as `mnist_fc*` match in the folders. A path stands for itself.

    `mnist_conv1` is tested on contours/mnist_test.npz. One in deep/ with 10 inputs is tested on
    deep/features10_test.npz, and one in images/ on the mnist_test.npz beside it.
    """
    paths = []
    for pattern in patterns:
        if pattern.endswith(".onnx"):
            paths.append(Path(pattern))
            continue
        found = [path for folder in FOLDERS for path in (data / folder).glob(f"{pattern}.onnx")]
        if not found:
            raise milpverify.InputError(
                f"{data}: none of nets/, deep/ and images/ holds a network {pattern}.onnx"
            )
        paths += sorted(found, key=lambda path: (len(path.name), path.name))
    paths = list(dict.fromkeys(paths))
    if len({path.stem for path in paths}) < len(paths):
        raise milpverify.InputError("two of the networks have one name, and tables could not tell them apart")
    return [_load(data, path) for path in paths]


def _load(data: Path, path: Path) -> Subject:
    network = milpverify.load(path)
    if path.parent.name == "deep":
        source, valid = data / "deep" / f"features{network.inputs}_test.npz", (0, 1)
    elif path.parent.name == "images":
        source, valid = path.parent / "mnist_test.npz", (0, 1)
    else:
        source, valid = data / "contours" / f"{path.stem.partition('_')[0]}_test.npz", (-1, 1)
    table = read_samples(source, network)
    labels = None if table.labels is None else list(table.labels)
    return Subject(path.stem, network, table.points, labels, valid, (path, source))
