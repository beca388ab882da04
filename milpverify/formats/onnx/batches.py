"""Cutting the graph of a whole batch down to that of its first item."""

import numpy as np
from scipy import sparse

from milpverify.arrays import Bools
from milpverify.network.graph import Affine, Graph, Max


def first_item(graph: Graph, inputs: Bools, outputs: Bools) -> Graph | None:
    """The part of the graph that the marked outputs need, if that reads only the marked inputs."""
    nodes = dict(graph.live())
    needed = {index: np.zeros(node.size, bool) for index, node in nodes.items()}
    needed[graph.output] |= outputs
    for index, node in reversed(nodes.items()):
        reads = np.zeros(sum(graph[source].size for source in node.sources), bool)
        if isinstance(node.operation, Affine):
            reads[sparse.csr_array(node.operation.written)[needed[index]].indices] = True
        elif isinstance(node.operation, Max):
            windows = node.operation.windows[needed[index]]
            reads[windows[windows >= 0]] = True
        else:
            reads = needed[index]
        for source in node.sources:
            needed[source] |= reads[: graph[source].size]
            reads = reads[graph[source].size :]
    if (needed[0] & ~inputs).any():
        return None
    needed[0] = inputs
    item, renamed = Graph(int(inputs.sum())), {0: 0}
    for index, node in nodes.items():
        rows = needed[index]
        if not node.sources or not rows.any():
            continue
        sources = [renamed[source] for source in node.sources if source in renamed]
        columns = np.concatenate([needed[source] for source in node.sources])
        if isinstance(node.operation, Affine):
            weights, bias = node.operation.written[rows], node.operation.bias[rows]
            weights = weights[:, columns] if sources else np.zeros((len(bias), item[0].size))
            item.affine(sources or [0], weights, bias, node.name, node.kind)
        elif isinstance(node.operation, Max):
            windows = node.operation.windows[rows]
            renumbered = np.where(windows < 0, -1, np.cumsum(columns)[windows] - 1)
            item.max(sources[0], renumbered, node.name, node.kind)
        else:
            if (columns != rows).any():
                selection = sparse.eye_array(columns.sum(), format="csr")[rows[columns]]
                sources = [item.affine(sources, selection, np.zeros(rows.sum()), node.name, node.kind)]
            item.relu(sources[0], node.name, node.kind)
        renamed[index] = item.output
    return item
