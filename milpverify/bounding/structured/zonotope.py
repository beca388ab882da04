"""A forward pass through a structured circuit, which bounds all of a layer's neurons at once.

    z  =  centre  +  the sum over generators of  generator * (a number in [-1, 1])  ±  error

Each free input has a generator, and so has each unstable neuron, for its distance from a line. That costs a
pass for each of those, where back-substitution costs two for each neuron that intervals leave undecided.
"""

from typing import NamedTuple

import numpy as np

from milpverify import allowances, clock, tuning
from milpverify.arrays import Bools, Floats, Ints
from milpverify.bounding.ascent import Span
from milpverify.bounding.lanes import LANES, load, store
from milpverify.bounding.structured.enclosure import Enclosure
from milpverify.bounding.structured.links import Links
from milpverify.bounding.structured.product import Scratch, forget, list_touched, push
from milpverify.jit import kernel
from milpverify.threads import in_threads


class Generators(NamedTuple):
    """A generator in each lane, with a row for each of the variables that some of them reach."""

    variables: Ints
    entries: Floats


@kernel
def _advance(
    links: Links,
    scratch: Scratch,
    generators: Generators,
    layer: Span,
    slopes: Floats,
    is_needed: Bools,
    sizes: Floats,
) -> Generators:
    """Multiply a layer's entries by its slopes, and pass them on to the later layers that read it.

    That completes the next layer's entries, whose sizes are added to the rows of `sizes`.
    """
    lanes, count = scratch.coefficients, 0
    for row, v in enumerate(generators.variables):
        slope = slopes[v - layer.start] if v < layer.stop else 1.0
        if slope:
            store(lanes, v, load(generators.entries, row) * slope)
            scratch.is_touched[v], scratch.variables[count] = True, v
            count += v < layer.stop
    push(links, scratch, count, is_needed)
    variables = scratch.variables[: list_touched(scratch, layer.stop, len(is_needed))].copy()
    entries = np.empty((len(variables), LANES))
    for row, v in enumerate(variables):
        store(entries, row, load(lanes, v))
        if v - layer.stop < len(sizes):
            store(sizes, v - layer.stop, load(sizes, v - layer.stop) + abs(load(lanes, v)))
        forget(scratch, v)
    return Generators(variables, entries)


def _fresh(variables: Ints, sizes: Floats) -> list[Generators]:
    """A generator for each of these variables, which moves it alone."""
    parts = (slice(start, start + LANES) for start in range(0, len(variables), LANES))
    return [
        Generators(variables[part].astype(np.int32), sizes[part, None] * np.eye(len(sizes[part]), LANES))
        for part in parts
    ]


class Zonotope:
    """It goes through an enclosure's layers in step with it, and covers only the variables that are needed.

    For each value, `extent` bounds the sizes of its centre and its generators together.
    """

    def __init__(self, enclosure: Enclosure, is_needed: Bools) -> None:
        self.enclosure, self.is_needed, self.count = enclosure, is_needed, 0
        self.centre, self.error, self.extent = np.zeros((3, len(is_needed)))
        self._batches: list[Generators] = []
        low, high = enclosure.region.low, enclosure.region.high
        self.centre[: len(low)], self._radius = low / 2 + high / 2, np.zeros(len(low))

    @staticmethod
    def suits(enclosure: Enclosure) -> bool:
        region, most = enclosure.region, tuning.FORWARD_INPUTS * enclosure.circuit.size
        return region.is_box and int(np.count_nonzero(region.high - region.low)) < most

    def narrow(self, layer: int, deadline: float) -> bool:
        """Take in the last layer's final bounds, and tighten this one's. False if it has become too dear."""
        enclosure, own = self.enclosure, self.enclosure.variables(layer)
        slopes, fresh = self._activate(layer - 1)
        if not self._pass_on(layer - 1, slopes, fresh, deadline):
            return False
        known, reads = enclosure.known, enclosure.circuit.layers[layer - 1].reads
        matrix, bias = enclosure.circuit.matrices[layer - 1], known.bias[own]
        rounding = allowances.sum_rounding(matrix.longest_row)
        self.centre[own] = matrix @ self.centre[reads] + bias
        inherited = enclosure.prepared.magnitudes[layer - 1] @ (self.error + rounding * self.extent)[reads]
        self.error[own] = (1 + rounding) * inherited + rounding * abs(bias)
        self._radius *= 1 + allowances.sum_rounding(self.count)
        reach = self._radius + self.error[own]
        reach += allowances.END_ROUNDING * (abs(self.centre[own]) + reach)
        reach[~self.is_needed[own]] = np.inf
        enclosure.intersect(layer, self.centre[own] - reach, self.centre[own] + reach)
        return True

    def _activate(self, layer: int) -> tuple[Floats, list[Generators]]:
        """Turn a layer's z into values,  slope * z + offset ± half.  Gives slopes and new generators."""
        enclosure, own = self.enclosure, self.enclosure.variables(layer)
        low, high = enclosure.known.low[own], enclosure.known.high[own]
        slopes, offset, width = np.ones_like(low), np.zeros_like(low), np.zeros_like(low)
        if layer and (activation := enclosure.circuit.layers[layer - 1].activation):
            slopes, height = activation.parallel_lines(low, high)
            offset, width = height / 2, np.where(activation.is_unstable(low, high), high - low, 0)
        half = offset if layer else high / 2 - low / 2
        is_used = self.is_needed[own] & enclosure.known.is_live[own]
        extent = slopes * (abs(self.centre[own]) + self._radius) + 2 * half
        # A line's height rounds by a share of its neuron's range.
        error = slopes * self.error[own] + allowances.END_ROUNDING * (extent + width)
        self.centre[own] = np.where(is_used, slopes * self.centre[own] + offset, 0)
        self.extent[own], self.error[own] = np.where(is_used, [extent, error], 0)
        moving = np.flatnonzero(is_used & (half != 0))
        self.count += len(moving)
        return np.where(is_used, slopes, 0), _fresh(own.start + moving, half[moving])

    def _pass_on(self, layer: int, slopes: Floats, fresh: list[Generators], deadline: float) -> bool:
        """Advance all generators, and set the next layer's radius. False if time or memory runs out."""
        enclosure, links = self.enclosure, self.enclosure.prepared.forward_links
        own, following = enclosure.variables(layer), enclosure.variables(layer + 1)
        span, ones = Span(own.start, own.stop), np.ones(len(slopes))
        waiting = [(batch, slopes) for batch in self._batches] + [(batch, ones) for batch in fresh]
        self._batches, radii, used = [], [], [0]

        def work() -> None:
            sizes = np.zeros((following.stop - following.start, LANES))
            with enclosure.prepared.memory() as memory:
                scratch = memory.scratch.for_other(links)
                while used[0] <= tuning.GENERATOR_BYTES and clock.now() <= deadline:
                    try:
                        batch, factors = waiting.pop()
                    except IndexError:
                        break
                    self._batches.append(
                        batch := _advance(links, scratch, batch, span, factors, self.is_needed, sizes)
                    )
                    used[0] += batch.entries.nbytes
            radii.append(sizes.sum(axis=1))

        in_threads(work, enclosure.threads if len(waiting) > 2 else 1)
        self._radius = np.sum(radii, axis=0)
        return not waiting
