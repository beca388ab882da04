"""A network as a DAG of four primitive operations on flat vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy import sparse

from milpverify.arrays import Floats, Ints, Sparse

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Input:
    """All of the network's inputs, flattened and joined."""


@dataclass(frozen=True, eq=False)
class Affine:
    """y = weights @ (the sources, joined in order) + bias. Sums and concatenations are this too."""

    weights: Floats | Sparse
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

    @property
    def dag(self) -> "nx.DiGraph[int]":
        """The live nodes as a networkx graph, each with its `Node` in the attribute "node"."""
        import networkx as nx  # Importing it takes longer than an easy query does.

        dag: nx.DiGraph[int] = nx.DiGraph()
        for index, node in self.live():
            dag.add_node(index, node=node)
            dag.add_edges_from((source, index) for source in node.sources)
        return dag

    def affine(
        self, sources: Sequence[int], weights: Floats | Sparse, bias: Floats, name: str = "", kind: str = ""
    ) -> int:
        convert = sparse.csr_array if sparse.issparse(weights) else np.asarray
        operation = Affine(convert(weights, dtype=np.float64), np.asarray(bias, np.float64))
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

    def _add(self, node: Node) -> int:
        self.output = len(self.nodes)
        self.nodes.append(node)
        return self.output
