"""Declarations, checked against the network. Variables are numbered inputs first, then outputs."""

import re
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from milpverify.formats.vnnlib.syntax import Expression, Malformed, shown
from milpverify.network.model import Network

_FLAT_NAME = re.compile(r"([XY])_([0-9]{1,9})")
_INDEXED = re.compile(r"([^\[]+)(?:\[((?:[0-9]{1,9},){0,31}[0-9]{1,9})?\])?")


@dataclass(frozen=True)
class Tensor:
    """A variable of VNN-LIB 2.0. `start` is the number of its first element."""

    name: str
    element_type: str
    shape: tuple[int, ...]
    line: int
    start: int = 0

    @property
    def size(self) -> int:
        return prod(self.shape)


class Variables:
    """The names in scope. Until something is declared, every `X_i` and `Y_j` of the network is."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.network_name: str | None = None
        self.tensors: dict[str, Tensor] = {}
        self._declared: dict[str, int] = {}
        self._named_outputs: set[int] = set()

    def index(self, word: str, line: int) -> int:
        if word in self._declared:
            return self._declared[word]
        if self.tensors:
            return self._element(word, line)
        if self._declared:
            raise Malformed(f"{shown(word)} is neither a number nor a declared variable", line)
        return self._flat(word, line)

    def name(self, index: int) -> str:
        for tensor in self.tensors.values():
            if 0 <= index - tensor.start < tensor.size:
                place = np.unravel_index(index - tensor.start, tensor.shape)
                return f"{tensor.name}[{','.join(map(str, place))}]" if place else tensor.name
        return f"X_{index}" if index < self.inputs else f"Y_{index - self.inputs}"

    def declare_constant(self, command: Expression) -> None:
        """VNN-LIB 1.0: `(declare-const X_0 Real)`, or SMT-LIB's `(declare-fun X_0 () Real)`."""
        if command.head == "declare-fun" and command[2:3] == [[]]:
            del command[2]
        name, sort = command.words(2, 2)
        if self.tensors:
            raise Malformed(f"{command.head} cannot be mixed with declare-network", command.line)
        if sort.lower() != "real":
            raise Malformed(f"{shown(name)} is {shown(sort)}; only Real is supported", command.line)
        self._declared[name] = self._flat(name, command.line)

    def check_outputs(self, network: Network) -> None:
        """A property that names only some of several tensors' values could mean any of those tensors."""
        if len(network.tensors) > 1 and 0 < len(self._named_outputs) < self.outputs:
            raise Malformed(_other_outputs(str(len(self._named_outputs)), network))

    def declare_network(self, command: Expression, network: Network) -> None:
        """VNN-LIB 2.0: the model's inputs in order, then its outputs."""
        name, *parts = command.arguments(3)
        if self.tensors or self._declared:
            raise Malformed("a property may declare only one network", command.line)
        if not isinstance(name, str):
            raise Malformed("declare-network needs a name", command.line)
        self.network_name = name
        found: dict[str, list[Expression]] = {"declare-input": [], "declare-output": []}
        for part in parts:
            if isinstance(part, str):
                raise Malformed(f"unexpected {shown(part)} in declare-network", command.line)
            if part.head not in found:
                raise Malformed(f"{shown(part.head)} is not supported, only inputs and outputs", part.line)
            if part[3:] != ["initialized"]:  # a weight that the model also lists as an input
                found[part.head].append(part)
        inputs, outputs = ([_tensor(part) for part in parts] for parts in found.values())
        if len(inputs) != len(network.input_shapes):
            counts = f"{len(inputs)} input tensors are declared, but {network.name} has"
            raise Malformed(f"{counts} {len(network.input_shapes)}", command.line)
        for tensor, shape in zip(inputs, network.input_shapes, strict=True):
            ours, theirs = ([length for length in each if length != 1] for each in (tensor.shape, shape))
            if tensor.size != prod(shape) or (ours != theirs and min(len(ours), len(theirs)) > 1):
                shapes = f"{list(tensor.shape)}, but {network.name} takes {list(shape)}"
                raise Malformed(f"{shown(tensor.name)} has the shape {shapes}", tensor.line)
        # A classifier may also put out its label, on which there can be no linear condition.
        outputs = [tensor for tensor in outputs if not re.match("u?int|bool|string", tensor.element_type)]
        declared, actual = ([tensor.size for tensor in each] for each in (outputs, network.tensors))
        if sum(declared) != self.outputs or (declared != actual and min(len(declared), len(actual)) > 1):
            raise Malformed(_other_outputs(" + ".join(map(str, declared or [0])), network), command.line)
        start = 0
        for tensor in inputs + outputs:
            if tensor.element_type.lower() not in ("real", network.dtype.name):
                types = f"{shown(tensor.element_type)}, but {network.name} computes in {network.dtype.name}"
                raise Malformed(f"{shown(tensor.name)} is declared as {types}", tensor.line)
            if tensor.name in self.tensors:
                raise Malformed(f"{shown(tensor.name)} is declared twice", tensor.line)
            self.tensors[tensor.name] = replace(tensor, start=start)
            start += tensor.size

    def _flat(self, word: str, line: int) -> int:
        match = _FLAT_NAME.fullmatch(word)
        if not match:
            raise Malformed(f"{shown(word)} is not a number, an input X_i or an output Y_j", line)
        start, count, kind = (0, self.inputs, "in") if match[1] == "X" else (self.inputs, self.outputs, "out")
        if int(match[2]) >= count:
            raise Malformed(f"there is no {word}: the network has {count} {kind}puts", line)
        if match[1] == "Y":
            self._named_outputs.add(int(match[2]))
        return start + int(match[2])

    def _element(self, word: str, line: int) -> int:
        match = _INDEXED.fullmatch(word)
        if not match or match[1] not in self.tensors:
            raise Malformed(f"{shown(word)} is neither a number nor part of a declared real tensor", line)
        tensor, place = self.tensors[match[1]], _integers(match[2])
        if len(place) != len(tensor.shape) or any(map(int.__ge__, place, tensor.shape)):
            raise Malformed(f"{shown(word)} does not fit the shape {list(tensor.shape)}", line)
        offset = 0
        for index, length in zip(place, tensor.shape, strict=True):
            offset = offset * length + index
        return tensor.start + offset


def _other_outputs(declared: str, network: Network) -> str:
    if len(network.tensors) == 1:
        return f"{declared} outputs are declared, but {network.name} has {network.outputs}"
    tensors = ", ".join(f"{tensor.size} in {shown(tensor.name)}" for tensor in network.tensors)
    fix = "declare all of them in that order, or choose one tensor with --output"
    return f"{declared} outputs are declared, but {network.name} has {tensors}: {fix}"


def _tensor(part: Expression) -> Tensor:
    name, typed = part.words(2, 2)
    match = _INDEXED.fullmatch(typed)
    if not match or "[" not in typed or "[" in name:
        raise Malformed(f"expected ({part.head} NAME TYPE [SHAPE])", part.line)
    return Tensor(name, match[1], _integers(match[2]), part.line)


def _integers(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()
