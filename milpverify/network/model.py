"""A loaded network: its mathematics, and the file that witnesses are replayed in."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from milpverify.network.circuit import Circuit
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower

Head: TypeAlias = Literal[
    "identity", "softmax", "log_softmax", "sigmoid", "sigmoid_pair", "sigmoid_shares", "tanh"
]
"""A `sigmoid_pair` has the scores (-z, z); `sigmoid_shares` are sigmoids divided by their sum."""

Label: TypeAlias = int | str


class Feed(NamedTuple):
    """One input of the model file, with its batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Network:
    """The graph computes the scores; the model's outputs are the `head` applied to them.

    `onnx` is the serialised model with its weights inside, and `output_name` the tensor in it that
    holds the outputs. `input_shapes` are those of one item, without a batch axis. `class_names`
    is empty where the model names no classes. A model with a fixed `batch` is fed that many copies
    of a point. `epsilon` is the relative precision of the coarsest type that the model computes in.
    `joined` says that the outputs are several tensors end to end, and so are no class scores.
    """

    name: str
    graph: Graph = field(repr=False)
    head: Head
    dtype: np.dtype[Any]
    input_shapes: tuple[tuple[int, ...], ...]
    class_names: tuple[Label, ...]
    onnx: bytes = field(repr=False)
    output_name: str
    feeds: tuple[Feed, ...]
    batch: int
    epsilon: float
    joined: bool

    def __getstate__(self) -> dict[str, Any]:
        """A worker rebuilds the circuit faster than it would receive it."""
        return {name: value for name, value in vars(self).items() if name != "circuit"}

    @cached_property
    def circuit(self) -> Circuit:
        return lower(self.graph)

    @property
    def inputs(self) -> int:
        return self.graph[0].size

    @property
    def outputs(self) -> int:
        return self.graph[self.graph.output].size
