"""A network's layers, as `inspect` lists them."""

from itertools import groupby
from typing import NamedTuple

from milpverify.network.convolution import Convolution
from milpverify.network.graph import Affine, Max, Node, Relu
from milpverify.network.model import Network


class LayerRow(NamedTuple):
    """An operator of the model file, its number of values, and its ReLUs and non-zero weights."""

    name: str
    kind: str
    size: int
    relus: int
    weights: int


def describe(network: Network) -> list[LayerRow]:
    """The input, then a row per layer. Operators that only move, scale or shift values have none."""
    rows = []
    for (name, kind), group in groupby(network.graph.live(), lambda item: (item[1].name, item[1].kind)):
        nodes = [node for _, node in group]
        rows.append(LayerRow(name, kind, nodes[-1].size, sum(map(_relus, nodes)), sum(map(_weights, nodes))))
    return rows


def _relus(node: Node) -> int:
    if isinstance(node.operation, Max):  # The largest of k values takes k - 1.
        return int((node.operation.windows >= 0).sum()) - node.size
    return node.size if isinstance(node.operation, Relu) else 0


def _weights(node: Node) -> int:
    if not isinstance(node.operation, Affine):
        return 0
    weights = node.operation.weights
    return weights.nonzeros if isinstance(weights, Convolution) else int((weights != 0).sum())
