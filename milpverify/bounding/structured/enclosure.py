"""Bounds on all of a structured circuit's neurons over one region, a layer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np
from scipy import sparse

from milpverify import allowances, clock, tuning
from milpverify.activations import Kind, Kinds
from milpverify.arrays import Bools, Floats, Ints, Sparse
from milpverify.bounding.ascent import Span
from milpverify.bounding.frame import Frame
from milpverify.bounding.lanes import LANES
from milpverify.bounding.program import Rows
from milpverify.bounding.structured.links import Links, make_links
from milpverify.bounding.structured.product import Scratch
from milpverify.bounding.structured.substitution import Steps, Variables, bound_costs
from milpverify.bounding.workspace import Batch, make_batch
from milpverify.network.structured import StructuredCircuit
from milpverify.regions import Region
from milpverify.threads import in_threads


class Memory(NamedTuple):
    """What one thread works in. The batch has a row for each input."""

    scratch: Scratch
    batch: Batch


class Prepared:
    """What all regions of one circuit share. Arrays have an entry for each input and each neuron."""

    def __init__(self, circuit: StructuredCircuit) -> None:
        self.inputs, self.size = circuit.inputs, circuit.inputs + circuit.size
        self.layers, self.edges = circuit.layers, np.r_[0, circuit.inputs + circuit.starts]
        self.kinds = Kinds(np.r_[np.full(self.inputs, Kind.LINEAR), circuit.kinds.codes])
        self.bias = np.r_[np.zeros(self.inputs), circuit.bias]
        self.magnitudes = [abs(matrix) for matrix in circuit.matrices]
        self._circuit = proxy(circuit)
        self._spare: list[Memory] = []

    @cached_property
    def links(self) -> Links:
        return make_links(self._circuit)

    @cached_property
    def forward_links(self) -> Links:
        return make_links(self._circuit, forward=True)

    @contextmanager
    def memory(self) -> Iterator[Memory]:
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = Memory(Scratch.of(self.links), make_batch(self.inputs, 1, np.float64))
        yield memory
        self._spare.append(memory)


_PREPARED: WeakKeyDictionary[StructuredCircuit, Prepared] = WeakKeyDictionary()


def cost_rows(costs: Sparse, start: int, stop: int) -> Rows:
    """Some rows of a matrix, for the kernels."""
    starts, columns = (part.astype(np.int32, copy=False) for part in (costs.indptr, costs.indices))
    return Rows(starts[start : stop + 1], columns, costs.data)


def unit_costs(variables: Ints, sign: float, size: int) -> Sparse:
    """A row for each variable, which is its z times the sign."""
    count = len(variables)
    entries = np.full(count, sign), variables.astype(np.int32), np.arange(count + 1, dtype=np.int32)
    return sparse.csr_array(entries, (count, size))


class Enclosure:
    """`known` holds throughout the region. Layer 0 is the input, and a layer needs those before it bounded.

    `reach` is about how many inputs and unstable neurons each neuron depends on, once it has been tightened.
    """

    def __init__(self, circuit: StructuredCircuit, region: Region, threads: int = 1) -> None:
        if circuit not in _PREPARED:
            _PREPARED[circuit] = Prepared(circuit)
        self.circuit, self.region, self.prepared = circuit, region, _PREPARED[circuit]
        self.threads = threads
        size, rest = self.prepared.size, np.full(circuit.size, inf)
        rounding, allowance = allowances.bound_rounding(size), np.full(size, inf)
        allowance[: circuit.inputs] = rounding * (
            np.maximum(-region.low, region.high) + 2 * abs(region.centre)
        )
        self.known = Variables(
            self.prepared.edges,
            self.prepared.kinds.codes,
            self.prepared.bias,
            np.r_[region.low, -rest],
            np.r_[region.high, rest],
            allowance,
            np.ones(size, bool),
            rounding,
        )
        self.reach = np.zeros(size, int)
        self._ends = np.stack([self.known.low, self.known.high])  # of the values, after the activations

    @property
    def last_layer(self) -> int:
        return len(self.circuit.layers)

    @property
    def can_substitute(self) -> bool:
        return self.prepared.size <= tuning.SUBSTITUTED_NEURONS

    @property
    def unstable(self) -> Bools:
        return self.prepared.kinds.unstable(self.known.low, self.known.high)

    def unstable_in(self, layer: int) -> Bools:
        own, activation = self.variables(layer), self.circuit.layers[layer - 1].activation
        low, high = self.known.low[own], self.known.high[own]
        return activation.is_unstable(low, high) if activation else np.zeros(len(low), bool)

    def variables(self, layer: int) -> slice:
        return slice(*self.known.layers[layer : layer + 2].tolist())

    def needed_by(self, costs: Sparse) -> Bools:
        """The variables that these costs depend on, which are functions of the outputs and the inputs."""
        prepared, needed = self.prepared, np.zeros(self.prepared.size)
        needed[costs.indices] = 1
        for layer in range(self.last_layer, 0, -1):
            own = (needed[self.variables(layer)] > 0).astype(float)
            needed[prepared.layers[layer - 1].reads] += prepared.magnitudes[layer - 1].T @ own
            if layer > 1:
                needed[self.variables(layer - 1)] *= self.known.is_live[self.variables(layer - 1)]
        return needed > 0

    def narrow_all(self) -> None:
        for layer in range(1, self.last_layer + 1):
            self.narrow(layer)

    def narrow(self, layer: int) -> None:
        """Interval arithmetic, as in `bounding.intervals`, which also sets the layer's allowances.

        z  =  weights @ middle + bias  ±  |weights| @ radius
        """
        known, own, source = self.known, self.variables(layer), self.prepared.layers[layer - 1]
        (low, high), bias = self._ends[:, source.reads], known.bias[own]
        middle = source.matrix @ (low / 2 + high / 2) + bias
        spans = np.column_stack([high / 2 - low / 2, np.maximum(-low, high)])
        radius, size = (self.prepared.magnitudes[layer - 1] @ spans).T
        size = 2 * (size + abs(bias))
        radius = radius + size * allowances.sum_rounding(self.circuit.matrices[layer - 1].longest_row)
        known.allowance[own] = size * known.rounding
        low, high, rivals = middle - radius, middle + radius, self.circuit.rivals[source.neurons]
        if len(larger := np.flatnonzero(rivals[:, 0] >= 0)):
            least, most = self._ends[:, rivals[larger]].max(axis=2)
            low[larger], high[larger] = np.fmax(low[larger], least), np.fmin(high[larger], most)
        self.intersect(layer, low, high)

    def intersect(self, layer: int, low: Floats, high: Floats) -> None:
        """Take further bounds on a layer. A NaN says nothing."""
        known, own = self.known, self.variables(layer)
        np.fmax(known.low[own], low, out=known.low[own])
        np.fmin(known.high[own], high, out=known.high[own])
        self._take_in(layer)

    def tighten(self, layer: int, wanted: Bools, deadline: float) -> bool:
        """Back-substitution from these of a layer's neurons. False if it is given up for lack of time."""
        known, own, activation = self.known, self.variables(layer), self.circuit.layers[layer - 1].activation
        chosen = own.start + np.flatnonzero(wanted)
        for sign, ends in ((-1.0, known.high), (1.0, known.low)):
            costs = unit_costs(chosen, sign, self.prepared.size)
            bounds, self.reach[chosen] = self.lower_bounds(costs, Span(1, layer + 1), deadline)
            ends[chosen] = sign * np.fmax(sign * ends[chosen], bounds)
            self._take_in(layer)
            if np.isnan(bounds).any():
                return False
            # Nothing depends on the lower bound of a neuron that is zero.
            chosen = chosen[~activation.is_zero(known.high[chosen])] if activation else chosen
        return True

    def interval_bounds(self, costs: Sparse) -> Floats:
        """A lower bound on each cost from those on its own variables."""
        ends = np.where(costs.data > 0, self.known.low[costs.indices], self.known.high[costs.indices])
        terms = sparse.csr_array((costs.data * ends, costs.indices, costs.indptr), costs.shape)
        return np.asarray(
            terms.sum(axis=1) - allowances.sum_rounding(np.diff(costs.indptr)) * abs(terms).sum(axis=1)
        )

    def lower_bounds(self, costs: Sparse, layers: Span, deadline: float) -> tuple[Floats, Ints]:
        """A bound on each cost by substituting these layers, and its reach.

        The bounds that are left are NaN, once their pace shows that they will not be done by the deadline.
        """
        count, began = costs.shape[0], clock.now()
        bounds, reach = np.full(count, np.nan), np.zeros(count, int)
        step = LANES * min(count // (LANES * tuning.STRUCTURED_CHUNKS) + 1, tuning.CHUNK_BATCHES)
        starts, known, links = iter(range(0, count, step)), self.known, self.prepared.links

        def work() -> None:
            with self.prepared.memory() as memory:
                for start in starts:
                    part, rows = slice(start, start + step), cost_rows(costs, start, start + step)
                    bound_costs(links, known, self._steps, *memory, layers, rows, bounds[part], reach[part])
                    # Twice the time is allowed for, since the first chunks may be the slowest.
                    done, now = min(start + self.threads * step, count), clock.now()
                    if now + (now - began) * (count - done) / done / 2 > deadline:
                        return

        in_threads(work, self.threads if count > step else 1)
        return bounds, reach

    @cached_property
    def _steps(self) -> Steps:
        frame = Frame.of(self.region)
        return Steps(frame.shift + 0.0, frame.unit, *frame.box(self.region), frame.balls(self.region))

    def _take_in(self, layer: int) -> None:
        known, own, activation = self.known, self.variables(layer), self.circuit.layers[layer - 1].activation
        for ends, z in zip(self._ends, (known.low, known.high), strict=True):
            ends[own] = activation.value(z[own]) if activation else z[own]
        if activation:
            known.is_live[own] = ~activation.is_zero(known.high[own])
