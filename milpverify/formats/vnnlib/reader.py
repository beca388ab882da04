"""A VNN-LIB file, version 1.0 or 2.0, as a property of one network."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from milpverify.errors import InputError
from milpverify.formats.text import read_text
from milpverify.formats.vnnlib.cases import cases
from milpverify.formats.vnnlib.formula import Atom, Formula
from milpverify.formats.vnnlib.syntax import Malformed, expressions, shown
from milpverify.formats.vnnlib.variables import Variables
from milpverify.network.model import Network
from milpverify.properties import Case

MAX_BYTES = 64 << 20
"""After decompression: four times the box of a 224 x 224 colour image."""

_WITHOUT_EFFECT = {"set-logic", "set-info", "set-option", "check-sat", "get-model", "get-value", "exit"}


@dataclass(frozen=True, eq=False)
class Property:
    """A property describes the violation: it is `sat` if any of its cases is.

    The cases are made as they are asked for, so a missing bound or a limit of the expansion is an
    `InputError` from the iterator. Where every box is empty there are no cases.
    """

    name: str
    formula: Formula

    @property
    def variables(self) -> Variables:
        return self.formula.variables

    def cases(self) -> Iterator[Case]:
        """Each box with its goal, which is on the model's real outputs."""
        return self._expand(lambda atom: True)

    def input_cases(self) -> Iterator[Case]:
        """The input set: the cases that remain if every condition that names an output is true."""
        return self._expand(self.formula.on_inputs)

    def _expand(self, keep: Callable[[Atom], bool]) -> Iterator[Case]:
        try:
            yield from cases(self.formula, self.formula.simplified(keep))
        except Malformed as fault:
            raise InputError(f"{self.name}: {fault}") from None


def read_property(path: str | Path, network: Network) -> Property:
    return parse_property(read_text(path, MAX_BYTES), network, str(path))


def parse_property(text: str, network: Network, name: str = "property") -> Property:
    variables = Variables(network.inputs, network.outputs)
    formula = Formula(variables)
    asserted = False
    try:
        for command in expressions(text):
            match command.head:
                case "assert":
                    formula.add(command.arguments(1, 1)[0], command.line)
                    asserted = True
                case "declare-const" | "declare-fun":
                    variables.declare_constant(command)
                case "declare-network":
                    variables.declare_network(command, network)
                case "vnnlib-version":
                    if not re.fullmatch(r"<?[12]\.\d+>?", version := command.words(1, 1)[0]):
                        raise Malformed(f"version {shown(version)} is not supported", command.line)
                case other if other not in _WITHOUT_EFFECT:
                    raise Malformed(f"expected a declaration or assert, not {shown(other)}", command.line)
        variables.check_outputs(network)
    except Malformed as fault:
        raise InputError(f"{name}: {fault}") from None
    if not asserted:
        raise InputError(f"{name}: there is no assertion in it")
    return Property(name, formula)
