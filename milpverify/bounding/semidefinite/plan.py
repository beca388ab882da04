"""The order of a semidefinite bound's proof, and what a bound will cost. This needs only the shapes."""

from math import inf
from typing import NamedTuple

import numpy as np

from milpverify import tuning
from milpverify.arrays import Ints
from milpverify.bounding.lanes import GROUP, LANES
from milpverify.bounding.relaxation import Relaxation

LARGEST_MATRIX = 12_000_000
"""The most entries of one dense matrix in a proof, which holds about six at a time: 600 MB in all."""


class Stage(NamedTuple):
    """One layer of a proof, which goes from the margins to the inputs.

    `live` is the values that later layers read: this whole layer, and then any earlier ones. The layer
    `is_wide` if it is far cheaper to work on the few rows that read it than on the layer itself.
    """

    layer: slice
    live: Ints
    is_wide: bool

    @property
    def width(self) -> int:
        return int(self.layer.stop - self.layer.start)


class Plan(NamedTuple):
    """The stages, and the estimated seconds of one proof and of one step of a batch's search."""

    stages: list[Stage]
    proof_seconds: float
    step_seconds: float

    @property
    def first_seconds(self) -> float:
        """What the first bound on the margin takes."""
        return tuning.FIRST_LOW_RANK_STEPS * self.step_seconds + 3 * self.proof_seconds

    def target_seconds(self, steps: int) -> float:
        """What each later bound takes, with a search of so many steps."""
        return steps * self.step_seconds * GROUP / LANES + self.proof_seconds


def step_seconds(view: Relaxation) -> float:
    weights = view.program.forward.weights.size + view.program.backward.weights.size
    return LANES * (weights + tuning.LOW_RANK_NEURON_COST * view.size) / tuning.MULTIPLY_ADDS_A_SECOND


def make_plan(view: Relaxation) -> Plan:
    """A proof that would need too large a matrix takes infinitely long."""
    edges, (starts, columns, _) = view.program.layers.tolist(), view.rows
    stages: list[Stage] = []
    live, rows, work, largest = np.arange(edges[-2], edges[-1]), inf, 0.0, 0.0
    for k in reversed(range(len(edges) - 1)):
        start, stop = edges[k], edges[k + 1]
        before = edges[max(k - 1, 0)]
        read = np.union1d(live[stop - start :], columns[starts[start] : starts[stop]]).astype(int)
        following = np.concatenate([np.arange(before, start), read[read < before]])
        size, ahead = len(live), len(following)
        is_wide = stop - start > 2 * rows and ahead < 1.5 * size
        stages.append(Stage(slice(start, stop), live, is_wide))
        if is_wide:
            work += rows * (3 * rows**2 + rows * size / 2 + ahead * (rows + ahead))
            largest = max(largest, rows * size, ahead**2)
        else:
            work += size * (size**2 + (rows * (rows + size) if rows < inf else 0))
            largest = max(largest, size**2)
        live, rows = following, inf if is_wide else size
    seconds = 3 * work / tuning.MULTIPLY_ADDS_A_SECOND + tuning.STAGE_SECONDS * len(stages)
    return Plan(stages, seconds if largest <= LARGEST_MATRIX else inf, step_seconds(view))
