"""A network as a DAG of four primitive operations on flat vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import networkx as nx
import numpy as np
from scipy import sparse

from milpverify.arrays import Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class Input:
    """All of the network's inputs, flattened and joined."""


@dataclass(frozen=True, eq=False)
class Affine:
    """y = weights @ (the sources, joined in order) + bias. Sums and concatenations are this too."""

    weights: Sparse
    bias: Floats


@dataclass(frozen=True, eq=False)
class Relu:
    """y = max(source, 0)."""


@dataclass(frozen=True, eq=False)
class Max:
    """y[i] = the largest of source[windows[i]]. An index of -1 is padding, which never wins."""

    windows: Ints


Operation: TypeAlias = Input | Affine | Relu | Max


@dataclass(frozen=True, eq=False)
class Node:
    """An operation, the nodes that it reads, its number of values, and its name in the model file."""

    operation: Operation
    sources: tuple[int, ...]
    size: int
    name: str


class Graph:
    """Nodes are numbered in topological order. Node 0 is the input; `output` names the result."""

    def __init__(self, inputs: int) -> None:
        self.dag: nx.DiGraph[int] = nx.DiGraph()
        self.output = 0
        self._add(Input(), (), inputs, "input")

    def __getitem__(self, index: int) -> Node:
        node: Node = self.dag.nodes[index]["node"]
        return node

    def affine(self, sources: Sequence[int], weights: Floats | Sparse, bias: Floats, name: str = "") -> int:
        matrix = sparse.csr_array(weights, dtype=np.float64)
        return self._add(Affine(matrix, np.asarray(bias, np.float64)), tuple(sources), matrix.shape[0], name)

    def relu(self, source: int, name: str = "") -> int:
        return self._add(Relu(), (source,), self[source].size, name)

    def max(self, source: int, windows: Ints, name: str = "") -> int:
        return self._add(Max(np.asarray(windows)), (source,), len(windows), name)

    def live(self) -> Iterator[tuple[int, Node]]:
        """The input and the nodes that the output depends on, in topological order."""
        for index in sorted(nx.ancestors(self.dag, self.output) | {0, self.output}):
            yield index, self[index]

    def _add(self, operation: Operation, sources: tuple[int, ...], size: int, name: str) -> int:
        index = self.output = len(self.dag)
        self.dag.add_node(index, node=Node(operation, sources, size, name))
        self.dag.add_edges_from((source, index) for source in sources)
        return index
