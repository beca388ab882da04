"""The root of a search: the circuit of the goal's margins, bounded over the whole region."""

from dataclasses import replace
from math import inf

import numpy as np
from scipy import sparse

from milpverify.activations import Kind, Kinds
from milpverify.arrays import Bools, Floats
from milpverify.bounding.energy import energy_cuts
from milpverify.bounding.forward import forward_bounds, is_deep
from milpverify.bounding.propagate import METHODS, Bounds, interval_floor, tighten, unbounded
from milpverify.bounding.relaxation import Frame, relax
from milpverify.network.circuit import Circuit, margin_circuit
from milpverify.problem import Problem
from milpverify.properties import Conjunction, Goal
from milpverify.regions import Region

LOOSE = 0.06  # the share of unstable neurons at which a deep circuit is worth back-substitution too
CROWDED = 100  # unstable neurons in a deep circuit, from which they are worth a cut


def out_of_reach(problem: Problem) -> bool:
    """Whether intervals alone rule out every disjunct. Unlike a search, they need no bounded region."""
    margins, edges, strict = margin_circuit(problem.circuit, problem.goal)
    floor = interval_floor(margins, problem.region)
    return bool(np.logical_or.reduceat((floor > 0) | (strict & (floor >= 0)), edges[:-1]).all())


def _hardest_last(conjunction: Conjunction, x: Floats, y: Floats) -> Conjunction:
    """A cell steers by its last margin, so that should be the one that is furthest from met."""
    order, inputs = conjunction.margins(x, y).argsort(), conjunction.inputs
    outputs, offset, strict = conjunction.outputs[order], conjunction.offset[order], conjunction.strict[order]
    return Conjunction(outputs, offset, strict, None if inputs is None else inputs[order])


class Root:
    """Disjunct i is the outputs edges[i]:edges[i + 1] of `margins`. `bounds` are the relaxation's."""

    def __init__(self, circuit: Circuit, goal: Goal, region: Region) -> None:
        self.region, self.frame = region, Frame.of(region)
        if any(len(conjunction.offset) > 1 for conjunction in goal):
            scores = circuit.forward(region.centre)
            goal = tuple(_hardest_last(conjunction, region.centre, scores) for conjunction in goal)
        self.margins, self.edges, self.strict = margin_circuit(circuit, goal)
        self.relaxation = relax(self.margins, self.frame)
        self.bounds = unbounded(self.relaxation, *self.frame.box(region))
        if self.strict.any():
            # Moving into the frame rounds, which would hide a margin that is exactly 0 at least.
            self.bounds.low[-len(self.strict) :] = interval_floor(self.margins, region)

    @property
    def unstable(self) -> int:
        return int(self.relaxation.unstable(*self.bounds).sum())

    @property
    def is_shallow(self) -> bool:
        """Whether all unstable ReLUs are in the first layer, where no method can tighten them."""
        return not self.relaxation.unstable(*self.bounds)[self.relaxation.program.layers[2] :].any()

    def worst(self) -> Floats:
        """For each disjunct, the highest lower bound of its margins; inf if one of them cannot be met."""
        low, high = self.bounds
        never = (
            (low > high).any()
            | (low > 0)[-len(self.strict) :]
            | (self.strict & (low >= 0)[-len(self.strict) :])
        )
        return np.maximum.reduceat(np.where(never, inf, low[-len(self.strict) :]), self.edges[:-1])

    @property
    def is_open(self) -> bool:
        return bool(self.worst().min() < inf)

    def rows_of(self, disjuncts: Bools) -> Bools:
        """Which variables are the margins of these disjuncts."""
        hidden = np.zeros(self.relaxation.size - len(self.strict), bool)
        return np.concatenate([hidden, np.repeat(disjuncts, np.diff(self.edges))])

    def tighten(self, method: str, deadline: float) -> None:
        """Apply one of METHODS to the unstable neurons and the open margins."""
        if self.is_open:
            radii, wanted = self.frame.radii(self.region), self.rows_of(self.worst() < inf)
            self.bounds = tighten(self.relaxation, self.bounds, radii, method, wanted, deadline)

    def tighten_deep(self, deadline: float) -> bool:
        """Bound a deep, narrow circuit in the way that suits it. False, with nothing done, for any other."""
        if not (self.is_open and is_deep(self.margins)):
            return False
        self.bounds = forward_bounds(self.margins, self.frame, self.region)
        self.tighten(METHODS[self.unstable > LOOSE * self.margins.size], deadline)
        if self.is_open and self.unstable > CROWDED:
            self._add_cuts()
        return True

    def _add_cuts(self) -> None:
        """Start each disjunct with a cut, which every point meets, taken at its most promising corner."""
        circuit, region, hidden = self.margins, self.region, self.margins.size - self.margins.outputs
        middle = region.low / 2 + region.high / 2
        corners = np.tile(middle, (len(self.edges) - 1, 1))
        if region.is_box:
            moved = np.where(np.eye(circuit.inputs, dtype=bool), region.high, middle)
            rise = (circuit.forward(moved) - circuit.forward(middle))[:, self.edges[1:] - 1]
            corners = np.where(rise.T > 0, region.low, region.high)
        with np.errstate(all="ignore"):
            cuts = energy_cuts(circuit, region, self.bounds, corners)
        if cuts is None:
            return
        places = hidden + self.edges[:-1]
        order = np.insert(np.arange(circuit.size), places, circuit.size + np.arange(len(places)))
        rows = sparse.csr_array(np.pad(cuts.rows, ((0, 0), (0, circuit.outputs))))
        weights = sparse.vstack([circuit.weights, rows], format="csr")[order]
        weights.resize((len(order), circuit.inputs + len(order)))
        self.margins = replace(
            circuit,
            weights=weights,
            bias=np.insert(circuit.bias, places, cuts.bias),
            kinds=Kinds(np.insert(circuit.kinds.codes, places, Kind.LINEAR)),
            starts=np.append(circuit.starts[:-1], len(order)),
            rivals=np.insert(circuit.rivals, places, -1, axis=0),
        )
        self.strict = np.insert(self.strict, self.edges[:-1], False)
        self.edges = self.edges + np.arange(len(self.edges))
        self.relaxation = relax(self.margins, self.frame)
        (low, high), at = self.bounds, circuit.inputs + places
        self.bounds = Bounds(np.insert(low, at, cuts.least), np.insert(high, at, 0.0))
