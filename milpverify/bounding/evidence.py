"""Why a cell holds no violation."""

from typing import NamedTuple

from milpverify.arrays import Floats


class Evidence(NamedTuple):
    """The `method` that emptied a cell, and what it has to show.

    `neuron` is the id of a neuron whose proved bounds cross. An id is an index among the circuit's values,
    whatever a cell has substituted or rescaled. `duals` are those of a linear program.
    """

    method: str
    neuron: int | None = None
    duals: Floats | None = None
