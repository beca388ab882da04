"""A circuit made ready for bounding, and the smaller circuits that remain once neurons are decided."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
from scipy import sparse

from milpverify.arrays import Bools, Floats, Ints, Sparse
from milpverify.bounding import sweeps
from milpverify.bounding.program import Program, Rows, Sheet, pack, single, workspace
from milpverify.jit import kernel
from milpverify.network.circuit import Circuit
from milpverify.regions import Region

NEURON_COST = 30  # a neuron's elementwise work, in multiply-adds
FLAT_WORTH = 3  # flattening can square the number of weights, and is given up at this many times the work


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A program and its rows. Variable i is variable `origin[i]` of its source, divided by `scale[i]`."""

    program: Program
    rows: Rows
    origin: Ints
    scale: Floats

    @cached_property
    def fast(self) -> Program:
        return single(self.program)

    @property
    def size(self) -> int:
        return len(self.origin)

    def unstable(self, low: Floats, high: Floats) -> Bools:
        return self.program.relu & (low < 0) & (high > 0)

    def matrix(self, high: Floats) -> Sparse:
        """The neurons' rows, with no weight on the ReLUs that these upper bounds switch off."""
        starts, columns, weights = self.rows
        alive = ~(self.program.relu & (high <= 0))
        shape = (self.size - self.program.inputs, self.size)
        return sparse.csr_array((weights * alive[columns], columns, starts[self.program.inputs :]), shape)

    def sheet(self, low: Floats, high: Floats) -> Sheet:
        """This thread's exact sheet, with these bounds in every lane, or with a row of them in each."""
        sheet = workspace(self.program).exact
        for plane, bounds in ((sheet.low, low), (sheet.high, high)):
            plane[: self.size] = bounds[:, None] if bounds.ndim == 1 else bounds.T
        return sheet

    def carry(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds on the source's variables, as bounds on these."""
        return low[self.origin] / self.scale, high[self.origin] / self.scale

    def reduced(
        self, low: Floats, high: Floats, pinned: Bools, rescale: bool = False, flatten: bool = False
    ) -> "Relaxation":
        """Only the pinned neurons, an output among them, and the unstable ones that they depend on.

        Dead neurons and inputs fixed at zero go. Linear neurons are substituted where that saves work, or
        all of them with `flatten` unless that costs far more.
        With `rescale`, powers of two bring each neuron's range near 1.
        """
        program, inputs = self.program, self.program.inputs
        needed = pinned.copy()
        zero = program.relu & (high <= 0)
        zero[:inputs] = (low[:inputs] == 0) & (high[:inputs] == 0)
        needed[:inputs] = ~zero[:inputs]
        needed[0] |= not needed[:inputs].any()
        zero[0] &= not needed[0]
        keep, entries = _plan(self.rows, program.layers, needed, self.unstable(low, high), zero, flatten)
        origin = np.flatnonzero(keep)
        index = np.where(keep, np.cumsum(keep) - 1, -1)
        first = int(keep[:inputs].sum())

        sheet = self.sheet(low, high)
        sweeps.intervals(program, sheet)
        through = (~keep & ~zero).astype(float)
        self.sheet(through, through).multiplier[: self.size] = 0
        rows = Rows(np.zeros(len(origin) + 1, int), np.empty(entries, int), np.empty(entries))
        bias, error = np.zeros(len(origin)), np.zeros(len(origin))
        fits = sweeps.absorb(
            program._replace(relu=np.ones(self.size, bool)),
            workspace(program),
            origin[first:],
            np.where(zero, -1, index),
            rows.starts[first:],
            rows.columns,
            rows.weights,
            bias[first:],
            error[first:],
        )
        if not fits:
            raise FloatingPointError("the bounds overflow")
        rows = Rows(rows.starts, rows.columns[: rows.starts[-1]], rows.weights[: rows.starts[-1]])
        rivals = np.where(program.rivals[origin] < 0, -1, index[program.rivals[origin]])
        rivals[(rivals < 0).any(axis=1)] = -1
        scale = np.ones(len(origin))
        if rescale:
            width = np.maximum((high - low)[origin], 1e-6 * np.maximum(-low, high)[origin])
            scale[first:] = np.ldexp(1.0, np.clip(np.frexp(width[first:])[1], -300, 300))
            rows.weights[:] *= scale[rows.columns] / np.repeat(scale, np.diff(rows.starts))
            rivals[(scale[rivals] != scale[:, None]).any(axis=1)] = -1
        layers = np.unique(np.searchsorted(origin, program.layers))
        packed = pack(rows, layers, program.relu[origin], rivals, bias / scale, error / scale)
        return Relaxation(packed, rows, origin, scale)


@kernel
def _plan(
    rows: Rows, layers: Ints, needed: Bools, unstable: Bools, zero: Bools, flatten: bool
) -> tuple[Bools, int]:
    """Which variables to keep, and a bound on the number of weights that then remain.

    Tries substituting the linear neurons of all layers, of all but the first, of none, and of all but
    those where rows have grown long. The last keeps a deep circuit's weights linear in its depth.
    """
    size = len(needed)
    used = needed.copy()
    for v in range(size - 1, -1, -1):
        if used[v]:
            for k in range(rows.starts[v], rows.starts[v + 1]):
                used[rows.columns[k]] |= not zero[rows.columns[k]]
    best, best_work, best_entries = used, inf, 0
    for plan in range(4):
        # A value is written in `length` kept variables at most, and in none before the `earliest`.
        keep, length, earliest = np.zeros(size, np.bool_), np.zeros(size, np.int64), np.zeros(size, np.int64)
        entries = kept = 0
        for layer in range(len(layers) - 1):
            width = longest = 0
            for v in range(layers[layer], layers[layer + 1]):
                earliest[v] = kept
                for k in range(rows.starts[v], rows.starts[v + 1] if used[v] else 0):
                    if length[rows.columns[k]]:
                        length[v] += length[rows.columns[k]]
                        earliest[v] = min(earliest[v], earliest[rows.columns[k]])
                length[v] = min(length[v], kept - earliest[v])
                width, longest = width + used[v], max(longest, length[v])
            long = longest > width + (2 * width * (width + NEURON_COST)) ** 0.5
            whole = layer == 0 or (False, layer == 1, True, long)[plan]
            for v in range(layers[layer], layers[layer + 1]):
                keep[v] = used[v] and (needed[v] or unstable[v] or whole)
                if keep[v]:
                    entries += length[v]
                    length[v], earliest[v] = 1, kept
                    kept += 1
                if zero[v]:
                    length[v] = 0
        work = (entries + NEURON_COST * kept) / (FLAT_WORTH if flatten and plan == 0 else 1)
        if work < best_work:
            best, best_work, best_entries = keep, work, entries
    return best, best_entries


@dataclass(frozen=True, eq=False)
class Frame:
    """The kernels' coordinates, x = shift + unit * d, in which the balls are unweighted and round 0."""

    shift: Floats
    unit: Floats
    size: float

    @classmethod
    def of(cls, region: Region) -> "Frame":
        shift = region.centre
        extent = (np.maximum(region.high - shift, shift - region.low) * region.weights).max(initial=0)
        size = float(np.ldexp(1.0, np.frexp(extent)[1]))
        return cls(shift, size / region.weights, size)

    def box(self, region: Region) -> tuple[Floats, Floats]:
        return (region.low - self.shift) / self.unit, (region.high - self.shift) / self.unit

    def radii(self, region: Region) -> Floats:
        """The L0, L1 and squared L2 limits. A limit of zero is raised a little, to be divided by."""
        count = np.floor(region.l0) if region.l0 < len(self.shift) else inf
        return np.maximum([count, region.l1 / self.size, (region.l2 / self.size) ** 2], 1e-9)

    def point(self, step: Floats) -> Floats:
        return self.shift + self.unit * step


def relax(circuit: Circuit, frame: Frame | None = None) -> Relaxation:
    """The whole circuit as a program, in the frame's coordinates."""
    inputs, weights = circuit.inputs, circuit.weights
    size = inputs + circuit.size
    bias, error, data = np.zeros(size), np.zeros(size), weights.data
    bias[inputs:] = circuit.bias
    rivals = np.vstack([np.full((inputs, 2), -1), circuit.rivals]).astype(int)
    if frame is not None:
        shift, unit = np.zeros(size), np.ones(size)
        shift[:inputs], unit[:inputs] = frame.shift, frame.unit
        moved = abs(weights) @ np.abs(shift)
        error[inputs:] = (moved + (moved > 0) * np.abs(circuit.bias)) * (inputs + 2) * 2.0**-52
        bias[inputs:] += weights @ shift
        data = data * unit[weights.indices]
        rivals[(rivals < inputs).any(axis=1)] = -1
    rows = Rows(np.r_[np.zeros(inputs, int), weights.indptr], weights.indices.astype(int), data)
    relu = np.r_[np.zeros(inputs, bool), circuit.kinds.rectified]
    program = pack(rows, np.r_[0, inputs + circuit.starts].astype(int), relu, rivals, bias, error)
    return Relaxation(program, rows, np.arange(size), np.ones(size))
