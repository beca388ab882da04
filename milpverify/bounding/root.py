"""The root of a search: the circuit of all the goal's margins over the whole region, and its methods."""

from dataclasses import replace
from math import inf

import numpy as np
from scipy import sparse

from milpverify import tuning
from milpverify.activations import Kind, Kinds
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.energy import energy_cuts
from milpverify.bounding.forward import forward_bounds
from milpverify.bounding.frame import Frame
from milpverify.bounding.lanes import LANES
from milpverify.bounding.methods import Cell, Tightened
from milpverify.bounding.propagate import back_substitute, interval_floor
from milpverify.bounding.relaxation import Bounds, relax
from milpverify.network.circuit import Circuit, Layered, margin_circuit
from milpverify.problem import Problem
from milpverify.properties import Conjunction, Goal
from milpverify.regions import Region


def out_of_reach(problem: Problem) -> bool:
    """Whether intervals alone rule out every disjunct. Unlike a search, they need no bounded region."""
    if not isinstance(problem.circuit, Circuit):
        return False
    margins, edges, strict = margin_circuit(problem.circuit, problem.goal)
    floor = interval_floor(margins, problem.region)
    return bool(np.logical_or.reduceat(cannot_be_met(floor, strict), edges[:-1]).all())


def cannot_be_met(floor: Floats, strict: Bools) -> Bools:
    return (floor > 0) | (strict & (floor >= 0))


def hardest_last(goal: Goal, circuit: Layered, region: Region) -> Goal:
    """A branch steers by its last margin, so that should be the one that is furthest from met."""
    if all(len(conjunction.offset) <= 1 for conjunction in goal):
        return goal
    scores = circuit.forward(region.centre)
    return tuple(_by_margin(conjunction, region.centre, scores) for conjunction in goal)


def _by_margin(conjunction: Conjunction, x: Floats, y: Floats) -> Conjunction:
    order, inputs = conjunction.margins(x, y).argsort(), conjunction.inputs
    outputs, offset, strict = conjunction.outputs[order], conjunction.offset[order], conjunction.strict[order]
    return Conjunction(outputs, offset, strict, None if inputs is None else inputs[order])


class Root(Cell):
    """The outputs of `circuit` are the margins, and disjunct k has those in edges[k]:edges[k + 1].

    Bounds on the circuit's neurons may be `known` already. A method may use this many `threads`.
    """

    threads = 1

    def __init__(
        self, circuit: Circuit, edges: Ints, strict: Bools, region: Region, known: Bounds | None = None
    ) -> None:
        self.region, self.frame = region, Frame.of(region)
        self.circuit, self.edges, self.strict = circuit, edges, strict
        view = relax(circuit, self.frame)
        super().__init__(view, view.unbounded(*self.frame.box(region)), self.frame.balls(region), None)
        if known is not None:
            self.bounds.low[view.inputs :], self.bounds.high[view.inputs :] = known
        elif strict.any():
            # Moving into the frame rounds, which would hide that a margin is never below exactly 0.
            self.bounds.low[view.margins] = interval_floor(circuit, region)

    @classmethod
    def of(cls, circuit: Circuit, goal: Goal, region: Region) -> "Root":
        return cls(*margin_circuit(circuit, hardest_last(goal, circuit, region)), region)

    @property
    def is_empty(self) -> bool:
        return not self.margin_bounds().min() < inf

    @property
    def is_shallow(self) -> bool:
        """Whether all unstable neurons are in the first layer, where no method can tighten them."""
        return not self.unstable[self.view.program.layers[2] :].any()

    @property
    def last_unstable(self) -> Ints:
        """As many as one batch can bound at both ends."""
        return np.flatnonzero(self.unstable)[-LANES // 2 :]

    def margin_bounds(self) -> Floats:
        """For each disjunct, the highest lower bound of its margins, or inf if one of them cannot be met."""
        floor = self.bounds.low[self.view.margins]
        never = super().is_empty | cannot_be_met(floor, self.strict)
        return np.maximum.reduceat(np.where(never, inf, floor), self.edges[:-1])

    def margins_of(self, disjuncts: Bools) -> Bools:
        """Which variables are the margins of these disjuncts."""
        hidden = np.zeros(self.view.margins.start, bool)
        return np.concatenate([hidden, np.repeat(disjuncts, np.diff(self.edges))])


def intervals(cell: Cell, deadline: float) -> Tightened:
    return Tightened(cell.view.intervals(cell.bounds))


def deeppoly(root: Root, deadline: float, steps: int = 0, first: int = 0) -> Tightened:
    """Back-substitution from the unstable neurons, and from the margins of the disjuncts that are open."""
    wanted, view = root.margins_of(root.margin_bounds() < inf), root.view
    work = int(root.unstable[first:].sum()) * root.circuit.connections * (1 + steps)
    threads = root.threads if work > tuning.SHARED_ROOT_WORK else 0
    return Tightened(back_substitute(view, root.bounds, root.balls, wanted, steps, deadline, first, threads))


def alpha_crown(root: Root, deadline: float) -> Tightened:
    return deeppoly(root, deadline, tuning.ALPHA_STEPS)


def brief_alpha_crown(root: Root, deadline: float) -> Tightened:
    return deeppoly(root, deadline, tuning.BRIEF_ALPHA_STEPS)


def alpha_margins(root: Root, deadline: float) -> Tightened:
    """Optimise the slopes for the margins, and for the last few unstable neurons as a sample of all."""
    first = root.last_unstable.min(initial=root.view.margins.start)
    return deeppoly(root, deadline, tuning.ALPHA_STEPS, int(first))


def forward_pass(root: Root, deadline: float) -> Tightened:
    low, high = forward_bounds(root.circuit, root.frame, root.region)
    return Tightened(Bounds(np.fmax(low, root.bounds.low), np.fmin(high, root.bounds.high)))


def energy_cut(root: Root, deadline: float) -> Tightened:
    """Give each disjunct one more margin: a cut that every point meets, and that branches then condition on.

    The cut is tightest at the corner of the box towards which the disjunct's last margin falls.
    """
    circuit, region = root.circuit, root.region
    middle = region.low / 2 + region.high / 2
    corners = np.tile(middle, (len(root.edges) - 1, 1))
    if region.is_box:
        moved = np.where(np.eye(circuit.inputs, dtype=bool), region.high, middle)
        rise = (circuit.forward(moved) - circuit.forward(middle))[:, root.edges[1:] - 1]
        corners = np.where(rise.T > 0, region.low, region.high)
    with np.errstate(all="ignore"):
        cuts = energy_cuts(circuit, region, root.bounds, corners)
    if cuts is None:
        return Tightened(root.bounds)
    places = circuit.size - circuit.outputs + root.edges[:-1]
    order = np.insert(np.arange(circuit.size), places, circuit.size + np.arange(len(places)))
    rows = sparse.csr_array(np.pad(cuts.rows, ((0, 0), (0, circuit.outputs))))
    weights = sparse.vstack([circuit.weights, rows], format="csr")[order]
    weights.resize((len(order), circuit.inputs + len(order)))
    root.circuit = replace(
        circuit,
        weights=weights,
        bias=np.insert(circuit.bias, places, cuts.bias),
        kinds=Kinds(np.insert(circuit.kinds.codes, places, Kind.LINEAR)),
        starts=np.append(circuit.starts[:-1], len(order)),
        rivals=np.insert(circuit.rivals, places, -1, axis=0),
    )
    root.strict = np.insert(root.strict, root.edges[:-1], False)
    root.edges = root.edges + np.arange(len(root.edges))
    root.view = relax(root.circuit, root.frame)
    (low, high), variables = root.bounds, circuit.inputs + places
    return Tightened(Bounds(np.insert(low, variables, cuts.least), np.insert(high, variables, 0.0)))
