"""A network's layers and counts, as plain values."""

from milpverify.network.graph import Affine, Max, Relu
from milpverify.network.model import Network
from milpverify.results import Record


def describe(network: Network) -> Record:
    """The layers are the primitive operations that the model was lowered to, numbered from the input."""
    nodes = dict(network.graph.live())
    numbers = {index: number for number, index in enumerate(nodes)}
    layers: list[Record] = [
        {
            "layer": numbers[index],
            "operation": type(node.operation).__name__.lower(),
            "reads": ",".join(str(numbers[source]) for source in node.sources) or None,
            "size": node.size,
            "weights": int(node.operation.weights.count_nonzero())
            if isinstance(node.operation, Affine)
            else None,
            "relus": node.size if isinstance(node.operation, Relu) else None,
            "name": node.name,
        }
        for index, node in nodes.items()
    ]
    return {
        "name": network.name,
        "inputs": network.inputs,
        "input_shapes": network.input_shapes,
        "dtype": network.dtype.name,
        "outputs": network.outputs,
        "head": network.head,
        "classes": network.class_names,
        "relus": sum(layer["relus"] or 0 for layer in layers),
        "max_units": sum(node.size for node in nodes.values() if isinstance(node.operation, Max)),
        "weights": sum(layer["weights"] or 0 for layer in layers),
        "layers": layers,
    }
