"""A network as a DAG of four primitive operations on flat vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from milpverify.arrays import Floats, Ints, Sparse
from milpverify.network.circuit import MAX_WEIGHTS
from milpverify.network.convolution import Convolution, Matrix

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Input:
    """All of the network's inputs, flattened and joined."""


@dataclass(frozen=True, eq=False)
class Affine:
    """y = weights @ (the sources, joined in order) + bias. Sums and concatenations are this too."""

    weights: Matrix
    bias: Floats

    @property
    def written(self) -> Floats | Sparse:
        """The weights, with a convolution written out."""
        return self.weights.written_out() if isinstance(self.weights, Convolution) else self.weights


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
    """An operation, the nodes that it reads, its number of values, and its name and kind in the file."""

    operation: Operation
    sources: tuple[int, ...]
    size: int
    name: str
    kind: str


class Graph:
    """Nodes are numbered in topological order. Node 0 is the input; `output` names the result."""

    def __init__(self, inputs: int) -> None:
        self.nodes = [Node(Input(), (), inputs, "input", "Input")]
        self.output = 0

    def __getitem__(self, index: int) -> Node:
        return self.nodes[index]

    def copy(self) -> "Graph":
        """A graph to which nodes can be added without changing this one."""
        other = Graph(self[0].size)
        other.nodes, other.output = self.nodes.copy(), self.output
        return other

    @property
    def dag(self) -> "nx.DiGraph[int]":
        """The live nodes as a networkx graph, each with its `Node` in the attribute "node".

        Convolutions are written out there, unless they are too large for that.
        """
        import networkx as nx  # Importing it takes longer than an easy query does.

        dag: nx.DiGraph[int] = nx.DiGraph()
        is_small = self.convolved <= MAX_WEIGHTS
        for index, node in self.live():
            operation = node.operation
            if is_small and isinstance(operation, Affine) and isinstance(operation.weights, Convolution):
                node = replace(node, operation=Affine(operation.written, operation.bias))
            dag.add_node(index, node=node)
            dag.add_edges_from((source, index) for source in node.sources)
        return dag

    def affine(
        self, sources: Sequence[int], weights: Matrix, bias: Floats, name: str = "", kind: str = ""
    ) -> int:
        if not isinstance(weights, Convolution):
            weights = (sparse.csr_array if sparse.issparse(weights) else np.asarray)(
                weights, dtype=np.float64
            )
        operation = Affine(weights, np.asarray(bias, np.float64))
        return self._add(Node(operation, tuple(sources), len(bias), name, kind or "Affine"))

    def relu(self, source: int, name: str = "", kind: str = "") -> int:
        return self._add(Node(Relu(), (source,), self[source].size, name, kind or "Relu"))

    def max(self, source: int, windows: Ints, name: str = "", kind: str = "") -> int:
        return self._add(Node(Max(np.asarray(windows)), (source,), len(windows), name, kind or "Max"))

    def live(self) -> Iterator[tuple[int, Node]]:
        """The input and the nodes that the output depends on, in topological order."""
        needed = {0, self.output}
        for index in range(self.output, 0, -1):
            if index in needed:
                needed.update(self[index].sources)
        return ((index, self[index]) for index in sorted(needed))

    @property
    def convolved(self) -> int:
        """The multiply-adds of the convolutions that the output depends on."""
        maps = (node.operation.weights for _, node in self.live() if isinstance(node.operation, Affine))
        return sum(weights.size for weights in maps if isinstance(weights, Convolution))

    def _add(self, node: Node) -> int:
        self.output = len(self.nodes)
        self.nodes.append(node)
        return self.output
