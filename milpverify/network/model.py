"""A loaded network: its mathematics, and the file that witnesses are replayed in."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from milpverify import tuning
from milpverify.errors import InputError
from milpverify.network.circuit import MAX_WEIGHTS, Circuit, Layered
from milpverify.network.execution import RoundedGraph
from milpverify.network.graph import Graph
from milpverify.network.lowering import lower, lower_structured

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


class Output(NamedTuple):
    """One output tensor of the model file: where it lies among the flat outputs, and the head it ends in."""

    name: str
    span: slice
    head: Head

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


class Source(NamedTuple):
    """A model file with several float outputs, from which another choice of them can be read.

    `chosen` says that the user named the output, and that it was not merely taken for the class scores.
    """

    onnx: bytes
    outputs: tuple[str, ...]
    chosen: bool


@dataclass(frozen=True, eq=False)
class Network:
    """The graph computes the scores. The model's outputs are the `tensors`, each after its own head.

    `onnx` is the serialised model with its weights inside, and `output_name` the tensor in it that
    holds the outputs. `input_shapes` are those of one item, without a batch axis. `class_names`
    is empty where the model names no classes. A model with a fixed `batch` is fed that many copies
    of a point. `epsilon` is the relative precision of the coarsest type that the model computes in.
    `rounding` is there only if that type is narrower than float32. `grouped` is as in `lower`.
    """

    name: str
    graph: Graph = field(repr=False)
    tensors: tuple[Output, ...]
    dtype: np.dtype[Any]
    input_shapes: tuple[tuple[int, ...], ...]
    class_names: tuple[Label, ...]
    onnx: bytes = field(repr=False)
    output_name: str
    feeds: tuple[Feed, ...]
    batch: int
    epsilon: float
    source: Source | None = field(default=None, repr=False)
    rounding: RoundedGraph | None = field(default=None, repr=False)
    grouped: bool = field(default=True, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A worker rebuilds the circuit faster than it would receive it."""
        return {
            name: value for name, value in vars(self).items() if name not in ("circuit", "layered", "ideal")
        }

    @cached_property
    def circuit(self) -> Circuit:
        if self.graph.convolved > MAX_WEIGHTS:
            raise InputError(
                f"{self.name}: this needs its convolutions written out, which takes more than "
                f"{MAX_WEIGHTS:,} weights"
            )
        return lower(self.graph, self.grouped)

    @cached_property
    def layered(self) -> Layered:
        """The form that is faster to search."""
        if self.graph.convolved <= tuning.WRITTEN_CONVOLUTIONS:
            return self.circuit
        return lower_structured(self.graph, lambda: self.circuit)

    @cached_property
    def ideal(self) -> "Network":
        """The scores alone, in real arithmetic. It has no file, so its witnesses are checked in float64."""
        return replace(
            self,
            tensors=(Output("scores", slice(0, self.outputs), "identity"),),
            dtype=np.dtype(np.float64),
            onnx=b"",
            epsilon=float(np.finfo(np.float32).eps),
            source=None,
            rounding=None,
        )

    @property
    def head(self) -> Head | Literal["mixed"]:
        """The head of the one output tensor. Several tensors are `mixed` unless none has a head."""
        if len(self.tensors) > 1 and any(tensor.head != "identity" for tensor in self.tensors):
            return "mixed"
        return self.tensors[0].head

    @property
    def inputs(self) -> int:
        return self.graph[0].size

    @property
    def outputs(self) -> int:
        return self.graph[self.graph.output].size
