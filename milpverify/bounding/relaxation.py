"""A circuit made ready for bounding."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import sparse

from milpverify import allowances
from milpverify.activations import Kind, Kinds
from milpverify.arrays import Floats, Ints, Sparse
from milpverify.bounding import sweeps
from milpverify.bounding.frame import Frame
from milpverify.bounding.program import Program, Rows, pack
from milpverify.bounding.workspace import Batch, workspace
from milpverify.network.circuit import Circuit


class Bounds(NamedTuple):
    """On the z of each variable, or on that of a row of boxes."""

    low: Floats
    high: Floats

    def copy(self) -> "Bounds":
        return Bounds(self.low.copy(), self.high.copy())


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A program and its rows. Variable i is variable `origin[i]` of its source, divided by `scale[i]`."""

    program: Program
    rows: Rows
    kinds: Kinds
    origin: Ints
    scale: Floats

    @cached_property
    def fast(self) -> Program:
        return self.program.in_float32()

    @property
    def size(self) -> int:
        return len(self.origin)

    @property
    def inputs(self) -> int:
        return self.program.inputs

    @property
    def margins(self) -> slice:
        """The outputs, which in a search are the goal's margins."""
        return slice(self.size - self.program.outputs, self.size)

    def matrix(self, high: Floats) -> Sparse:
        """The neurons' rows, with no weight on the values that these upper bounds make zero."""
        starts, columns, weights = self.rows
        entries = weights * ~self.kinds.zero(high)[columns], columns, starts[self.inputs :]
        return sparse.csr_array(entries, (self.size - self.inputs, self.size))

    def batch(self, bounds: Bounds, allowance: Floats | None = None, facets: int = 0) -> Batch:
        """This thread's exact batch, with these bounds in every lane, or with a row of them in each.

        Without an allowance, no bound is proved until a kernel has worked one out.
        """
        batch = workspace(self.size, facets).exact
        for lanes, ends in ((batch.low, bounds.low), (batch.high, bounds.high)):
            lanes[: self.size] = ends[:, None] if ends.ndim == 1 else ends.T
        batch.allowance[: self.size] = inf if allowance is None else allowance[:, None]
        return batch

    def first_lane(self, batch: Batch) -> Bounds:
        return Bounds(batch.low[: self.size, 0], batch.high[: self.size, 0]).copy()

    def unbounded(self, low: Floats, high: Floats) -> Bounds:
        """Bounds that say nothing beyond this box of inputs, or beyond a row of boxes."""
        rest = np.full((*low.shape[:-1], self.size - low.shape[-1]), inf)
        return Bounds(np.concatenate([low, -rest], axis=-1), np.concatenate([high, rest], axis=-1))

    def intervals(self, bounds: Bounds) -> Bounds:
        return self.intervals_and_allowance(bounds)[0]

    def intervals_and_allowance(self, bounds: Bounds) -> tuple[Bounds, Floats]:
        """Bounds tightened by interval arithmetic, and each row's allowance for rounding within them."""
        bounds, allowance = bounds.copy(), np.empty(self.size)
        sweeps.intervals(self.program, *bounds, allowance)
        return bounds, allowance

    def with_halves(self, both_ways: Ints) -> "Relaxation":
        """The same with each of these inputs written as a falling half plus a rising half.

        The falling halves come first, and the rising ones keep the inputs' places.
        """
        count, program, weights = len(both_ways), self.program, self.matrix(np.ones(self.size))
        matrix = sparse.hstack([weights[:, both_ways], weights], format="csr")
        starts = np.r_[np.zeros(count + self.inputs, int), matrix.indptr]
        rows, source = Rows(starts, matrix.indices.astype(int), matrix.data), np.r_[both_ways, : self.size]
        rivals = np.where(
            (program.rivals < self.inputs).any(axis=1, keepdims=True), -1, program.rivals + count
        )
        layers, kinds = np.r_[0, program.layers[1:] + count], self.kinds[source]
        packed = pack(rows, layers, kinds.codes, rivals[source], program.bias[source], program.error[source])
        return Relaxation(packed, rows, kinds, self.origin[source], self.scale[source])

    def carry(self, bounds: Bounds) -> Bounds:
        """Bounds on the source's variables, as bounds on these."""
        return Bounds(bounds.low[self.origin] / self.scale, bounds.high[self.origin] / self.scale)


def relax(circuit: Circuit, frame: Frame | None = None) -> Relaxation:
    """The whole circuit as a program, in the frame's coordinates."""
    inputs, weights = circuit.inputs, circuit.weights
    size = inputs + circuit.size
    bias, error, data = np.zeros(size), np.zeros(size), weights.data
    bias[inputs:] = circuit.bias
    rivals = np.vstack([np.full((inputs, 2), -1), circuit.rivals]).astype(int)
    if frame is not None:
        # weights @ x + bias  =  (weights * unit) @ d + (weights @ shift + bias), whose second sum rounds.
        shift, unit = np.zeros(size), np.ones(size)
        shift[:inputs], unit[:inputs] = frame.shift, frame.unit
        moved = abs(weights) @ np.abs(shift)
        error[inputs:] = (moved + (moved > 0) * np.abs(circuit.bias)) * allowances.sum_rounding(inputs)
        bias[inputs:] += weights @ shift
        data = data * unit[weights.indices]
        rivals[(rivals < inputs).any(axis=1)] = -1
    if circuit.error is not None:
        error[inputs:] += circuit.error
    rows = Rows(np.r_[np.zeros(inputs, int), weights.indptr], weights.indices.astype(int), data)
    kinds = Kinds(np.concatenate([np.full(inputs, Kind.LINEAR), circuit.kinds.codes]))
    program = pack(rows, np.r_[0, inputs + circuit.starts].astype(int), kinds.codes, rivals, bias, error)
    return Relaxation(program, rows, kinds, np.arange(size), np.ones(size))
