"""One use of an operator, and the table of operators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from milpverify.formats.onnx.limits import Refusal
from milpverify.formats.onnx.protos import pb
from milpverify.formats.onnx.tape import Array, Tape, Tensor, Variable

ML = "ai.onnx.ml"


@dataclass(frozen=True, eq=False)
class Call:
    """A node with the values of its inputs. `opsets` gives the version of each domain."""

    node: pb.NodeProto
    inputs: list[Any]
    attributes: dict[str, Any]
    opsets: dict[str, int]
    tape: Tape

    @property
    def kind(self) -> str:
        return str(self.node.op_type)

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int = 0) -> Tensor:
        value = self.inputs[position] if self.has(position) else None
        if not isinstance(value, Variable | np.ndarray):
            raise Refusal(f"its input {position} is missing, or is no tensor of numbers")
        return value

    def tensors(self) -> list[Tensor]:
        return [self.tensor(position) for position in range(len(self.inputs))]

    def variable(self, position: int = 0) -> Variable:
        value = self.tensor(position)
        if not isinstance(value, Variable):
            raise Refusal("it is not piecewise linear in the inputs that vary here")
        return value

    def constant(self, position: int, default: Any = None) -> Array:
        if default is not None and not self.has(position):
            return np.asarray(default)
        value = self.tensor(position)
        if isinstance(value, Variable):
            raise Refusal(f"it is piecewise linear only if its input {position} is a constant")
        return value

    def weights(self, position: int, default: Any = None) -> Array:
        return self.constant(position, default).astype(np.float64)

    def numbers(self, name: str, position: int) -> Any:
        """A list that older opsets give as an attribute and newer ones as an input, or None."""
        return self.constant(position).ravel().tolist() if self.has(position) else self.get(name)


Handler: TypeAlias = Callable[[Call], Any]
"""Gives the operator's output, or a tuple of its outputs."""


class Operator(NamedTuple):
    """`folds` says that the handler also takes nodes whose inputs are all constants."""

    handler: Handler
    folds: bool


OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(*kinds: str, domain: str = "", folds: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        OPERATORS.update({(domain, kind): Operator(handler, folds) for kind in kinds})
        return handler

    return register
